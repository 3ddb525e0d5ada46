#include "clients/syntax.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/text.h"
#include "base/unicode.h"

unsigned parser_line(struct parser *parser)
{
    for (; parser->counted < parser->at; parser->counted++)
        parser->line += parser->text[parser->counted] == '\n';
    return parser->line;
}

int parser_fail(struct parser *parser, const char *what)
{
    return FAIL(parser->err, "line %u: %s", parser_line(parser), what);
}

bool parser_take(struct parser *parser, const char *word)
{
    if (!text_starts(parser->text + parser->at, word))
        return false;
    parser->at += strlen(word);
    return true;
}

int parser_admit(struct parser *parser, unsigned depth)
{
    if (depth > DOCUMENT_DEPTH_MAX)
        return FAIL(parser->err, "line %u: nested more than %d deep", parser_line(parser),
                    DOCUMENT_DEPTH_MAX);
    if (++parser->values > DOCUMENT_VALUES_MAX)
        return FAIL(parser->err, "line %u: more than %d values", parser_line(parser),
                    DOCUMENT_VALUES_MAX);
    return 0;
}

int parser_hex(struct parser *parser, unsigned digits, uint32_t *code_point)
{
    *code_point = 0;
    for (; digits; digits--, parser->at++) {
        int digit = hex_digit(parser->text[parser->at]);

        if (digit < 0)
            return parser_fail(parser, "an escape lacks its hexadecimal digits");
        *code_point = *code_point << 4 | (uint32_t)digit;
    }
    return 0;
}

void parser_add_character(struct buf *out, uint32_t code_point)
{
    unicode_add(out, code_point ? code_point : UNICODE_REPLACEMENT);
}

static char *index_key(const json_t *table, const char *key)
{
    return text_format("%p%s%s", (const void *)table, key ? "." : "", key ? key : "");
}

struct place *place_add(struct document *document, const json_t *table, const char *key,
                        struct place place)
{
    AUTO_FREE char *name = index_key(table, key);

    json_object_set_new_nocheck(document->index, name,
                                json_integer((json_int_t)document->places.count));
    struct place *added = APPEND(&document->places);
    *added = place;
    return added;
}

struct place *place_find(const struct document *document, const json_t *table, const char *key)
{
    AUTO_FREE char *name = index_key(table, key);
    const json_t *number = json_object_get(document->index, name);

    return number ? &document->places.items[json_integer_value(number)] : NULL;
}

/* The two formats agree on this much of a string's spelling. */
static void write_string(struct buf *out, const char *text)
{
    buf_add_char(out, '"');
    for (; *text; text++)
        if (*text == '"' || *text == '\\')
            buf_printf(out, "\\%c", *text);
        else if (iscntrl((unsigned char)*text))
            buf_printf(out, "\\u%04x", (unsigned)*text);
        else
            buf_add_char(out, *text);
    buf_add_char(out, '"');
}

void syntax_write_key(struct buf *out, enum document_format format, const char *key)
{
    if (format == DOCUMENT_TOML && text_is_name(key, "-_", SIZE_MAX))
        buf_add_text(out, key);
    else
        write_string(out, key);
}

static int write_members(struct buf *out, enum document_format format, const json_t *object,
                         struct error *err)
{
    const char *key, *before = " ";
    json_t *member;

    buf_add_char(out, '{');
    json_object_foreach ((json_t *)object, key, member) {
        buf_add_text(out, before);
        syntax_write_key(out, format, key);
        buf_add_text(out, format == DOCUMENT_TOML ? " = " : ": ");
        TRY(syntax_write(out, format, member, NULL, NULL, err));
        before = ", ";
    }
    buf_add_text(out, json_object_size(object) ? " }" : "}");
    return 0;
}

int syntax_write(struct buf *out, enum document_format format, const json_t *value,
                 const char *newline, const char *indent, struct error *err)
{
    if (json_is_object(value))
        return write_members(out, format, value, err);
    if (json_is_string(value)) {
        write_string(out, json_string_value(value));
    } else if (json_is_array(value)) {
        buf_add_char(out, '[');
        for (size_t i = 0; i < json_array_size(value); i++) {
            if (i)
                buf_add_text(out, newline ? "," : ", ");
            if (newline)
                buf_printf(out, "%s%s", newline, indent);
            TRY(syntax_write(out, format, json_array_get(value, i), NULL, NULL, err));
        }
        buf_printf(out, "%s]", newline && json_array_size(value) ? newline : "");
    } else if (json_is_null(value) && format == DOCUMENT_TOML) {
        return FAIL(err, "TOML has no null");
    } else {
        AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY);

        buf_add_text(out, text);
    }
    return 0;
}
