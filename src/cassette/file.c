#include "cassette/file.h"

#include <sodium.h>
#include <string.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/text.h"
#include "base/text_at.h"

#define READ_SIZE (256 * KIB)
#define RUNS_MAX 1000
#define SUM_OPENING ",\"sum\":\""
#define SUM_FIELD_LEN (sizeof(SUM_OPENING) - 1 + CASSETTE_SUM_LEN + 2)
#define BASE64_OPENING ",\"base64\":\""
#define TYPE_KEY "\"type\":"
#define BOM "\xef\xbb\xbf"

static ssize_t read_at(int fd, uint64_t offset, size_t len, struct buf *out)
{
    ssize_t got = pread(fd, buf_reserve(out, len), len, (off_t)offset);

    buf_set_len(out, out->len + (size_t)GREATER(got, 0));
    return got;
}

/* The digits of the sum that a line ends in, or NULL. */
static const char *stated_sum(const char *line, size_t len)
{
    return len > SUM_FIELD_LEN && text_starts(line + len - SUM_FIELD_LEN, SUM_OPENING) &&
                   text_starts(line + len - 2, "\"}")
               ? line + len - 2 - CASSETTE_SUM_LEN
               : NULL;
}

/* Returns the length of the next line with its newline, or 0 at the end. */
static ssize_t find_line(struct cassette_reader *reader, struct error *err)
{
    struct buf *buffer = &reader->buffer;

    for (size_t searched = 0;;) {
        const char *start = buf_text(buffer) + reader->used;
        size_t left = buffer->len - reader->used;
        const char *end = memchr(start + searched, '\n', left - searched);

        if (end)
            return end + 1 - start;
        if (left > CASSETTE_LINE_MAX)
            return FAIL(err, "line %zu is longer than %s", reader->number + 1,
                        units_format(UNIT_BYTES, CASSETTE_LINE_MAX).text);
        if (reader->used > 0) {
            memmove(buffer->data, start, left);
            buf_set_len(buffer, left);
        }
        reader->used = 0;
        searched = left;
        ssize_t got = read_at(reader->fd, reader->offset + left, READ_SIZE, buffer);
        /* Some editors drop the last newline. */
        if (got == 0 && stated_sum(buffer->data, left))
            return (ssize_t)left;
        reader->cut = got == 0 && left > 0;
        if (got <= 0)
            return got < 0 ? FAIL_ERRNO(err, "cannot read it") : 0;
    }
}

int cassette_next(struct cassette_reader *reader, struct error *err)
{
    do {
        ssize_t len = find_line(reader, err);

        if (len <= 0)
            return (int)len;
        const char *line = buf_text(&reader->buffer) + reader->used;
        size_t skipped = reader->offset == 0 && text_starts(line, BOM) ? strlen(BOM) : 0;
        reader->line = line + skipped;
        reader->span = (struct cassette_span){reader->offset + skipped, (size_t)len - skipped};
        while (reader->span.len > 0 && reader->line[reader->span.len - 1] &&
               strchr(" \t\r\n", reader->line[reader->span.len - 1]))
            reader->span.len--;
        reader->used += (size_t)len;
        reader->offset += (size_t)len;
        reader->number++;
    } while (reader->span.len == 0);
    return 1;
}

json_t *cassette_parse(const struct cassette_reader *reader, struct error *err)
{
    json_error_t problem = {0};
    json_t *record = json_loadb(reader->line, reader->span.len, 0, &problem);

    if (json_is_object(record))
        return record;
    error_set(err, 0, "line %zu is no record: %s", reader->number,
              record ? "it is not an object" : problem.text);
    json_decref(record);
    return NULL;
}

void cassette_reader_free(struct cassette_reader *reader)
{
    buf_free(&reader->buffer);
}

json_t *cassette_read_at(int fd, struct cassette_span span)
{
    AUTO_BUF line = {0};

    read_at(fd, span.offset, span.len, &line);
    char *opening =
        memmem(buf_text(&line), LESSER(line.len, 64), BASE64_OPENING, strlen(BASE64_OPENING));
    char *digits = opening ? opening + strlen(BASE64_OPENING) : NULL;
    size_t len = digits ? strcspn(digits, "\"\\") : 0;
    if (len == 0 || digits[len] != '"' || !text_starts(line.data, CASSETTE_CHUNK_OPENING))
        return json_loadb(buf_text(&line), line.len, 0, NULL);
    /* jansson reads a byte at a time, which would be most of the cost of a large download. */
    json_t *encoded = json_stringn_nocheck(digits, len);
    memmove(digits, digits + len, line.len - (size_t)(digits + len - line.data));
    json_t *record = json_loadb(line.data, line.len - len, 0, NULL);
    if (json_object_get(record, "base64"))
        json_object_set(record, "base64", encoded);
    json_decref(encoded);
    return record;
}

static void advance_sum(char sum[CASSETTE_SUM_LEN + 1], const char *bytes, size_t len)
{
    crypto_generichash_state state;
    uint8_t hash[crypto_generichash_BYTES_MIN];

    crypto_generichash_init(&state, NULL, 0, sizeof(hash));
    crypto_generichash_update(&state, (const uint8_t *)sum, strlen(sum));
    crypto_generichash_update(&state, (const uint8_t *)bytes, len);
    crypto_generichash_final(&state, hash, sizeof(hash));
    sodium_bin2hex(sum, CASSETTE_SUM_LEN + 1, hash, CASSETTE_SUM_LEN / 2);
}

static int check_sum(const struct cassette_reader *reader, char sum[CASSETTE_SUM_LEN + 1],
                     struct error *err)
{
    const char *stated = stated_sum(reader->line, reader->span.len);

    if (stated)
        advance_sum(sum, reader->line, reader->span.len - SUM_FIELD_LEN);
    if (stated && memcmp(stated, sum, CASSETTE_SUM_LEN) == 0)
        return 0;
    error_set(err, 0, "line %zu was edited, or lines before it were removed or moved",
              reader->number);
    return HINT(err, "if that was meant, add --accept-edits");
}

bool cassette_is_one(int fd)
{
    AUTO_BUF start = {0};

    read_at(fd, 0, 64, &start);
    return strstr(buf_text(&start), "\"berm-cassette\"");
}

static int check_version(struct cassette_reader *reader, struct error *err)
{
    if (!cassette_is_one(reader->fd))
        return FAIL(err, "it is not a cassette; `berm run --record` makes one");
    int found = cassette_next(reader, err);
    if (found <= 0)
        return found < 0 ? -1 : FAIL(err, "it is cut off in its first line");
    AUTO_JSON *record = cassette_parse(reader, err);
    if (!record)
        return -1;
    long long version = json_integer_value(json_object_get(record, "version"));
    if (version < 1 || version > CASSETTE_VERSION)
        return FAIL(err, "it is of version %lld, and this berm reads up to %d", version,
                    CASSETTE_VERSION);
    return 0;
}

/* The type comes first, unless a tool has sorted the keys. */
static bool has_type(const struct cassette_reader *reader, const char *quoted)
{
    const char *key = memmem(reader->line, reader->span.len, TYPE_KEY, strlen(TYPE_KEY));
    size_t rest = key ? reader->span.len - (size_t)(key - reader->line) : 0;

    return key && memmem(key, LESSER(rest, 20), quoted, strlen(quoted));
}

int cassette_survey(int fd, bool check_sums, struct cassette_survey *survey, struct error *err)
{
    AUTO_CASSETTE_READER reader = {fd};
    char sum[CASSETTE_SUM_LEN + 1] = "";
    int found = 1;

    survey->starts = json_array();
    if (sodium_init() < 0)
        return FAIL(err, "cannot start libsodium");
    TRY(check_version(&reader, err));
    for (; found > 0; found = cassette_next(&reader, err)) {
        bool starts = has_type(&reader, "\"start\"");
        json_t *record = NULL;

        if (check_sums)
            TRY(check_sum(&reader, sum, err));
        json_decref(TAKE(survey->end));
        if ((starts || has_type(&reader, "\"end\"")) && !(record = cassette_parse(&reader, err)))
            return -1;
        if (starts)
            json_array_append_new(survey->starts, record);
        else
            survey->end = record;
        if (json_array_size(survey->starts) > RUNS_MAX)
            return FAIL(err, "it has more than %d runs", RUNS_MAX);
    }
    survey->lines = reader.number;
    survey->cut = reader.cut;
    survey->whole = reader.offset;
    return found;
}

void cassette_survey_free(struct cassette_survey *survey)
{
    json_decref(TAKE(survey->starts));
    json_decref(TAKE(survey->end));
}

static int link_to_last(struct cassette_writer *writer, struct error *err)
{
    AUTO_BUF tail = {0};
    struct stat st;

    if (sodium_init() < 0 || fstat(writer->fd, &st) < 0 ||
        read_at(writer->fd, (uint64_t)GREATER(st.st_size - 256, 0), 256, &tail) < 0)
        return FAIL_ERRNO(err, "cannot read the cassette");
    if (tail.len > 0 && tail.data[tail.len - 1] != '\n' &&
        (!stated_sum(tail.data, tail.len) || fd_write_all(writer->fd, "\n", 1) < 0))
        return FAIL(err, "the cassette ends in part of a line");
    while (tail.len > 0 && strchr(" \t\r\n", tail.data[tail.len - 1]))
        buf_set_len(&tail, tail.len - 1);
    const char *stated = stated_sum(buf_text(&tail), tail.len);
    memset(writer->sum, 0, sizeof(writer->sum));
    if (stated)
        memcpy(writer->sum, stated, CASSETTE_SUM_LEN);
    writer->linked = true;
    return 0;
}

int cassette_begin(struct cassette_writer *writer, struct error *err)
{
    writer->linked = false;
    if (ftruncate(writer->fd, 0) < 0)
        return FAIL_ERRNO(err, "cannot write the cassette");
    return cassette_write(writer,
                          json_pack("{sssi}", "type", "berm-cassette", "version", CASSETTE_VERSION),
                          NULL, err);
}

static bool is_plain_text(const char *bytes, size_t len)
{
    uint32_t code_point;

    for (size_t at = 0, step; at < len; at += step) {
        unsigned char c = (unsigned char)bytes[at];

        step = c < 0x80 ? 1 : text_utf8_char(bytes + at, len - at, &code_point);
        if (step == 0 || (c < ' ' && c != '\n' && c != '\r' && c != '\t' && c != 0x1b))
            return false;
    }
    return true;
}

int cassette_write(struct cassette_writer *writer, json_t *record, const struct buf *body,
                   struct error *err)
{
    AUTO_JSON *owned = record;
    bool has_body = body && body->len > 0;
    bool is_text = has_body && is_plain_text(body->data, body->len);
    AUTO_BUF line = {0};

    if (!writer->linked)
        TRY(link_to_last(writer, err));
    if (is_text)
        json_object_set_new(owned, "text", json_stringn_nocheck(body->data, body->len));
    AUTO_FREE char *dumped = json_dumps(owned, JSON_COMPACT);
    if (!dumped)
        return FAIL(err, "a record cannot be written as JSON");
    buf_add(&line, dumped, strlen(dumped) - 1);
    /* This needs no escapes, and jansson would look at every byte for them. */
    if (has_body && !is_text) {
        AUTO_FREE char *encoded = base64_encode(body->data, body->len);

        buf_add_text(&line, BASE64_OPENING);
        buf_add_text(&line, encoded);
        buf_add_char(&line, '"');
    }
    advance_sum(writer->sum, line.data, line.len);
    buf_printf(&line, SUM_OPENING "%s\"}\n", writer->sum);
    writer->linked = fd_write_all(writer->fd, line.data, line.len) == 0;
    return writer->linked ? 0 : FAIL_ERRNO(err, "cannot write the cassette");
}

const char *cassette_text(const json_t *record, const char *key)
{
    return text_at(record, key) ?: "";
}

bool cassette_body(const json_t *record, struct buf *body)
{
    const json_t *text = json_object_get(record, "text");
    const json_t *encoded = json_object_get(record, "base64");

    buf_add_text(body, cassette_text(record, "text"));
    return (!text || json_is_string(text)) &&
           (!encoded ||
            (json_is_string(encoded) && base64_decode(json_string_value(encoded), body)));
}
