/*
 * `berm serve` and `berm ui`. One process accepts, and each connection gets a child that blocks.
 * All that lasts is on the disk, and each sandbox has its own supervisor, so nothing is lost with
 * any of these processes.
 *
 *     listener.c ─┬─ conversation.c ── dispatch.c ─┬─ E2B's routes
 *                 │                                ├─ berm's own, and the console
 *                 │                                └─ a sandbox's port
 *                 └─ warden.c: time-outs and warm pools
 */
#pragma once

#include "http/http.h"
#include "sandbox/state.h"
#include "server/keys.h"

#define SERVER_TAG_LEN 6
#define SERVER_JSON_MAX MIB
#define SERVER_REPORT_MAX (64 * MIB) /* what berm may print for one request */

enum counter {
    COUNTER_CREATED,
    COUNTER_FROM_POOL,
    COUNTER_KILLED,
    COUNTER_EXPIRED,
    COUNTER_OVERLOADS,
    COUNTER_COUNT
};

/* Another program's use of the listener, which then has no routes and no warden. */
struct server;
struct server_front {
    void (*announce)(const struct server *server); /* or NULL for a line in the log */
    void (*dispatch)(const struct server *server, struct http *http);
    void *context;
    void (*watch)(const struct server *server); /* runs in the warden's place; or NULL */
};

struct server {
    const struct state *state;
    bool is_local; /* `berm ui`: the console alone, over all of the user's sandboxes */
    char *berm;    /* the program */
    char *tier;    /* the least that any sandbox gets */
    char *domain;  /* a sandbox's port is PORT-ID.DOMAIN */
    char *host;    /* where it listens */
    uint16_t port;
    bool secure, may_be_plain;
    int lock; /* on the state directory */
    size_t connections_max;
    bool is_crowded;         /* this connection is beyond that */
    int64_t drain;           /* how long requests may go on once it is to end */
    unsigned pool;           /* warm sandboxes for each key and template in use */
    unsigned sandboxes_max;  /* over all keys */
    char *token;             /* of `berm ui`, in place of a key */
    struct tallies *tallies; /* shared by all of its processes */

    char *tag;             /* of a cluster's worker: how the ids that it makes begin; or NULL */
    struct store *store;   /* see moving.h; or NULL */
    bool is_stranger;      /* this connection to a worker is not a router's */
    const char *wanted;    /* the sandbox that a router has sent this request for; or NULL */
    const char *keys_file; /* see keys_file.h; or NULL */

    const struct server_front *front; /* or NULL */
};

/* One request. */
struct call {
    const struct server *server;
    struct http *http;
    struct api_key key; /* the caller's, on a route that needs one */
    struct strv words;  /* what the route's stars stand for */
};

/*
 * It answers, or fails and leaves that to its caller. An `err->code` of 400 to 599 is then the
 * status, and any other failure is a 500 whose cause only the server's log gets.
 */
typedef int handler(struct call *call, struct error *err);

struct route {
    const char *method, *pattern;
    handler *handle;
    bool is_open; /* it needs no key, or checks for itself */
};

/* Each ends with an empty one. `berm ui` has only the second. */
extern const struct route e2b_routes[], console_routes[];

/* Whether the request is for a port inside a sandbox, by its Host or its E2b-Sandbox-Id. */
bool ports_are_addressed(const struct server *server, const struct http *http);
handler ports_serve;

/* Runs in a process of its own until the server ends, and is started again if it dies. */
void warden_run(const struct server *server);

/* Returns once it has been told to end, and has drained. `tls` is NULL, or from tls.h. */
struct tls_server;
int server_listen(struct server *server, struct tls_server *tls, struct error *err);

/* Answers the requests of one connection, in a process of its own. */
void server_converse(struct server *server, const struct tls_server *tls, int client);

/* Answers one request. */
void server_dispatch(const struct server *server, struct http *http);

/* The same with another's handler, which gets no request beyond the limit of connections. */
void server_answer(const struct server *server, struct http *http, handler *answer);

/* Fails with 403 unless the Host and the Origin are the server's own. */
handler server_check_origin;

/* Fills in `call->key` from X-API-Key or a bearer token, and counts the request against its rate.
 */
handler server_authenticate;

/* Fails with 429, and says when to come back. */
PRINTF(4, 5)
int server_overloaded(struct call *call, unsigned seconds, struct error *err, const char *format,
                      ...);

void server_count(const struct server *server, enum counter counter);

/* Writes one line of JSON to standard error. Takes `fields`. */
void server_log(const char *event, json_t *fields);

/* The same for an error. Unless `field` is NULL, it names what has failed. */
void server_log_error(const char *event, const char *field, const char *subject,
                      const struct error *err);
