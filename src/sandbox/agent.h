/*
 * Presets for agents: agents/NAME.yaml beside the network's presets, which docs/running-agents.md
 * describes. One becomes a layer of policy below the user's own, and a set of files in the agent's
 * home.
 */
#pragma once

#include "sandbox/layout.h"

#define AGENT_NONE "none"

/* Whether a preset has the name of this command. */
bool agent_is_known(const struct state *state, const char *command);

/* Sets `project->agent`, which its policy names, and makes its layer. */
int agent_load(struct project *project, const struct state *state, struct policy_layer *layer,
               struct error *err);

/* Says in one line what the preset has come to, and what cannot be kept outside. */
void agent_announce(const struct project *project);

/* In agent_home.c. Each run gets the user's files afresh, over whatever its home has. */
int agent_seed_home(struct layout *layout, struct error *err);

/* Once no process is left: takes out of its own layer what is not to last. */
void agent_tidy_home(const struct layout *layout);

/* Whether the next run will have that file of the home written anew, whatever this one did to it.
 */
bool agent_rewrites(const struct layout *layout, const char *file);

/* In agent_scrub.c. Takes out what looks like a credential, and adds the names of those. */
void agent_scrub_settings(json_t *settings, struct strv *names);

/* In agent_servers.c. Declares those of the user's MCP servers that `berm mcp guard` starts. */
void agent_declare_servers(const struct project *project, const struct state *state,
                           struct policy_layer *layer);

/* Points the entries of `settings` that the policy declares at their doors, and adds the others
 * that it declares under `key`, which may be NULL. */
void agent_wire_servers(struct layout *layout, json_t *settings, const char *key);

/* Reads one of the user's own files, by its usual path in a home. One that is missing is empty. */
int agent_read_settings(const struct project *project, const struct state *state, const char *file,
                        json_t **settings, struct error *err);

/* Where that is on the host. NULL if it is missing, or if a sandbox could have written it. */
char *agent_find_own(const struct project *project, const struct state *state, const char *file);
