/* The table of E2B's control routes, and those that make and change one sandbox. */
#include "server/e2b.h"

#include <stdlib.h>

#include "base/text.h"
#include "base/text_at.h"
#include "base/units.h"

#define RETRY_SECONDS 5
#define FORKS_MAX 20
#define REFRESH_SECONDS_MAX 3600

/* Time-outs where the client names none: on the first routes, and on those under /v2. */
#define BRIEF_SECONDS 15
#define USUAL_SECONDS 300

int e2b_refuse(struct call *call, struct error *err)
{
    struct error cause = *err;

    return err->code == 429 ? server_overloaded(call, RETRY_SECONDS, err, "%s", cause.text) : -1;
}

static int reply(struct call *call, int status, json_t *value)
{
    http_reply_json(call->http, status, value);
    return 0;
}

static int read_body(struct call *call, json_t **body, struct error *err)
{
    return http_read_object(call->http, SERVER_JSON_MAX, body, err);
}

static int64_t usual_timeout(const struct call *call)
{
    return text_starts(call->http->path, "/v2/") ? USUAL_SECONDS : BRIEF_SECONDS;
}

static json_t *identify(const struct lease *lease)
{
    return json_pack("{ssssssssss}", "sandboxID", lease->id, "templateID", lease->template, "alias",
                     lease->template, "clientID", "berm", "envdVersion", E2B_ENVD_VERSION);
}

json_t *e2b_describe(const struct lease *lease)
{
    json_t *object = identify(lease);

    json_object_update_new(
        object,
        json_pack("{sssssssIsIsIsOs[]}", "startedAt", units_iso_time(lease->started).text, "endAt",
                  units_iso_time(lease->ends).text, "state", lease->paused ? "paused" : "running",
                  "cpuCount", (json_int_t)(lease->cpus + 999) / 1000, "memoryMB",
                  (json_int_t)lease->memory >> 20, "diskSizeMB", (json_int_t)lease->disk >> 20,
                  "metadata", lease->metadata, "volumeMounts"));
    return object;
}

/* Adds what a client needs to reach it. The SDK puts PORT-ID before the domain. */
static json_t *with_access(const struct server *server, const struct lease *lease, json_t *object)
{
    AUTO_FREE char *domain = server->port == (server->secure ? 443 : 80)
                                 ? text_copy(server->domain)
                                 : text_format("%s:%u", server->domain, server->port);

    json_object_update_new(object, json_pack("{ssssss?}", "domain", domain, "envdAccessToken",
                                             lease->envd_token, "trafficAccessToken",
                                             lease->traffic_token));
    return object;
}

static int create_from_snapshot(const struct call *call, const struct terms *terms, const char *id,
                                struct lease *lease, struct error *err)
{
    AUTO_LEASE snapshot = {0};

    TRY(moving_copy_snapshot(call->server, id, err));
    AUTO_LEASE_LOCK lock = lease_lock(call->server, id, true, err);
    TRY(lock);
    TRY(e2b_find_snapshot(call, id, &snapshot, err));
    json_object_update_missing(lease->env, snapshot.env);
    return tenancy_fork(terms, &snapshot, lease, err);
}

static int create(struct call *call, struct error *err)
{
    AUTO_JSON *body = NULL;
    AUTO_TERMS terms = {0};
    AUTO_LEASE lease = {0};
    AUTO_LEASE snapshot = {0};

    TRY(read_body(call, &body, err));
    text_replace(&lease.template, text_at(body, "templateID"));
    if (!lease.template)
        return HTTP_FAIL(err, 400, "templateID must be a string");
    TRY(e2b_read_timeout(call, body, "timeout", usual_timeout(call), &lease.timeout, err));
    TRY(terms_read(call->server, call->key.id, &terms, err));
    TRY(e2b_read_wishes(&terms, body, &lease, err));
    bool is_snapshot = e2b_find_snapshot(call, lease.template, &snapshot, err) == 0;
    if (!is_snapshot && err->code != 404)
        return -1;
    if ((is_snapshot ? create_from_snapshot(call, &terms, snapshot.id, &lease, err)
                     : tenancy_create(&terms, &lease, err)) < 0)
        return e2b_refuse(call, err);
    return reply(call, 201, with_access(call->server, &lease, identify(&lease)));
}

static int show(struct call *call, struct error *err)
{
    AUTO_LEASE lease = {0};

    TRY(lease_open_live(call, call->words.items[0], &lease, err));
    json_t *object = with_access(call->server, &lease, e2b_describe(&lease));
    json_object_set(object, "allowInternetAccess",
                    json_object_get(lease.network, "allowInternetAccess") ?: json_null());
    json_object_del(lease.network, "allowInternetAccess");
    if (json_object_size(lease.network) > 0)
        json_object_set(object, "network", lease.network);
    json_object_set_new(object, "lifecycle",
                        json_pack("{sssb}", "onTimeout", lease.auto_pause ? "pause" : "kill",
                                  "autoResume", lease.auto_resume));
    return reply(call, 200, object);
}

static int end(struct call *call, struct error *err)
{
    AUTO_LEASE lease = {0};

    TRY(lease_open(call, call->words.items[0], &lease, err));
    TRY(tenancy_kill(call->server, &lease, err));
    return reply(call, 204, NULL);
}

/* A request that changes a sandbox. Its body is read first, so a slow client holds no lock. */
struct change {
    json_t *body;
    struct lease lease;
    int lock;
};

static void change_free(struct change *change)
{
    json_release(&change->body);
    lease_free(&change->lease);
    lease_unlock(&change->lock);
}

#define AUTO_CHANGE(name) AUTO(change_free) struct change name = {.lock = -1}

/* `if_paused` is the status that a paused one gives, or 0. */
static int change_open(struct call *call, int if_paused, struct change *change, struct error *err)
{
    TRY(read_body(call, &change->body, err));
    TRY(change->lock = lease_open_locked(call, call->words.items[0], &change->lease, err));
    if (if_paused && moving_rouse(call->server, &change->lease, change->lock, err) < 0)
        return e2b_refuse(call, err);
    if (change->lease.paused && if_paused)
        return HTTP_FAIL(err, if_paused, "sandbox %s is paused", change->lease.id);
    return 0;
}

static int extend(const struct call *call, struct lease *lease, int64_t timeout, struct error *err)
{
    lease->ends = GREATER(lease->ends, clock_wall() + timeout);
    return lease_save(call->server, lease, false, err);
}

static int set_timeout(struct call *call, struct error *err)
{
    AUTO_CHANGE(change);
    int64_t timeout;

    TRY(change_open(call, 404, &change, err));
    if (!json_is_integer(json_object_get(change.body, "timeout")))
        return HTTP_FAIL(err, 400, "timeout must be a whole number of seconds");
    TRY(e2b_read_timeout(call, change.body, "timeout", 0, &timeout, err));
    change.lease.ends = 0;
    TRY(extend(call, &change.lease, timeout, err));
    return reply(call, 204, NULL);
}

static int refresh(struct call *call, struct error *err)
{
    AUTO_CHANGE(change);
    int64_t seconds = 0;

    TRY(change_open(call, 404, &change, err));
    TRY(e2b_read_number(change.body, "duration", 0, REFRESH_SECONDS_MAX, &seconds, err));
    seconds = LESSER(GREATER(seconds, BRIEF_SECONDS), (int64_t)call->key.lifetime / 1000);
    TRY(extend(call, &change.lease, seconds * NS_PER_SECOND, err));
    return reply(call, 204, NULL);
}

static int set_paused(struct call *call, struct error *err)
{
    AUTO_CHANGE(change);
    bool memory = true;

    TRY(change_open(call, 409, &change, err));
    TRY(e2b_read_switch(change.body, "memory", &memory, err));
    if (moving_pause(call->server, &change.lease, !memory, err) < 0)
        return e2b_refuse(call, err);
    return reply(call, 204, NULL);
}

/* Both resume a paused one. They differ on one that runs. */
static int connect_or_resume(struct call *call, struct error *err)
{
    AUTO_CHANGE(change);
    struct lease *lease = &change.lease;
    bool memory = true;
    int64_t timeout;

    TRY(change_open(call, 0, &change, err));
    TRY(e2b_read_timeout(call, change.body, "timeout", usual_timeout(call), &timeout, err));
    TRY(e2b_read_switch(change.body, "memory", &memory, err));
    TRY(e2b_read_switch(change.body, "autoPause", &lease->auto_pause, err));
    bool was_paused = lease->paused;
    if (!was_paused && text_ends(call->http->path, "/resume"))
        return HTTP_FAIL(err, 409, "sandbox %s is already running", lease->id);
    if ((was_paused ? moving_resume(call->server, lease, change.lock, timeout, !memory, err)
                    : extend(call, lease, timeout, err)) < 0)
        return e2b_refuse(call, err);
    return reply(call, was_paused ? 201 : 200, with_access(call->server, lease, identify(lease)));
}

static int set_network(struct call *call, struct error *err)
{
    AUTO_CHANGE(change);
    AUTO_TERMS terms = {0};

    TRY(change_open(call, 409, &change, err));
    TRY(terms_read(call->server, call->key.id, &terms, err));
    TRY(e2b_read_network(&terms, change.body, json_object_get(change.body, "allow_internet_access"),
                         &change.lease, err));
    TRY(tenancy_narrow(call->server, &change.lease, true, err));
    return reply(call, 204, NULL);
}

static json_t *fork_once(const struct terms *terms, const struct lease *from, int64_t timeout)
{
    AUTO_LEASE lease = {0};
    struct error err;

    lease_copy(from, &lease);
    lease.timeout = timeout;
    if (tenancy_fork(terms, from, &lease, &err) == 0)
        return json_pack("{so}", "sandbox", with_access(terms->server, &lease, identify(&lease)));
    bool is_told = err.code >= 400;
    if (!is_told)
        server_log_error("unforked", "sandbox", from->id, &err);
    return json_pack("{s{siso}}", "error", "code", is_told ? err.code : 500, "message",
                     json_report_text(is_told ? err.text : "the server's log says why it failed"));
}

static int fork_many(struct call *call, struct error *err)
{
    AUTO_CHANGE(change);
    AUTO_TERMS terms = {0};
    int64_t count = 1;
    int64_t timeout;

    TRY(change_open(call, 409, &change, err));
    TRY(e2b_read_timeout(call, change.body, "timeout", BRIEF_SECONDS, &timeout, err));
    TRY(e2b_read_number(change.body, "count", 1, FORKS_MAX, &count, err));
    TRY(terms_read(call->server, call->key.id, &terms, err));
    TRY(tenancy_check_free(call->server, &change.lease, err));
    TRY(tenancy_mark(&terms, &change.lease, change.lock, true, err));
    json_t *results = json_array();
    while (count-- > 0)
        json_array_append_new(results, fork_once(&terms, &change.lease, timeout));
    tenancy_mark(&terms, &change.lease, change.lock, false, err);
    return reply(call, 201, results);
}

static int lack_builds(struct call *call, struct error *err)
{
    (void)call;
    return HTTP_FAIL(err, 501,
                     "berm does not build or tag templates; set a sandbox up and take a "
                     "snapshot, or have the operator run `berm image import`");
}

static int lack_volumes(struct call *call, struct error *err)
{
    (void)call;
    return HTTP_FAIL(err, 501, "berm has no volumes; keep files in a paused sandbox or a snapshot");
}

static int lack_secrets(struct call *call, struct error *err)
{
    (void)call;
    return HTTP_FAIL(err, 501, "berm stores no secrets; the operator names them in a key's policy");
}

const struct route e2b_routes[] = {
    {"POST", "/sandboxes", create},
    {"POST", "/v2/sandboxes", create},
    {"GET", "/sandboxes", e2b_list},
    {"GET", "/v2/sandboxes", e2b_list_pages},
    {"GET", "/sandboxes/metrics", e2b_metrics_of_many},
    {"GET", "/sandboxes/*", show},
    {"DELETE", "/sandboxes/*", end},
    {"POST", "/sandboxes/*/timeout", set_timeout},
    {"POST", "/sandboxes/*/refreshes", refresh},
    {"POST", "/sandboxes/*/pause", set_paused},
    {"POST", "/sandboxes/*/resume", connect_or_resume},
    {"POST", "/sandboxes/*/connect", connect_or_resume},
    {"POST", "/v2/sandboxes/*/connect", connect_or_resume},
    {"PUT", "/sandboxes/*/network", set_network},
    {"POST", "/sandboxes/*/fork", fork_many},
    {"GET", "/sandboxes/*/metrics", e2b_metrics},
    {"GET", "/sandboxes/*/logs", e2b_logs},
    {"GET", "/v2/sandboxes/*/logs", e2b_log_entries},
    {"POST", "/sandboxes/*/snapshots", e2b_snapshot},
    {"GET", "/snapshots", e2b_snapshots},
    {"GET", "/templates", e2b_templates},
    {"GET", "/v2/templates", e2b_templates},
    {"GET", "/templates/aliases/*", e2b_template},
    {"POST", "/templates/tags", lack_builds},
    {"DELETE", "/templates/tags", lack_builds},
    {"GET", "/templates/*", e2b_template},
    {"DELETE", "/templates/*", e2b_delete_template},
    {"POST", "/templates", lack_builds},
    {"POST", "/templates/*", lack_builds},
    {"PATCH", "/templates/*", lack_builds},
    {"GET", "/templates/*/tags", lack_builds},
    {"GET", "/templates/*/files/*", lack_builds},
    {"GET", "/templates/*/builds/*/*", lack_builds},
    {"POST", "/v2/templates", lack_builds},
    {"PATCH", "/v2/templates/*", lack_builds},
    {"POST", "/v2/templates/*/builds/*", lack_builds},
    {"POST", "/v3/templates", lack_builds},
    {"GET", "/volumes", lack_volumes},
    {"POST", "/volumes", lack_volumes},
    {"GET", "/volumes/*", lack_volumes},
    {"DELETE", "/volumes/*", lack_volumes},
    {"GET", "/secrets", lack_secrets},
    {"POST", "/secrets", lack_secrets},
    {"GET", "/secrets/*", lack_secrets},
    {"POST", "/secrets/*", lack_secrets},
    {"DELETE", "/secrets/*", lack_secrets},
    {0},
};
