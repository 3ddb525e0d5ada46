/* Which way each request goes. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/text_at.h"
#include "router/router.h"

/* A longer body for a sandbox's port is streamed. */
#define HELD_MAX ((int64_t)(64 * KIB))

static int reach_named(struct worker_errand *errand, struct error *err)
{
    return locate_sandbox(errand, errand->call->words.items[0], err);
}

/*
 * Without a store, nothing else tells a worker that a snapshot's name has gone to another's. Done
 * after the reply, this could delete the client's next snapshot of that name.
 */
static void free_name(const struct worker_errand *errand, const struct worker *keeper, int status)
{
    AUTO_JSON *wish = json_loadb(buf_text(&errand->body), errand->body.len, 0, NULL);
    const char *name = text_at(wish, "name");
    AUTO_ANSWERS answers = {0};
    AUTO_BUF request = {0};
    AUTO_CREW others = {0};

    if (status != 201 || !text_is_name(name ?: "", "-_.:", 200))
        return;
    FOR_EACH (worker, errand->router->roster)
        if (worker_may_answer(worker) && !worker->has_store && worker != keeper)
            *APPEND(&others) = worker;
    AUTO_FREE char *target = text_format("/templates/%s", name);
    errand_compose(errand, "DELETE", target, &request);
    links_ask(errand->router, &others, &request, HTTP_PATIENCE, &answers);
}

static int take_snapshot(struct worker_errand *errand, struct error *err)
{
    errand->conclude = free_name;
    return reach_named(errand, err);
}

/* The first that fits counts. Any worker can answer the rest. */
static const struct way {
    const char *method; /* NULL for any */
    const char *pattern;
    errand_handler *handle;
} ways[] = {
    {"POST", "/sandboxes", place_sandbox},
    {"POST", "/v2/sandboxes", place_sandbox},
    {"GET", "/sandboxes", merge_lists},
    {"GET", "/v2/sandboxes", merge_pages},
    {"GET", "/sandboxes/metrics", merge_samples},
    {"POST", "/sandboxes/*/snapshots", take_snapshot},
    {NULL, "/sandboxes/*", reach_named},
    {NULL, "/sandboxes/*/*", reach_named},
    {NULL, "/v2/sandboxes/*/*", reach_named},
    {"GET", "/snapshots", merge_pages},
    {"GET", "/templates", merge_lists},
    {"GET", "/v2/templates", merge_template_pages},
    {"GET", "/templates/aliases/*", merge_first},
    {"GET", "/templates/*", merge_first},
    {"DELETE", "/templates/*", merge_first},
    {"GET", "/berm/v1/sandboxes", merge_lists},
    {"GET", "/berm/v1/approvals", merge_lists},
    {"GET", "/berm/v1/databases", merge_lists},
    {NULL, "/berm/v1/sandboxes/*/*", reach_named},
    {NULL, "/berm/v1/sandboxes/*/approvals/*/*", reach_named},
    {"GET", "/metrics", merge_metrics},
};

static const struct way *find_way(struct call *call)
{
    const char *method = text_equal(call->http->method, "HEAD") ? "GET" : call->http->method;

    for (const struct way *way = ways; way < ways + COUNT(ways); way++)
        if ((!way->method || text_equal(way->method, method)) &&
            http_matches(call->http, way->pattern, &call->words))
            return way;
    return NULL;
}

static int give_health(const struct worker_errand *errand)
{
    AUTO_CREW crew = {0};

    roster_rank(errand->router->roster, &crew);
    fields_set(&errand->call->http->reply, "Cache-Control", "no-store");
    http_reply_json(errand->call->http, crew.count ? 200 : 503,
                    json_pack("{sssi}", "status", crew.count ? "ok" : "no workers", "workers",
                              (int)crew.count));
    return 0;
}

static int reach_port(struct worker_errand *errand, struct error *err)
{
    struct http *http = errand->call->http;
    AUTO_FREE char *id = ports_named_id(errand->call->server, http);

    errand->is_for_port = true;
    errand->is_whole = !fields_get(&http->fields, "Transfer-Encoding") && !http->awaits_leave &&
                       fields_length(&http->fields) <= HELD_MAX;
    if (errand->is_whole)
        TRY(http_read_all(http, HELD_MAX, &errand->body, err));
    return !id   ? place_anywhere(errand, err)
           : *id ? locate_sandbox(errand, id, err)
                 : locate_signer(errand, err);
}

static int follow(struct worker_errand *errand, struct error *err)
{
    struct call *call = errand->call;

    if (ports_are_addressed(call->server, call->http))
        return reach_port(errand, err);
    if (text_equal(call->http->path, "/health"))
        return give_health(errand);
    TRY(server_check_origin(call, err));
    const struct way *way = find_way(call);
    /* The worker checks again. This spares all of them a stranger's requests. */
    if (way && call->server->keys_file)
        TRY(server_authenticate(call, err));
    TRY(http_read_all(call->http, SERVER_JSON_MAX, &errand->body, err));
    errand->is_whole = true;
    return (way ? way->handle : place_anywhere)(errand, err);
}

static int answer(struct call *call, struct error *err)
{
    struct worker_errand errand = {call->server->front->context, call};
    int result = follow(&errand, err);

    buf_free(&errand.body);
    return result;
}

static void dispatch(const struct server *server, struct http *http)
{
    server_answer(server, http, answer);
}

int router_run(struct router *router, struct server *server, struct tls_server *tls,
               struct error *err)
{
    struct server_front front = {NULL, dispatch, router, scout_run};

    if (!(router->roster = roster_make(err)))
        return -1;
    server->front = &front;
    int result = server_listen(server, tls, err);
    server->front = NULL;
    return result;
}

void router_close(struct router *router)
{
    discovery_free(&router->discovery);
    tls_server_close(&router->tls);
}
