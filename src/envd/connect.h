/* The Connect protocol, with JSON. */
#pragma once

#include "envd/envd.h"

#define CONNECT_MESSAGE_MAX (16 * MIB)

enum call_kind {
    CALL_PLAIN, /* not Connect's */
    CALL_UNARY,
    CALL_STREAMS_OUT,
    CALL_STREAMS_IN,
};

/* Behaves like http_read. */
typedef ssize_t byte_source(void *context, void *bytes, size_t len);

/* Returns 1 with the object in the next envelope, or 0 at the end. */
int connect_read(byte_source *source, void *context, json_t **message, struct error *err);
int connect_receive(struct request *request, struct error *err);

void connect_serve(struct request *request, enum call_kind kind, envd_handler *handle);

/* Takes `message`. */
int connect_send(struct request *request, json_t *message, struct error *err);
int connect_send_text(struct request *request, const char *text, struct error *err);

/* Waits until `fd` can be read, and sends `keepalive` meanwhile. Fails at the deadline. */
int connect_await(struct request *request, int fd, const char *keepalive, struct error *err);

/* A field by its JSON name or its name in the schema. A missing text is "". */
json_t *connect_field(const json_t *message, const char *name);
const char *connect_text(const json_t *message, const char *name);
int64_t connect_number(const json_t *message, const char *name);
