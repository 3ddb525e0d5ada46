/* The parts of the gvisor tier. */
#pragma once

#include "tiers/guest.h"

/* Where the agent is, in the guest's tree. */
#define GVISOR_AGENT "/dev/.berm-agent"

struct runsc {
    char *path;
    char *stamp; /* changes with its version */
    const char *platform;
    bool has_nvproxy;
};

#define AUTO_RUNSC AUTO(runsc_free) struct runsc

/* Asking runsc what it can do takes long, so the answer is kept in `state`, which may be NULL. */
int runsc_find(const char *state, struct runsc *runsc, struct error *err);
void runsc_free(struct runsc *runsc);

bool gvisor_is_gpu(const char *path);

/* Returns the config.json of an OCI bundle. */
char *bundle_make(const struct jail_plan *plan, const struct guest_setup *guest);
