/* The ids of a recorded run, and those that stand for them in this one. It starts zeroed. */
#pragma once

#include "base/json.h"

/* A shorter one would be found in replies by chance. */
#define ALIAS_LEN_MIN 6
#define ALIAS_LEN_MAX 512

struct aliases {
    json_t *forward, *backward;
    struct {
        size_t *items; /* the longest first */
        size_t count;
    } lengths;
    bool starts[256];
    bool resizes; /* some pair differs in length */
};

void aliases_add(struct aliases *aliases, const char *recorded, const char *current);

/* What `current` stands for, or else itself. */
const char *aliases_recorded(const struct aliases *aliases, const char *current);

/* A text that comes in pieces. It starts zeroed, and `held` is to be freed. */
struct renaming {
    bool keeps_length; /* an alias of another length is not used */
    struct buf held;
    size_t done; /* of that, what has gone out and only tells whether a word starts after it */
};

/* Appends `bytes` with each recorded id that is a whole word replaced, also one that a piece cuts.
 */
void aliases_rename(const struct aliases *aliases, struct renaming *renaming, const char *bytes,
                    size_t len, bool last, struct buf *out);

void aliases_free(struct aliases *aliases);
