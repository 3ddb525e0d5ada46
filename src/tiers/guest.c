#include "tiers/guest.h"

#include <string.h>
#include <sys/utsname.h>

#include "base/base64.h"
#include "base/capabilities.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"

/* The bridge gives up on its guest sooner. */
#define START_PATIENCE 60

/* A workspace may lie in /tmp, which the guest has its own of. */
static void keep_showing(const struct jail_plan *plan, const char *scratch, struct strv *kept)
{
    FOR_EACH (mount, &plan->mounts) {
        const char *rest = path_below(mount->target, scratch);
        AUTO_FREE char *top =
            rest && *rest ? text_format("%s/%.*s", scratch, (int)strcspn(rest, "/"), rest) : NULL;

        if (top && !mount->optional && !(mount->kind == MOUNT_LINK && !strchr(rest, '/')))
            strv_add_once(kept, top);
    }
}

void guest_describe(const struct tier_launch *launch, struct bridge_setup *setup)
{
    const struct jail_plan *plan = launch->plan;
    struct guest_setup *guest = &setup->guest;
    struct utsname host = {0};
    struct error ignored;

    uname(&host);
    *guest = (struct guest_setup){.uid = plan->image ? plan->ids.uid : plan->uid,
                                  .gid = plan->image ? plan->ids.gid : plan->gid,
                                  .umask = umask(0),
                                  .image = plan->image,
                                  .many_ids = plan->image && plan->ids.first_uid,
                                  .nesting = plan->nesting,
                                  .trap_renames = plan->trap_renames,
                                  .observation = plan->observation,
                                  .tasks = policy_number(launch->policy, KEY_PROCESSES),
                                  .hostname =
                                      text_copy(plan->hostname ? plan->hostname : host.nodename)};
    umask(guest->umask);
    FOR_EACH (mount, &plan->mounts) {
        if (mount->kind != MOUNT_TMP || jail_plan_holder(plan, mount->target) != mount)
            continue;
        *APPEND(&guest->scratch) =
            (struct scratch){text_copy(mount->target), mount->size, mount->noexec};
        keep_showing(plan, mount->target, &guest->kept);
    }
    STRV_EACH (ports, policy_list(launch->policy, KEY_PUBLISH)) {
        uint16_t outer = 0;
        uint16_t inner = 0;

        if (policy_parse_ports(ports, &outer, &inner, &ignored) == 0)
            strv_printf(&setup->published, "%u", inner);
    }
    setup->restores = launch->saved;
}

int guest_plan_jail(const struct tier_launch *launch, struct jail_plan *around, struct error *err)
{
    const struct jail_plan *plan = launch->plan;

    *around = (struct jail_plan){.uid = plan->uid,
                                 .gid = plan->gid,
                                 .mapped = plan->image,
                                 .ids = plan->ids,
                                 /* To learn who listens on a low port, it tries to bind that. */
                                 .capabilities = 1U << CAP_NET_BIND_SERVICE,
                                 .inner = plan,
                                 .resolver = plan->resolver,
                                 .landlock_required = plan->landlock_required,
                                 .pinned_cpus = plan->pinned_cpus,
                                 .max_tasks = plan->max_tasks};
    jail_plan_mount(around, MOUNT_PROC, "/proc", NULL);
    jail_plan_mount(around, MOUNT_DEVICE, "/dev/null", NULL);
    if (launch->saving)
        jail_plan_mount(around, MOUNT_OWN, BRIDGE_SAVING, launch->saving);
    if (launch->saved)
        jail_plan_mount(around, MOUNT_READ, BRIDGE_SAVED, launch->saved);
    return process_find_helper("berm-bridge", &around->init, err);
}

int guest_make_jail(struct jail_plan *around, const struct jail_cgroup *cgroup, struct jail *jail,
                    struct error *err)
{
    jail_plan_finish(around);
    return jail_start(around, cgroup, jail, err);
}

char *guest_terms(const char *runtime, const struct guest_setup *guest)
{
    struct guest_setup essence = *guest;
    AUTO_MESSAGE encoded = {0};

    essence.umask = 0;
    essence.hostname = "";
    guest_setup_encode(&essence, &encoded);
    AUTO_FREE char *digits = hex_encode(encoded.body.data, encoded.body.len);
    return text_format("%s %s", runtime, digits);
}

int guest_start(const struct bridge_setup *setup, const struct jail *jail, struct error *err)
{
    AUTO_MESSAGE message = {.type = MSG_BRIDGE};

    bridge_setup_encode(setup, &message);
    message_set_patience(jail->channel, START_PATIENCE);
    TRY(message_send(jail->channel, &message, err));
    if (message_receive(jail->channel, &message, err) <= 0)
        return FAIL(err, "the guest did not start: its bridge has ended");
    if (message.type == MSG_READY)
        return 0;
    message_error(&message, err);
    return -1;
}
