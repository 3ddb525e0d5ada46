/*
 * Sets of ids that are counted in constant time. Each entry is a hard link to the set's anchor, so
 * the file system keeps the count, and no crash leaves it wrong.
 */
#pragma once

#include "sandbox/state.h"

/* With no key, LEDGER_RUNNING is that of the whole server. Any other name is a warm pool's. */
#define LEDGER_RUNNING "running"
#define LEDGER_STORED "stored"

/* The fewest links that a supported file system allows, less a few. */
#define LEDGER_MAX 60000

struct ledger {
    const struct state *state;
    const char *key, *name;
};

/* Fails with EDQUOT if it has `most` others. */
int ledger_add(struct ledger ledger, const char *id, uint64_t most, struct error *err);

/* Whether it was there. Of several callers, only one hears that it was. */
bool ledger_remove(struct ledger ledger, const char *id);
bool ledger_has(struct ledger ledger, const char *id);
uint64_t ledger_count(struct ledger ledger);
void ledger_list(struct ledger ledger, struct strv *ids);

/* Removes the entries of all ledgers that have no lease, as a power cut may leave them. */
void ledgers_tidy(const struct state *state);
