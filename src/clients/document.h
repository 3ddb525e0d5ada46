/*
 * Settings files in JSON with comments, or in TOML 1.0: read into jansson values, and edited in
 * place. An edit leaves every other byte alone, and follows the file's line ends and indentation.
 *
 * What jansson cannot hold is approximated. TOML's dates, inf and nan are strings, as written. NUL
 * and half a surrogate pair are U+FFFD. Of two equal keys in JSON the last counts, as in
 * JavaScript.
 */
#pragma once

#include "base/json.h"

#define DOCUMENT_SIZE_MAX ((size_t)32 << 20)
#define DOCUMENT_VALUES_MAX 1000000
#define DOCUMENT_DEPTH_MAX 100

enum document_format {
    DOCUMENT_JSONC,
    DOCUMENT_TOML
};

/* At `start`, `removed` bytes give way to `text`. */
struct splice {
    size_t start, removed;
    char *text;
    size_t order;
};

struct splices {
    struct splice *items;
    size_t count;
};

struct document {
    enum document_format format;
    struct buf text;
    json_t *root; /* an object, also for an empty file */

    /* What takes back the edits: each in turn from the last, on the text that the others left. */
    struct splices history;

    /* The rest is private. */
    struct {
        struct place *items;
        size_t count;
    } places;
    json_t *index;
    json_t *expected; /* what the text must mean once `pending` is applied */
    struct splices pending;
    struct strv pending_tables;
};

#define AUTO_DOCUMENT AUTO(document_free) struct document

/* TOML if the name ends in ".toml". */
enum document_format document_format_of(const char *name);

/* Copies and reads `text`. An error starts with "line N: ". */
int document_read(struct document *document, enum document_format format, const char *text,
                  size_t len, struct error *err);
void document_free(struct document *document);

/* A path is a list of keys, such as WORDS("sandbox", "enabled"). NULL if nothing is there. */
json_t *document_get(const struct document *document, const char *const *path);

/* The line, from 1, on which `key` of `object` is written; 0 if it is not. */
unsigned document_line(const struct document *document, const json_t *object, const char *key);

/*
 * Sets or replaces a value, making the tables on the way to it, or with NULL removes it. Edits wait
 * for document_apply, or for a later one in the same table. So many tables cost one more reading.
 */
int document_set(struct document *document, const char *const *path, const json_t *value,
                 struct error *err);

/* Updates `text` and `root`. It reads its own work, and fails if that means anything else. */
int document_apply(struct document *document, struct error *err);

/* Applies a history. False if it does not fit the text. */
bool document_take_back(struct buf *text, const struct splices *history);
void splices_free(struct splices *splices);
