/*
 * The server's side of one HTTP/1.1 connection, for a process that has nothing else to do. Every
 * call blocks, and none for longer than HTTP_PATIENCE without the peer making progress. No body is
 * held unless the caller asks for it whole.
 */
#pragma once

#include <llhttp.h>

#include "base/json.h"
#include "http/fields.h"

#define HTTP_HEAD_SECONDS 10 /* for a whole head, from its first byte */
#define HTTP_IDLE_SECONDS 30 /* between requests */
#define HTTP_PATIENCE 60
#define HTTP_TARGET_MAX 8192

/* How bytes reach the socket. These behave like read and write on one that does not block. Read
 * 16 KiB or more at a time: poll does not see what is left of a TLS record. */
struct http_cipher {
    ssize_t (*read)(void *session, void *bytes, size_t len);
    ssize_t (*write)(void *session, const void *bytes, size_t len);
};

struct http {
    int fd;
    const struct http_cipher *cipher; /* NULL for none */
    void *session;

    /* The request. */
    char *method;
    char *target; /* as it was sent, starting with a slash */
    char *path;   /* of that, without the query and not decoded */
    struct fields fields;
    bool upgrades; /* it asks for another protocol, and has no body */

    /* The response. */
    struct fields reply; /* more fields, to be set before it begins */
    int status;          /* 0 until it has begun */
    bool closes;         /* no request follows this one */

    /* The rest is the reader's and the writer's own. */
    llhttp_t parser;
    struct buf input, name, value, body;
    size_t parsed, taken, framing;
    int refusal;
    bool failed, has_head, complete, awaits_leave, chunked, ended;
    int64_t owed;
};

/* `fd` stays the caller's, and is made not to block. */
void http_open(struct http *http, int fd);
void http_close(struct http *http);

/* Waits for the next request's head. False if there is none; a bad one has then been answered. */
bool http_next(struct http *http);

/* The decoded value of the first such parameter, or NULL. One with a NUL in it counts as absent. */
char *http_query(const struct http *http, const char *name);
void http_query_all(const struct http *http, const char *name, struct strv *values);

/* Undoes percent-encoding, and with `plus` takes that for a space. NULL if there would be a NUL. */
char *http_decode(const char *text, size_t len, bool plus);

/* Whether the path is `pattern`, in which each "*" is one segment. Those are added, decoded. */
bool http_matches(const struct http *http, const char *pattern, struct strv *words);

/* Some of the body, without its chunking. Returns 0 at its end, and -1 if it is cut or malformed.
 */
ssize_t http_read(struct http *http, void *bytes, size_t len);

/* These two leave the status to answer with in `err->code`. An empty body is an empty object. */
int http_read_all(struct http *http, size_t limit, struct buf *body, struct error *err);
int http_read_object(struct http *http, size_t limit, json_t **object, struct error *err);

/* Each of these returns -1 once the peer has gone. A `length` of -1 is not known yet. */
int http_begin(struct http *http, int status, const char *type, int64_t length);
int http_write(struct http *http, const void *bytes, size_t len);
int http_end(struct http *http);
int http_reply(struct http *http, int status, const char *type, const void *bytes, size_t len);

/* Takes `value`. NULL is no body. */
int http_reply_json(struct http *http, int status, json_t *value);

/* Answers {"code": status, "message": …}. After a response has begun, it cuts that off instead. */
int http_reply_error(struct http *http, int status, const char *message);

/* Fails with that status in `err->code`. */
#define HTTP_FAIL(err, status, ...) (error_set(err, 0, __VA_ARGS__), (err)->code = (status), -1)

/*
 * The bare connection, for after an upgrade. What followed the head comes first. Receiving does not
 * wait: it fails with EAGAIN, and then `fd` is to be polled.
 */
ssize_t http_receive(struct http *http, void *bytes, size_t len);
int http_send(struct http *http, const void *bytes, size_t len);
