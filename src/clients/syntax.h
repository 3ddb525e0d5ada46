/* What the readers of the two formats share with the editor. */
#pragma once

#include "clients/document.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum table_kind {
    TABLE_BRACES,  /* every object of JSON, and an inline table */
    TABLE_HEADED,  /* [a], an element of [[a]], and the top of a TOML file */
    TABLE_IMPLIED, /* the a of [a.b] */
    TABLE_DOTTED,  /* the a of a.b = 1 */
    TABLE_LIST,    /* the array that [[a]] makes */
};

/* Where a member or a table is written, in offsets. */
struct place {
    size_t start, value, end; /* a member's key, value and end; a table's header or braces */
    size_t comma_before, comma_after; /* of a member between braces, or 0 */
    unsigned line;
    bool in_braces;

    enum table_kind kind;
    size_t tail, tail_start;   /* the end of a table's last member, and its start or 0 */
    size_t prefix, prefix_end; /* how a dotted table is spelt at its tail */
};

struct parser {
    struct document *document;
    const char *text; /* ends in NUL, and has no other */
    size_t at;
    size_t counted; /* how far `line` has been counted */
    unsigned line;
    size_t values;
    struct error *err;
};

int jsonc_parse(struct parser *parser);
int toml_parse(struct parser *parser);

/* Reads a TOML string, number, switch or date. */
int toml_scalar(struct parser *parser, json_t **value);
int toml_string(struct parser *parser, bool may_span_lines, struct buf *out);

int parser_fail(struct parser *parser, const char *what);
unsigned parser_line(struct parser *parser);

/* Steps over `word` if it comes next. */
bool parser_take(struct parser *parser, const char *word);

/* Counts a value against the limits. */
int parser_admit(struct parser *parser, unsigned depth);
int parser_hex(struct parser *parser, unsigned digits, uint32_t *code_point);
void parser_add_character(struct buf *out, uint32_t code_point);

/* Records `key` of `table`, or with NULL the table itself. The pointer lasts until the next. */
struct place *place_add(struct document *document, const json_t *table, const char *key,
                        struct place place);
struct place *place_find(const struct document *document, const json_t *table, const char *key);

/* Spells a value on one line, or with a `newline` an array's items each after that and `indent`. */
int syntax_write(struct buf *out, enum document_format format, const json_t *value,
                 const char *newline, const char *indent, struct error *err);
void syntax_write_key(struct buf *out, enum document_format format, const char *key);
