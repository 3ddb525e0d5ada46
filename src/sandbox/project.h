/* Which workspace a command is about, and the policy that holds there. */
#pragma once

#include "policy/policy.h"
#include "sandbox/state.h"

struct project {
    char *cwd;
    char *workspace;          /* free of links */
    struct strv policy_files; /* each that was read */
    struct policy policy;
    json_t *agent; /* the preset in force, or NULL; see agent.h */

    /* What a preset depends on, to be set before the policy is loaded. */
    const char *command;   /* that is to run, or NULL */
    json_t *recorded_keys; /* the names of those that a replayed run had, if known; borrowed */
    bool replays, quiet;
    bool checks; /* what runs is a check of the agent's work, and not the agent */
};

/* What a file at the top says about a project. The last has no marker. */
extern const struct project_kind {
    const char *marker, *name, *variable, *preset;
} project_kinds[];

#define AUTO_PROJECT AUTO(project_free) struct project

/* `chosen` is --workspace. Without it, the top of the git work tree, else the current directory. */
int project_find(struct project *project, const char *chosen, struct error *err);

/* Refuses a workspace that is too wide to have been meant, unless it was `chosen`. */
int project_check_workspace(const struct project *project, const struct state *state, bool chosen,
                            struct error *err);

/* `named` is --policy and `flags` the rest. Either may be NULL. */
int project_load_policy(struct project *project, const struct state *state, const char *named,
                        const struct policy_layer *flags, struct error *err);

/* `berm serve` sets these for the berm that it runs: a key's policy, and see egress_narrow. */
#define SERVED_VARIABLE "BERM_SERVED_POLICY"
#define NARROWING_VARIABLE "BERM_SERVED_NETWORK"

/*
 * The policy of a stranger's sandbox, which project_load_policy turns to if that variable is set.
 * The file at `path` takes the place of the user's policy and of berm.yaml.
 */
int project_load_served_policy(struct project *project, const struct state *state, const char *path,
                               const struct policy_layer *flags, struct error *err);

/*
 * The policy of an MCP server's sandbox. `declared` takes the place of berm.yaml, and of the user's
 * policy nothing holds that would give the server what is the agent's. All three may be NULL.
 */
int project_load_guarded_policy(struct project *project, const struct state *state,
                                const struct policy_layer *declared, const char *named,
                                const struct policy_layer *flags, struct error *err);

/*
 * Fails for a stranger's sandbox, unless the server runs this berm. It or its fork would get the
 * user's own policy and variables, and be a stranger's all the same.
 */
int project_check_not_served(const struct state *state, const char *sandbox, const char *verb,
                             struct error *err);

/* Reads and checks the workspace's berm.yaml. A missing one leaves ENOENT in `err`. */
int project_read_file(const struct project *project, const struct state *state, struct buf *content,
                      struct policy_layer *layer, struct error *err);

/* Announces a preset, and says what was asked for in vain. */
void project_report_policy(const struct project *project);

void project_free(struct project *project);
