/* JSON as editors take it: with comments, and a comma after the last item. */
#include <string.h>

#include "base/unicode.h"
#include "clients/syntax.h"

static int read_value(struct parser *parser, unsigned depth, json_t **value);

static int skip_space(struct parser *parser)
{
    for (;;) {
        parser->at += strspn(parser->text + parser->at, " \t\r\n");
        if (parser_take(parser, "//")) {
            parser->at += strcspn(parser->text + parser->at, "\r\n");
        } else if (parser_take(parser, "/*")) {
            while (!parser_take(parser, "*/")) {
                if (!parser->text[parser->at])
                    return parser_fail(parser, "a comment does not end");
                parser->at++;
            }
        } else {
            return 0;
        }
    }
}

static int read_escape(struct parser *parser, struct buf *out)
{
    static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *name = memchr(names, parser->text[parser->at], sizeof(names) - 1);
    uint32_t high, low;

    if (name) {
        buf_add_char(out, meanings[name - names]);
        parser->at++;
        return 0;
    }
    if (!parser_take(parser, "u"))
        return parser_fail(parser, "unknown escape in a string");
    TRY(parser_hex(parser, 4, &high));
    size_t after = parser->at;
    if (unicode_is_surrogate(high) && parser_take(parser, "\\u")) {
        TRY(parser_hex(parser, 4, &low));
        if (unicode_from_pair(high, low))
            high = unicode_from_pair(high, low);
        else
            parser->at = after;
    }
    parser_add_character(out, high);
    return 0;
}

/* From after the opening quote. */
static int read_string(struct parser *parser, struct buf *out)
{
    for (;;) {
        char c = parser->text[parser->at];

        if ((unsigned char)c < ' ')
            return parser_fail(parser, "a string does not end, or has a control character");
        parser->at++;
        if (c == '"')
            return 0;
        if (c == '\\')
            TRY(read_escape(parser, out));
        else
            buf_add_char(out, c);
    }
}

static int read_number(struct parser *parser, json_t **value)
{
    size_t len = strspn(parser->text + parser->at, "+-.0123456789eE");
    const char *text = parser->text + parser->at;

    *value = json_loadb(text, len, JSON_DECODE_ANY, NULL);
    if (!*value)
        *value = json_loadb(text, len, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    parser->at += len;
    return *value ? 0 : parser_fail(parser, "expected a value");
}

static int read_array(struct parser *parser, unsigned depth, json_t *array)
{
    for (bool may_go_on = true;; may_go_on = parser_take(parser, ",")) {
        AUTO_JSON *item = NULL;

        TRY(skip_space(parser));
        if (parser_take(parser, "]"))
            return 0;
        if (!may_go_on)
            return parser_fail(parser, "expected , or ]");
        TRY(read_value(parser, depth + 1, &item));
        json_array_append(array, item);
        TRY(skip_space(parser));
    }
}

static int read_member(struct parser *parser, unsigned depth, json_t *object, struct place *place)
{
    AUTO_JSON *value = NULL;
    AUTO_BUF key = {0};

    if (!parser_take(parser, "\""))
        return parser_fail(parser, "expected a key in double quotes");
    TRY(read_string(parser, &key));
    TRY(skip_space(parser));
    if (!parser_take(parser, ":"))
        return parser_fail(parser, "expected : after a key");
    TRY(skip_space(parser));
    place->value = parser->at;
    TRY(read_value(parser, depth + 1, &value));
    place->end = parser->at;
    TRY(skip_space(parser));
    if (parser_take(parser, ","))
        place->comma_after = parser->at - 1;
    json_object_set_nocheck(object, buf_text(&key), value);
    place_add(parser->document, object, buf_text(&key), *place);
    return 0;
}

static int read_object(struct parser *parser, unsigned depth, json_t *object)
{
    struct place table = {.start = parser->at - 1, .tail = parser->at, .in_braces = true};
    struct place member = {0};

    TRY(skip_space(parser));
    while (!parser_take(parser, "}")) {
        if (member.start && !member.comma_after)
            return parser_fail(parser, "expected , or }");
        member = (struct place){.start = parser->at,
                                .line = parser_line(parser),
                                .comma_before = member.comma_after,
                                .in_braces = true};
        TRY(read_member(parser, depth, object, &member));
        table.tail = member.end;
        table.tail_start = member.start;
        table.comma_after = member.comma_after;
        TRY(skip_space(parser));
    }
    table.end = parser->at;
    place_add(parser->document, object, NULL, table);
    return 0;
}

static int read_value(struct parser *parser, unsigned depth, json_t **value)
{
    AUTO_BUF text = {0};

    TRY(parser_admit(parser, depth));
    if (parser_take(parser, "{"))
        return read_object(parser, depth, *value = json_object());
    if (parser_take(parser, "["))
        return read_array(parser, depth, *value = json_array());
    if (parser_take(parser, "\"")) {
        TRY(read_string(parser, &text));
        *value = json_string_nocheck(buf_text(&text));
    } else if (parser_take(parser, "true")) {
        *value = json_true();
    } else if (parser_take(parser, "false")) {
        *value = json_false();
    } else if (parser_take(parser, "null")) {
        *value = json_null();
    } else {
        return read_number(parser, value);
    }
    return 0;
}

int jsonc_parse(struct parser *parser)
{
    json_t *root = parser->document->root;

    TRY(skip_space(parser));
    if (!parser->text[parser->at])
        return 0;
    if (!parser_take(parser, "{"))
        return parser_fail(parser, "expected an object");
    TRY(read_object(parser, 0, root));
    TRY(skip_space(parser));
    return parser->text[parser->at] ? parser_fail(parser, "more follows the object") : 0;
}
