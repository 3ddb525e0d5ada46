#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "clients/syntax.h"

enum document_format document_format_of(const char *name)
{
    return text_ends(name, ".toml") ? DOCUMENT_TOML : DOCUMENT_JSONC;
}

static int check_encoding(struct parser *parser, size_t len)
{
    for (size_t step; parser->at < len; parser->at += step) {
        signed char c = (signed char)parser->text[parser->at];
        uint32_t code_point;

        step = c > 0 ? 1 : text_utf8_char(parser->text + parser->at, len - parser->at, &code_point);
        if (!step || !c)
            return parser_fail(parser, "this is not text in UTF-8");
    }
    parser->at = 0;
    parser_take(parser, BYTE_ORDER_MARK);
    return 0;
}

int document_read(struct document *document, enum document_format format, const char *text,
                  size_t len, struct error *err)
{
    *document = (struct document){.format = format, .root = json_object(), .index = json_object()};
    if (len > DOCUMENT_SIZE_MAX)
        return FAIL(err, "line 1: larger than %zuM", DOCUMENT_SIZE_MAX >> 20);
    buf_add(&document->text, text, len);

    struct parser parser = {document, buf_text(&document->text), .line = 1, .err = err};
    TRY(check_encoding(&parser, len));
    return format == DOCUMENT_TOML ? toml_parse(&parser) : jsonc_parse(&parser);
}

void splices_free(struct splices *splices)
{
    FOR_EACH (splice, splices)
        free(splice->text);
    free(splices->items);
    *splices = (struct splices){0};
}

void document_free(struct document *document)
{
    buf_free(&document->text);
    json_decref(document->root);
    json_decref(document->index);
    json_decref(document->expected);
    free(document->places.items);
    splices_free(&document->history);
    splices_free(&document->pending);
    strv_free(&document->pending_tables);
    *document = (struct document){0};
}

json_t *document_get(const struct document *document, const char *const *path)
{
    json_t *value = document->root;

    for (; *path; path++)
        value = json_object_get(value, *path);
    return value;
}

unsigned document_line(const struct document *document, const json_t *object, const char *key)
{
    const struct place *place = place_find(document, object, key);

    return place && json_object_get(object, key) ? place->line : 0;
}

static int compare_splices(const void *a, const void *b)
{
    const struct splice *x = a, *y = b;

    if (x->start != y->start)
        return x->start < y->start ? -1 : 1;
    return x->order < y->order ? -1 : 1;
}

/* In TOML a table that was only implied goes with its last member, so a missing one is empty. */
static bool means(json_t *found, json_t *expected)
{
    size_t shared = 0;
    const char *key;
    json_t *value;

    if (!json_is_object(expected) || (found && !json_is_object(found)))
        return json_equal(found, expected);
    json_object_foreach (expected, key, value) {
        if (!means(json_object_get(found, key), value))
            return false;
        shared += json_object_get(found, key) != NULL;
    }
    return shared == json_object_size(found);
}

int document_apply(struct document *document, struct error *err)
{
    const char *old = buf_text(&document->text);
    AUTO_DOCUMENT next = {0};
    AUTO_BUF text = {0};
    size_t at = 0;

    strv_free(&document->pending_tables);
    if (!document->pending.count)
        return 0;
    memory_sort(document->pending.items, document->pending.count, sizeof(struct splice),
                compare_splices);
    FOR_EACH (splice, &document->pending) {
        size_t start = GREATER(at, splice->start);
        size_t end = GREATER(start, splice->start + splice->removed);

        buf_add(&text, old + at, start - at);
        *APPEND(&document->history) = (struct splice){text.len, strlen(splice->text),
                                                      text_slice(old + start, end - start), 0};
        buf_add_text(&text, splice->text);
        at = end;
    }
    buf_add_text(&text, old + at);
    if (document_read(&next, document->format, buf_text(&text), text.len, err) < 0 ||
        !means(next.root, document->expected))
        return FAIL(err, "it is written in a way that berm cannot edit safely");
    next.history = document->history;
    document->history = (struct splices){0};
    document_free(document);
    *document = next;
    next = (struct document){0};
    return 0;
}

bool document_take_back(struct buf *text, const struct splices *history)
{
    for (size_t i = history->count; i--;) {
        const struct splice *splice = &history->items[i];
        size_t len = strlen(splice->text);

        if (splice->start > text->len || splice->removed > text->len - splice->start)
            return false;
        buf_reserve(text, len);
        char *at = text->data + splice->start;
        memmove(at + len, at + splice->removed, text->len - splice->start - splice->removed);
        memcpy(at, splice->text, len);
        buf_set_len(text, text->len - splice->removed + len);
    }
    return true;
}
