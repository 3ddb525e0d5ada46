/* A hash table whose items carry their own links, so that one item can be in several tables. */
#pragma once

#include "base/memory.h"

struct chain_link {
    struct chain_link *next;
    struct chain_link **back; /* NULL while it is in no table */
    uint64_t key;
};

/* It starts zeroed. Several items may have one key. */
struct chains {
    struct chain_link **heads;
    size_t width, count;
};

#define CHAIN_ITEM(link, type, member) ((type *)(void *)((char *)(link)-offsetof(type, member)))

uint64_t chains_hash(uint64_t seed, const void *bytes, size_t len);

void chains_add(struct chains *chains, struct chain_link *link, uint64_t key);

/* Does nothing to a link that is in no table. */
void chains_remove(struct chains *chains, struct chain_link *link);

/* The next with `key`, or NULL. Both of these start from an `after` of NULL. */
struct chain_link *chains_find(const struct chains *chains, uint64_t key,
                               const struct chain_link *after);
struct chain_link *chains_next(const struct chains *chains, const struct chain_link *after);

/* Leaves the items alone. */
void chains_free(struct chains *chains);
