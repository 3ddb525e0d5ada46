/*
 * The policy in force, merged from its layers. Later wins: the profile, an agent's preset, the
 * user's file, the workspace's berm.yaml, --policy, the flags. Lists add up, and an empty list of
 * grants clears those before it. An untrusted berm.yaml can only tighten, and the ceiling bounds
 * the result.
 */
#pragma once

#include "base/json.h"
#include "policy/layer.h"

#define POLICY_CEILING "/etc/berm/policy.yaml"
#define POLICY_WORKSPACE_FILE "berm.yaml"

struct policy_layers {
    struct policy_layer ceiling, preset, user, workspace, named;
    const struct policy_layer *flags;
    bool workspace_trusted;
    uint64_t host_memory, free_disk; /* the dev profile leaves part of each to the host */
};

struct policy {
    struct setting settings[KEY_COUNT];
    bool chosen[KEY_COUNT];       /* asked for, as opposed to a default of the dev profile */
    struct setting ceiling_allow; /* it bounds each decision, since rules overlap in part */
    struct strv in_vain;          /* a sentence for each thing that was asked for and not granted */
    bool wants_trust;             /* `berm trust` would grant some of them */
};

#define AUTO_POLICY AUTO(policy_free) struct policy

void policy_merge(const struct policy_layers *layers, struct policy *policy);

/* Of two values of a choice or a limit. */
bool policy_is_looser(enum key_id id, uint64_t a, uint64_t b);

void policy_layers_free(struct policy_layers *layers);
void policy_free(struct policy *policy);

static inline uint64_t policy_number(const struct policy *policy, enum key_id id)
{
    return policy->settings[id].number;
}

static inline const struct strv *policy_list(const struct policy *policy, enum key_id id)
{
    return &policy->settings[id].list;
}

/* Of a TYPE_WORD. NULL if it is not set. */
static inline const char *policy_word(const struct policy *policy, enum key_id id)
{
    return strv_words(policy_list(policy, id))[0];
}

/* Whether one of `names`, where a last "*" stands for any ending, names the variable in `entry`. */
bool policy_names_variable(const char *const *names, const char *entry);

/* The policy as a file that would give it, with the origin of each value in a comment. */
void policy_print(const struct policy *policy);
json_t *policy_to_json(const struct policy *policy);
json_t *policy_schema(void);
