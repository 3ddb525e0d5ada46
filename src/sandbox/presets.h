/*
 * Turns the network keys of a policy into an egress, and spells out its presets. A preset is a
 * policy file with nothing but rules. One for a package manager is read once for each of its
 * registries, with $REGISTRY for the host and port, and $BASE for the path.
 */
#pragma once

#include "policy/egress.h"
#include "sandbox/project.h"
#include "sandbox/registries.h"

/* The secrets of `registries` follow those of the policy, in their order. */
int presets_make_egress(const struct state *state, const struct project *project,
                        struct egress *egress, struct registries *registries, struct error *err);

/* Whether the system, the user or berm has a file at that path among the presets. */
bool presets_have(const struct state *state, const char *file);

/* Reads NAME.yaml in their directory `kind`, which is "" for the network's. */
int presets_read(const struct state *state, const char *kind, const char *name, char **path,
                 struct buf *text, struct error *err);

/* Adds one entry of network.allow. */
int presets_add_allowed(const struct state *state, const char *workspace, const char *entry,
                        struct egress *egress, struct registries *registries, struct error *err);
