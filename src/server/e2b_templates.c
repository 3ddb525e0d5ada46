/* Templates: the default one, the operator's images, and a key's own snapshots. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/text.h"
#include "base/text_at.h"
#include "base/units.h"
#include "sandbox/images.h"
#include "server/e2b.h"
#include "server/ledger.h"

#define NAME_LEN_MAX 64
#define DEFAULT_TAG "default"

/* NAME:TAG, or NULL for what is no such name. */
static char *qualify(const char *given)
{
    AUTO_FREE char *name = text_slice(given, strcspn(given, ":"));
    const char *tag = given[strlen(name)] ? given + strlen(name) + 1 : DEFAULT_TAG;

    return text_is_name(name, "-_.", NAME_LEN_MAX) && text_is_name(tag, "-_.", NAME_LEN_MAX)
               ? text_format("%s:%s", name, tag)
               : NULL;
}

static bool load_own(const struct call *call, const char *id, struct lease *lease)
{
    return lease_load(call->server, id, lease, &(struct error){0}) == 0 &&
           lease->phase == LEASE_SNAPSHOT && text_equal(lease->key, call->key.id);
}

/* In a cluster no snapshot has such a name, so that these start without asking the store. */
static bool is_operators(const struct server *server, const char *full)
{
    AUTO_FREE char *name = text_slice(full, strcspn(full, ":"));
    AUTO_IMAGE tagged = {0};
    AUTO_IMAGE plain = {0};
    struct error ignored;

    return image_find(server->state, full, &tagged, &ignored) == 0 ||
           (text_ends(full, ":" DEFAULT_TAG) &&
            (terms_is_default_template(name) ||
             image_find(server->state, name, &plain, &ignored) == 0));
}

int e2b_find_snapshot(const struct call *call, const char *name, struct lease *lease,
                      struct error *err)
{
    AUTO_FREE char *full = qualify(name);
    AUTO_FREE char *id = text_slice(name, strcspn(name, ":"));
    AUTO_FREE char *link = full ? text_format(LEASE_NAMES "/%s.%s", call->key.id, full) : NULL;
    AUTO_BUF named = {0};

    if (full && call->server->store && !is_operators(call->server, full)) {
        if (moving_find_snapshot(call->server, call->key.id, full,
                                 text_ends(full, ":" DEFAULT_TAG) ? id : NULL, lease, err) == 0)
            return 0;
        if (err->code != 404)
            return -1;
    }
    if (link &&
        (file_read_link(call->server->state->dir, link, &named) == 0
             ? load_own(call, buf_text(&named), lease)
             : text_ends(full, ":" DEFAULT_TAG) && load_own(call, id, lease)) &&
        !moving_has_left(call->server, lease))
        return 0;
    return HTTP_FAIL(err, 404, "template '%.80s' not found", name);
}

static char *name_of(const struct lease *snapshot)
{
    return snapshot->name ? text_copy(snapshot->name)
                          : text_format("%s:" DEFAULT_TAG, snapshot->id);
}

static json_t *describe_snapshot(const struct lease *snapshot)
{
    AUTO_FREE char *name = name_of(snapshot);

    return json_pack("{sss[s*]}", "snapshotID", name, "names", snapshot->name);
}

static int remove_snapshot(const struct call *call, const char *id, struct error *err)
{
    AUTO_LEASE_LOCK lock = lease_lock(call->server, id, true, err);
    AUTO_LEASE lease = {0};

    TRY(lock);
    return load_own(call, id, &lease) ? moving_drop(call->server, &lease, err) : 0;
}

/* One that had the name before goes. */
static int take_name(const struct call *call, const struct lease *snapshot, struct error *err)
{
    const struct state *state = call->server->state;
    AUTO_FREE char *link = text_format("%s.%s", call->key.id, snapshot->name);
    AUTO_FD names = state_subdir(state, LEASE_NAMES, err);
    AUTO_BUF earlier = {0};

    TRY(names);
    AUTO_FD turn = state_take_turn(state, STATE_SERVED "/naming", err);
    TRY(turn);
    bool had = file_read_link(names, link, &earlier) == 0;
    TRY(layers_set_reference(names, link, snapshot->id, true, err));
    fd_close(&turn);
    return had ? remove_snapshot(call, buf_text(&earlier), err) : 0;
}

int e2b_snapshot(struct call *call, struct error *err)
{
    AUTO_JSON *body = NULL;
    AUTO_TERMS terms = {0};
    AUTO_LEASE from = {0};
    AUTO_LEASE snapshot = {.env = json_object()};

    TRY(http_read_object(call->http, SERVER_JSON_MAX, &body, err));
    const json_t *name = json_object_get(body, "name");
    if (name && !json_is_null(name) &&
        (!json_is_string(name) || !(snapshot.name = qualify(json_string_value(name)))))
        return HTTP_FAIL(err, 400,
                         "name must be NAME or NAME:TAG, each of up to %d letters, "
                         "digits, \"-\", \"_\" and \".\"",
                         NAME_LEN_MAX);
    if (snapshot.name && call->server->store && is_operators(call->server, snapshot.name))
        return HTTP_FAIL(err, 409, "the operator has a template named %s", snapshot.name);
    AUTO_LEASE_LOCK lock = lease_open_locked(call, call->words.items[0], &from, err);
    TRY(lock);
    if (moving_rouse(call->server, &from, lock, err) < 0)
        return e2b_refuse(call, err);
    if (from.paused)
        return HTTP_FAIL(err, 409, "sandbox %s is paused", from.id);
    TRY(tenancy_check_free(call->server, &from, err));
    TRY(terms_read(call->server, call->key.id, &terms, err));
    if (tenancy_snapshot(&terms, &from, &snapshot, err) < 0)
        return e2b_refuse(call, err);
    if (snapshot.name)
        TRY(take_name(call, &snapshot, err));
    http_reply_json(call->http, 201, describe_snapshot(&snapshot));
    return 0;
}

static bool answers_to(const struct lease *snapshot, const char *wanted)
{
    AUTO_FREE char *name = name_of(snapshot);
    AUTO_FREE char *untagged = text_slice(name, strcspn(name, ":"));

    return words_have(WORDS(name, untagged, snapshot->id), wanted);
}

/* Sets the leases of the caller's snapshots, by their ids. */
static int list_snapshots(const struct call *call, json_t *leases, struct error *err)
{
    AUTO_JSON *stored = json_object();
    AUTO_STRV ids = {0};
    const char *stored_id;
    json_t *value;

    TRY(moving_list(call->server, call->key.id, stored, err));
    json_object_foreach (stored, stored_id, value) {
        AUTO_LEASE lease = {0};

        lease_from_json(value, &lease);
        if (lease.phase == LEASE_SNAPSHOT)
            json_object_set(leases, stored_id, value);
    }
    ledger_list((struct ledger){call->server->state, call->key.id, LEDGER_STORED}, &ids);
    STRV_EACH (id, &ids) {
        AUTO_LEASE lease = {0};

        if (!json_object_get(leases, id) && load_own(call, id, &lease) &&
            !moving_has_left(call->server, &lease))
            json_object_set_new(leases, id, lease_to_json(&lease));
    }
    return 0;
}

int e2b_snapshots(struct call *call, struct error *err)
{
    AUTO_FREE char *origin = http_query(call->http, "sandboxID");
    AUTO_FREE char *name = http_query(call->http, "name");
    AUTO_JSON *entries = json_array();
    AUTO_JSON *leases = json_object();
    const char *id;
    json_t *value;

    TRY(list_snapshots(call, leases, err));
    json_object_foreach (leases, id, value) {
        AUTO_LEASE lease = {0};

        lease_from_json(value, &lease);
        if ((!origin || text_equal(origin, lease.origin)) && (!name || answers_to(&lease, name)))
            json_array_append_new(entries, json_pack("[Iso]", (json_int_t)lease.started, id,
                                                     describe_snapshot(&lease)));
    }
    return e2b_reply_page(call, entries, err);
}

static json_t *describe(const struct terms *terms, const char *name, int64_t created, bool shared)
{
    const struct policy *policy = &terms->project.policy;
    struct amount_text time = units_iso_time(created);

    return json_pack("{sss[s]s[s]sbsssssssssisisnsnsss[]sIsIsI}", "templateID", name, "aliases",
                     name, "names", name, "public", shared, "buildID", name, "buildStatus", "ready",
                     "createdAt", time.text, "updatedAt", time.text, "buildCount", 1, "spawnCount",
                     0, "createdBy", "lastSpawnedAt", "envdVersion", E2B_ENVD_VERSION, "builds",
                     "cpuCount", (json_int_t)(policy_number(policy, KEY_CPUS) + 999) / 1000,
                     "memoryMB", (json_int_t)(policy_number(policy, KEY_MEMORY) / MIB),
                     "diskSizeMB", (json_int_t)(policy_number(policy, KEY_DISK) / MIB));
}

/* NULL if the key has no such template. */
static json_t *find_template(const struct call *call, const struct terms *terms, const char *name,
                             struct error *err)
{
    AUTO_LEASE snapshot = {0};
    AUTO_IMAGE image = {.created = terms->key.created};
    AUTO_FREE char *found = NULL;

    if (e2b_find_snapshot(call, name, &snapshot, err) == 0) {
        found = name_of(&snapshot);
        return describe(terms, found, snapshot.started, false);
    }
    if (err->code != 404 || terms_find_image(terms, name, &found, err) < 0)
        return NULL;
    if (!terms_is_default_template(name))
        image_find(call->server->state, found, &image, err);
    return describe(terms, name, image.created, true);
}

int e2b_templates(struct call *call, struct error *err)
{
    bool in_pages = text_starts(call->http->path, "/v2/");
    AUTO_JSON *list = json_array();
    AUTO_TERMS terms = {0};
    AUTO_STRV names = {0};
    AUTO_JSON *snapshots = json_object();
    const char *id;
    json_t *value;

    TRY(terms_read(call->server, call->key.id, &terms, err));
    images_list(call->server->state, &names);
    strv_add_once(&names, TEMPLATE_DEFAULT);
    TRY(list_snapshots(call, snapshots, err));
    json_object_foreach (snapshots, id, value)
        strv_add(&names, id);
    STRV_EACH (name, &names) {
        json_t *found = find_template(call, &terms, name, err);
        const char *time = text_at(found, "createdAt");

        if (found && in_pages)
            found = json_pack("[Iso]", (json_int_t)units_parse_iso_time(time), name, found);
        if (found)
            json_array_append_new(list, found);
    }
    if (in_pages)
        return e2b_reply_page(call, list, err);
    http_reply_json(call->http, 200, TAKE(list));
    return 0;
}

int e2b_template(struct call *call, struct error *err)
{
    AUTO_TERMS terms = {0};

    TRY(terms_read(call->server, call->key.id, &terms, err));
    json_t *found = find_template(call, &terms, call->words.items[0], err);
    if (!found)
        return -1;
    http_reply_json(call->http, 200, found);
    return 0;
}

int e2b_delete_template(struct call *call, struct error *err)
{
    const char *name = call->words.items[0];
    AUTO_LEASE snapshot = {0};
    AUTO_TERMS terms = {0};
    AUTO_FREE char *image = NULL;

    if (e2b_find_snapshot(call, name, &snapshot, err) == 0) {
        TRY(moving_delete_snapshot(call->server, snapshot.id, err));
        TRY(remove_snapshot(call, snapshot.id, err));
        http_reply_json(call->http, 204, NULL);
        return 0;
    }
    if (err->code != 404)
        return -1;
    TRY(terms_read(call->server, call->key.id, &terms, err));
    TRY(terms_find_image(&terms, name, &image, err));
    return HTTP_FAIL(err, 403, "template '%.80s' is the operator's, and no key can delete it",
                     name);
}
