/* What the gvisor and microvm tiers have in common: a bridge, in a jail around the plan's tree. */
#pragma once

#include "tiers/tier.h"
#include "tunnel/setup.h"

/* Fills in all of the setup that is the same for both. */
void guest_describe(const struct tier_launch *launch, struct bridge_setup *setup);

/* Plans a jail that has only that tree, /proc and a few devices. */
int guest_plan_jail(const struct tier_launch *launch, struct jail_plan *around, struct error *err);

int guest_make_jail(struct jail_plan *around, const struct jail_cgroup *cgroup, struct jail *jail,
                    struct error *err);

/* Returns once the guest's init is ready. */
int guest_start(const struct bridge_setup *setup, const struct jail *jail, struct error *err);

/* For a tier's `describe`. */
char *guest_terms(const char *runtime, const struct guest_setup *guest);
