#include "tiers/tier.h"

/* In the process tier, the jail is the whole boundary. */
static const struct tier process_tier = {jail_start, jail_end};

static const struct tier *const tiers[TIER_STRONGEST] = {[TIER_PROCESS] = &process_tier};

int tier_select(const struct policy *policy, const struct tier **tier, struct error *err)
{
    const struct setting *asked = &policy->settings[KEY_TIER];

    if (asked->number == TIER_STRONGEST) {
        error_set(err, 0,
                  "the strict profile will not share the host's kernel, and this version "
                  "of berm has only the process tier, which does");
        return HINT(err,
                    "to accept that, pass --tier process or put `tier: process` in your policy");
    }
    *tier = tiers[asked->number];
    if (!*tier)
        return FAIL(err, "%s: this version of berm has no %s tier, and will not use a weaker one",
                    asked->origin, policy_format_number(KEY_TIER, asked->number).text);
    return 0;
}
