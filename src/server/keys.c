#include "server/keys.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

#define FORMAT_VERSION 1
#define RECORD "key.json"
#define LAST_NUMBER "last"
#define ID_LEN 12

/* The SDKs insist on this form. */
#define PREFIX "e2b_"
#define RANDOM_BYTES 20

/* A key is too random to be guessed from its hash, so that need not be slow. */
static char *hash_of(const char *secret)
{
    uint8_t hash[crypto_hash_sha256_BYTES];

    crypto_hash_sha256(hash, (const uint8_t *)secret, strlen(secret));
    return hex_encode(hash, sizeof(hash));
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
    if (!stored ||
        (hash && (strlen(stored) != strlen(hash) || sodium_memcmp(stored, hash, strlen(hash)))))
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
    AUTO_FREE char *hash = hash_of(secret);
    AUTO_FREE char *id = text_slice(hash, ID_LEN);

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

static int check_label(const struct state *state, const char *label, struct error *err)
{
    AUTO_STRV ids = {0};

    if (!text_is_name(label, "-_.@", 64))
        return FAIL(err, "a key's label has 1 to 64 letters, digits and \"-_.@\", and starts with "
                         "a letter or a digit");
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

int api_key_create(const struct state *state, struct api_key *key, const struct buf *policy,
                   char **secret, struct error *err)
{
    AUTO_FD turn = state_take_turn(state, "keys.lock", err);
    AUTO_FD keys = turn < 0 ? -1 : state_subdir(state, STATE_KEYS, err);
    uint8_t random[RANDOM_BYTES];

    TRY(keys);
    TRY(check_label(state, key->label, err));
    randombytes_buf(random, sizeof(random));
    AUTO_FREE char *digits = hex_encode(random, sizeof(random));
    *secret = text_format(PREFIX "%s", digits);
    AUTO_FREE char *hash = hash_of(*secret);
    key->id = text_slice(hash, ID_LEN);
    key->dir = text_format("%s/" STATE_KEYS "/%s", state->path, key->id);
    key->created = clock_wall();
    AUTO_FD dir = mkdirat(keys, key->id, 0700) < 0 ? -1 : dir_open_beneath(keys, key->id);
    if (dir < 0 || take_number(keys, &key->number) < 0 ||
        file_replace(dir, KEY_POLICY, buf_text(policy), policy->len, true) < 0)
        return FAIL_ERRNO(err, "cannot store the key");
    /* It counts once this is there. */
    AUTO_JSON *record = json_pack(
        "{sisssosIsisosbsbsIsIsIsI}", "version", FORMAT_VERSION, "hash", hash, "label",
        json_store_text(key->label), "created", (json_int_t)key->created, "number", key->number,
        "workspace", json_store_text(key->workspace), "oversees", key->oversees, "monitors",
        key->monitors, "sandboxes", (json_int_t)key->sandboxes, "stored", (json_int_t)key->stored,
        "rate", (json_int_t)key->rate, "lifetime", (json_int_t)key->lifetime);
    return json_write_file(dir, RECORD, record, true, err);
}

/* The directory stays, with whatever the warden needs to end the key's sandboxes. */
int api_key_revoke(const struct state *state, const char *id, struct error *err)
{
    AUTO_FREE char *path = path_join(STATE_KEYS, id);
    AUTO_FD dir = dir_open_beneath(state->dir, path);

    if (renameat(dir, RECORD, dir, "revoked.json") < 0 || fsync(dir) < 0)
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
