#include "server/keys_file.h"

#include <ctype.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/text.h"
#include "base/text_at.h"
#include "policy/layer.h"
#include "server/tallies.h"

#define HASH_DIGITS 64

struct entry {
    struct api_key key;
    char *hash;
    struct buf policy;
};

struct listing {
    const char *path;
    json_t *lines;
    json_t *ids;      /* to labels */
    bool may_be_bare; /* it may have no entry yet, and then need not say so */
    struct entry *items;
    size_t count;
};

#define AUTO_LISTING(name, file)                                                                   \
    AUTO(listing_free) struct listing name = {file, json_object(), json_object()}

static void listing_free(struct listing *listing)
{
    FOR_EACH (entry, listing) {
        api_key_free(&entry->key);
        free(entry->hash);
        buf_free(&entry->policy);
    }
    free(listing->items);
    json_decref(listing->lines);
    json_decref(listing->ids);
}

/* FILE:LINE of a key's field, or with NULL of the key. */
static char *place_of(const struct listing *listing, const char *label, const char *field)
{
    AUTO_FREE char *whole = text_format("keys %.80s", label);
    AUTO_FREE char *part = text_format("%s %.80s", whole, field ?: "");

    return text_format("%s:%lld", listing->path,
                       (long long)(json_stored_number(listing->lines, part)
                                       ?: json_stored_number(listing->lines, whole)));
}

static int read_hash(struct entry *entry, const char *text, struct error *err)
{
    /* What stands here may be the key itself, so it is not quoted. */
    if (strlen(text) != HASH_DIGITS || strspn(text, "0123456789abcdefABCDEF") != HASH_DIGITS)
        return FAIL(err, "it takes the key's hash, as %d hexadecimal digits", HASH_DIGITS);
    entry->hash = text_copy(text);
    for (char *at = entry->hash; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return 0;
}

static int read_field(struct entry *entry, json_t *fields, const char *name, struct error *err)
{
    const char *const *known =
        WORDS("sha256", "sandboxes", "stored", "rate", "lifetime", "monitor", "oversee", "policy");
    const char *text = text_at(fields, name);

    if (!words_have(known, name)) {
        AUTO_JSON *alone = json_pack("{sn}", name);

        return json_check_keys(alone, known, err);
    }
    if (text_equal(name, "monitor"))
        return json_read_switch(fields, name, &entry->key.monitors, err);
    if (text_equal(name, "oversee"))
        return json_read_switch(fields, name, &entry->key.oversees, err);
    if (!text)
        return FAIL(err, "%s takes a single value", name);
    for (const struct key_quota *quota = key_quotas; quota < key_quotas + KEY_QUOTAS; quota++)
        if (text_equal(name, quota->name))
            return api_key_set_quota(&entry->key, quota, text, err) < 0 ? WRAP(err, "%s", name) : 0;
    return read_hash(entry, text, err) < 0 ? WRAP(err, "%s", name) : 0;
}

/* JSON is also YAML. */
static int read_policy(struct entry *entry, const char *place, const json_t *policy,
                       struct error *err)
{
    if (json_is_null(policy))
        return 0;
    if (!json_is_object(policy))
        return FAIL(err, "%s: policy takes a mapping, as a policy file holds it", place);
    AUTO_FREE char *text = json_dumps(policy, 0);
    buf_add_text(&entry->policy, text ?: "");
    if (!text || entry->policy.len > POLICY_FILE_MAX)
        return FAIL(err, "%s: this policy is too large", place);
    return api_key_check_inner_policy(place, policy, err);
}

static int read_entry(struct listing *listing, const char *label, json_t *fields, struct error *err)
{
    AUTO_FREE char *place = place_of(listing, label, NULL);
    struct entry *entry = APPEND(listing);
    const char *name;
    json_t *value;

    entry->key = (struct api_key){.label = text_copy(label), .is_listed = true};
    if (api_key_check_label(label, err) < 0)
        return WRAP(err, "%s", place);
    for (size_t i = 0; i < KEY_QUOTAS; i++)
        TRY(api_key_set_quota(&entry->key, &key_quotas[i], NULL, err));
    json_object_foreach (fields, name, value) {
        AUTO_FREE char *own = place_of(listing, label, name);

        if (text_equal(name, "policy"))
            TRY(read_policy(entry, own, value, err));
        else if (read_field(entry, fields, name, err) < 0)
            return WRAP(err, "%s", own);
    }
    if (!entry->hash)
        return FAIL(err, "%s: %s needs {sha256: HASH}", place, label);
    AUTO_FREE char *id = api_key_id(entry->hash);
    const char *twin = text_at(listing->ids, id);
    if (twin)
        return FAIL(err, "%s: %s has the same hash as %s", place, label, twin);
    return json_object_set_new(listing->ids, id, json_string(label));
}

static int parse(struct listing *listing, const struct buf *text, struct error *err)
{
    AUTO_JSON *document = NULL;
    const char *name;
    json_t *value;

    TRY(keys_yaml_read(listing->path, text, &document, listing->lines, err));
    json_object_foreach (document, name, value) {
        long long line = json_stored_number(listing->lines, name);

        if (!words_have(WORDS("keys", "version"), name))
            return FAIL(err, "%s:%lld: unknown key \"%.60s\"; entries belong under \"keys\"",
                        listing->path, line, name);
        if (text_equal(name, "version") && !text_equal(json_string_value(value), "1"))
            return FAIL(err, "%s:%lld: this berm reads version 1", listing->path, line);
    }
    json_t *keys = json_object_get(document, "keys");
    if (listing->may_be_bare && (!document || json_is_object(document)) &&
        (!keys || json_is_null(keys)))
        return 0;
    /* A file that was cut short must not revoke every key. */
    if (!json_is_object(keys))
        return FAIL(err, "%s:%lld: expected keys: {LABEL: {sha256: HASH}}, or keys: {} for none",
                    listing->path, (long long)json_stored_number(listing->lines, "keys") ?: 1);
    json_object_foreach (keys, name, value)
        TRY(read_entry(listing, name, value, err));
    return 0;
}

static int load(const struct state *state, const char *path, struct error *err)
{
    AUTO_LISTING(listing, path);
    AUTO_BUF text = {0};
    AUTO_STRV ids = {0};

    if (file_read(AT_FDCWD, path, KEYS_FILE_MAX, &text) < 0)
        return FAIL_ERRNO(err, "cannot read %s", path);
    TRY(parse(&listing, &text, err));
    api_keys_list(state, &ids);
    STRV_EACH (id, &ids) {
        AUTO_API_KEY key = {0};

        if (!json_object_get(listing.ids, id) && api_key_read(state, id, &key) && key.is_listed)
            TRY(api_key_revoke(state, id, err));
    }
    FOR_EACH (entry, &listing)
        TRY(api_key_store(state, &entry->key, entry->hash, &entry->policy, err));
    return 0;
}

int keys_file_load(const struct state *state, const char *path, struct error *err)
{
    AUTO_FD turn = api_keys_take_turn(state, err);

    TRY(turn);
    return load(state, path, err);
}

/* It follows links, since Kubernetes changes a file by turning one. */
static uint64_t stamp_of(const char *path)
{
    static const uint8_t no_key[crypto_shorthash_KEYBYTES];
    struct stat st = {0};
    uint64_t stamp;

    stat(path, &st);
    int64_t facts[] = {(int64_t)st.st_dev, (int64_t)st.st_ino, st.st_size,
                       clock_from_timespec(st.st_ctim)};
    crypto_shorthash((uint8_t *)&stamp, (const uint8_t *)facts, sizeof(facts), no_key);
    return stamp;
}

bool keys_file_refresh(const struct server *server, bool insists)
{
    struct tallies *shared = server->tallies;
    struct error err = {0};

    if (!server->keys_file)
        return true;
    if (stamp_of(server->keys_file) == shared->keys_stamp && !(insists && shared->keys_are_broken))
        return !shared->keys_are_broken;
    AUTO_FD turn = api_keys_take_turn(server->state, &err);
    uint64_t stamp = stamp_of(server->keys_file);
    bool is_new = stamp != shared->keys_stamp;
    if (!is_new && !shared->keys_are_broken)
        return true;
    bool failed = turn < 0 || load(server->state, server->keys_file, &err) < 0;
    if (is_new || !failed)
        server_log("keys", json_pack("{so*}", "error", failed ? json_report_text(err.text) : NULL));
    /* Only now do others act on it, and they refer their clients to the log. */
    shared->keys_are_broken = failed;
    shared->keys_stamp = stamp;
    return !failed;
}

/* As the file's last entry is indented. */
static int find_indent(const struct listing *listing, const struct buf *text)
{
    const char *at = buf_text(text);

    if (listing->count == 0)
        return 2;
    AUTO_FREE char *path = text_format("keys %s", listing->items[listing->count - 1].key.label);
    for (int64_t line = json_stored_number(listing->lines, path); line > 1 && strchr(at, '\n');
         line--)
        at = strchr(at, '\n') + 1;
    return (int)strspn(at, " ");
}

static int spell_entry(const struct api_key *key, const char *hash, const struct buf *policy,
                       struct buf *out, struct error *err)
{
    AUTO_JSON *mapping = NULL;
    AUTO_JSON *lines = json_object();

    TRY(keys_yaml_read("the policy", policy, &mapping, lines, err));
    AUTO_FREE char *spelt = json_is_object(mapping) ? json_dumps(mapping, 0) : NULL;
    buf_printf(out, "%s: {sha256: \"%s\"", key->label, hash);
    for (const struct key_quota *quota = key_quotas; quota < key_quotas + KEY_QUOTAS; quota++) {
        uint64_t value;

        memcpy(&value, (const char *)key + quota->offset, sizeof(value));
        if (value != quota->usual)
            buf_printf(out, ", %s: %s", quota->name, units_format_exactly(quota->unit, value).text);
    }
    buf_printf(out, "%s%s%s%s}", key->monitors ? ", monitor: true" : "",
               key->oversees ? ", oversee: true" : "", spelt ? ", policy: " : "", spelt ?: "");
    return 0;
}

/* Servers read it meanwhile, and half an entry would lock every key out. */
static int append(int file, off_t end, const struct buf *added)
{
    if (fd_write_all(file, added->data, added->len) == 0)
        return fsync(file);
    int cause = errno;
    if (ftruncate(file, end) == 0)
        errno = cause;
    return -1;
}

int keys_file_add(const char *path, struct api_key *key, const struct buf *policy, char **secret,
                  struct error *err)
{
    AUTO_LISTING(before, path);
    AUTO_LISTING(after, path);
    AUTO_BUF text = {0};
    AUTO_BUF added = {0};

    if (key->workspace)
        return FAIL(err, "a key in a file has no --workspace, since each worker has its own disk");
    TRY(api_key_check_label(key->label, err));
    AUTO_FD file = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || flock(file, LOCK_EX) < 0)
        return FAIL_ERRNO(err, "cannot write %s", path);
    if (file_read(AT_FDCWD, path, KEYS_FILE_MAX, &text) < 0)
        return FAIL_ERRNO(err, "cannot read %s", path);
    before.may_be_bare = true;
    TRY(parse(&before, &text, err));
    FOR_EACH (entry, &before)
        if (text_equal(entry->key.label, key->label))
            return FAIL(err, "%s has a key labelled %s already", path, key->label);
    *secret = api_key_make_secret();
    AUTO_FREE char *hash = api_key_hash(*secret);
    key->id = api_key_id(hash);
    key->created = clock_wall();
    const char *newline = strstr(buf_text(&text), "\r\n") ? "\r\n" : "\n";
    if (text.len > 0 && text.data[text.len - 1] != '\n')
        buf_add_text(&added, newline);
    if (!json_object_get(before.lines, "keys"))
        buf_printf(&added, "keys:%s", newline);
    buf_printf(&added, "%*s", find_indent(&before, &text), "");
    TRY(spell_entry(key, hash, policy, &added, err));
    buf_add_text(&added, newline);
    buf_add(&text, added.data, added.len);
    if (text.len > KEYS_FILE_MAX)
        return FAIL(err, "%s would have more than the 4M that a server reads", path);
    if (parse(&after, &text, &(struct error){0}) < 0) {
        error_set(err, 0, "cannot add to %s, which does not end in an indented list of keys", path);
        return HINT(err, "name a new file, and copy its entry");
    }
    if (append(file, (off_t)(text.len - added.len), &added) < 0)
        return FAIL_ERRNO(err, "cannot write %s", path);
    return 0;
}
