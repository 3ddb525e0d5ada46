#include "tiers/gvisor.h"

#include <string.h>

#include "base/capabilities.h"
#include "base/file.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"

/* What runsc's three processes need for themselves. */
#define RUNTIME_MEMORY (32 * MIB)
#define RUNTIME_TASKS 256

/* On the host, each of the guest's threads can have one that runs it and one that serves it. */
#define TASKS_PER_TASK 4

bool gvisor_is_gpu(const char *path)
{
    return text_starts(path, "/dev/nvidia") && !strchr(path + strlen("/dev/"), '/');
}

static int probe(const char *state, char **found, struct error *err)
{
    AUTO_RUNSC runsc = {0};
    AUTO_FREE char *bridge = NULL;

#ifndef __x86_64__
    return FAIL(err, "berm runs gVisor only on x86-64");
#endif
    TRY(process_find_helper("berm-bridge", &bridge, err));
    TRY(runsc_find(state, &runsc, err));
    if (geteuid() == 0) {
        error_set(err, 0, "runsc needs a writable /proc, which a jail of root's must not have");
        return HINT(err, "run berm as an ordinary user");
    }
    *found = text_format("%s, on its %s platform", runsc.path, runsc.platform);
    return 0;
}

static const char *objection(const struct policy *policy, enum key_id id)
{
    if (id == KEY_NESTING && policy_number(policy, id) == NESTING_ALLOWED)
        return "no other sandbox can be built in its kernel";
    STRV_EACH (path, policy_list(policy, id))
        if (id == KEY_DEVICES && !gvisor_is_gpu(path))
            return "of the host's devices it can have only NVIDIA's GPUs";
    return NULL;
}

static uint64_t host_limit(enum key_id id, uint64_t limit)
{
    if (id == KEY_PROCESSES)
        return LESSER(limit, (uint64_t)1 << 19) * TASKS_PER_TASK + RUNTIME_TASKS;
    return id == KEY_MEMORY ? LESSER(limit, UINT64_MAX / 2) + RUNTIME_MEMORY : limit;
}

static int prepare(const struct tier_launch *launch, struct error *err)
{
    const struct setting *devices = &launch->policy->settings[KEY_DEVICES];
    AUTO_RUNSC runsc = {0};
    AUTO_FREE char *agent = NULL;

    TRY(runsc_find(launch->state, &runsc, err));
    if (devices->list.count > 0 && !runsc.has_nvproxy) {
        error_set(err, 0, "%s: the gvisor tier cannot enforce devices: %s has no nvproxy for %s",
                  devices->origin, runsc.path, devices->list.items[0]);
        return HINT(err, "install a runsc of 2024 or later");
    }
    FOR_EACH (mount, &launch->plan->mounts) {
        AUTO_JSON *text = json_string(mount->target);

        if (!text)
            return FAIL(err, "runsc can mount only paths in UTF-8, and not %s", mount->target);
    }
    TRY(process_find_helper("berm-agent", &agent, err));
    jail_plan_mount(launch->plan, MOUNT_READ, GVISOR_AGENT, agent);
    return 0;
}

/* A checkpoint holds the names of the programs that run, and not their bytes. */
static char *describe(const struct tier_launch *launch)
{
    AUTO(bridge_setup_free) struct bridge_setup setup = BRIDGE_SETUP_INIT;
    AUTO_RUNSC runsc = {0};
    struct stat agent = {0};
    struct error ignored;

    runsc_find(launch->state, &runsc, &ignored);
    stat(jail_plan_holder(launch->plan, GVISOR_AGENT)->source, &agent);
    guest_describe(launch, &setup);
    AUTO_FREE char *bundle = bundle_make(launch->plan, &setup.guest);
    AUTO_FREE char *runtime =
        text_format("gvisor %s %lld %lld %s", runsc.stamp ? runsc.stamp : "",
                    (long long)agent.st_size, (long long)agent.st_mtime, bundle);
    return guest_terms(runtime, &setup.guest);
}

static void plan_for_runsc(const struct runsc *runsc, struct jail_plan *around)
{
    /* It makes namespaces and mounts of its own, and the bridge maps ids for it. */
    around->nesting = true;
    around->capabilities |=
        1U << CAP_SETUID | 1U << CAP_SETGID | 1U << CAP_SETFCAP | 1U << CAP_KILL;
    jail_plan_mount(around, MOUNT_READ, BRIDGE_RUNSC, runsc->path);
    jail_plan_mount(around, MOUNT_TMP, "/tmp", NULL)->size = 16 * MIB;
    jail_plan_mount(around, MOUNT_DEVICE, "/dev/urandom", NULL);
    if (text_equal(runsc->platform, "kvm"))
        jail_plan_mount(around, MOUNT_DEVICE, "/dev/kvm", NULL);
    FOR_EACH (mount, &around->inner->mounts)
        if (mount->kind == MOUNT_DEVICE && gvisor_is_gpu(mount->target))
            jail_plan_mount(around, MOUNT_DEVICE, mount->target, mount->source);
    if (around->mapped)
        return;
    /* A check or a sync starts from a namespace with one id, and has no processes to keep. */
    struct id_map ids = {around->uid, around->gid};
    around->mapped = ids_find_ranges(&ids) && ids_are_in_reach(&ids);
    if (around->mapped)
        around->ids = ids;
}

static int start(const struct tier_launch *launch, const struct jail_cgroup *cgroup,
                 struct jail *jail, struct error *err)
{
    AUTO(bridge_setup_free) struct bridge_setup setup = BRIDGE_SETUP_INIT;
    AUTO_JAIL_PLAN around = {0};
    AUTO_RUNSC runsc = {0};
    bool has_sockets = false;

    TRY(runsc_find(launch->state, &runsc, err));
    TRY(guest_plan_jail(launch, &around, err));
    plan_for_runsc(&runsc, &around);
    guest_describe(launch, &setup);
    setup.has_ranges = around.ids.first_uid;
    setup.bundle = bundle_make(launch->plan, &setup.guest);
    FOR_EACH (mount, &launch->plan->mounts)
        has_sockets |= mount->kind == MOUNT_SOCKET;
    strv_printf(&setup.runsc, "--platform=%s", runsc.platform);
    strv_printf(&setup.runsc, "--host-uds=%s", has_sockets ? "open" : "none");
    /* Its default would keep what is written to an image's root from ever reaching the host. */
    strv_add_words(&setup.runsc, WORDS("--network=none", "--ignore-cgroups", "--overlay2=none"));
    if (!setup.has_ranges)
        strv_add(&setup.runsc, "--rootless");
    if (policy_list(launch->policy, KEY_DEVICES)->count > 0)
        strv_add(&setup.runsc, "--nvproxy");
    TRY(guest_make_jail(&around, cgroup, jail, err));
    return guest_start(&setup, jail, err);
}

const struct tier gvisor_tier = {
    TIER_KIND_GUEST,    .probe = probe,       .objection = objection, .host_limit = host_limit,
    .prepare = prepare, .describe = describe, .start = start,
};
