/* TOML's keys and tables. */
#include <ctype.h>
#include <string.h>

#include "clients/syntax.h"

#define BARE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

static int read_value(struct parser *parser, unsigned depth, json_t **value);

static void skip_blanks(struct parser *parser)
{
    parser->at += strspn(parser->text + parser->at, " \t");
}

/* Steps over blanks, a comment and one line end. False if something else comes first. */
static bool take_line_end(struct parser *parser)
{
    skip_blanks(parser);
    if (parser_take(parser, "#"))
        while (!iscntrl((unsigned char)parser->text[parser->at]) ||
               parser->text[parser->at] == '\t')
            parser->at++;
    return parser_take(parser, "\n") || parser_take(parser, "\r\n");
}

static void skip_lines(struct parser *parser)
{
    while (take_line_end(parser))
        continue;
}

/* One part of a dotted key, and the blanks around it. */
static int read_key(struct parser *parser, unsigned depth, struct buf *key)
{
    TRY(parser_admit(parser, depth));
    skip_blanks(parser);
    const char *start = parser->text + parser->at;
    size_t len = strspn(start, BARE);

    buf_free(key);
    buf_add(key, start, len);
    parser->at += len;
    if (!len && *start != '"' && *start != '\'')
        return parser_fail(parser, "expected a key");
    if (!len)
        TRY(toml_string(parser, false, key));
    skip_blanks(parser);
    return 0;
}

static json_t *add_table(struct parser *parser, json_t *parent, const char *key,
                         enum table_kind kind)
{
    json_t *table = kind == TABLE_LIST ? json_array() : json_object();

    json_object_set_new_nocheck(parent, key, table);
    place_add(parser->document, parent, key, (struct place){.line = parser_line(parser)});
    place_add(parser->document, table, NULL, (struct place){.kind = kind});
    return table;
}

/* What was written as a value is closed to additions, just as if it stood in braces. */
static enum table_kind kind_of(struct parser *parser, const json_t *value)
{
    const struct place *place = place_find(parser->document, value, NULL);

    return place ? place->kind : TABLE_BRACES;
}

/* Reads the rest of `key = value` below `table`. `member` comes with its start filled in. */
static int read_pair(struct parser *parser, unsigned depth, json_t *table, struct place *member)
{
    AUTO_JSON *value = NULL;
    AUTO_BUF key = {0};

    TRY(read_key(parser, depth, &key));
    json_t *inner = json_object_get(table, buf_text(&key));
    if (parser_take(parser, ".")) {
        size_t prefix_end = parser->at;

        if (!inner)
            inner = add_table(parser, table, buf_text(&key), TABLE_DOTTED);
        if (kind_of(parser, inner) != TABLE_DOTTED && kind_of(parser, inner) != TABLE_IMPLIED)
            return parser_fail(parser, "a dotted key adds to something that is complete");
        TRY(read_pair(parser, depth + 1, inner, member));
        *place_find(parser->document, inner, NULL) = (struct place){
            .kind = TABLE_DOTTED,
            .in_braces = member->in_braces,
            .tail = member->end,
            .tail_start = member->start,
            .prefix = member->start,
            .prefix_end = prefix_end,
        };
        return 0;
    }
    if (inner)
        return parser_fail(parser, "a key is given twice");
    if (!parser_take(parser, "="))
        return parser_fail(parser, "expected = after a key");
    skip_blanks(parser);
    member->value = parser->at;
    TRY(read_value(parser, depth, &value));
    member->end = parser->at;
    skip_blanks(parser);
    if (member->in_braces && parser_take(parser, ","))
        member->comma_after = parser->at - 1;
    json_object_set_nocheck(table, buf_text(&key), value);
    place_add(parser->document, table, buf_text(&key), *member);
    return 0;
}

static int read_inline_table(struct parser *parser, unsigned depth, json_t *table)
{
    struct place place = {.start = parser->at - 1, .tail = parser->at, .in_braces = true};
    struct place member = {0};

    skip_blanks(parser);
    while (member.comma_after || !parser_take(parser, "}")) {
        if (member.start && !member.comma_after)
            return parser_fail(parser, "expected , or }");
        skip_blanks(parser);
        member = (struct place){.start = parser->at,
                                .line = parser_line(parser),
                                .comma_before = member.comma_after,
                                .in_braces = true};
        TRY(read_pair(parser, depth + 1, table, &member));
        place.tail = member.end;
        place.tail_start = member.start;
    }
    place.end = parser->at;
    place_add(parser->document, table, NULL, place);
    return 0;
}

static int read_array(struct parser *parser, unsigned depth, json_t *array)
{
    for (bool may_go_on = true;; may_go_on = parser_take(parser, ",")) {
        AUTO_JSON *item = NULL;

        skip_lines(parser);
        if (parser_take(parser, "]"))
            return 0;
        if (!may_go_on)
            return parser_fail(parser, "expected , or ]");
        TRY(parser_admit(parser, depth + 1));
        TRY(read_value(parser, depth + 1, &item));
        json_array_append(array, item);
        skip_lines(parser);
    }
}

static int read_value(struct parser *parser, unsigned depth, json_t **value)
{
    if (parser_take(parser, "{"))
        return read_inline_table(parser, depth, *value = json_object());
    if (parser_take(parser, "["))
        return read_array(parser, depth, *value = json_array());
    return toml_scalar(parser, value);
}

/* Reads [a.b] or [[a.b]] from after its first bracket, and finds the table that it opens. */
static int read_header(struct parser *parser, json_t **section, unsigned *depth)
{
    size_t start = parser->at - 1;
    bool is_list = parser_take(parser, "[");
    json_t *table = parser->document->root, *inner;
    AUTO_BUF key = {0};

    for (*depth = 1;; ++*depth) {
        TRY(read_key(parser, *depth, &key));
        inner = json_object_get(table, buf_text(&key));
        if (!parser_take(parser, "."))
            break;
        table = inner ? inner : add_table(parser, table, buf_text(&key), TABLE_IMPLIED);
        if (kind_of(parser, table) == TABLE_BRACES)
            return parser_fail(parser, "a table is put inside a value");
        if (json_is_array(table))
            table = json_array_get(table, json_array_size(table) - 1);
    }
    if (!parser_take(parser, is_list ? "]]" : "]"))
        return parser_fail(parser, "expected ] after a table's name");

    enum table_kind wanted = is_list ? TABLE_LIST : TABLE_IMPLIED;
    *section = inner ? inner : add_table(parser, table, buf_text(&key), wanted);
    if (kind_of(parser, *section) != wanted)
        return parser_fail(parser, "a table is defined twice");
    if (is_list) {
        json_t *list = *section;

        *section = json_object();
        json_array_append_new(list, *section);
    }
    place_add(parser->document, *section, NULL,
              (struct place){
                  .kind = TABLE_HEADED, .start = start, .end = parser->at, .tail = parser->at});
    return 0;
}

int toml_parse(struct parser *parser)
{
    json_t *section = parser->document->root;
    unsigned depth = 0;

    place_add(parser->document, section, NULL, (struct place){.kind = TABLE_HEADED});
    for (skip_lines(parser); parser->text[parser->at]; skip_lines(parser)) {
        struct place member = {.start = parser->at, .line = parser_line(parser)};

        if (parser_take(parser, "[")) {
            TRY(read_header(parser, &section, &depth));
        } else {
            TRY(read_pair(parser, depth + 1, section, &member));
            struct place *place = place_find(parser->document, section, NULL);
            place->tail = member.end;
            place->tail_start = member.start;
        }
        if (!take_line_end(parser) && parser->text[parser->at])
            return parser_fail(parser, "expected the end of the line");
    }
    return 0;
}
