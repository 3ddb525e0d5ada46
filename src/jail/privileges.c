#include "jail/privileges.h"

#include <linux/keyctl.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/capabilities.h"

int privileges_lower_limit(unsigned resource, uint64_t most, struct error *err)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) < 0 ||
        setrlimit(resource,
                  &(struct rlimit){LESSER(limit.rlim_cur, most), LESSER(limit.rlim_max, most)}) < 0)
        return FAIL_ERRNO(err, "cannot set resource limits");
    return 0;
}

/* A handler on the host gets the dump whatever the limit is, even 0, unless it is just one byte. */
int privileges_forbid_core_dumps(struct error *err)
{
    /* Only a hard limit of 0 refuses this, and that cannot be raised. */
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){1, 1}) < 0 && errno != EPERM)
        return FAIL_ERRNO(err, "cannot set resource limits");
    return 0;
}

static int pin_cpus(unsigned count)
{
    cpu_set_t allowed;
    cpu_set_t chosen;
    /* Starting where the scheduler put us spreads sandboxes over the machine. */
    size_t start = (size_t)GREATER(sched_getcpu(), 0);

    TRY(sched_getaffinity(0, sizeof(allowed), &allowed));
    CPU_ZERO(&chosen);
    for (size_t i = 0; i < CPU_SETSIZE && count > 0; i++) {
        size_t cpu = (start + i) % CPU_SETSIZE;

        if (CPU_ISSET(cpu, &allowed)) {
            CPU_SET(cpu, &chosen);
            count--;
        }
    }
    return sched_setaffinity(0, sizeof(chosen), &chosen);
}

int privileges_limit_resources(const struct jail_plan *plan, struct error *err)
{
    TRY(privileges_forbid_core_dumps(err));
    if (plan->max_tasks)
        TRY(privileges_lower_limit(RLIMIT_NPROC, plan->max_tasks, err));
    if (plan->max_file_size)
        TRY(privileges_lower_limit(RLIMIT_FSIZE, plan->max_file_size, err));
    if (plan->pinned_cpus && pin_cpus(plan->pinned_cpus) < 0)
        return FAIL_ERRNO(err, "cannot keep the sandbox to %u CPUs", plan->pinned_cpus);
    return 0;
}

int privileges_limit_data(const struct jail_plan *plan, struct error *err)
{
    return plan->max_data ? privileges_lower_limit(RLIMIT_DATA, plan->max_data, err) : 0;
}

int privileges_drop(const struct jail_plan *plan, struct error *err)
{
    /* Where an outer filter or the kernel offers no keyrings, there is none to leave. */
    if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0 && errno != ENOSYS &&
        errno != EPERM)
        return FAIL_ERRNO(err, "cannot make a fresh keyring");
    uint32_t kept = plan->capabilities | (plan->image ? CAPABILITIES_OF_INIT : 0);
    if (prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED, 0, 0, 0) < 0 ||
        capabilities_bound(kept) < 0 || capabilities_keep(kept) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return FAIL_ERRNO(err, "cannot drop capabilities");
    return 0;
}
