/*
 * API keys. Format 1, in keys/ID/, where ID is the start of the key's hash:
 *
 *   key.json      this struct, and the whole hash; never the key
 *   revoked.json  the same, in its place, once the key no longer counts
 *   policy.yaml   the most that its sandboxes get. It is always there, and may be empty.
 */
#pragma once

#include "sandbox/state.h"

#define STATE_KEYS "keys"
#define KEY_POLICY "policy.yaml"

struct api_key {
    char *id, *label;
    char *dir; /* its own, on the host */
    int64_t created;
    unsigned number;    /* from 1, and never that of another key, even a revoked one */
    char *workspace;    /* of which its sandboxes get a branch, or NULL for an empty one */
    bool oversees;      /* it may apply its sandboxes' changes and answer their approvals */
    bool monitors;      /* it may read the server's metrics */
    uint64_t sandboxes; /* running at once */
    uint64_t stored;    /* paused sandboxes and snapshots */
    uint64_t rate;      /* requests a second */
    uint64_t lifetime;  /* the longest time-out, in milliseconds */
};

#define AUTO_API_KEY AUTO(api_key_free) struct api_key

/* Stores it, and fills in the rest of its fields. `*secret` is the key itself. */
int api_key_create(const struct state *state, struct api_key *key, const struct buf *policy,
                   char **secret, struct error *err);

/* False for one that is unknown or revoked. */
bool api_key_find(const struct state *state, const char *secret, struct api_key *key);
bool api_key_read(const struct state *state, const char *id, struct api_key *key);

void api_keys_list(const struct state *state, struct strv *ids);
int api_key_revoke(const struct state *state, const char *id, struct error *err);
void api_key_free(struct api_key *key);
