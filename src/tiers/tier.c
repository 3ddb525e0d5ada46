#include "tiers/tier.h"

#include "base/text.h"

int tier_start_jail(const struct tier_launch *launch, const struct jail_cgroup *cgroup,
                    struct jail *jail, struct error *err)
{
    return jail_start(launch->plan, cgroup, jail, err);
}

const struct tier process_tier = {TIER_KIND_JAIL, .start = tier_start_jail};

const struct tier *const tiers[TIER_STRONGEST] = {
    [TIER_PROCESS] = &process_tier,
    [TIER_WASM] = &wasm_tier,
    [TIER_JS] = &js_tier,
};

static int check_keys(const struct tier *tier, const char *name, const struct policy *policy,
                      struct error *err)
{
    for (enum key_id id = 0; tier->objection && id < KEY_COUNT; id++) {
        const char *why = tier->objection(policy, id);

        if (why)
            return FAIL(err, "%s: the %s tier cannot enforce %s: %s", policy->settings[id].origin,
                        name, policy_keys[id].name, why);
    }
    return 0;
}

int tier_select(const struct policy *policy, const struct tier **tier, struct error *err)
{
    const struct setting *asked = &policy->settings[KEY_TIER];
    AUTO_FREE char *found = NULL;

    if (asked->number == TIER_STRONGEST) {
        error_set(err, 0,
                  "the strict profile will not share the host's kernel, and this version "
                  "of berm has only the process tier, which does");
        return HINT(err,
                    "to accept that, pass --tier process or put `tier: process` in your policy");
    }
    const char *name = policy_keys[KEY_TIER].choices[asked->number];
    *tier = tiers[asked->number];
    if (!*tier)
        return FAIL(err, "%s: this version of berm has no %s tier, and will not use a weaker one",
                    asked->origin, name);
    TRY(check_keys(*tier, name, policy, err));
    if ((*tier)->probe && (*tier)->probe(&found, err) < 0)
        return WRAP(err, "%s: the %s tier does not work here, and berm will not use a weaker one",
                    asked->origin, name);
    return 0;
}
