/* A list of strings that it owns. It starts zeroed, and `items` ends in NULL once there is one. */
#pragma once

#include "base/buf.h"

struct strv {
    char **items;
    size_t count;
};

#define AUTO_STRV AUTO(strv_free) struct strv

#define STRV_EACH(name, list)                                                                      \
    for (char *const *name##_at = (list)->items, *name; name##_at && ((name) = *name##_at);        \
         name##_at++)

/* A NULL-terminated array of string constants, for argument lists. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

void strv_add(struct strv *list, const char *text);
void strv_add_owned(struct strv *list, char *text);
void strv_add_once(struct strv *list, const char *text);
void strv_add_words(struct strv *list, const char *const *words);
void strv_printf(struct strv *list, const char *format, ...) PRINTF(2, 3);

/* Adds each of `from` that `list` lacks. */
void strv_merge(struct strv *list, const struct strv *from);

/* Adds the non-empty pieces of `text` that lie between any of the `separators`. */
void strv_split(struct strv *list, const char *text, const char *separators);

/* Adds the NUL-separated fields of `listing`, as git writes them with -z. */
void strv_add_fields(struct strv *list, const struct buf *listing);

/* Sets NAME=VALUE in a list of such entries, replacing an earlier one. */
void strv_set_variable(struct strv *list, const char *entry);

/* Sorts bytewise and drops repeats. strv_search needs a sorted list; strv_has does not. */
void strv_sort(struct strv *list);
bool strv_search(const struct strv *list, const char *text);
bool strv_has(const struct strv *list, const char *text);

/* The items as a NULL-terminated array, also when there are none. */
const char *const *strv_words(const struct strv *list);
char *strv_join(const struct strv *list, const char *separator);
void strv_free(struct strv *list);

bool words_have(const char *const *words, const char *text);
