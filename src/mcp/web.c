#include "mcp/web.h"

#include <poll.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/base64.h"
#include "base/text.h"
#include "mcp/job.h"
#include "mcp/protocol.h"

#define STREAM "text/event-stream"
#define CANCELLATIONS_KEPT 4096
#define CANCELLATIONS_POLL_MS 100

/*
 * Before 2026-07-28 a call is cancelled by another request, which another process gets. That notes
 * here a hash of the subject, the session and the id. A session is good for nothing else.
 */
struct cancellations {
    _Atomic uint64_t count;
    _Atomic uint64_t calls[CANCELLATIONS_KEPT];
};

static uint64_t call_hash(const struct visit *visit, const json_t *id)
{
    const char *session = fields_get(&visit->http->fields, "Mcp-Session-Id");
    AUTO_FREE char *key = rpc_id_key(id);
    AUTO_FREE char *digest =
        family_digest(WORDS(visit->subject ? visit->subject : "", session ? session : "", key));

    return strtoull(digest + strlen(digest) - 16, NULL, 16);
}

static bool was_cancelled(const struct cancellations *all, uint64_t call, uint64_t since)
{
    uint64_t count = all->count;

    for (uint64_t at = count - LESSER(count - since, CANCELLATIONS_KEPT); at < count; at++)
        if (all->calls[at % CANCELLATIONS_KEPT] == call)
            return true;
    return false;
}

/* `line` ends in a newline. An empty one only keeps the connection from looking idle. */
static int send_event(struct http *http, const struct buf *line)
{
    AUTO_FREE char *event =
        line->len ? text_format("event: message\ndata: %s\n", line->data) : text_copy(":\n\n");

    if (!http->status) {
        fields_set(&http->reply, "X-Accel-Buffering", "no");
        TRY(http_begin(http, 200, STREAM, -1));
    }
    return http_write(http, event, strlen(event));
}

/* A quick call is answered as JSON. One that lasts becomes a stream. */
static void await_job(struct visit *visit, const struct rpc *request, struct job *job,
                      uint64_t since)
{
    struct http *http = visit->http;
    bool streams = fields_have_token(&http->fields, "Accept", STREAM);
    uint64_t call = call_hash(visit, request->id);
    bool is_modern = protocol_is_modern(request);

    for (;;) {
        /* From 2026-07-28 on, hanging up is how a client cancels. Before, it must not mean that. */
        struct pollfd watched[] = {{job->channel, POLLIN, 0},
                                   {is_modern && !job->cancelled ? http->fd : -1, POLLRDHUP, 0}};
        AUTO_BUF beat = {0};

        poll(watched, COUNT(watched), CANCELLATIONS_POLL_MS);
        if (watched[0].revents && job_read(job))
            break;
        if (watched[1].revents ||
            (!is_modern && was_cancelled(visit->web->cancellations, call, since)))
            job_cancel(job);
        if (streams && clock_steady() >= job->beat_due) {
            job_beat(job, &beat);
            streams = send_event(http, &beat) == 0;
        }
    }
    if (!http->status && !job->cancelled)
        http_reply(http, 200, "application/json", job->response.data, job->response.len);
    else if (send_event(http, &job->response) < 0 || http_end(http) < 0)
        http->closes = true;
}

static int answer_request(struct visit *visit, const struct rpc *request, struct error *err)
{
    struct http *http = visit->http;
    struct mcp_headers headers = {fields_get(&http->fields, "MCP-Protocol-Version"),
                                  fields_get(&http->fields, "Mcp-Method"),
                                  fields_get(&http->fields, "Mcp-Name")};
    uint64_t since = visit->web->cancellations->count;
    int status;
    json_t *response = protocol_answer(request, &headers, &status);

    if (!response) {
        AUTO(job_free) struct job job = {.channel = -1};

        visit->tool = rpc_text(request->params, "name");
        TRY(job_start(&job, &(struct family){visit->web->service, visit->subject}, request, err));
        await_job(visit, request, &job, since);
        return 0;
    }
    if (text_equal(request->method, "initialize") && json_object_get(response, "result")) {
        uint8_t random[16];

        randombytes_buf(random, sizeof(random));
        AUTO_FREE char *session = hex_encode(random, sizeof(random));
        fields_set(&http->reply, "Mcp-Session-Id", session);
    }
    http_reply_json(http, status, response);
    return 0;
}

static int answer_message(struct visit *visit, struct rpc *message, struct error *err)
{
    struct cancellations *cancellations = visit->web->cancellations;
    struct http *http = visit->http;
    const char *type = fields_get(&http->fields, "Content-Type");
    AUTO_BUF body = {0};

    /* A page can send a form or plain text to any site without asking. */
    if (!type || strncasecmp(type, "application/json", 16) != 0 || !strchr("; ", type[16]))
        return HTTP_FAIL(err, 415, "the body must be application/json");
    TRY(http_read_all(http, RPC_MESSAGE_MAX, &body, err));
    if (rpc_parse(body.data ? body.data : (char[]){""}, body.len, message, err) < 0) {
        http_reply_json(http, 400, rpc_error(message->id, err->code, err->text));
        return 0;
    }
    buf_free(&body);
    if (message->kind == RPC_REQUEST)
        return answer_request(visit, message, err);
    if (protocol_cancelled(message))
        cancellations->calls[cancellations->count++ % CANCELLATIONS_KEPT] =
            call_hash(visit, protocol_cancelled(message));
    http_reply_json(http, 202, NULL);
    return 0;
}

static int answer(struct visit *visit, struct rpc *message, struct error *err)
{
    struct http *http = visit->http;

    TRY(mcp_url_parse(visit->resource, &visit->url, err));
    TRY(web_check_site(visit, err));
    if (visit->server->is_crowded) {
        http->closes = true;
        fields_set(&http->reply, "Retry-After", "1");
        return HTTP_FAIL(err, 429, "the server has too many connections");
    }
    json_t *metadata = text_equal(http->method, "GET") ? web_metadata(visit) : NULL;
    if (metadata || text_equal(http->method, "OPTIONS")) {
        http_reply_json(http, metadata ? 200 : 204, metadata);
        return 0;
    }
    if (!text_starts(http->path, visit->url.path) ||
        !words_have(WORDS("", "/"), http->path + strlen(visit->url.path)))
        return HTTP_FAIL(err, 404, "the MCP endpoint is %s", visit->resource);
    TRY(web_authenticate(visit, err));
    if (text_equal(http->method, "POST"))
        return answer_message(visit, message, err);
    fields_set(&http->reply, "Allow", "POST");
    return HTTP_FAIL(err, 405, "this server has no stream of its own, and no sessions to end");
}

static char *url_of(const struct server *server)
{
    const struct web *web = server->front->context;
    bool is_v6 = strchr(server->host, ':');

    return web->url ? text_copy(web->url)
                    : text_format("http%s://%s%s%s:%u/mcp", server->secure ? "s" : "",
                                  is_v6 ? "[" : "", server->host, is_v6 ? "]" : "", server->port);
}

static void dispatch(const struct server *server, struct http *http)
{
    struct visit visit = {server->front->context, server, http, url_of(server)};
    AUTO_RPC message = {0};
    struct error err = {0};

    fields_set(&http->reply, "Cache-Control", "no-store");
    bool failed = answer(&visit, &message, &err) < 0;
    if (failed)
        http_reply_json(http, err.code >= 400 ? err.code : 500,
                        rpc_error(message.id,
                                  err.code >= 400 ? RPC_INVALID_REQUEST : RPC_INTERNAL_ERROR,
                                  err.text));
    server_log("request", json_pack("{siss*ss*ss*so*}", "status", http->status, "subject",
                                    visit.subject, "method", message.method, "tool", visit.tool,
                                    "error", failed ? json_report_text(err.text) : NULL));
    mcp_url_free(&visit.url);
    free(visit.resource);
    free(visit.subject);
}

static void announce(const struct server *server)
{
    AUTO_FREE char *url = url_of(server);

    server_log("listening", json_pack("{sssi}", "url", url, "port", server->port));
}

int mcp_serve_http(struct web *web, struct server *server, struct tls_server *tls,
                   struct error *err)
{
    struct server_front front = {announce, dispatch, web};

    if (!web->issuer)
        TRY(family_check_name(&(struct family){web->service}, err));
    web->cancellations = mmap(NULL, sizeof(*web->cancellations), PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (web->cancellations == MAP_FAILED)
        return FAIL_ERRNO(err, "cannot share memory between the server's processes");
    server->front = &front;
    int result = server_listen(server, tls, err);
    server->front = NULL;
    munmap(TAKE(web->cancellations), sizeof(*web->cancellations));
    return result;
}
