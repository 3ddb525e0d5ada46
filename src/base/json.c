#include "base/json.h"

#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

#define FILE_MAX (256 * MIB)

static void *allocate(size_t size)
{
    return memory_resize(NULL, 1, size);
}

/* Short of memory, jansson would leave out a member, and say so only in a result that few check. */
__attribute__((constructor)) static void end_when_out_of_memory(void)
{
    json_set_alloc_funcs(allocate, free);
}

void json_release(json_t **value)
{
    json_decref(*value);
    *value = NULL;
}

static json_t *encode(const char *text, bool reversibly)
{
    AUTO_BUF out = {0};

    if (!text)
        return json_null();
    for (size_t at = 0, len = strlen(text); at < len;) {
        uint32_t c = 0;
        size_t size = text_utf8_char(text + at, len - at, &c);

        if (reversibly && (size == 0 || c == '%'))
            buf_printf(&out, "%%%02X", (unsigned char)text[at]);
        else if (size == 0)
            buf_add_text(&out, "\xef\xbf\xbd");
        else
            buf_add(&out, text + at, size);
        at += GREATER(size, 1);
    }
    return json_string(buf_text(&out));
}

static json_t *encode_list(const struct strv *list, bool reversibly)
{
    json_t *array = json_array();

    STRV_EACH (text, list)
        json_array_append_new(array, encode(text, reversibly));
    return array;
}

static char *decode(const json_t *value)
{
    const char *text = json_string_value(value);
    struct buf out = {0};

    if (!text)
        return NULL;
    for (; *text; text++) {
        int byte = hex_percent_escape(text);

        buf_add_char(&out, (char)(byte < 0 ? *text : byte));
        text += byte < 0 ? 0 : 2;
    }
    return buf_take(&out);
}

json_t *json_store_text(const char *text)
{
    return encode(text, true);
}

json_t *json_store_list(const struct strv *list)
{
    return encode_list(list, true);
}

char *json_stored_text(const json_t *object, const char *key)
{
    return decode(json_object_get(object, key));
}

void json_stored_list(const json_t *object, const char *key, struct strv *list)
{
    const json_t *array = json_object_get(object, key);

    for (size_t i = 0; i < json_array_size(array); i++) {
        char *text = decode(json_array_get(array, i));

        if (text)
            strv_add_owned(list, text);
    }
}

int64_t json_stored_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

int64_t json_stored_sum(const json_t *object, const char *key, uint64_t more)
{
    int64_t count = GREATER(json_stored_number(object, key), 0);

    return count + (int64_t)LESSER(more, (uint64_t)(INT64_MAX - count));
}

int json_read_file(int dir, const char *name, int version, json_t **object, struct error *err)
{
    AUTO_BUF text = {0};
    json_error_t problem;

    if (file_read_beneath(dir, name, FILE_MAX, &text) < 0)
        return FAIL_ERRNO(err, "cannot read %s", name);
    AUTO_JSON *parsed = json_loadb(buf_text(&text), text.len, 0, &problem);
    if (!json_is_object(parsed))
        return FAIL(err, "%s is damaged: %s", name, parsed ? "not an object" : problem.text);
    int64_t found = json_stored_number(parsed, "version");
    if (found < 1 || found > version)
        return FAIL(err, "%s has format version %lld, and this berm reads version %d", name,
                    (long long)found, version);
    *object = TAKE(parsed);
    return 0;
}

int json_write_file(int dir, const char *name, const json_t *object, bool durable,
                    struct error *err)
{
    AUTO_FREE char *text = json_dumps(object, JSON_INDENT(1));

    if (!text)
        return FAIL(err, "cannot write %s: out of memory", name);
    if (file_replace(dir, name, text, strlen(text), durable) < 0)
        return FAIL_ERRNO(err, "cannot write %s", name);
    return 0;
}

json_t *json_report_text(const char *text)
{
    return encode(text, false);
}

json_t *json_report_list(const struct strv *list)
{
    return encode_list(list, false);
}

void json_report_path(json_t *object, const char *key, const char *path)
{
    json_t *text = json_report_text(path);

    if (!text_equal(json_string_value(text), path)) {
        AUTO_FREE char *exact_key = text_format("%s_hex", key);
        AUTO_FREE char *hex = hex_encode(path, strlen(path));

        json_object_set_new(object, exact_key, json_string(hex));
    }
    json_object_set_new(object, key, text);
}

void json_print(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
}

int json_check_keys(json_t *mapping, const char *const *known, struct error *err)
{
    AUTO_STRV all = {0};
    const char *key;
    json_t *value;

    strv_add_words(&all, known);
    json_object_foreach (mapping, key, value) {
        if (words_have(known, key))
            continue;
        const char *closest = text_closest(key, known);
        AUTO_FREE char *listed = strv_join(&all, ", ");
        return closest ? FAIL(err, "unknown key \"%.60s\"; did you mean \"%s\"?", key, closest)
                       : FAIL(err, "unknown key \"%.60s\"; the keys here are %s", key, listed);
    }
    return 0;
}

int json_read_switch(json_t *mapping, const char *key, bool *value, struct error *err)
{
    static const char *const spellings[] = {"true", "false", "yes", "no", "on", "off"};
    const json_t *given = json_object_get(mapping, key);

    if (json_is_boolean(given))
        *value = json_is_true(given);
    for (size_t i = 0; i < COUNT(spellings) && json_is_string(given); i++) {
        if (strcasecmp(json_string_value(given), spellings[i]) == 0) {
            *value = i % 2 == 0;
            return 0;
        }
    }
    return !given || json_is_boolean(given) ? 0 : FAIL(err, "%s is true or false", key);
}
