#include "server/worker.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "server/ledger.h"
#include "server/moving.h"
#include "server/ports.h"
#include "server/tallies.h"

#define TAG_FILE "tag"

int worker_take_tag(struct server *server, struct error *err)
{
    AUTO_FD dir = state_subdir(server->state, STATE_SERVED, err);
    AUTO_BUF line = {0};

    TRY(dir);
    if (file_read_beneath(dir, TAG_FILE, KIB, &line) < 0) {
        bool is_new = errno == ENOENT;
        AUTO_FREE char *rest = is_new ? lease_random_word(SERVER_TAG_LEN - 1) : NULL;

        if (is_new)
            buf_printf(&line, "%c%s\n", WORKER_TAG_MARK, rest);
        if (!is_new || file_replace(dir, TAG_FILE, line.data, line.len, true) < 0)
            return FAIL_ERRNO(err, "cannot keep the worker's tag in %s", server->state->path);
    }
    server->tag = text_slice(buf_text(&line),
                             strspn(buf_text(&line), "abcdefghijklmnopqrstuvwxyz0123456789"));
    if (strlen(server->tag) != SERVER_TAG_LEN)
        return FAIL(err, "%s/" STATE_SERVED "/" TAG_FILE " is damaged", server->state->path);
    return 0;
}

static bool is_ready(const struct server *server)
{
    return server->tallies->stage == WORKER_READY;
}

static void answer_stranger(const struct server *server, struct http *http)
{
    http->closes = true;
    if (!text_equal(http->path, "/health") || !words_have(WORDS("GET", "HEAD"), http->method))
        http_reply_error(http, 403, "this is a cluster's worker; send requests to a router");
    else
        http_reply_json(http, is_ready(server) ? 200 : 503,
                        json_pack("{ss}", "status", is_ready(server) ? "ok" : "draining"));
}

static json_t *describe(const struct server *server)
{
    uint64_t running = ledger_count((struct ledger){server->state, NULL, LEDGER_RUNNING});

    return json_pack("{sisssisIsIsb}", "version", WORKER_VERSION, "tag", server->tag, "stage",
                     (int)server->tallies->stage, "sandboxes", (json_int_t)running, "room",
                     (json_int_t)server->sandboxes_max, "store", server->store != NULL);
}

/* Why a request is not for this worker now, or NULL. While it drains it still lists what it has. */
static const char *find_refusal(const struct server *server, const struct http *http,
                                const char *id)
{
    AUTO_LEASE lease = {0};
    struct error err = {0};

    if (!id)
        return is_ready(server) || text_equal(http->method, "GET") ? NULL : REFUSAL_LATER;
    if (lease_load(server, id, &lease, &err) < 0)
        return err.code == ENOENT ? REFUSAL_ELSEWHERE : NULL;
    if (!is_ready(server) || lease.phase == LEASE_MAKING)
        return REFUSAL_LATER;
    /* A copy that is being dropped has lost its claim. */
    bool is_dropped = server->store && lease.phase == LEASE_ENDING && !lease.claim;
    return is_dropped || moving_has_left(server, &lease) ? REFUSAL_ELSEWHERE : NULL;
}

static bool refuses(struct http *http, const char *refusal)
{
    if (!refusal)
        return false;
    fields_set(&http->reply, WORKER_REFUSAL, refusal);
    http_reply_json(http, 503, NULL);
    return true;
}

int worker_reconsider(const struct call *call)
{
    const struct server *server = call->server;

    if (!server->store || !server->wanted || call->http->status)
        return -1;
    return refuses(call->http, find_refusal(server, call->http, server->wanted)) ? 0 : -1;
}

static int adopt(struct call *call, struct error *err)
{
    const char *id = fields_get(&call->http->fields, WORKER_SANDBOX);

    if (!call->server->store || !id)
        return HTTP_FAIL(err, 404, "this worker has no store");
    TRY(moving_adopt(call->server, id, err));
    http_reply_json(call->http, 204, NULL);
    return 0;
}

static void name_signer(const struct server *server, struct http *http)
{
    AUTO_FREE char *id = NULL;
    struct error err;

    if (ports_find_signer(&(struct call){server, http}, &id, &err) < 0)
        http_reply_error(http, 401, err.text);
    else
        http_reply(http, 200, "text/plain", id, strlen(id));
}

/* Clients are told of the name and the port by which they have reached the router. */
static void answer_as_router(const struct server *server, struct http *http, handler *answer)
{
    AUTO_FREE char *domain = text_copy(fields_get(&http->fields, WORKER_DOMAIN) ?: server->domain);
    const char *host = fields_get(&http->fields, "Host");
    const char *colon = strchr(strchr(host, ']') ?: host, ':');
    AUTO_FREE char *wanted = NULL;
    struct server seen = *server;

    text_replace(&wanted, fields_get(&http->fields, WORKER_SANDBOX));
    seen.wanted = wanted;
    seen.domain = domain;
    seen.secure = false;
    seen.port = colon ? (uint16_t)strtoul(colon + 1, NULL, 10) : 80;
    fields_remove(&http->fields, WORKER_FIELDS);
    server_answer(&seen, http, answer);
}

void worker_dispatch(const struct server *server, struct http *http, handler *answer)
{
    const char *ask = fields_get(&http->fields, WORKER_ASK);
    const char *id = fields_get(&http->fields, WORKER_SANDBOX);

    if (server->is_stranger) {
        answer_stranger(server, http);
    } else if (text_equal(ask, ASK_STATUS)) {
        http_reply_json(http, 200, describe(server));
    } else if (text_equal(ask, ASK_SIGNER)) {
        name_signer(server, http);
    } else if (text_equal(ask, ASK_ADOPT)) {
        if (!refuses(http, is_ready(server) ? NULL : REFUSAL_LATER))
            server_answer(server, http, adopt);
    } else if (!refuses(http, find_refusal(server, http, id))) {
        if (ask)
            http_reply_json(http, text_equal(ask, ASK_HOLDS) ? 204 : 501, NULL);
        else
            answer_as_router(server, http, answer);
    }
}
