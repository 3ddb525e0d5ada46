#include "cassette/normal.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cassette/file.h"

/* The text is a list of parts. Each has a line with this byte and its name, and then its value. */
#define PART '\1'
#define ID_MARK "<id>"
#define IGNORED_MARK "<any>"

/* Of a path that is repeated for each value below it. */
#define PATH_KEPT 120
#define SHOWN_BEFORE 60
#define SHOWN_AFTER 100

struct normal_rule {
    pcre2_code *code;
    pcre2_match_data *match;
    bool is_id, is_unordered;
};

int normal_add_rule(struct normal_rules *rules, const char *text, struct error *err)
{
    AUTO_FREE char *kind = text_slice(text, strcspn(text, " \t"));
    const char *rest = text + strlen(kind) + strspn(text + strlen(kind), " \t");
    PCRE2_UCHAR reason[200];
    PCRE2_SIZE offset = 0;
    int code = 0;

    if (!*rest || !words_have(WORDS("id", "ignore", "unordered", "id-key", "ignore-key"), kind))
        return FAIL(err, "a rule is id, ignore or unordered with a pattern, "
                         "or id-key or ignore-key with a name");
    if (text_ends(kind, "-key")) {
        strv_add(text_equal(kind, "id-key") ? &rules->id_keys : &rules->ignored_keys, rest);
        return 0;
    }
    pcre2_code *compiled = pcre2_compile((PCRE2_SPTR)rest, PCRE2_ZERO_TERMINATED,
                                         PCRE2_MULTILINE | PCRE2_NEVER_UTF, &code, &offset, NULL);
    if (!compiled) {
        pcre2_get_error_message(code, reason, sizeof(reason));
        return FAIL(err, "%s, at character %zu of the pattern", reason, offset);
    }
    /* Where this fails, the pattern is interpreted. */
    pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE);
    *APPEND(rules) = (struct normal_rule){compiled, pcre2_match_data_create(1, NULL),
                                          text_equal(kind, "id"), text_equal(kind, "unordered")};
    return 0;
}

static void take_out(struct normal *normal, struct buf *text, bool is_id, const char *value,
                     size_t len)
{
    buf_add_text(text, is_id ? ID_MARK : IGNORED_MARK);
    if (is_id) {
        strv_add_owned(&normal->ids, text_slice(value, len));
    } else {
        buf_add(&normal->ignored, value, len);
        buf_add_char(&normal->ignored, '\0');
    }
}

/* Leaves the match in the rule's `match`. */
static bool find(const struct normal_rule *rule, const struct buf *text, size_t at)
{
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(rule->match);

    return pcre2_match(rule->code, (PCRE2_SPTR)text->data, text->len, at, PCRE2_NOTEMPTY,
                       rule->match, NULL) >= 0 &&
           found[0] >= at && found[1] > found[0];
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void apply(const struct normal_rule *rule, struct normal *normal)
{
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(rule->match);
    struct buf *text = &normal->text;
    struct buf out = {0};
    AUTO_STRV sorted = {0};
    size_t at = 0;

    for (size_t from = 0; rule->is_unordered && find(rule, text, from); from = found[1])
        strv_add_owned(&sorted, text_slice(text->data + found[0], found[1] - found[0]));
    memory_sort(sorted.items, sorted.count, sizeof(char *), compare_texts);
    for (size_t count = 0; find(rule, text, at); count++) {
        buf_add(&out, text->data + at, found[0] - at);
        if (count < sorted.count)
            buf_add_text(&out, sorted.items[count]);
        else
            take_out(normal, &out, rule->is_id, text->data + found[0], found[1] - found[0]);
        at = found[1];
    }
    if (at == 0)
        return;
    buf_add(&out, text->data + at, text->len - at);
    buf_free(text);
    *text = out;
}

static void add_json(const struct normal_rules *rules, const char *parent, const char *step,
                     const char *key, json_t *value, struct normal *normal)
{
    size_t skipped = strlen(parent) - LESSER(strlen(parent), PATH_KEPT);
    AUTO_FREE char *path = text_format("%s%s", parent + skipped, step);
    bool is_id = key && json_is_string(value) && strv_has(&rules->id_keys, key);
    bool ignored = key && strv_has(&rules->ignored_keys, key);
    bool is_leaf = ignored || json_object_size(value) + json_array_size(value) == 0;
    AUTO_STRV names = {0};

    if (is_leaf || strlen(path) > PATH_KEPT)
        buf_printf(&normal->text, "\n%c%s%s\n", PART, path, json_is_string(value) ? "" : " ");
    if (is_leaf) {
        AUTO_FREE char *dumped =
            json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY | JSON_SORT_KEYS);
        const char *text = dumped ? dumped : json_string_value(value);
        size_t len = dumped ? strlen(dumped) : json_string_length(value);

        if (is_id || ignored)
            take_out(normal, &normal->text, is_id, text, len);
        else
            buf_add(&normal->text, text, len);
        return;
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        AUTO_FREE char *next = text_format("[%zu]", i);

        add_json(rules, path, next, NULL, json_array_get(value, i), normal);
    }
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        strv_add(&names, json_object_iter_key(at));
    strv_sort(&names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *next = text_format(".%s", name);

        add_json(rules, path, next, name, json_object_get(value, name), normal);
    }
}

/* Values of one name keep their order, which may matter. */
static void add_parameters(const struct normal_rules *rules, const char *where, const char *text,
                           struct normal *normal)
{
    AUTO_JSON *all = json_object();
    AUTO_STRV pairs = {0};

    strv_split(&pairs, text, "&");
    STRV_EACH (pair, &pairs) {
        AUTO_FREE char *name = text_slice(pair, strcspn(pair, "="));
        const char *rest = pair + strlen(name);
        json_t *value = *rest ? json_string_nocheck(rest + 1) : json_null();
        json_t *earlier = json_object_get(all, name);

        if (json_is_array(earlier))
            json_array_append_new(earlier, value);
        else
            json_object_set_new_nocheck(all, name,
                                        earlier ? json_pack("[Oo]", earlier, value) : value);
    }
    if (pairs.count > 0)
        add_json(rules, "", where, NULL, all, normal);
}

static const char *header(const json_t *request, const char *name_and_colon)
{
    const json_t *headers = json_object_get(request, "headers");

    for (size_t i = 0; i < json_array_size(headers); i++) {
        const char *line = json_string_value(json_array_get(headers, i)) ?: "";

        if (strncasecmp(line, name_and_colon, strlen(name_and_colon)) == 0)
            return line + strlen(name_and_colon);
    }
    return "";
}

/* The boundary of a multipart body is random. */
static void add_bytes(const char *type, const struct buf *body, struct buf *text)
{
    const char *named = strcasestr(type, "boundary=");
    const char *boundary = named ? named + strlen("boundary=") : "";
    const char *end = body->data + body->len;
    const char *at = body->data;

    boundary += *boundary == '"';
    size_t len = strcspn(boundary, "\"; ");
    buf_printf(text, "\n%cbody\n", PART);
    for (const char *found; len > 0 && (found = memmem(at, (size_t)(end - at), boundary, len));
         at = found + len) {
        buf_add(text, at, (size_t)(found - at));
        buf_add_text(text, IGNORED_MARK);
    }
    buf_add(text, at, (size_t)(end - at));
}

void normal_make(const struct normal_rules *rules, const json_t *request, const struct buf *body,
                 struct normal *normal)
{
    const char *url = cassette_text(request, "url");
    const char *type = header(request, "content-type:");
    const char *range = header(request, "range:");
    size_t path_len = strcspn(url, "?");
    AUTO_JSON *document = json_loadb(buf_text(body), body->len, JSON_ALLOW_NUL, NULL);

    buf_printf(&normal->text, "%cthe method or the URL\n%s %.*s", PART,
               cassette_text(request, "method"), (int)path_len, url);
    add_parameters(rules, "query", url + path_len + (url[path_len] == '?'), normal);
    if (*range)
        buf_printf(&normal->text, "\n%cRange\n%s", PART, range);
    if (json_is_true(json_object_get(request, "streamed")))
        buf_printf(&normal->text, "\n%cbody\n<a stream>", PART);
    else if (document)
        add_json(rules, "", "body", NULL, document, normal);
    else if (strcasestr(type, "x-www-form-urlencoded") && !memchr(buf_text(body), 0, body->len))
        add_parameters(rules, "body", buf_text(body), normal);
    else if (body->len > 0)
        add_bytes(type, body, &normal->text);
    FOR_EACH (rule, rules)
        apply(rule, normal);
}

static size_t common_start(const struct buf *a, const struct buf *b)
{
    size_t len = 0;

    while (len < LESSER(a->len, b->len) && a->data[len] == b->data[len])
        len++;
    return len;
}

size_t normal_likeness(const struct buf *a, const struct buf *b)
{
    size_t start = common_start(a, b);
    size_t end = 0;

    while (start + end < LESSER(a->len, b->len) &&
           a->data[a->len - end - 1] == b->data[b->len - end - 1])
        end++;
    return start + end;
}

static void show(const char *label, const struct buf *text, size_t from, size_t at,
                 struct strv *lines)
{
    size_t end = LESSER(text->len, at + SHOWN_AFTER);
    struct buf line = {0};

    buf_add_text(&line, label);
    for (size_t i = from, step = 0; i < end; i += step) {
        uint32_t code_point;

        step = GREATER(text_utf8_char(text->data + i, text->len - i, &code_point), 1);
        /* The next part is shown only if the difference is that it is there. */
        if (text->data[i] == '\n' && text->data[i + 1] == PART && i > at)
            break;
        if (text->data[i] == '\n')
            buf_add_text(&line, text->data[i + 1] == PART ? " | " : "\\n");
        else if (text->data[i] != PART)
            text_escape(&line, text->data + i, step, "");
    }
    strv_add_owned(lines, buf_take(&line));
}

void normal_explain(const struct buf *recorded, const struct buf *sent, struct strv *lines)
{
    size_t at = common_start(recorded, sent);
    const char *text = buf_text(sent);
    const char *part = memrchr(text, PART, at) ?: text;
    size_t name_len = strcspn(part, "\n");
    size_t value = (size_t)(part - text) + name_len + 1;
    size_t from =
        GREATER(value <= at ? value : (size_t)(part - text), at - LESSER(at, SHOWN_BEFORE));
    AUTO_BUF name = {0};

    text_escape(&name, part + (name_len > 0),
                LESSER(name_len - (name_len > 0), 2 * (size_t)PATH_KEPT), "");
    strv_printf(lines, "they first differ at %s", buf_text(&name));
    show("recorded: ", recorded, from, at, lines);
    show("now:      ", sent, from, at, lines);
}

void normal_free(struct normal *normal)
{
    buf_free(&normal->text);
    strv_free(&normal->ids);
    buf_free(&normal->ignored);
}
