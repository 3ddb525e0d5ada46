/*
 * API keys. Format 1, in keys/ID/, where ID is the start of the key's hash:
 *
 *   key.json      this struct, and the whole hash; never the key
 *   revoked.json  the same, in its place, once the key no longer counts
 *   policy.yaml   the most that its sandboxes get. It is always there, and may be empty.
 */
#pragma once

#include "base/json.h"
#include "base/units.h"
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
    bool is_listed;     /* it comes from a file of keys, see keys_file.h */
    uint64_t sandboxes; /* running at once */
    uint64_t stored;    /* paused sandboxes and snapshots */
    uint64_t rate;      /* requests a second */
    uint64_t lifetime;  /* the longest time-out, in milliseconds */
};

#define AUTO_API_KEY AUTO(api_key_free) struct api_key

/* What bounds a key: a flag of `key create`, a field in a file of keys and a member above. */
struct key_quota {
    const char *name;
    size_t offset;
    enum unit_kind unit;
    uint64_t usual, least, most;
};

#define KEY_QUOTAS 4
extern const struct key_quota key_quotas[KEY_QUOTAS];

/* Parses `text` into the key. NULL is the usual value. */
int api_key_set_quota(struct api_key *key, const struct key_quota *quota, const char *text,
                      struct error *err);

int api_key_check_label(const char *label, struct error *err);

/* Whether a key may have this policy. `name` is what errors begin with. */
int api_key_check_policy(const char *name, const struct buf *text, struct error *err);

/* The same for one within another file, which has no lines of its own. */
int api_key_check_inner_policy(const char *name, const json_t *mapping, struct error *err);

/* For any key, token or signature, in a time that does not tell how much was right. NULL is none.
 */
bool api_key_matches(const char *given, const char *secret);

char *api_key_make_secret(void);
char *api_key_hash(const char *secret);
char *api_key_id(const char *hash);

/* Returns the lock under which keys are stored. */
int api_keys_take_turn(const struct state *state, struct error *err);

/* Stores it under that lock, in place of any with the same hash. What is the same stays untouched.
 */
int api_key_store(const struct state *state, struct api_key *key, const char *hash,
                  const struct buf *policy, struct error *err);

/* Stores it, and fills in the rest of its fields. `*secret` is the key itself. */
int api_key_create(const struct state *state, struct api_key *key, const struct buf *policy,
                   char **secret, struct error *err);

/* False for one that is unknown or revoked. */
bool api_key_find(const struct state *state, const char *secret, struct api_key *key);
bool api_key_read(const struct state *state, const char *id, struct api_key *key);

void api_keys_list(const struct state *state, struct strv *ids);
int api_key_revoke(const struct state *state, const char *id, struct error *err);
void api_key_free(struct api_key *key);
