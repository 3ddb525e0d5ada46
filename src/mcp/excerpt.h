/* The start and the end of a stream of any length, in bounded memory. */
#pragma once

#include "base/json.h"

struct excerpt {
    size_t limit; /* on what is shown of it; half for each end */
    struct buf head, tail;
    uint64_t total;
};

#define AUTO_EXCERPT AUTO(excerpt_free) struct excerpt

void excerpt_add(struct excerpt *excerpt, const char *bytes, size_t len);
bool excerpt_is_cut(const struct excerpt *excerpt);

/* A string with a mark where it was cut. NUL, and bytes that are not UTF-8, become U+FFFD. */
json_t *excerpt_text(const struct excerpt *excerpt);
void excerpt_free(struct excerpt *excerpt);

/* How many of the first bytes are UTF-8 without a NUL. */
size_t excerpt_clean_len(const char *bytes, size_t len);
