/* A tier is the kind of boundary around a command. Each runs inside the same jail. */
#pragma once

#include "jail/jail.h"
#include "policy/policy.h"

struct tier {
    /* On return, `jail->channel` leads to an init that takes the requests of wire/protocol.h. */
    int (*start)(const struct jail_plan *plan, const struct jail_cgroup *cgroup, struct jail *jail,
                 struct error *err);
    void (*end)(struct jail *jail);
};

/* Finds the tier that the policy asks for. It never settles for a weaker one. */
int tier_select(const struct policy *policy, const struct tier **tier, struct error *err);
