/*
 * The form in which requests are compared: method, URL and body, with JSON's keys and a query's
 * parameters in order, and with a mark in place of all that the rules say may differ.
 */
#pragma once

#include "base/json.h"

struct normal_rules {
    struct normal_rule *items;
    size_t count;
    struct strv id_keys, ignored_keys;
};

/* "id", "ignore" or "unordered" with a PCRE2 pattern, or "id-key" or "ignore-key" with a name. */
int normal_add_rule(struct normal_rules *rules, const char *text, struct error *err);

struct normal {
    struct buf text;
    struct strv ids;    /* two requests of one text have theirs in the same order */
    struct buf ignored; /* all else that was taken out */
};

#define AUTO_NORMAL AUTO(normal_free) struct normal

/* `request` is a cassette's record, and `body` its body. */
void normal_make(const struct normal_rules *rules, const json_t *request, const struct buf *body,
                 struct normal *normal);

/* How many bytes two have in common at their starts and ends. */
size_t normal_likeness(const struct buf *a, const struct buf *b);

/* Adds lines that show where two first differ. */
void normal_explain(const struct buf *recorded, const struct buf *sent, struct strv *lines);
void normal_free(struct normal *normal);
