/* What every request goes through: its Host and Origin, its route, its key, and the log. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "server/keys_file.h"
#include "server/lease.h"
#include "server/tallies.h"
#include "server/worker.h"

int server_overloaded(struct call *call, unsigned seconds, struct error *err, const char *format,
                      ...)
{
    AUTO_FREE char *delay = text_format("%u", seconds);
    AUTO_BUF text = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    fields_set(&call->http->reply, "Retry-After", delay);
    server_count(call->server, COUNTER_OVERLOADS);
    return HTTP_FAIL(err, 429, "%s", buf_text(&text));
}

static const char *presented_key(const struct http *http)
{
    const char *key = fields_get(&http->fields, "X-API-Key");
    const char *bearer = fields_get(&http->fields, "Authorization");

    return key ? key : bearer && strncasecmp(bearer, "Bearer ", 7) == 0 ? bearer + 7 : NULL;
}

int server_authenticate(struct call *call, struct error *err)
{
    const struct server *server = call->server;
    const char *secret = presented_key(call->http);

    if (!secret)
        return HTTP_FAIL(err, 401, "the request has no key; send one as X-API-Key");
    if (server->is_local) {
        call->key.oversees = api_key_matches(secret, server->token);
        return call->key.oversees ? 0
                                  : HTTP_FAIL(err, 401, "open the address that `berm ui` printed");
    }
    if (!keys_file_refresh(server, false))
        return HTTP_FAIL(err, 503, "the server cannot read its keys; its log says why");
    if (!api_key_find(server->state, secret, &call->key))
        return HTTP_FAIL(err, 401, "the key is unknown, or has been revoked");
    if (!tallies_admit(server->tallies, &call->key, clock_steady()))
        return server_overloaded(call, 1, err, "this key may make %llu requests a second",
                                 (unsigned long long)call->key.rate);
    return 0;
}

/* Anyone can point a name of theirs at this address, and a browser then takes it for their site. */
static bool is_own_host(const struct server *server, const char *authority)
{
    bool bracketed = *authority == '[';
    AUTO_FREE char *host =
        text_slice(authority + bracketed, strcspn(authority + bracketed, bracketed ? "]" : ":"));
    AUTO_FREE char *api = text_format("api.%s", server->domain);
    struct in6_addr ignored;

    if (text_ends(host, "."))
        host[strlen(host) - 1] = '\0';
    for (const char *const *name = WORDS("localhost", server->host, server->domain, api); *name;
         name++)
        if (strcasecmp(host, *name) == 0)
            return true;
    return inet_pton(bracketed ? AF_INET6 : AF_INET, host, &ignored) == 1;
}

/* The scheme may differ, behind a proxy that speaks TLS. */
int server_check_origin(struct call *call, struct error *err)
{
    const char *host = fields_get(&call->http->fields, "Host");
    const char *origin = fields_get(&call->http->fields, "Origin");
    const char *authority = origin ? strstr(origin, "://") : NULL;

    if (!is_own_host(call->server, host))
        return HTTP_FAIL(err, 403, "this server does not answer to %.100s; see its --domain", host);
    if (origin && (!authority || strcasecmp(authority + 3, host) != 0))
        return HTTP_FAIL(err, 403, "a page of another origin may not use this server");
    return 0;
}

static int give_metrics(struct call *call, struct error *err)
{
    AUTO_STRV ids = {0};
    AUTO_BUF text = {0};

    if (!call->key.monitors)
        return HTTP_FAIL(err, 403, "the metrics are for a key that was made with --monitor");
    leases_list(call->server, NULL, &ids);
    tallies_print(call->server->tallies, ids.count, &text);
    http_reply(call->http, 200, "text/plain; version=0.0.4", text.data, text.len);
    return 0;
}

static int follow_route(struct call *call, struct error *err)
{
    static const struct route own[] = {{"GET", "/metrics", give_metrics}, {0}};
    const struct route *const tables[] = {console_routes, e2b_routes, own};
    struct http *http = call->http;
    const char *method = text_equal(http->method, "HEAD") ? "GET" : http->method;
    AUTO_STRV others = {0};

    for (size_t i = 0; i < (call->server->is_local ? 1 : COUNT(tables)); i++) {
        for (const struct route *route = tables[i]; route->method; route++) {
            bool fits = text_equal(route->method, method);

            if (!http_matches(http, route->pattern, fits ? &call->words : NULL))
                continue;
            if (fits && !route->is_open)
                TRY(server_authenticate(call, err));
            if (fits)
                return route->handle(call, err);
            strv_add_once(&others, route->method);
        }
    }
    if (others.count == 0)
        return HTTP_FAIL(err, 404, "there is no such route");
    AUTO_FREE char *allowed = strv_join(&others, ", ");
    fields_set(&http->reply, "Allow", allowed);
    return HTTP_FAIL(err, 405, "this route takes %s", allowed);
}

static int answer_client(struct call *call, struct error *err)
{
    struct http *http = call->http;

    if (!call->server->is_local && ports_are_addressed(call->server, http))
        return ports_serve(call, err);
    fields_set(&http->reply, "Cache-Control", "no-store");
    fields_set(&http->reply, "X-Content-Type-Options", "nosniff");
    /* It tells nothing, and a balancer may call the server by any name. */
    if (text_equal(http->path, "/health")) {
        http_reply_json(http, 200, json_pack("{ss}", "status", "ok"));
        return 0;
    }
    /* A worker's router has done so, and knows its own names. */
    if (!call->server->tag)
        TRY(server_check_origin(call, err));
    if (follow_route(call, err) == 0)
        return 0;
    return err->code == 404 || err->code == 409 ? worker_reconsider(call) : -1;
}

static int turn_away(struct call *call, struct error *err)
{
    call->http->closes = true;
    return server_overloaded(call, 1, err, "the server has too many connections");
}

void server_answer(const struct server *server, struct http *http, handler *answer)
{
    struct call call = {server, http};
    int64_t began = clock_steady();
    struct error err = {0};
    bool failed = (server->is_crowded ? turn_away : answer)(&call, &err) < 0;
    bool is_told = err.code >= 400 && err.code <= 599;

    if (failed || !http->status)
        http_reply_error(http, is_told ? err.code : 500,
                         is_told ? err.text : "the server has failed; its log says why");
    else
        http_end(http);
    int64_t took = clock_steady() - began;
    tallies_note_request(server->tallies, http->status, took);
    /* A query may have a signature in it. */
    AUTO_FREE char *path = text_slice(http->path, strnlen(http->path, 200));
    if (!server->is_local || (failed && !is_told))
        server_log("request",
                   json_pack("{sssosisfss*ss*so*}", "method", http->method, "path",
                             json_report_text(path), "status", http->status, "ms",
                             (double)(took - took % 1000) / NS_PER_MS, "key", call.key.id, "worker",
                             fields_get(&http->reply, WORKER_NAME), "error",
                             failed ? json_report_text(err.text) : NULL));
    api_key_free(&call.key);
    strv_free(&call.words);
}

void server_dispatch(const struct server *server, struct http *http)
{
    if (server->tag)
        worker_dispatch(server, http, answer_client);
    else
        server_answer(server, http, answer_client);
}
