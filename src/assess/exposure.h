/* What a policy lets in and out, and what this host can enforce of it. */
#pragma once

#include "assess/configs.h"
#include "policy/egress.h"
#include "policy/server.h"
#include "sandbox/project.h"

struct exposure {
    const struct state *state;
    const struct project *project;
    struct egress egress;
    struct configs configs;
    struct {
        struct mcp_server *items;
        size_t count;
    } servers; /* those that the policy declares */

    /* From exposure_probe. */
    bool has_jail, has_landlock, has_cgroup;
    bool shares_kernel;
    struct strv refusals; /* why a run would not start here */
};

#define AUTO_EXPOSURE AUTO(exposure_free) struct exposure

/* Needs `state` and `project`. It starts no agent and no server. */
int exposure_read(struct exposure *exposure, struct error *err);

/* Tries the host's mechanisms, as `berm doctor` does. */
void exposure_probe(struct exposure *exposure);
void exposure_free(struct exposure *exposure);

/* The maker whose models a rule's preset reaches, or NULL. */
const char *exposure_model_maker(const struct rule *rule);

/* Adds the names of variables that enter with their values and look like secrets. */
void exposure_plain_secrets(const struct setting *settings, struct strv *names);

enum leg {
    LEG_PRIVATE,
    LEG_UNTRUSTED,
    LEG_WAY_OUT,
    LEG_COUNT
};

/* Adds the causes of each part of the lethal trifecta. */
void exposure_trifecta(const struct exposure *exposure, struct strv legs[LEG_COUNT]);
