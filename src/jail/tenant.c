#include "jail/tenant.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/dir.h"

static const struct {
    uint32_t number;
    uint8_t ids;
} setters[] = {
    {SYS_setuid, 1}, {SYS_setfsuid, 1}, {SYS_setreuid, 2}, {SYS_setresuid, 3},
    {SYS_setgid, 1}, {SYS_setfsgid, 1}, {SYS_setregid, 2}, {SYS_setresgid, 3},
};

/* For each id of each call: load the number, compare, load the id, compare, refuse. */
#define STEPS_MAX (COUNT(setters) * 3 * 5 + 1)

static enum walk_step give_entry(const struct walk_entry *entry, void *context)
{
    const struct id_map *ids = context;

    /* A whiteout is shared, and shows no owner. */
    if (entry->st.st_uid != IDS_BUILDER || S_ISCHR(entry->st.st_mode))
        return WALK_ON;
    return fchownat(entry->dir, entry->name, ids->uid, ids->gid, AT_SYMLINK_NOFOLLOW) < 0
               ? WALK_FAIL
               : WALK_ON;
}

int tenant_give(const struct jail_plan *plan, int dir)
{
    struct id_map ids = plan->ids;

    if (!ids.tenant)
        return 0;
    AUTO_FD top = dir_open_beneath(dir, "");
    TRY(top);
    TRY(fchown(top, ids.uid, ids.gid));
    return dir_walk(top, give_entry, &ids) < 0 ? -1 : 0;
}

/* The jail's own filter refuses the calls of other architectures. An id is an argument's low half.
 */
static int refuse_builder(void)
{
    struct sock_filter steps[STEPS_MAX];
    unsigned short count = 0;

    for (size_t i = 0; i < COUNT(setters); i++) {
        for (uint32_t id = 0; id < setters[i].ids; id++) {
            const struct sock_filter check[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, setters[i].number, 0, 3),
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                         (uint32_t)offsetof(struct seccomp_data, args) + id * 8),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IDS_BUILDER, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)};

            for (size_t step = 0; step < COUNT(check); step++)
                steps[count++] = check[step];
        }
    }
    steps[count++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                        &(struct sock_fprog){count, steps});
}

int tenant_become(const struct jail_plan *plan, struct error *err)
{
    const struct id_map *ids = &plan->ids;

    /* A change of id clears the last two. Neither id is root's, so no capability is lost. */
    if (ids->tenant &&
        (syscall(SYS_setresgid, ids->gid, ids->gid, ids->gid) < 0 ||
         syscall(SYS_setresuid, ids->uid, ids->uid, ids->uid) < 0 || refuse_builder() < 0 ||
         prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) < 0))
        return FAIL_ERRNO(err, "cannot take the ids of tenant %u", ids->tenant);
    return 0;
}
