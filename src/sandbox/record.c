#include "sandbox/record.h"

#include <string.h>

#include "audit/event.h"
#include "audit/recorder.h"
#include "audit/sinks.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "policy/url.h"

#define HIDDEN_LISTED 200
#define WORD_SHOWN 4096
#define WORDS_SHOWN 256
#define SHIP_SECONDS 20
#define USUAL_RETENTION (90 * (uint64_t)(NS_PER_DAY / NS_PER_MS))

char *record_path(const struct sandbox *sandbox)
{
    AUTO_FREE char *key = state_key(sandbox->workspace ? sandbox->workspace : "");

    return text_format("%s/%019lld-%s", key, (long long)sandbox->created, sandbox->name);
}

/* People put tokens into variables and into the paths of webhooks, and a log is sent to others. */
static json_t *describe_policy(const struct policy *policy)
{
    json_t *described = policy_to_json(policy);
    const char *name;
    size_t index;
    json_t *value;

    json_object_del(described, "origins");
    json_object_foreach (json_object_get(json_object_get(described, "env"), "set"), name, value)
        json_string_set(value, "(not recorded)");
    json_object_foreach (json_object_get(described, "mcp"), name, value)
        json_object_clear(value);
    json_array_foreach (json_object_get(json_object_get(described, "notify"), "webhook"), index,
                        value) {
        AUTO_URL url = {0};
        struct error ignored;

        url_parse(json_string_value(value), "", &url, &ignored);
        json_string_set(value, url.host.name);
    }
    return described;
}

/* The single values that someone asked for. The rest may differ on another day or machine. */
static json_t *list_chosen(const struct policy *policy)
{
    json_t *names = json_array();

    for (enum key_id id = 0; id < KEY_COUNT; id++)
        if (policy->chosen[id] && !key_is_list(&policy_keys[id]))
            json_array_append_new(names, json_string(policy_keys[id].name));
    return names;
}

static json_t *first_of(const struct strv *list, size_t count)
{
    json_t *items = json_array();

    for (size_t i = 0; i < LESSER(list->count, count); i++) {
        AUTO_FREE char *start = text_slice(list->items[i], strnlen(list->items[i], WORD_SHOWN));

        json_array_append_new(items, json_report_text(start));
    }
    return items;
}

int record_start(const struct sandbox *sandbox, const struct policy *policy, const char *dir,
                 const struct strv *secrets, struct error *err)
{
    AUTO(recorder_free) struct recorder recorder = {LOG_INIT, secrets};
    AUTO_FREE char *path = record_path(sandbox);
    AUTO_JSON *event = json_pack(
        "{sssisssosososososo}", "event", "start", "schema", LOG_SCHEMA, "version", BERM_VERSION,
        "workspace", json_report_text(sandbox->workspace), "dir", json_report_text(dir), "argv",
        first_of(&sandbox->command, WORDS_SHOWN), "policy", describe_policy(policy), "hidden",
        first_of(&sandbox->secrecy.hidden, HIDDEN_LISTED), "revealed",
        first_of(&sandbox->secrecy.revealed, HIDDEN_LISTED));

    json_object_set_new(event, "chosen", list_chosen(policy));
    json_object_set_new(event, "tier", json_report_text(sandbox->tier));
    TRY(log_open(sandbox->state->dir, path, true, &recorder.log, err));
    if (policy_list(policy, KEY_SINKS)->count > 0) {
        TRY(sinks_add(&recorder.log, policy_list(policy, KEY_SINKS), err));
        sinks_mark(&recorder.log);
    }
    recorder_note(&recorder, event);
    return recorder_flush(&recorder, false, err);
}

int record_event(const struct state *state, const char *path, json_t *event, bool durable,
                 struct error *err)
{
    AUTO_LOG log = LOG_INIT;

    if (log_open(state->dir, path, true, &log, err) < 0) {
        json_decref(event);
        return -1;
    }
    TRY(log_write(&log, event, durable, err));
    return sinks_mark(&log);
}

void record_done(const struct state *state, const char *path, json_t *event)
{
    struct error err;
    int has_sinks = record_event(state, path, event, false, &err);

    if (has_sinks < 0 || (has_sinks && record_ship(state, path, true, &err) < 0))
        say_error(&err);
}

void record_sync(const struct state *state, const char *path)
{
    AUTO_LOG log = LOG_INIT;
    AUTO_FREE char *name = text_format("%s.seal", path);
    struct error ignored;

    /* Not opened for writing, which would make a log anew that has been removed. */
    if (log_open(state->dir, path, false, &log, &ignored) < 0)
        return;
    fd_close(&log.seal);
    log.seal = file_open_beneath(log.dir, name, O_RDWR | O_NONBLOCK, 0);
    log_sync(&log);
}

static int64_t written_at(int dir, const char *path)
{
    struct stat st;

    return fstatat(dir, path, &st, 0) < 0 ? 0 : clock_from_timespec(st.st_mtim);
}

void record_sweep(const struct state *state, const char *workspace)
{
    AUTO_FREE char *key = state_key(workspace);
    AUTO_FREE char *stamp = text_format(LOG_DIR "/%s/swept", key);
    int64_t swept = written_at(state->dir, stamp);
    int64_t now = clock_wall();
    AUTO_STRV paths = {0};

    if (swept <= now && now - swept < RECORD_SYNC_PERIOD)
        return;
    AUTO_FD mark = file_open_beneath(state->dir, stamp, O_WRONLY | O_CREAT, 0600);
    futimens(mark, NULL);
    log_list(state->dir, key, &paths);
    STRV_EACH (path, &paths) {
        AUTO_FREE char *file = text_format(LOG_DIR "/%s.jsonl", path);

        if (written_at(state->dir, file) >= swept)
            record_sync(state, path);
    }
}

int record_ship(const struct state *state, const char *path, bool is_over, struct error *err)
{
    AUTO_FREE char *helper = NULL;

    TRY(process_find_helper("berm-courier", &helper, err));
    struct program courier = {WORDS(helper, "ship", state->path, path, is_over ? "over" : NULL),
                              .dir = "/", .seconds = SHIP_SECONDS};
    if (process_capture(courier, NULL, NULL, err) == 0)
        return 0;
    AUTO_FREE char *cause =
        text_copy(err->text + (text_starts(err->text, helper) ? strlen(helper) + 1 : 0));
    return FAIL(err, "the log is kept for a sink that is down, and sent later: %s",
                text_trim(cause));
}

int record_find(const struct state *state, const char *workspace, const char *name, char **path,
                struct error *err)
{
    AUTO_FREE char *key = state_key(workspace);
    AUTO_SANDBOX stored = SANDBOX_INIT;
    AUTO_STRV paths = {0};
    int64_t newest = INT64_MIN;

    /* Its log is that one, even if that has gone. */
    if (name && sandbox_open(state, name, &stored, err) == 0 && stored.workspace) {
        *path = record_path(&stored);
        return 0;
    }
    log_list(state->dir, name ? NULL : key, &paths);
    STRV_EACH (listed, &paths) {
        AUTO_FREE char *file = text_format(LOG_DIR "/%s.jsonl", listed);
        struct stat st = {0};

        if (name && !text_equal(log_sandbox_name(listed), name))
            continue;
        /* A continued sandbox is newer than one that was made after it. */
        fstatat(state->dir, file, &st, 0);
        int64_t rank = name ? text_starts(listed, key) : clock_from_timespec(st.st_mtim);
        if (rank >= newest)
            text_replace(path, listed);
        newest = GREATER(newest, rank);
    }
    if (*path)
        return 0;
    error_set(err, 0, name ? "there is no log of a sandbox named %s" : "nothing has run in %s",
              name ? name : workspace);
    return HINT(err, "`berm log --list` lists the logs");
}

bool record_has_sandbox(const struct state *state, const char *path, bool *running)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    struct error ignored;

    if (sandbox_open(state, log_sandbox_name(path), &sandbox, &ignored) < 0)
        return *running = false;
    AUTO_FREE char *own = record_path(&sandbox);
    *running = text_equal(own, path) && sandbox_is_running(&sandbox);
    return text_equal(own, path);
}

/* As the policy of its first run had it. 0 is for ever. */
static uint64_t retention_of(int file)
{
    AUTO_LOG_READER reader = {file};
    AUTO_JSON *first = log_next_event(&reader);
    const char *text =
        event_text(json_object_get(json_object_get(first, "policy"), "audit"), "retain");
    uint64_t milliseconds = USUAL_RETENTION;
    struct error ignored;

    if (text_equal(text, "none"))
        return 0;
    return units_parse(UNIT_MILLISECONDS, text, &milliseconds, &ignored) < 0 ? USUAL_RETENTION
                                                                             : milliseconds;
}

size_t record_collect(const struct state *state, bool dry_run)
{
    static const char *const suffixes[] = {".sinks", ".seal", ".jsonl"};
    AUTO_FD dir = dir_open_beneath(state->dir, LOG_DIR);
    AUTO_STRV paths = {0};
    size_t removed = 0;

    log_list(state->dir, NULL, &paths);
    STRV_EACH (path, &paths) {
        AUTO_FREE char *name = text_format("%s.jsonl", path);
        AUTO_FD file = file_open_regular(dir, name);
        uint64_t retention = file < 0 ? 0 : retention_of(file);
        struct stat st;
        bool running;

        if (retention == 0 || fstat(file, &st) < 0 ||
            (clock_wall() - clock_from_timespec(st.st_mtim)) / NS_PER_MS < (int64_t)retention ||
            sinks_are_owed(dir, path) || record_has_sandbox(state, path, &running))
            continue;
        for (size_t i = 0; i < COUNT(suffixes) && !dry_run; i++) {
            AUTO_FREE char *part = text_format("%s%s", path, suffixes[i]);

            unlinkat(dir, part, 0);
        }
        removed++;
    }
    return removed;
}
