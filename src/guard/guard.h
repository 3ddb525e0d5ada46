/*
 * `berm mcp guard`: stands between an MCP client and a server, which it runs in a sandbox of its
 * own.
 *
 *     client ── relay.c ─┬─ calls.c     rules, budgets and approvals ── the sandbox's supervisor
 *                        ├─ offers.c    what the server lists, against its pin
 *                        └─ the server, or berm-remote, in the sandbox that start.c makes
 *
 * Both sides are hostile. The supervisor keeps the log and asks the person, as for any sandbox.
 */
#pragma once

#include "guard/ledger.h"
#include "policy/server.h"
#include "policy/tool.h"
#include "rpc/rpc.h"
#include "sandbox/launch.h"

/* Messages that wait for the supervisor, a person or a listing. Beyond that, reading stops. */
#define GUARD_HELD_MAX 64
#define GUARD_HELD_WEIGHT (64 * MIB)
#define GUARD_OPEN_MAX 4096 /* requests without an answer */

struct side {
    int in, out;
    struct rpc_reader reader;
    struct buf queue;
    size_t sent;
};

struct held {
    uint32_t ticket; /* 0 while it waits for a listing */
    struct side *from;
    struct rpc message;
    struct buf text;
};

struct guard {
    const struct state *state;
    const struct mcp_server *server;
    struct project project;
    struct sandbox sandbox;
    struct session session;
    struct tool_rules rules;
    struct ledger ledger;

    struct side client, inner;
    int complaints; /* the server's standard error */
    int status;     /* once it has exited, or else -1 */

    json_t *open; /* the method of each request that the server owes an answer, by rpc_id_key */
    struct {
        struct held *items;
        size_t count;
    } held;
    size_t held_weight;
    uint32_t last_ticket;

    json_t *offered; /* the tools of the present listing: true, or why one is withheld */
    json_t *used;    /* the tools that have been called before */
    bool learning;   /* the first listing ever is under way */
    unsigned pages;  /* of the guard's own listing, or 0 if none is under way */
};

#define GUARD_INIT                                                                                 \
    {                                                                                              \
        .sandbox = SANDBOX_INIT, .session = SESSION_INIT, .ledger = LEDGER_INIT,                   \
        .client = {-1, -1}, .inner = {-1, -1}, .complaints = -1, .status = -1                      \
    }

/* `named` is --policy, and `flags` gains what the server needs. Fails if its package has changed.
 */
int guard_start(struct guard *guard, const char *named, struct policy_layer *flags,
                struct error *err);

/* Returns when either side has ended, and the sandbox with it. */
int guard_relay(struct guard *guard, struct error *err);

/* Gives a client that is waiting the reason why there is no server. */
void guard_excuse(const struct error *failure);
void guard_free(struct guard *guard);

/* The rest is shared between the guard's own files. These take `message` and `event`. */
void side_send(struct side *side, json_t *message);
void side_pass(struct side *side, const char *text, size_t len);
void guard_note(struct guard *guard, uint32_t ticket, json_t *event);

/* In calls.c. The first two may take `message`. */
void calls_from_client(struct guard *guard, struct rpc *message, const char *text, size_t len);
void calls_from_server(struct guard *guard, struct rpc *message, const char *text, size_t len);
void calls_take_verdict(struct guard *guard, uint32_t ticket, const char *refusal);
void held_free(struct held *held);

/* In offers.c. These change `result`, or fail if none of it may pass. */
int offers_check_tools(struct guard *guard, json_t *result, bool is_first_page, struct error *err);
int offers_check_instructions(struct guard *guard, json_t *result, struct error *err);
int offers_check_package(struct guard *guard, json_t *record, struct error *err);

/* Whether the tool has never been called before. From now on it has. */
bool offers_note_use(struct guard *guard, const char *tool);

/* Whether a reader that ignores letter case would find another `key` in `object` than jansson. */
bool guard_has_twin(json_t *object, const char *key);
