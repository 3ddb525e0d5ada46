/*
 * `berm serve --router`. It uses the server's listener, so each client's connection has a process,
 * which keeps its own links to workers. It stores nothing.
 *
 *     listener ─┬─ a child for each connection ── routes.c ─┬─ locate.c   a sandbox's worker
 *               │                                           ├─ place.c    any worker that will do
 *               │                                           └─ merge.c    all of them
 *               └─ scout.c ── a watcher for each worker, which fills the roster
 */
#pragma once

#include "http/relay.h"
#include "router/roster.h"
#include "server/ports.h"
#include "server/tls.h"

#define LINKS_KEPT 8

struct link {
    struct worker *worker; /* NULL for none */
    struct endpoint endpoint;
    struct http wire; /* only its socket and its cipher are used */
    int64_t used;
};

struct router {
    struct discovery discovery;
    struct tls_server *tls;
    struct roster *roster;
    struct link idle[LINKS_KEPT]; /* this process's own */
};

int router_run(struct router *router, struct server *server, struct tls_server *tls,
               struct error *err);
void router_close(struct router *router);

/* Runs until the router ends. */
void scout_run(const struct server *server);

/* In link.c. */

#define AUTO_LINK AUTO(link_close) struct link

/* Takes an idle one, or connects. Fails as a system call does. */
int link_open(struct router *router, struct worker *worker, struct link *link);

/* Leaves it for a later request. */
void link_keep(struct router *router, struct link *link);
void link_close(struct link *link);

struct answer {
    struct worker *worker;
    struct reply reply; /* whole, or its status is 0 */
    int problem;        /* then an errno value */
};

struct answers {
    struct answer *items;
    size_t count;
};

#define AUTO_ANSWERS AUTO(answers_free) struct answers

/* How long a worker has for what takes it no work, and for what does. */
#define ASK_BRIEF 3
#define ASK_LONG 600

/* Sends `request` to each, and then waits for them all. It replaces `answers`, in the same order.
 */
void links_ask(struct router *router, const struct crew *crew, const struct buf *request,
               int seconds, struct answers *answers);

/* The same for one, whose answer it returns. */
struct answer *link_ask(struct router *router, struct worker *worker, const struct buf *request,
                        int seconds, struct answers *answers);

/* Writes a request of the router's own, with the method and target of `like` unless that is NULL.
 */
void link_compose(const char *ask, const char *id, const struct http *like, struct buf *request);

const char *answer_refusal(const struct answer *answer);

/* Whether the worker has answered, and not with a refusal. */
bool answer_counts(const struct answer *answer);
json_t *answer_json(const struct answer *answer);
void answers_free(struct answers *answers);

/* A client's request, on its way. */
struct worker_errand {
    struct router *router;
    struct call *call;
    struct buf body;
    bool is_whole; /* `body` is all of it, so it can be sent again */
    bool is_for_port;
    /* What must be done between a relayed response and the client's hearing of it; or NULL. */
    void (*conclude)(const struct worker_errand *errand, const struct worker *worker, int status);
};

/* In errand.c. */

/* Writes it whole, for links_ask. NULL is its own method, or its own target. */
void errand_compose(const struct worker_errand *errand, const char *method, const char *target,
                    struct buf *request);

/* Gives the client that answer. */
int errand_reply(const struct worker_errand *errand, struct answer *answer);

/*
 * Streams it to the worker, and the response back. Returns 1 once that is done, and 0 if the worker
 * has not taken it. With an `id`, a worker takes it only if it has that sandbox.
 */
int errand_relay(const struct worker_errand *errand, struct worker *worker, const char *id,
                 struct error *err);

/* Fails with 503, and says when to come back. */
int errand_put_off(const struct worker_errand *errand, const char *why, struct error *err);

#define NO_WORKER "no worker of this cluster is ready"

typedef int errand_handler(struct worker_errand *errand, struct error *err);

/* In locate.c. */
int locate_sandbox(struct worker_errand *errand, const char *id, struct error *err);
errand_handler locate_signer;

/* In place.c. */
errand_handler place_sandbox, place_anywhere;

/* In merge.c. */
errand_handler merge_lists, merge_pages, merge_template_pages, merge_samples, merge_first,
    merge_metrics;
