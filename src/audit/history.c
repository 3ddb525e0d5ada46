#include "audit/history.h"

#include <string.h>
#include <sys/file.h>

#include "base/dir.h"
#include "base/text.h"

#define HISTORY_FILE "history.json"
#define HISTORY_VERSION 1
#define RUNS_COUNTED 100
#define GRANT_SETS_KEPT 20
#define ENDPOINTS_MAX 2000

/* Returns the directory, which stays locked until it is closed. */
static int load(const struct log *log, json_t **stored)
{
    AUTO_FD parent = dir_open_parent(log->dir, log->path);
    int dir = dir_open_beneath(parent, "");
    struct error ignored;

    flock(dir, LOCK_EX);
    if (json_read_file(dir, HISTORY_FILE, HISTORY_VERSION, stored, &ignored) < 0 ||
        !json_is_array(json_object_get(*stored, "grants"))) {
        json_decref(*stored);
        *stored = json_pack("{sis[]}", "version", HISTORY_VERSION, "grants");
    }
    return dir;
}

/* Each entry of a list of grants is one, and so is each limit or choice that is not the default. */
static json_t *grants_of(const struct policy *policy)
{
    json_t *grants = json_object();

    for (enum key_id id = 0; id < KEY_COUNT; id++) {
        const struct key *key = &policy_keys[id];

        STRV_EACH (item, policy_list(policy, id)) {
            AUTO_FREE char *name = text_format(
                "%s: %.*s", key->name,
                (int)strcspn(item, id == KEY_SECRETS || id == KEY_MCP ? "=" : ""), item);
            AUTO_JSON *text = json_report_text(name);

            if (key_is_grant(key) && key->type != TYPE_VARIABLES && key->type != TYPE_URLS)
                json_object_set_new(grants, json_string_value(text), json_true());
        }
        if (!key_is_list(key) && policy->chosen[id])
            json_object_set_new(grants, key->name,
                                json_integer((json_int_t)policy_number(policy, id)));
    }
    return grants;
}

static bool exceeds(const char *name, const json_t *value, const json_t *earlier)
{
    const json_t *before = json_object_get(earlier, name);

    for (enum key_id id = 0; id < KEY_COUNT && json_is_integer(value); id++) {
        uint64_t number = (uint64_t)json_integer_value(value);
        bool opens = (id == KEY_NESTING && number == NESTING_ALLOWED) ||
                     (id == KEY_UNLISTED && number == UNLISTED_ASK);

        if (text_equal(policy_keys[id].name, name))
            return before ? policy_is_looser(id, number, (uint64_t)json_integer_value(before))
                          : opens;
    }
    return !before;
}

/* Counts each step by which a grant came or grew, as long as this run still has it. */
static void judge_grants(json_t *sets, json_t *now, struct detectors *detectors)
{
    size_t count = json_array_size(sets);
    AUTO_STRV newest = {0};
    uint64_t widenings = 0;
    size_t steps = 0;

    for (size_t i = 1; i < count; i++) {
        json_t *set = json_array_get(sets, i);
        uint64_t before = widenings;
        const char *name;
        json_t *value;

        json_object_foreach (set, name, value) {
            bool is_new = json_object_get(now, name) && !exceeds(name, value, now);

            for (size_t earlier = 0; earlier < i && is_new; earlier++)
                is_new = exceeds(name, value, json_array_get(sets, earlier));
            widenings += is_new;
            if (is_new && i == count - 1)
                strv_add(&newest, name);
        }
        steps += widenings > before;
    }
    AUTO_FREE char *listed = strv_join(&newest, ", ");
    if (newest.count > 0 && steps >= detectors->settings[DETECTOR_CREEP].threshold)
        detectors_raise(detectors, DETECTOR_CREEP,
                        "permissions have widened on %zu runs, by %llu grants in all; now %.300s",
                        steps, (unsigned long long)widenings, listed);
}

void history_begin(struct history *history, const struct log *log, const struct policy *policy,
                   struct detectors *detectors)
{
    AUTO_JSON *stored = NULL;
    AUTO_JSON *grants = grants_of(policy);
    AUTO_FD dir = load(log, &stored);
    json_t *sets = json_object_get(stored, "grants");
    bool known = false;
    size_t index;
    json_t *set;
    struct error ignored;

    history->runs = (uint64_t)json_stored_number(stored, "runs");
    json_stored_list(stored, "endpoints", &history->endpoints);
    json_array_foreach (sets, index, set)
        known |= json_equal(set, grants);
    if (!known) {
        json_array_append(sets, grants);
        judge_grants(sets, grants, detectors);
    }
    if (json_array_size(sets) > GRANT_SETS_KEPT)
        json_array_remove(sets, 0);
    /* Replacing a file is slow, so most runs do not. */
    uint64_t counted = LESSER(detectors->settings[DETECTOR_ENDPOINT].threshold, RUNS_COUNTED);
    json_object_set_new(stored, "runs", json_integer((json_int_t)history->runs + 1));
    if (!known || history->runs < counted)
        json_write_file(dir, HISTORY_FILE, stored, false, &ignored);
}

void history_reach(struct history *history, const char *endpoint, struct detectors *detectors)
{
    if (strv_has(&history->endpoints, endpoint))
        return;
    if (history->endpoints.count < ENDPOINTS_MAX)
        strv_add(&history->endpoints, endpoint);
    history->has_new_endpoints = true;
    if (history->runs >= detectors->settings[DETECTOR_ENDPOINT].threshold)
        detectors_raise(detectors, DETECTOR_ENDPOINT, "no earlier run here has reached %s",
                        endpoint);
}

void history_end(struct history *history, const struct log *log)
{
    AUTO_JSON *stored = NULL;
    AUTO_FD dir = history->has_new_endpoints ? load(log, &stored) : -1;
    AUTO_STRV all = {0};
    struct error ignored;

    if (dir >= 0) {
        json_stored_list(stored, "endpoints", &all);
        strv_merge(&all, &history->endpoints);
        size_t dropped = all.count - LESSER(all.count, ENDPOINTS_MAX / 2);
        json_object_set_new(
            stored, "endpoints",
            json_store_list(&(struct strv){all.items + dropped, all.count - dropped}));
        json_write_file(dir, HISTORY_FILE, stored, false, &ignored);
    }
    strv_free(&history->endpoints);
}
