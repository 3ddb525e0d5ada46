/* What a sandbox uses, and what it has done. */
#include <stdlib.h>
#include <string.h>

#include "audit/event.h"
#include "base/dir.h"
#include "base/text.h"
#include "limits/usage.h"
#include "sandbox/control.h"
#include "sandbox/record.h"
#include "server/console.h"
#include "server/e2b.h"

/* In the sandbox's directory. Nothing is measured while nobody asks. */
#define SAMPLES_FILE "samples.json"
#define SAMPLES_VERSION 1
#define SAMPLES_KEPT 120
#define STATUS_SECONDS 5

#define ENTRIES_MAX 1000
#define MESSAGE_LEN_MAX 4096

static json_t *ask_status(const struct sandbox *sandbox)
{
    struct error ignored;
    AUTO_FD channel = control_connect(sandbox, &ignored);
    AUTO_MESSAGE answer = {0};

    if (channel < 0 || message_send_number(channel, MSG_STATUS, 0, true, &ignored) < 0 ||
        control_await(channel, MSG_DONE, STATUS_SECONDS, &answer, &ignored) < 0)
        return NULL;
    return json_loads(message_text(&answer), 0, NULL);
}

/* Adds one to `history`, unless it has one of this second or the sandbox has stopped. */
static void take_sample(const struct lease *lease, const struct sandbox *sandbox, json_t *history)
{
    int64_t now = clock_wall();
    int64_t then = GREATER(json_stored_number(history, "time"), sandbox->started);
    json_t *samples = json_object_get(history, "samples");
    uint64_t disk = 0;

    if (lease->paused || json_stored_number(history, "time") / NS_PER_SECOND == now / NS_PER_SECOND)
        return;
    AUTO_JSON *status = ask_status(sandbox);
    if (!status)
        return;
    AUTO_FD layer = dir_open_beneath(sandbox->dir, SANDBOX_LAYER);
    usage_of_tree(layer, &disk);
    int64_t cpu_time = json_stored_number(status, "cpu_time");
    int64_t cpus = lease->cpus > 0 ? (lease->cpus + 999) / 1000 : sysconf(_SC_NPROCESSORS_ONLN);
    double share = (double)GREATER(cpu_time - json_stored_number(history, "cpu_time"), 0) /
                   (double)GREATER(now - then, 1) / (double)cpus;
    json_array_append_new(
        samples, json_pack("{sssIsIsfsIsIsisIsI}", "timestamp", units_iso_time(now).text,
                           "timestampUnix", (json_int_t)(now / NS_PER_SECOND), "cpuCount",
                           (json_int_t)cpus, "cpuUsedPct", 100 * LESSER(share, 1), "memUsed",
                           (json_int_t)json_stored_number(status, "memory"), "memTotal",
                           (json_int_t)lease->memory, "memCache", 0, "diskUsed", (json_int_t)disk,
                           "diskTotal", (json_int_t)lease->disk));
    if (json_array_size(samples) > SAMPLES_KEPT)
        json_array_remove(samples, 0);
    json_object_set_new(history, "time", json_integer(now));
    json_object_set_new(history, "cpu_time", json_integer(cpu_time));
    json_write_file(sandbox->dir, SAMPLES_FILE, history, false, &(struct error){0});
}

static int read_samples(const struct call *call, const char *id, json_t **samples,
                        struct error *err)
{
    AUTO_LEASE lease = {0};
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_JSON *history = NULL;

    TRY(lease_open(call, id, &lease, err));
    TRY(sandbox_open(call->server->state, id, &sandbox, err));
    if (json_read_file(sandbox.dir, SAMPLES_FILE, SAMPLES_VERSION, &history, err) < 0)
        history = json_pack("{sis[]}", "version", SAMPLES_VERSION, "samples");
    take_sample(&lease, &sandbox, history);
    *samples = json_incref(json_object_get(history, "samples"));
    return 0;
}

int e2b_metrics(struct call *call, struct error *err)
{
    AUTO_JSON *samples = NULL;
    int64_t start = 0;
    int64_t end = INT64_MAX;
    json_t *sample;
    size_t index;

    TRY(e2b_query_number(call, "start", 0, INT64_MAX, &start, err));
    TRY(e2b_query_number(call, "end", 0, INT64_MAX, &end, err));
    if (start > end)
        return HTTP_FAIL(err, 400, "start must not be after end");
    TRY(read_samples(call, call->words.items[0], &samples, err));
    json_t *chosen = json_array();
    json_array_foreach (samples, index, sample)
        if (json_stored_number(sample, "timestampUnix") >= start &&
            json_stored_number(sample, "timestampUnix") <= end)
            json_array_append(chosen, sample);
    http_reply_json(call->http, 200, chosen);
    return 0;
}

int e2b_metrics_of_many(struct call *call, struct error *err)
{
    AUTO_STRV lists = {0};
    AUTO_STRV ids = {0};

    http_query_all(call->http, "sandbox_ids", &lists);
    STRV_EACH (list, &lists)
        strv_split(&ids, list, ",");
    if (ids.count == 0 || ids.count > E2B_PAGE_MAX)
        return HTTP_FAIL(err, 400, "sandbox_ids must name 1 to %d sandboxes", E2B_PAGE_MAX);
    json_t *latest = json_object();
    STRV_EACH (id, &ids) {
        AUTO_JSON *samples = NULL;

        if (read_samples(call, id, &samples, err) == 0 && json_array_size(samples) > 0)
            json_object_set(latest, id, json_array_get(samples, json_array_size(samples) - 1));
    }
    http_reply_json(call->http, 200, json_pack("{so}", "sandboxes", latest));
    return 0;
}

static const char *const levels[] = {"debug", "info", "warn", "error", NULL};

static size_t level_number(const char *name)
{
    size_t number = 0;

    while (levels[number] && !text_equal(levels[number], name))
        number++;
    return number;
}

/* Of other events a client gets only the kind: their text is about the host and its policy. */
static json_t *make_entry(const json_t *event)
{
    const char *kind = event_text(event, "event");
    bool is_told = words_have(
        WORDS("command", "dns", "connect", "connection", "request", "response", "limit"), kind);
    bool stopped = event_was_stopped(event);
    AUTO_FREE char *subject = !is_told  ? text_copy("")
                              : stopped ? event_subject(event)
                                        : event_describe(event);
    AUTO_FREE char *message = text_format("%s%s%.*s%s", kind, *subject ? " " : "", MESSAGE_LEN_MAX,
                                          subject, stopped ? " (denied)" : "");
    const char *level = words_have(WORDS("limit", "alert"), kind) ? "error"
                        : stopped                                 ? "warn"
                        : event_is_detail(event)                  ? "debug"
                                                                  : "info";

    return json_pack("{sssssos{ss}}", "timestamp", event_text(event, "time"), "level", level,
                     "message", json_report_text(message), "fields", "event", kind);
}

struct log_query {
    int64_t from, limit; /* milliseconds, or -1 */
    bool backward;
    size_t level;
    const char *search;
};

/* However long the log is, no more than the limit is held. */
static int read_entries(const struct call *call, const struct log_query *query, json_t *entries,
                        struct error *err)
{
    AUTO_LEASE lease = {0};
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_LOG log = LOG_INIT;

    TRY(lease_open(call, call->words.items[0], &lease, err));
    TRY(sandbox_open(call->server->state, lease.id, &sandbox, err));
    AUTO_FREE char *path = record_path(&sandbox);
    TRY(log_open(call->server->state->dir, path, false, &log, err));
    AUTO_LOG_READER reader = {.file = log.file};
    while (query->backward || json_array_size(entries) < (size_t)query->limit) {
        AUTO_JSON *event = log_next_event(&reader);

        if (!event)
            break;
        int64_t time = units_parse_iso_time(event_text(event, "time")) / NS_PER_MS;
        console_conceal(call, &sandbox, event);
        AUTO_JSON *entry = make_entry(event);
        if ((query->from >= 0 && (query->backward ? time > query->from : time < query->from)) ||
            level_number(event_text(entry, "level")) < query->level ||
            (query->search && !strstr(event_text(entry, "message"), query->search)))
            continue;
        json_array_insert(entries, query->backward ? 0 : json_array_size(entries), entry);
        json_array_remove(entries, (size_t)query->limit);
    }
    return 0;
}

int e2b_logs(struct call *call, struct error *err)
{
    struct log_query query = {.from = -1, .limit = ENTRIES_MAX};
    AUTO_JSON *entries = json_array();
    json_t *entry;
    size_t index;

    TRY(e2b_query_number(call, "start", 0, INT64_MAX, &query.from, err));
    TRY(e2b_query_number(call, "limit", 0, ENTRIES_MAX, &query.limit, err));
    TRY(read_entries(call, &query, entries, err));
    json_t *lines = json_array();
    json_array_foreach (entries, index, entry)
        json_array_append_new(lines,
                              json_pack("{ssss}", "timestamp", event_text(entry, "timestamp"),
                                        "line", event_text(entry, "message")));
    http_reply_json(call->http, 200, json_pack("{sosO}", "logs", lines, "logEntries", entries));
    return 0;
}

int e2b_log_entries(struct call *call, struct error *err)
{
    AUTO_FREE char *direction = http_query(call->http, "direction");
    AUTO_FREE char *level = http_query(call->http, "level");
    AUTO_FREE char *search = http_query(call->http, "search");
    struct log_query query = {-1, ENTRIES_MAX, text_equal(direction, "backward"),
                              level ? level_number(level) : 0, search};
    AUTO_JSON *entries = json_array();

    if (direction && !query.backward && !text_equal(direction, "forward"))
        return HTTP_FAIL(err, 400, "direction must be forward or backward");
    if (!levels[query.level])
        return HTTP_FAIL(err, 400, "level must be debug, info, warn or error");
    TRY(e2b_query_number(call, "cursor", 0, INT64_MAX, &query.from, err));
    TRY(e2b_query_number(call, "limit", 0, ENTRIES_MAX, &query.limit, err));
    TRY(read_entries(call, &query, entries, err));
    http_reply_json(call->http, 200, json_pack("{sO}", "logs", entries));
    return 0;
}
