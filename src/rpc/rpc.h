/*
 * JSON-RPC 2.0 as MCP uses it: one message a line, and no batches. What passes here means the same
 * to any other parser, so its text can be passed on as it is.
 */
#pragma once

#include "base/json.h"
#include "base/units.h"

#define RPC_MESSAGE_MAX (32 * MIB) /* and jansson nests no deeper than 2048 */
#define RPC_VALUES_MAX (1 << 20)   /* since three bytes can take hundreds once they are parsed */
#define RPC_NAME_MAX 256           /* of a method, or an id that is a string */

/* The variable in which berm-remote finds its server. */
#define RPC_URL_VARIABLE "BERM_MCP_URL"

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_NO_SUCH_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
};

/* Fails with that code in `err->code`. */
#define RPC_FAIL(err, number, ...) (error_set(err, 0, __VA_ARGS__), (err)->code = (number), -1)

/* Cuts a stream into lines. It starts zeroed. */
struct rpc_reader {
    struct buf input;
    size_t start, searched;
    bool skipping; /* the rest of a line that was too long */
    bool ended;    /* the stream has, or cannot be read */
};

/* One read of `fd`. Lines that were handed out are no longer valid. */
void rpc_fill(struct rpc_reader *reader, int fd);

/* The same from memory. */
void rpc_feed(struct rpc_reader *reader, const void *bytes, size_t len);

/*
 * Returns 1 with the next line that is not blank, or 0 if there is none yet. A line beyond the
 * limit fails once, as soon as it gets there, and is then passed over.
 */
int rpc_next_line(struct rpc_reader *reader, char **line, size_t *len, struct error *err);
void rpc_reader_free(struct rpc_reader *reader);

enum rpc_kind {
    RPC_REQUEST,
    RPC_NOTIFICATION,
    RPC_RESPONSE,
};

/* All but `whole` point into that, and are NULL where it has none. */
struct rpc {
    json_t *whole;
    enum rpc_kind kind;
    json_t *id; /* a string or a number; also set on a failure, if there is one to answer */
    const char *method;
    json_t *params, *result, *error; /* objects */
    size_t weight;                   /* roughly the memory that it takes */
};

#define AUTO_RPC AUTO(rpc_free) struct rpc

/*
 * Refuses repeated keys, and members that JSON-RPC does not have. It mends `text` in place: line
 * breaks and a byte order mark become spaces, and half a surrogate pair becomes U+FFFD.
 */
int rpc_parse(char *text, size_t len, struct rpc *message, struct error *err);
void rpc_free(struct rpc *message);

/* The string at `key`, or NULL if there is none or it holds a NUL. */
const char *rpc_text(const json_t *object, const char *key);

/* A text that is the same for two ids exactly if they are. */
char *rpc_id_key(const json_t *id);

/* These take their last argument. A request without an `id` is a notification. */
json_t *rpc_request(json_t *id, const char *method, json_t *params);
json_t *rpc_result(json_t *id, json_t *result);

json_t *rpc_error(json_t *id, int code, const char *text);

/* Appends `message` and a newline. */
void rpc_frame(const json_t *message, struct buf *out);
