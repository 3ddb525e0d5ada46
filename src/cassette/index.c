#include "cassette/index.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* How many recorded requests are read again to find the nearest. */
#define COMPARED_MAX 48

struct hash_text {
    char text[2 * crypto_generichash_BYTES_MIN + 1];
};

struct loader {
    struct cassette_index *index;
    struct cassette_reader reader;
    json_t *lasts;
    struct {
        size_t *items;
        size_t count;
    } setbacks;      /* of this run, in the order of their endings */
    size_t overcome; /* of those */
};

bool index_method_is_safe(const char *method)
{
    return words_have(WORDS("GET", "HEAD", "OPTIONS"), method);
}

static char *place_of(const char *url)
{
    const char *host = strstr(url, "//") ? strstr(url, "//") + 2 : url;

    return text_slice(url, LESSER((size_t)(host - url) + strcspn(host, "/"), 300));
}

static void hash_forms(const struct normal *normal, const struct aliases *aliases,
                       struct hash_text hashes[LIKENESSES])
{
    uint8_t hash[crypto_generichash_BYTES_MIN];
    AUTO_BUF rest = {0};

    crypto_generichash(hash, sizeof(hash), (const uint8_t *)buf_text(&normal->text),
                       normal->text.len, NULL, 0);
    sodium_bin2hex(hashes[LIKE_IN_FORM].text, sizeof(hashes->text), hash, sizeof(hash));
    buf_add(&rest, hash, sizeof(hash));
    STRV_EACH (id, &normal->ids)
        buf_printf(&rest, "%s\n", aliases_recorded(aliases, id));
    buf_add(&rest, normal->ignored.data, normal->ignored.len);
    crypto_generichash(hash, sizeof(hash), (const uint8_t *)rest.data, rest.len, NULL, 0);
    sodium_bin2hex(hashes[LIKE_IN_ALL].text, sizeof(hashes->text), hash, sizeof(hash));
}

/* Of the first part of the text, which has the method and the URL without its query. */
static uint64_t hash_url(const struct normal *normal)
{
    const char *text = buf_text(&normal->text);
    const char *end = strstr(text, "\n\1") ?: text + strlen(text);
    uint64_t hash = 0;

    for (; text < end; text++)
        hash = hash * 31 + (unsigned char)*text;
    return hash;
}

static size_t number_at(const json_t *table, const char *key)
{
    return (size_t)json_integer_value(json_object_get(table, key));
}

static int compare_id(const void *id, const void *recorded)
{
    int64_t a = *(const int64_t *)id;
    int64_t b = ((const struct recorded *)recorded)->id;

    return (a > b) - (a < b);
}

static struct recorded *by_id(const struct cassette_index *index, int64_t id)
{
    return index->count
               ? bsearch(&id, index->items, index->count, sizeof(*index->items), compare_id)
               : NULL;
}

static bool normalise(const struct cassette_index *index, const json_t *request,
                      struct normal *normal)
{
    AUTO_BUF body = {0};
    bool valid = cassette_body(request, &body) && body.len <= CASSETTE_BODY_MAX;

    if (valid)
        normal_make(index->rules, request, &body, normal);
    return valid;
}

static struct recorded *next_try(const struct cassette_index *index, const struct recorded *tried)
{
    size_t next = tried->next[LIKE_IN_FORM];

    return next && !index->items[next - 1].settled && !index->items[next - 1].used
               ? &index->items[next - 1]
               : NULL;
}

bool index_tries_are_harmless(const struct cassette_index *index, const struct recorded *first)
{
    for (const struct recorded *tried = first; tried; tried = next_try(index, tried))
        if (!tried->is_safe && !tried->turned_away)
            return false;
    return true;
}

void index_drop_tries(const struct cassette_index *index, struct recorded *first)
{
    for (struct recorded *tried = first; tried; tried = next_try(index, tried))
        tried->used = true;
}

static void settle(struct loader *loader, struct recorded *recorded)
{
    struct recorded *all = loader->index->items;
    /* Some clients close each stream as soon as they have seen its last event. */
    bool went_well = recorded->response.len && recorded->ending != ENDING_FAILED &&
                     !recorded->turned_away && !recorded->server_error;

    recorded->settled = went_well && recorded->ending == ENDING_WHOLE;
    if (!recorded->settled)
        *APPEND(&loader->setbacks) = (size_t)(recorded - all);
    while (went_well && loader->overcome < loader->setbacks.count &&
           all[loader->setbacks.items[loader->overcome]].done.offset < recorded->request.offset)
        all[loader->setbacks.items[loader->overcome++]].settled = true;
}

static int add_request(struct loader *loader, const json_t *record, struct error *err)
{
    struct cassette_index *index = loader->index;
    int64_t id = json_stored_number(record, "id");
    struct recorded *replaced = by_id(index, json_stored_number(record, "replaces"));
    struct hash_text hashes[LIKENESSES];
    AUTO_NORMAL normal = {0};

    if (id <= (index->count ? index->items[index->count - 1].id : 0) || id > INT32_MAX)
        return FAIL(err, "its id is not higher than the last request's, or too high");
    if (index->count == INDEX_EXCHANGES_MAX)
        return FAIL(err, "there are more than %d exchanges", INDEX_EXCHANGES_MAX);
    if (!*cassette_text(record, "method") || !*cassette_text(record, "url") ||
        !normalise(index, record, &normal))
        return FAIL(err, "a request lacks its method or its URL, or its body is malformed");
    if (replaced)
        index_drop_tries(index, replaced);
    struct recorded *recorded = APPEND(index);
    *recorded = (struct recorded){id,
                                  loader->reader.number,
                                  place_of(cassette_text(record, "url")),
                                  hash_url(&normal),
                                  index_method_is_safe(cassette_text(record, "method")),
                                  loader->reader.span};
    if (number_at(index->versions, recorded->place) < 2)
        json_object_set_new_nocheck(index->versions, recorded->place,
                                    json_integer(json_stored_number(record, "http") == 2 ? 2 : 1));
    hash_forms(&normal, &index->aliases, hashes);
    for (enum likeness like = 0; like < LIKENESSES; like++) {
        size_t last = number_at(loader->lasts, hashes[like].text);
        AUTO_JSON *number = json_integer((json_int_t)index->count);

        if (last)
            index->items[last - 1].next[like] = index->count;
        else
            json_object_set(index->firsts, hashes[like].text, number);
        json_object_set(loader->lasts, hashes[like].text, number);
    }
    return 0;
}

static int add_to_exchange(struct loader *loader, const char *type, int64_t id,
                           const json_t *record, struct error *err)
{
    struct recorded *recorded = by_id(loader->index, id);
    int64_t status = json_stored_number(record, "status");

    if (!recorded || recorded->ending != ENDING_NONE)
        return FAIL(err, "no request with the id %lld is open there", (long long)id);
    if (text_equal(type, "response")) {
        if (status < 200 || status > 999 || recorded->response.len)
            return FAIL(err, "a request has one response, with a status from 200 to 999");
        recorded->response = loader->reader.span;
        recorded->turned_away = status == 429 || status == 503 || status == 529;
        recorded->server_error = status >= 500;
    } else if (text_equal(type, "chunk")) {
        if (!recorded->response.len)
            return FAIL(err, "a chunk comes before its response");
        *APPEND(&recorded->chunks) = loader->reader.span;
    } else if (text_equal(type, "done")) {
        recorded->done = loader->reader.span;
        recorded->ending = json_object_get(record, "failed") ? ENDING_FAILED
                           : json_object_get(record, "left") ? ENDING_LEFT
                                                             : ENDING_WHOLE;
        if (recorded->ending == ENDING_WHOLE && !recorded->response.len)
            return FAIL(err, "an exchange is done without a response");
        recorded->turned_away |= json_is_true(json_object_get(record, "unsent"));
        settle(loader, recorded);
    }
    return 0;
}

static int add_record(struct loader *loader, const json_t *record, struct error *err)
{
    const char *type = cassette_text(record, "type");

    if (text_equal(type, "request"))
        return add_request(loader, record, err);
    if (words_have(WORDS("upload", "response", "chunk", "done"), type))
        return add_to_exchange(loader, type, json_stored_number(record, "id"), record, err);
    if (text_equal(type, "unrecorded"))
        json_object_set_new(loader->index->unrecorded, cassette_text(record, "to"), json_true());
    else if (words_have(WORDS("berm-cassette", "start", "end"), type))
        loader->overcome = loader->setbacks.count;
    else
        return FAIL(err, "there is no record of the type \"%.40s\"", type);
    return 0;
}

static int add_line(struct loader *loader, struct error *err)
{
    const char *line = loader->reader.line;
    /* Chunks are not parsed until they are played. */
    bool is_chunk = text_starts(line, CASSETTE_CHUNK_OPENING);
    AUTO_JSON *record = is_chunk ? NULL : cassette_parse(&loader->reader, err);

    if (!is_chunk && !record)
        return -1;
    if ((is_chunk
             ? add_to_exchange(loader, "chunk",
                               strtoll(line + strlen(CASSETTE_CHUNK_OPENING), NULL, 10), NULL, err)
             : add_record(loader, record, err)) < 0)
        return WRAP(err, "line %zu", loader->reader.number);
    return 0;
}

int index_load(struct cassette_index *index, struct error *err)
{
    struct loader loader = {index, {index->fd}, json_object()};
    int found = 0;

    index->firsts = json_object();
    index->versions = json_object();
    index->unrecorded = json_object();
    while ((found = cassette_next(&loader.reader, err)) > 0 &&
           (found = add_line(&loader, err)) == 0)
        continue;
    cassette_reader_free(&loader.reader);
    json_decref(loader.lasts);
    free(loader.setbacks.items);
    return found;
}

struct recorded *index_find(struct cassette_index *index, const struct normal *sent)
{
    struct hash_text hashes[LIKENESSES];

    hash_forms(sent, &index->aliases, hashes);
    for (enum likeness like = 0; like < LIKENESSES; like++) {
        size_t at = number_at(index->firsts, hashes[like].text);

        for (; at; at = index->items[at - 1].next[like]) {
            struct recorded *recorded = &index->items[at - 1];

            /* A client that got nothing and asked again need not be kept waiting once more. */
            recorded->used |= recorded->ending == ENDING_LEFT && recorded->settled &&
                              !recorded->response.len && recorded->next[like];
            if (recorded->used)
                continue;
            json_object_set_new(index->firsts, hashes[like].text, json_integer((json_int_t)at));
            return recorded;
        }
        json_object_del(index->firsts, hashes[like].text);
    }
    return NULL;
}

void index_use(struct cassette_index *index, struct recorded *recorded, const struct normal *sent)
{
    AUTO_JSON *request = sent->ids.count ? cassette_read_at(index->fd, recorded->request) : NULL;
    AUTO_NORMAL normal = {0};

    recorded->used = true;
    if (request && normalise(index, request, &normal) && normal.ids.count == sent->ids.count)
        for (size_t i = 0; i < normal.ids.count; i++)
            aliases_add(&index->aliases, normal.ids.items[i], sent->ids.items[i]);
}

void index_explain(const struct cassette_index *index, const struct normal *sent,
                   struct strv *lines)
{
    uint64_t url_hash = hash_url(sent);
    const struct recorded *nearest = NULL;
    AUTO_JSON *nearest_request = NULL;
    AUTO_BUF nearest_text = {0};
    size_t best = 0;

    /* Those to the same URL come first, and the unused before the used. */
    for (unsigned round = 0; round < 4 && !(round == 2 && nearest); round++) {
        size_t compared = 0;

        FOR_EACH (recorded, index) {
            if ((recorded->url_hash == url_hash) != (round < 2) || recorded->used != round % 2 ||
                compared++ >= COMPARED_MAX)
                continue;
            AUTO_JSON *request = cassette_read_at(index->fd, recorded->request);
            AUTO_NORMAL normal = {0};
            if (!request || !normalise(index, request, &normal))
                continue;
            /* A conversation's last turn is much like this one, but is not the one that was due. */
            size_t score = normal_likeness(&normal.text, &sent->text);
            if (nearest && (score <= best || (recorded->used && !nearest->used && round == 1 &&
                                              !buf_equal(&normal.text, &sent->text))))
                continue;
            best = score;
            nearest = recorded;
            json_decref(nearest_request);
            nearest_request = TAKE(request);
            buf_free(&nearest_text);
            buf_add(&nearest_text, normal.text.data, normal.text.len);
        }
    }
    if (!nearest) {
        strv_add(lines, "the cassette has no request at all");
        return;
    }
    strv_printf(lines, "the nearest is on line %zu: %.20s %.200s", nearest->line,
                cassette_text(nearest_request, "method"), cassette_text(nearest_request, "url"));
    if (buf_equal(&nearest_text, &sent->text))
        strv_add(lines, "it is the same, but has been asked for more often than it was recorded");
    else
        normal_explain(&nearest_text, &sent->text, lines);
}

const struct recorded *index_effect_left(const struct cassette_index *index, const char *place)
{
    FOR_EACH (recorded, index)
        if (!recorded->used && !recorded->is_safe && !recorded->turned_away &&
            text_equal(recorded->place, place))
            return recorded;
    return NULL;
}

void index_free(struct cassette_index *index)
{
    FOR_EACH (recorded, index) {
        free(recorded->place);
        free(recorded->chunks.items);
    }
    free(index->items);
    json_decref(index->firsts);
    json_decref(index->versions);
    json_decref(index->unrecorded);
    aliases_free(&index->aliases);
}
