#include "tiers/tier.h"

#include "base/text.h"
#include "machine/machine.h"

int tier_start_jail(const struct tier_launch *launch, const struct jail_cgroup *cgroup,
                    struct jail *jail, struct error *err)
{
    return jail_start(launch->plan, cgroup, jail, err);
}

const struct tier process_tier = {TIER_KIND_JAIL, .start = tier_start_jail};

const struct tier *const tiers[TIER_STRONGEST] = {
    [TIER_PROCESS] = &process_tier, [TIER_GVISOR] = &gvisor_tier, [TIER_MICROVM] = &microvm_tier,
    [TIER_WASM] = &wasm_tier,       [TIER_JS] = &js_tier,
};

const char *tier_name(const struct tier *tier)
{
    size_t number = 0;

    while (tiers[number] != tier)
        number++;
    return policy_keys[KEY_TIER].choices[number];
}

static int check_keys(const struct tier *tier, const struct policy *policy, struct error *err)
{
    for (enum key_id id = 0; tier->objection && id < KEY_COUNT; id++) {
        const char *why = tier->objection(policy, id);

        if (why)
            return FAIL(err, "%s: the %s tier cannot enforce %s: %s", policy->settings[id].origin,
                        tier_name(tier), policy_keys[id].name, why);
    }
    return 0;
}

/* An emulated machine is no boundary, so only a policy that names that tier gets one. */
static int find_strongest(const char *state, uint64_t *number, struct error *err)
{
    AUTO_FREE char *found = NULL;
    struct error machine;
    struct error gvisor;

    *number = TIER_MICROVM;
    error_set(&machine, 0, "an emulated machine is no boundary");
    if (!machine_is_emulated() && microvm_tier.probe(state, &found, &machine) == 0)
        return 0;
    *number = TIER_GVISOR;
    if (gvisor_tier.probe(state, &found, &gvisor) == 0)
        return 0;
    error_set(err, 0,
              "the strict profile will not share the host's kernel, and no other works here");
    error_hint(err, "gvisor: %s", gvisor.text);
    error_hint(err, "microvm: %s", machine.text);
    error_hint(err, "`berm doctor` says how to get them; to share the kernel after all,");
    return HINT(err, "pass --tier process or put `tier: process` in your policy");
}

bool tier_names_guest(const char *name)
{
    return text_equal(name, tier_name(&gvisor_tier)) || text_equal(name, tier_name(&microvm_tier));
}

int tier_select(const char *state, const struct policy *policy, const char *earlier,
                const struct tier **tier, struct error *err)
{
    const char *origin = policy->settings[KEY_TIER].origin;
    AUTO_FREE char *found = NULL;
    uint64_t number = policy_number(policy, KEY_TIER);

    if (tier_names_guest(earlier) && !text_starts(origin, "--")) {
        uint64_t before = text_equal(earlier, tier_name(&gvisor_tier)) ? TIER_GVISOR : TIER_MICROVM;

        if (number == TIER_STRONGEST || policy_is_looser(KEY_TIER, number, before)) {
            number = before;
            origin = "its earlier run";
        }
    }
    if (number == TIER_STRONGEST)
        TRY(find_strongest(state, &number, err));
    *tier = tiers[number];
    TRY(check_keys(*tier, policy, err));
    if ((*tier)->probe && (*tier)->probe(state, &found, err) < 0)
        return WRAP(err, "%s: the %s tier does not work here, and berm will not use a weaker one",
                    origin, tier_name(*tier));
    return 0;
}
