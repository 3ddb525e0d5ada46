#include "server/moving_record.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/text_at.h"

#define FORMAT_VERSION 1
#define IDENTITY "identity"
#define WORD_LEN 16
#define NAMING_TRIES 5

static int blame_store(struct error *err)
{
    err->code = err->code == ENOENT ? 404 : err->code == ESTALE ? 409 : 503;
    return -1;
}

static int check_refused(struct s3 *s3, const struct buf *word, const char *condition,
                         struct error *err)
{
    if (s3_put(s3, IDENTITY, word, condition, err) == 0)
        return FAIL(err, "the store ignores the conditions of a write, so two workers could run "
                         "one sandbox");
    return err->code == ESTALE ? 0 : -1;
}

int records_open(struct store *store, const char *url, struct error *err)
{
    struct s3 *s3 = &store->s3;
    AUTO_FREE char *fresh = lease_random_word(WORD_LEN);
    AUTO_BUF word = {0};

    TRY(s3_open(s3, url, err));
    if (s3_get(s3, IDENTITY, &word, NULL, err) < 0) {
        buf_add_text(&word, fresh);
        if (err->code != ENOENT ||
            (s3_put(s3, IDENTITY, &word, S3_ABSENT, err) < 0 && err->code != ESTALE))
            return -1;
        TRY(s3_get(s3, IDENTITY, &word, NULL, err));
    }
    if (word.len != WORD_LEN || !text_is_name(word.data, "", WORD_LEN))
        return FAIL(err, "the object \"" IDENTITY "\" in the store is damaged, or is not berm's");
    TRY(check_refused(s3, &word, S3_ABSENT, err));
    TRY(check_refused(s3, &word, "\"00000000000000000000000000000000\"", err));
    store->identity = buf_take(&word);
    return 0;
}

static void spell(const json_t *value, struct buf *out)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);

    buf_add_text(out, text ? text : "");
}

static char *checksum_of(const json_t *value)
{
    AUTO_BUF text = {0};

    spell(value, &text);
    return s3_checksum(&text);
}

int record_read(const struct server *server, const char *id, struct record *record,
                struct error *err)
{
    AUTO_FREE char *name = text_format("records/%s", id);
    AUTO_BUF text = {0};

    if (!lease_is_id(id))
        return lease_not_found(id, err);
    if (s3_get(&server->store->s3, name, &text, &record->etag, err) < 0)
        return err->code == ENOENT ? lease_not_found(id, err) : blame_store(err);
    AUTO_JSON *whole = json_loadb(buf_text(&text), text.len, JSON_ALLOW_NUL, NULL);
    json_t *inner = json_object_get(whole, "record");
    int64_t version = json_stored_number(whole, "version");
    if (version > FORMAT_VERSION)
        return HTTP_FAIL(err, 503, "%s in the store has format %lld, and this berm reads up to %d",
                         name, (long long)version, FORMAT_VERSION);
    AUTO_FREE char *checksum = checksum_of(inner);
    lease_from_json(json_object_get(inner, "lease"), &record->lease);
    if (version < 1 || !text_equal(checksum, text_at(whole, "sha256")) ||
        !text_equal(record->lease.id, id) || !record->lease.key || !record->lease.claim)
        return HTTP_FAIL(err, 503, "%s is damaged in the store", name);
    record->busy = json_is_true(json_object_get(inner, "busy"));
    text_replace(&record->worker, text_at(inner, "worker"));
    json_decref(record->files);
    record->files = json_incref(json_object_get(inner, "files"));
    return 0;
}

/* An ETag is often a hash of the content, so no two writes have the same. */
int record_write(const struct server *server, const struct record *record, struct error *err)
{
    AUTO_FREE char *name = text_format("records/%s", record->lease.id);
    AUTO_FREE char *nonce = lease_random_word(WORD_LEN);
    AUTO_JSON *inner =
        json_pack("{sosbss*sO*ss}", "lease", lease_to_json(&record->lease), "busy", record->busy,
                  "worker", server->tag, "files", record->files, "nonce", nonce);
    AUTO_FREE char *checksum = checksum_of(inner);
    AUTO_JSON *whole =
        json_pack("{sisssO}", "version", FORMAT_VERSION, "sha256", checksum, "record", inner);
    AUTO_BUF text = {0};

    spell(whole, &text);
    if (s3_put(&server->store->s3, name, &text, record->etag, err) == 0)
        return 0;
    return err->code == ESTALE
               ? HTTP_FAIL(err, 409, "another worker has just taken %s", record->lease.id)
               : blame_store(err);
}

void record_stake_claim(const struct server *server, struct record *record)
{
    AUTO_FREE char *word = lease_random_word(WORD_LEN);

    free(record->lease.claim);
    record->lease.claim = text_format("%s.%s", server->store->identity, word);
}

static char *entry_of(const struct lease *lease)
{
    return text_format("keys/%s/%s", lease->key, lease->id);
}

int record_begin(const struct server *server, const struct record *record, struct error *err)
{
    AUTO_FREE char *entry = entry_of(&record->lease);

    if (s3_put(&server->store->s3, entry, &(struct buf){0}, NULL, err) < 0)
        return blame_store(err);
    return record_write(server, record, err);
}

static int list(const struct server *server, const char *kind, const char *owner,
                struct strv *names, struct error *err)
{
    AUTO_FREE char *start = text_format("%s/%s/", kind, owner);

    return s3_list(&server->store->s3, start, names, err) < 0 ? blame_store(err) : 0;
}

int records_list(const struct server *server, const char *key, struct strv *ids, struct error *err)
{
    return list(server, "keys", key, ids, err);
}

int record_list_files(const struct server *server, const char *id, struct strv *names,
                      struct error *err)
{
    return list(server, "files", id, names, err);
}

int record_remove_files(const struct server *server, const char *id, const struct strv *names,
                        struct error *err)
{
    STRV_EACH (name, names) {
        AUTO_FREE char *whole = text_format("files/%s/%s", id, name);

        if (s3_delete(&server->store->s3, whole, err) < 0)
            return blame_store(err);
    }
    return 0;
}

/* Not every store has a conditional delete, so a write comes first that keeps others off. */
int record_erase(const struct server *server, struct record *record, struct error *err)
{
    AUTO_FREE char *name = text_format("records/%s", record->lease.id);
    AUTO_FREE char *entry = entry_of(&record->lease);
    struct s3 *s3 = &server->store->s3;
    AUTO_STRV files = {0};

    record->busy = true;
    record->lease.phase = LEASE_ENDING;
    TRY(record_write(server, record, err));
    TRY(record_list_files(server, record->lease.id, &files, err));
    TRY(record_remove_files(server, record->lease.id, &files, err));
    return s3_delete(s3, name, err) < 0 || s3_delete(s3, entry, err) < 0 ? blame_store(err) : 0;
}

void record_free(struct record *record)
{
    lease_free(&record->lease);
    free(TAKE(record->worker));
    json_release(&record->files);
    free(TAKE(record->etag));
}

static char *place_of_name(const char *key, const char *name)
{
    int len = (int)strcspn(name, ":");

    return text_format("names/%s/%.*s/%s", key, len, name, name + len + (name[len] != 0));
}

int record_read_name(const struct server *server, const char *key, const char *name, char **id,
                     char **etag, struct error *err)
{
    AUTO_FREE char *place = place_of_name(key, name);
    AUTO_BUF text = {0};

    if (s3_get(&server->store->s3, place, &text, etag, err) < 0)
        return blame_store(err);
    text_replace(id, buf_text(&text));
    return 0;
}

int record_take_name(const struct server *server, const struct lease *snapshot, char **earlier,
                     struct error *err)
{
    AUTO_FREE char *place = place_of_name(snapshot->key, snapshot->name);
    AUTO_BUF id = {0};

    buf_add_text(&id, snapshot->id);
    for (int tries = 1;; tries++) {
        AUTO_FREE char *etag = text_copy(S3_ABSENT);

        if (record_read_name(server, snapshot->key, snapshot->name, earlier, &etag, err) < 0 &&
            err->code != 404)
            return -1;
        if (s3_put(&server->store->s3, place, &id, etag, err) == 0)
            return 0;
        if (err->code != ESTALE || tries == NAMING_TRIES)
            return blame_store(err);
    }
}
