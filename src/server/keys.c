#include "server/keys.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/json.h"
#include "base/path.h"
#include "base/sha256.h"
#include "base/text.h"
#include "policy/layer.h"

#define FORMAT_VERSION 1
#define RECORD "key.json"
#define REVOKED "revoked.json"
#define LAST_NUMBER "last"
#define ID_LEN 12

/* The SDKs insist on this form. */
#define PREFIX "e2b_"
#define RANDOM_BYTES 20

#define DAY_MS 86400000ULL

const struct key_quota key_quotas[KEY_QUOTAS] = {
    {"sandboxes", offsetof(struct api_key, sandboxes), UNIT_COUNT, 100, 1, 1000000},
    {"stored", offsetof(struct api_key, stored), UNIT_COUNT, 100, 1, 1000000},
    {"rate", offsetof(struct api_key, rate), UNIT_COUNT, 1000, 1, 1000000},
    {"lifetime", offsetof(struct api_key, lifetime), UNIT_MILLISECONDS, DAY_MS, 1000, 365 * DAY_MS},
};

/* A key is too random to be guessed from its hash, so that need not be slow. */
char *api_key_hash(const char *secret)
{
    return sha256_hex(secret, strlen(secret));
}

bool api_key_matches(const char *given, const char *secret)
{
    return given && secret && strlen(given) == strlen(secret) &&
           sodium_memcmp(given, secret, strlen(secret)) == 0;
}

char *api_key_id(const char *hash)
{
    return text_slice(hash, ID_LEN);
}

int api_key_set_quota(struct api_key *key, const struct key_quota *quota, const char *text,
                      struct error *err)
{
    uint64_t value = quota->usual;

    if (text)
        TRY(units_parse(quota->unit, text, &value, err));
    if (value < quota->least || value > quota->most)
        return FAIL(err, "it must be from %s to %s", units_format(quota->unit, quota->least).text,
                    units_format(quota->unit, quota->most).text);
    memcpy((char *)key + quota->offset, &value, sizeof(value));
    return 0;
}

/* A copy is kept, so a path in it must not depend on where the file was. */
static int check_layers(const struct policy_layer *layer, const struct policy_layer *elsewhere,
                        struct error *err)
{
    if (layer->settings[KEY_MCP].list.count > 0)
        return FAIL(
            err, "%s: a key's policy has no MCP servers, since its clients would share their homes",
            layer->settings[KEY_MCP].origin);
    for (enum key_id id = 0; id < KEY_COUNT; id++)
        STRV_EACH (item, &layer->settings[id].list)
            if (!strv_has(&elsewhere->settings[id].list, item))
                return FAIL(err, "%s: %s: a key's policy takes only absolute paths",
                            layer->settings[id].origin, policy_keys[id].name);
    if (layer->settings[KEY_TIER].number > TIER_MICROVM)
        return FAIL(err, "%s: a served sandbox needs a tier that runs commands",
                    layer->settings[KEY_TIER].origin);
    return 0;
}

int api_key_check_policy(const char *name, const struct buf *text, struct error *err)
{
    AUTO_LAYER layer = {0};
    AUTO_LAYER elsewhere = {0};

    TRY(policy_layer_parse(&layer, name, text, &(struct policy_places){"/a", "/a"}, err));
    TRY(policy_layer_parse(&elsewhere, name, text, &(struct policy_places){"/b", "/b"}, err));
    return check_layers(&layer, &elsewhere, err);
}

int api_key_check_inner_policy(const char *name, const json_t *mapping, struct error *err)
{
    AUTO_LAYER layer = {0};
    AUTO_LAYER elsewhere = {0};

    TRY(policy_layer_read(&layer, name, mapping, &(struct policy_places){"/a", "/a"}, err));
    TRY(policy_layer_read(&elsewhere, name, mapping, &(struct policy_places){"/b", "/b"}, err));
    return check_layers(&layer, &elsewhere, err);
}

static bool read_record(const struct state *state, const char *id, const char *hash,
                        struct api_key *key)
{
    bool is_id = strlen(id) == ID_LEN && strspn(id, "0123456789abcdef") == ID_LEN;
    AUTO_FREE char *path = path_join(STATE_KEYS, id);
    AUTO_FD dir = is_id ? dir_open_beneath(state->dir, path) : -1;
    AUTO_JSON *record = NULL;

    if (dir < 0 || json_read_file(dir, RECORD, FORMAT_VERSION, &record, &(struct error){0}) < 0)
        return false;
    AUTO_FREE char *stored = json_stored_text(record, "hash");
    if (!stored || (hash && !api_key_matches(hash, stored)))
        return false;
    api_key_free(key);
    *key = (struct api_key){.id = text_copy(id),
                            .label = json_stored_text(record, "label"),
                            .dir = path_join(state->path, path),
                            .created = json_stored_number(record, "created"),
                            .number = (unsigned)json_stored_number(record, "number"),
                            .workspace = json_stored_text(record, "workspace"),
                            .oversees = json_is_true(json_object_get(record, "oversees")),
                            .monitors = json_is_true(json_object_get(record, "monitors")),
                            .is_listed = json_is_true(json_object_get(record, "listed")),
                            .sandboxes = (uint64_t)json_stored_number(record, "sandboxes"),
                            .stored = (uint64_t)json_stored_number(record, "stored"),
                            .rate = (uint64_t)json_stored_number(record, "rate"),
                            .lifetime = (uint64_t)json_stored_number(record, "lifetime")};
    return true;
}

bool api_key_read(const struct state *state, const char *id, struct api_key *key)
{
    return read_record(state, id, NULL, key);
}

bool api_key_find(const struct state *state, const char *secret, struct api_key *key)
{
    AUTO_FREE char *hash = api_key_hash(secret);
    AUTO_FREE char *id = api_key_id(hash);

    return read_record(state, id, hash, key);
}

void api_keys_list(const struct state *state, struct strv *ids)
{
    AUTO_FD dir = dir_open_beneath(state->dir, STATE_KEYS);
    AUTO_STRV names = {0};

    dir_list(dir, SIZE_MAX, &names);
    strv_sort(&names);
    STRV_EACH (name, &names) {
        AUTO_API_KEY key = {0};

        if (api_key_read(state, name, &key))
            strv_add(ids, name);
    }
}

int api_key_check_label(const char *label, struct error *err)
{
    if (text_is_name(label, "-_.@", 64))
        return 0;
    return FAIL(err, "a key's label has 1 to 64 letters, digits and \"-_.@\", and starts with "
                     "a letter or a digit");
}

static int check_label(const struct state *state, const char *label, struct error *err)
{
    AUTO_STRV ids = {0};

    TRY(api_key_check_label(label, err));
    api_keys_list(state, &ids);
    STRV_EACH (id, &ids) {
        AUTO_API_KEY other = {0};

        if (api_key_read(state, id, &other) && text_equal(other.label, label))
            return FAIL(err, "there is a key labelled %s already", label);
    }
    return 0;
}

static int take_number(int keys, unsigned *number)
{
    AUTO_BUF last = {0};

    if (file_read_beneath(keys, LAST_NUMBER, 32, &last) < 0 && errno != ENOENT)
        return -1;
    *number = (unsigned)strtoul(buf_text(&last), NULL, 10) + 1;
    AUTO_FREE char *text = text_format("%u\n", *number);
    return file_replace(keys, LAST_NUMBER, text, strlen(text), true);
}

int api_keys_take_turn(const struct state *state, struct error *err)
{
    return state_take_turn(state, "keys.lock", err);
}

char *api_key_make_secret(void)
{
    uint8_t random[RANDOM_BYTES];

    randombytes_buf(random, sizeof(random));
    AUTO_FREE char *digits = hex_encode(random, sizeof(random));
    return text_format(PREFIX "%s", digits);
}

int api_key_store(const struct state *state, struct api_key *key, const char *hash,
                  const struct buf *policy, struct error *err)
{
    AUTO_FD keys = state_subdir(state, STATE_KEYS, err);
    AUTO_JSON *before = NULL;
    AUTO_BUF old_policy = {0};
    struct error none;

    TRY(keys);
    key->id = api_key_id(hash);
    key->dir = text_format("%s/" STATE_KEYS "/%s", state->path, key->id);
    AUTO_FD dir = dir_make(keys, key->id, 0700);
    bool counts = dir >= 0 && json_read_file(dir, RECORD, FORMAT_VERSION, &before, &none) == 0;
    if (dir >= 0 && !counts)
        json_read_file(dir, REVOKED, FORMAT_VERSION, &before, &none);
    key->created = json_stored_number(before, "created") ?: clock_wall();
    key->number = (unsigned)json_stored_number(before, "number");
    if (dir < 0 || (!key->number && take_number(keys, &key->number) < 0) ||
        ((file_read_beneath(dir, KEY_POLICY, POLICY_FILE_MAX, &old_policy) < 0 ||
          !buf_equal(&old_policy, policy)) &&
         file_replace(dir, KEY_POLICY, buf_text(policy), policy->len, true) < 0))
        return FAIL_ERRNO(err, "cannot store the key");
    /* It counts once this is there. */
    AUTO_JSON *record = json_pack(
        "{sisssosIsisosbsbsIsIsIsI}", "version", FORMAT_VERSION, "hash", hash, "label",
        json_store_text(key->label), "created", (json_int_t)key->created, "number", key->number,
        "workspace", json_store_text(key->workspace), "oversees", key->oversees, "monitors",
        key->monitors, "sandboxes", (json_int_t)key->sandboxes, "stored", (json_int_t)key->stored,
        "rate", (json_int_t)key->rate, "lifetime", (json_int_t)key->lifetime);
    if (key->is_listed)
        json_object_set_new(record, "listed", json_true());
    return counts && json_equal(before, record) ? 0
                                                : json_write_file(dir, RECORD, record, true, err);
}

int api_key_create(const struct state *state, struct api_key *key, const struct buf *policy,
                   char **secret, struct error *err)
{
    AUTO_FD turn = api_keys_take_turn(state, err);

    TRY(turn);
    TRY(check_label(state, key->label, err));
    *secret = api_key_make_secret();
    AUTO_FREE char *hash = api_key_hash(*secret);
    return api_key_store(state, key, hash, policy, err);
}

/* The directory stays, with whatever the warden needs to end the key's sandboxes. */
int api_key_revoke(const struct state *state, const char *id, struct error *err)
{
    AUTO_FREE char *path = path_join(STATE_KEYS, id);
    AUTO_FD dir = dir_open_beneath(state->dir, path);

    if (renameat(dir, RECORD, dir, REVOKED) < 0 || fsync(dir) < 0)
        return FAIL_ERRNO(err, "cannot revoke the key %s", id);
    return 0;
}

void api_key_free(struct api_key *key)
{
    free(key->id);
    free(key->label);
    free(key->dir);
    free(key->workspace);
    *key = (struct api_key){0};
}
