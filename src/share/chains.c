#include "share/chains.h"

#include <stdlib.h>
#include <string.h>

static uint64_t stir(uint64_t value)
{
    value = (value ^ value >> 32) * 0x9e3779b97f4a7c15;
    value = (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
    return value ^ value >> 32;
}

uint64_t chains_hash(uint64_t seed, const void *bytes, size_t len)
{
    uint64_t hash = stir(seed + len);

    for (size_t at = 0; at < len; at += sizeof(hash)) {
        uint64_t word = 0;

        memcpy(&word, (const char *)bytes + at, LESSER(sizeof(word), len - at));
        hash = stir(hash ^ word) + seed;
    }
    return hash;
}

static size_t slot_of(const struct chains *chains, uint64_t key)
{
    return stir(key) & (chains->width - 1);
}

static void insert(struct chains *chains, struct chain_link *link)
{
    link->back = &chains->heads[slot_of(chains, link->key)];
    link->next = *link->back;
    if (link->next)
        link->next->back = &link->next;
    *link->back = link;
}

static void widen(struct chains *chains)
{
    struct chains old = *chains;

    chains->width = GREATER(2 * old.width, 64);
    chains->heads = memory_zeroed(chains->width, sizeof(struct chain_link *));
    for (size_t i = 0; i < old.width; i++)
        for (struct chain_link *link = old.heads[i], *next; link; link = next) {
            next = link->next;
            insert(chains, link);
        }
    free(old.heads);
}

void chains_add(struct chains *chains, struct chain_link *link, uint64_t key)
{
    if (chains->count++ == chains->width)
        widen(chains);
    link->key = key;
    insert(chains, link);
}

void chains_remove(struct chains *chains, struct chain_link *link)
{
    if (!link->back)
        return;
    *link->back = link->next;
    if (link->next)
        link->next->back = link->back;
    link->back = NULL;
    chains->count--;
}

struct chain_link *chains_find(const struct chains *chains, uint64_t key,
                               const struct chain_link *after)
{
    if (chains->count == 0)
        return NULL;
    struct chain_link *link = after ? after->next : chains->heads[slot_of(chains, key)];
    while (link && link->key != key)
        link = link->next;
    return link;
}

struct chain_link *chains_next(const struct chains *chains, const struct chain_link *after)
{
    if (after && after->next)
        return after->next;
    for (size_t i = after ? slot_of(chains, after->key) + 1 : 0; i < chains->width; i++)
        if (chains->heads[i])
            return chains->heads[i];
    return NULL;
}

void chains_free(struct chains *chains)
{
    free(chains->heads);
    *chains = (struct chains){0};
}
