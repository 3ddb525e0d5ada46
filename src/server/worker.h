/*
 * A server as a cluster's worker, and what it and a router say to each other. That is HTTP/1.1
 * within TLS under the cluster's key, with the fields below. Neither a client nor a sandbox can set
 * them. A worker that ends a session in good order has read no request since its last response.
 *
 * served/tag holds the worker's tag, as one line.
 */
#pragma once

#include "server/server.h"

/* In a request. */
#define WORKER_DOMAIN "Berm-Domain"   /* the router's */
#define WORKER_SANDBOX "Berm-Sandbox" /* refuse this unless you have that one */
#define WORKER_ASK "Berm-Ask"         /* the request is the router's own, and one of these: */
#define ASK_STATUS "status"           /* {version, tag, stage, sandboxes, room, store} */
#define ASK_HOLDS "holds"             /* 204, or a refusal */
#define ASK_ADOPT "adopt"             /* 204, or as moving_adopt fails */
#define ASK_SIGNER "signer"           /* the id of the sandbox that has signed the target */

/* In a response. After a refusal nothing has been done, and the request may be sent again. */
#define WORKER_REFUSAL "Berm-Refusal"
#define REFUSAL_ELSEWHERE "elsewhere"
#define REFUSAL_LATER "later"
#define WORKER_PLACES "Berm-Places" /* of a page's entries, see e2b_reply_page */
#define WORKER_NAME "Berm-Worker"   /* from the router to the client */

#define WORKER_FIELDS                                                                              \
    WORDS(WORKER_DOMAIN, WORKER_SANDBOX, WORKER_ASK, WORKER_REFUSAL, WORKER_PLACES, WORKER_NAME)

#define WORKER_VERSION 1
#define WORKER_TAG_MARK 'w'           /* every tag begins so */
#define WORKER_BEAT (400 * NS_PER_MS) /* between two of a router's questions for the status */

enum worker_stage {
    WORKER_READY,
    WORKER_DRAINING,
    WORKER_DRAINED, /* all that it had is in the store */
};

/* Sets `server->tag`, which lasts as long as the state directory. */
int worker_take_tag(struct server *server, struct error *err);

/* Answers a router or a stranger, and leaves a client's request to `answer`. */
void worker_dispatch(const struct server *server, struct http *http, handler *answer);

/*
 * For a request that has failed without any effect. If that is because another worker has just
 * taken its sandbox, this answers with a refusal, so that the router follows it. Else it returns
 * -1.
 */
int worker_reconsider(const struct call *call);
