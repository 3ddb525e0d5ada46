#include <linux/capability.h>
#include <sched.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "machine/machine.h"
#include "tiers/guest.h"

/* A guest pays for memory that it never uses, so the dev profile's share of the host is too much.
 */
#define USUAL_MEMORY (1900 * MIB)
#define USUAL_CPUS 4

/* The guest has its own /tmp and the like. The share's hold mount points, and no limit counts them.
 */
#define SHARED_SCRATCH (16 * MIB)

static uint64_t memory_of(const struct policy *policy)
{
    uint64_t limit = policy_number(policy, KEY_MEMORY);
    uint64_t host = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);

    return LESSER(limit ? limit : host, policy->chosen[KEY_MEMORY] ? host : USUAL_MEMORY);
}

static struct machine_shape shape_of(const struct policy *policy)
{
    uint64_t limit = policy_number(policy, KEY_CPUS);
    uint64_t wanted = limit ? (limit + 999) / 1000 : USUAL_CPUS;
    cpu_set_t allowed;
    int cpus = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;

    return machine_shape_for(memory_of(policy), (unsigned)LESSER(wanted, (uint64_t)cpus));
}

static int probe(const char *state, char **found, struct error *err)
{
    AUTO_FREE char *bridge = NULL;

    (void)state;
    TRY(process_find_helper("berm-bridge", &bridge, err));
    return machine_probe(found, err);
}

static const char *objection(const struct policy *policy, enum key_id id)
{
    return id == KEY_DEVICES && policy_list(policy, id)->count > 0
               ? "its machine has none of the host's"
               : NULL;
}

/* The machine's shape bounds these, and a cgroup in the guest holds them exactly. */
static uint64_t host_limit(enum key_id id, uint64_t limit)
{
    return id == KEY_MEMORY || id == KEY_PROCESSES || id == KEY_CPUS ? 0 : limit;
}

static int prepare(const struct tier_launch *launch, struct error *err)
{
    if (machine_is_emulated())
        say("the machine is emulated (BERM_ACCEL=tcg), which is no security boundary");
    return machine_prepare(launch->state, shape_of(launch->policy), err);
}

static void set_up(const struct tier_launch *launch, struct bridge_setup *setup)
{
    uint64_t cpus = policy_number(launch->policy, KEY_CPUS);

    guest_describe(launch, setup);
    setup->guest.memory = memory_of(launch->policy);
    setup->guest.cpus = cpus < shape_of(launch->policy).cpus * 1000ULL ? cpus : 0;
    FOR_EACH (mount, &launch->plan->mounts)
        if (mount->kind == MOUNT_SOCKET)
            strv_add(&setup->guest.sockets, mount->target);
}

static char *describe(const struct tier_launch *launch)
{
    AUTO(bridge_setup_free) struct bridge_setup setup = BRIDGE_SETUP_INIT;
    AUTO_FREE char *runtime = text_format("microvm %u %s", shape_of(launch->policy).cpus,
                                          machine_is_emulated() ? "tcg" : "kvm");

    set_up(launch, &setup);
    return guest_terms(runtime, &setup.guest);
}

static int start(const struct tier_launch *launch, const struct jail_cgroup *cgroup,
                 struct jail *jail, struct error *err)
{
    AUTO(bridge_setup_free) struct bridge_setup setup = BRIDGE_SETUP_INIT;
    AUTO(machine_close) struct machine machine = MACHINE_INIT;
    AUTO_JAIL_PLAN around = {0};
    AUTO_FREE char *path = launch->saved ? path_join(launch->saved, SAVED_MACHINE) : NULL;
    AUTO_FD saved = path ? open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC) : -1;

    if (path && saved < 0)
        return FAIL_ERRNO(err, "cannot open the guest's memory");
    TRY(guest_plan_jail(launch, &around, err));
    /* The guest's kernel checks the modes, and a file may be open for more than its mode allows. */
    around.capabilities |= 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER |
                           (around.mapped ? 1U << CAP_CHOWN | 1U << CAP_FSETID : 0);
    set_up(launch, &setup);
    FOR_EACH (mount, &launch->plan->mounts)
        if (mount->kind == MOUNT_TMP)
            mount->size = LESSER(mount->size, SHARED_SCRATCH);
    TRY(guest_make_jail(&around, cgroup, jail, err));
    TRY(machine_start(launch->state, shape_of(launch->policy), saved, &machine, err));
    setup.monitor = fd_take(&machine.channel);
    setup.tunnel = fd_take(&machine.tunnel);
    setup.files = fd_take(&machine.files);
    setup.nodes = fd_take(&machine.nodes);
    jail->beside = fd_take(&machine.proc);
    return guest_start(&setup, jail, err);
}

const struct tier microvm_tier = {
    TIER_KIND_GUEST,    .probe = probe,       .objection = objection, .host_limit = host_limit,
    .prepare = prepare, .describe = describe, .start = start,
};
