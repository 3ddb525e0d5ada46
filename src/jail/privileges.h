/* What the jail's first process gives up before it becomes init. */
#pragma once

#include "base/error.h"
#include "jail/plan.h"

/* For good. One that is lower already stays. */
int privileges_lower_limit(unsigned resource, uint64_t most, struct error *err);

int privileges_forbid_core_dumps(struct error *err);

/* Resource limits and CPU affinity. The process limit counts per user namespace once inside it. */
int privileges_limit_resources(const struct jail_plan *plan, struct error *err);

/* This comes last, since berm's own process may be above the limit that init is to have. */
int privileges_limit_data(const struct jail_plan *plan, struct error *err);

/*
 * Leaves the session keyring, empties every capability set and sets no_new_privs. With an image,
 * init keeps those of base/capabilities.h, to pass on to the image's root alone.
 */
int privileges_drop(const struct jail_plan *plan, struct error *err);
