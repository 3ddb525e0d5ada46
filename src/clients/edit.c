/* Turns a change of one value into splices of the text. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "clients/syntax.h"

static void splice(struct document *document, size_t start, size_t end, const char *text)
{
    size_t order = document->pending.count;

    *APPEND(&document->pending) = (struct splice){start, end - start, text_copy(text), order};
}

static const char *newline_of(const struct document *document)
{
    const char *text = buf_text(&document->text), *end = strchr(text, '\n');

    return end && end > text && end[-1] == '\r' ? "\r\n" : "\n";
}

static size_t first_byte(const struct document *document)
{
    return text_starts(buf_text(&document->text), BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
}

static size_t before_blanks(const struct document *document, size_t at)
{
    while (at && strchr(" \t", document->text.data[at - 1]))
        at--;
    return at;
}

static bool starts_line(const struct document *document, size_t at)
{
    at = before_blanks(document, at);
    return at == first_byte(document) || document->text.data[at - 1] == '\n';
}

/* A line end, and the blanks that stand before `at`. */
static char *newline_like(const struct document *document, size_t at)
{
    size_t from = before_blanks(document, at);

    return text_format("%s%.*s", newline_of(document), (int)(at - from),
                       buf_text(&document->text) + from);
}

/* The end of the line, if only blanks and a comment lie between. */
static size_t past_comment(const struct document *document, size_t at)
{
    const char *text = buf_text(&document->text);
    size_t next = at + strspn(text + at, " \t");

    if (text_starts(text + next, document->format == DOCUMENT_TOML ? "#" : "//"))
        next += strcspn(text + next, "\r\n");
    return strchr("\r\n", text[next]) ? next : at;
}

/* Cuts a range, and with it the line that it would leave empty. */
static void cut(struct document *document, size_t start, size_t end)
{
    const char *text = buf_text(&document->text);
    size_t next = end + strspn(text + end, " \t");

    next += text_starts(text + next, "\r\n");
    if (starts_line(document, start) && (text[next] == '\n' || !text[next]))
        splice(document, before_blanks(document, start), next + (text[next] == '\n'), "");
    else
        splice(document, start, end, "");
}

static void remove_member(struct document *document, const struct place *member)
{
    size_t start = member->start, end = member->end;

    if (member->comma_after == end)
        end += document->text.data[end + 1] == ' ' ? 2 : 1;
    else if (member->comma_after)
        splice(document, member->comma_after, member->comma_after + 1, "");
    else if (member->comma_before)
        splice(document, member->comma_before, member->comma_before + 1, "");
    if (member->comma_before && !member->comma_after && !starts_line(document, start))
        start = before_blanks(document, start);
    cut(document, start, end);
}

/* A table of TOML may be spread over the file. */
static void remove_spread(struct document *document, json_t *table)
{
    const struct place *place = place_find(document, table, NULL);
    const char *key;
    json_t *value;

    if (place->kind == TABLE_HEADED)
        cut(document, place->start, place->end);
    for (size_t i = 0; i < json_array_size(table); i++)
        remove_spread(document, json_array_get(table, i));
    json_object_foreach (table, key, value) {
        const struct place *member = place_find(document, table, key);

        if (member->end)
            remove_member(document, member);
        else
            remove_spread(document, value);
    }
}

/* An array that had a line for each item keeps that form. */
static int replace(struct document *document, const struct place *member, const json_t *value,
                   struct error *err)
{
    const char *old = document->text.data + member->value;
    const char *second = memchr(old, '\n', member->end - member->value);
    AUTO_FREE char *newline = NULL, *indent = NULL;
    AUTO_BUF text = {0};

    if (second && *old == '[' && starts_line(document, member->start)) {
        size_t outer = member->start - before_blanks(document, member->start);
        size_t inner = strspn(++second, " \t");

        newline = newline_like(document, member->start);
        indent = inner > outer ? text_slice(second + outer, inner - outer) : text_copy("  ");
    }
    TRY(syntax_write(&text, document->format, value, newline, indent, err));
    splice(document, member->value, member->end, buf_text(&text));
    return 0;
}

static void write_dotted(struct buf *out, const char *const *keys, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        buf_add_text(out, i ? "." : "");
        syntax_write_key(out, DOCUMENT_TOML, keys[i]);
    }
}

/* Spells `value` as a member, below `count` keys. */
static int write_member(struct buf *out, enum document_format format, const char *const *keys,
                        size_t count, const json_t *value, struct error *err)
{
    if (format == DOCUMENT_TOML) {
        write_dotted(out, keys, count);
        buf_add_text(out, " = ");
        return syntax_write(out, format, value, NULL, NULL, err);
    }
    syntax_write_key(out, format, *keys);
    buf_add_text(out, count > 1 ? ": { " : ": ");
    if (count == 1)
        return syntax_write(out, format, value, NULL, NULL, err);
    TRY(write_member(out, format, keys + 1, count - 1, value, err));
    buf_add_text(out, " }");
    return 0;
}

static void add_member(struct document *document, const struct place *table, const char *member)
{
    bool own_line = !table->in_braces || (table->tail_start && document->format == DOCUMENT_JSONC &&
                                          starts_line(document, table->tail_start));
    AUTO_FREE char *newline = newline_like(document, table->tail_start);
    size_t at = table->comma_after ? table->comma_after + 1 : table->tail;
    AUTO_BUF text = {0};

    if (!table->tail) {
        buf_printf(&text, "%s%s", member, newline);
        at = first_byte(document);
    } else {
        if (table->in_braces && table->tail_start && !table->comma_after)
            splice(document, at, at, ",");
        buf_printf(&text, "%s%s%s", own_line ? newline : " ", member,
                   table->comma_after                   ? ","
                   : document->text.data[at - 1] == '{' ? " "
                                                        : "");
        at = own_line ? past_comment(document, at) : at;
    }
    splice(document, at, at, buf_text(&text));
}

static void add_at_end(struct document *document, const char *first, const char *member,
                       const char *last)
{
    const char *newline = newline_of(document);
    size_t end = document->text.len;
    AUTO_BUF text = {0};

    if (end > first_byte(document))
        buf_printf(&text, "%s%s", starts_line(document, end) ? "" : newline, newline);
    buf_printf(&text, "%s%s%s%s%s%s%s", first, newline, *last ? "  " : "", member, newline, last,
               *last ? newline : "");
    splice(document, end, end, buf_text(&text));
}

/* The first `known` keys of the path lead to `table`. Returns 1 if the file grew a new end. */
static int insert(struct document *document, const json_t *table, const char *const *path,
                  size_t known, size_t count, const json_t *value, struct error *err)
{
    const struct place *place = place_find(document, table, NULL);
    AUTO_BUF member = {0}, header = {0};

    if (!place) {
        TRY(write_member(&member, document->format, path, count, value, err));
        add_at_end(document, "{", buf_text(&member), "}");
        return 1;
    }
    if (place->kind == TABLE_IMPLIED || (place->kind == TABLE_HEADED && count > known + 1)) {
        buf_add_char(&header, '[');
        write_dotted(&header, path, count - 1);
        buf_add_char(&header, ']');
        TRY(write_member(&member, document->format, path + count - 1, 1, value, err));
        add_at_end(document, buf_text(&header), buf_text(&member), "");
        return 1;
    }
    buf_add(&member, buf_text(&document->text) + place->prefix, place->prefix_end - place->prefix);
    TRY(write_member(&member, document->format, path + known, count - known, value, err));
    add_member(document, place, buf_text(&member));
    return 0;
}

static void expect(struct document *document, const char *const *path, const json_t *value)
{
    if (!document->expected)
        document->expected = json_deep_copy(document->root);

    json_t *table = document->expected;
    for (; path[1]; table = json_object_get(table, *path++))
        if (!json_object_get(table, *path))
            json_object_set_new(table, *path, json_object());
    if (value)
        json_object_set_new(table, *path, json_deep_copy(value));
    else
        json_object_del(table, *path);
}

/* Edits of one table, or of tables inside each other, must each see what the last one did. */
static int claim_table(struct document *document, const char *const *path, struct error *err)
{
    AUTO_BUF name = {0};

    for (; path[1]; path++)
        buf_printf(&name, "%s\n", *path);
    STRV_EACH (other, &document->pending_tables)
        if (text_starts(other, buf_text(&name)) || text_starts(buf_text(&name), other)) {
            TRY(document_apply(document, err));
            break;
        }
    strv_add(&document->pending_tables, buf_text(&name));
    return 0;
}

int document_set(struct document *document, const char *const *path, const json_t *value,
                 struct error *err)
{
    size_t known = 0, count = 1;

    TRY(claim_table(document, path, err));
    while (path[count])
        count++;
    json_t *table = document->root, *old = json_object_get(table, *path);
    for (; old && known + 1 < count; old = json_object_get(table, path[++known])) {
        if (!json_is_object(old))
            return FAIL(err, "line %u: \"%s\" is not a table",
                        document_line(document, table, path[known]), path[known]);
        table = old;
    }
    if (value ? json_equal(old, value) : !old)
        return 0;

    const struct place *member = old ? place_find(document, table, path[known]) : NULL;
    int must_apply = 0;
    if (member && !member->end) {
        remove_spread(document, old);
        expect(document, path, NULL);
        return value ? document_set(document, path, value, err) : 0;
    }
    if (!member)
        TRY(must_apply = insert(document, table, path, known, count, value, err));
    else if (value)
        TRY(replace(document, member, value, err));
    else
        remove_member(document, member);
    expect(document, path, value);
    return must_apply ? document_apply(document, err) : 0;
}
