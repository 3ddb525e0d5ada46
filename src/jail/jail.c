#include "jail/jail.h"

#include <limits.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/dir.h"
#include "base/doubt.h"
#include "base/ids.h"
#include "base/process.h"
#include "jail/diagnose.h"
#include "jail/landlock.h"
#include "jail/mount.h"
#include "jail/network.h"
#include "jail/privileges.h"
#include "jail/root.h"
#include "jail/seccomp.h"
#include "jail/tenant.h"
#include "jail/trap.h"
#include "wire/protocol.h"

#define NAMESPACES (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS)

/* The state of the jail's first process, on its way to becoming init. */
struct entry {
    const struct jail_plan *plan;
    const struct jail_cgroup *cgroup;
    int channel;
    int init;
    struct jail_root root;
    struct network network;
    int top, proc, shm;
};

static int blocked(struct error *err)
{
    diagnose_namespaces("/proc", err);
    return -1;
}

static int join_cgroup(const struct jail_cgroup *cgroup, struct error *err)
{
    for (size_t i = 0; cgroup && i < cgroup->tasks_count; i++)
        if (fd_write_all(cgroup->tasks[i], "0", 1) < 0)
            return FAIL_ERRNO(err, "cannot join the sandbox's cgroup");
    /* Only now, so that the namespace's root is the sandbox's own cgroup. */
    if (syscall(SYS_unshare, CLONE_NEWCGROUP) < 0)
        return FAIL_ERRNO(err, "cannot make a cgroup namespace");
    return 0;
}

static bool has_map(const struct jail_plan *plan)
{
    return plan->image || plan->mapped;
}

/* Subordinate ids are mapped from outside, and a byte on the channel says when. */
static int await_map(int channel)
{
    char byte;

    errno = EPIPE;
    return read(channel, &byte, 1) == 1 ? 0 : -1;
}

/* `mapped` is the result of mapping the ids. */
static int begin_namespace(int mapped, struct error *err)
{
    /*
     * Once private, nothing mounted on either side shows on the other. This is also where AppArmor
     * strikes: it lets the namespace be made, and withholds the capabilities in it.
     */
    if (mapped < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0) {
        error_set(err, errno, "cannot use a new user namespace");
        return blocked(err);
    }
    return 0;
}

/* Mounts need capabilities, and Landlock and seccomp forbid mounting, hence the order. */
static int enter_jail(struct entry *entry, struct error *err)
{
    const struct jail_plan *plan = entry->plan;
    mode_t user_mask = umask(0);

    TRY(begin_namespace(has_map(plan) ? await_map(entry->channel)
                                      : ids_map_self(plan->inner_uid ? plan->inner_uid : plan->uid,
                                                     plan->uid, plan->gid),
                        err));
    TRY(join_cgroup(entry->cgroup, err));
    TRY(network_begin(&entry->network, err));
    TRY(root_build(plan, landlock_guards_sockets(plan), &entry->root, err));
    TRY(network_join(&entry->network, err));
    if (plan->resolver)
        TRY(network_bind_resolver(&entry->network, err));
    else
        fd_close(&entry->network.handle);
    TRY(root_enter(plan, &entry->root, err));
    umask(user_mask);
    if (plan->hostname && sethostname(plan->hostname, strlen(plan->hostname)) < 0)
        return FAIL_ERRNO(err, "cannot set the sandbox's host name");
    TRY(tenant_become(plan, err));
    TRY(privileges_limit_resources(plan, err));
    TRY(privileges_drop(plan, err));
    TRY(landlock_restrict(plan, entry->init, err));
    return doubt_check(err);
}

static int report_ready(const struct entry *entry, int listener, struct error *err)
{
    AUTO_MESSAGE ready = {.type = MSG_READY};
    const int fds[] = {entry->top,
                       entry->proc,
                       entry->shm,
                       listener,
                       entry->root.view,
                       entry->root.branches[0],
                       entry->root.branches[1],
                       entry->network.handle};

    for (size_t i = 0; i < COUNT(fds); i++)
        message_put_fd(&ready, fds[i]);
    return message_send(entry->channel, &ready, err);
}

/*
 * When every call is trapped, so is the one that would hand over the listener. A helper that shares
 * the descriptors and has no filter does that, and is gone before init starts.
 */
static int restrict_and_report_by_helper(const struct entry *entry, struct error *err)
{
    _Atomic int *listener =
        mmap(NULL, sizeof(*listener), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    long helper = -1;

    if (listener != MAP_FAILED) {
        *listener = INT_MIN;
        helper = syscall(SYS_clone, CLONE_FILES | SIGCHLD, NULL, NULL, NULL, NULL);
    }
    if (helper < 0)
        return FAIL_ERRNO(err, "cannot start the jail's helper");
    if (helper == 0) {
        while (*listener == INT_MIN)
            sched_yield();
        _exit(report_ready(entry, *listener, err) < 0);
    }
    TRY(seccomp_restrict(entry->plan, listener, err));
    return process_wait((pid_t)helper) == 0 ? 0 : FAIL(err, "the jail's helper failed");
}

static int restrict_and_report(struct entry *entry, struct error *err)
{
    _Atomic int listener = -1;

    /* Before the filter, which may trap opening. The last shows the namespace of whoever opened it.
     */
    entry->top = dir_open(entry->plan->inner ? JAIL_INNER : "/");
    entry->proc = dir_open("/proc");
    entry->shm = open("/proc/sysvipc/shm", O_RDONLY | O_CLOEXEC);
    if (entry->plan->observation == OBSERVE_ALL)
        return restrict_and_report_by_helper(entry, err);
    TRY(seccomp_restrict(entry->plan, &listener, err));
    return report_ready(entry, listener, err);
}

static int become_init(struct entry *entry, struct error *err)
{
    /* Neither the arguments nor the environment of the host's process stay readable in /proc. */
    char *const argv[] = {"berm-init",
                          !entry->plan->image          ? NULL
                          : entry->plan->ids.first_uid ? PROTOCOL_MANY_IDS
                                                       : PROTOCOL_ONE_ID,
                          NULL};
    char *const env[] = {NULL};
    AUTO_FD null = open("/dev/null", O_RDWR | O_CLOEXEC);
    AUTO_FD init = fcntl(entry->init, F_DUPFD_CLOEXEC, PROTOCOL_CHANNEL_FD + 1);

    entry->channel = fcntl(entry->channel, F_DUPFD_CLOEXEC, PROTOCOL_CHANNEL_FD + 1);
    if (dup2(null, 0) < 0 || dup2(null, 1) < 0 || dup2(null, 2) < 0 ||
        dup2(entry->channel, PROTOCOL_CHANNEL_FD) < 0)
        return FAIL_ERRNO(err, "cannot set up init's descriptors");
    fd_close_others((int[]){PROTOCOL_CHANNEL_FD, init, entry->channel}, 3);
    TRY(privileges_limit_data(entry->plan, err));
    syscall(SYS_execveat, init, "", argv, env, AT_EMPTY_PATH);
    return FAIL_ERRNO(err, "cannot run %s", entry->plan->init);
}

_Noreturn static void run_first_process(struct entry *entry)
{
    AUTO_MESSAGE failure = {.type = MSG_FAILED};
    struct error err;

    /* If the parent has died already, the channel is closed, and init ends on seeing that. */
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    if (enter_jail(entry, &err) == 0 && restrict_and_report(entry, &err) == 0)
        become_init(entry, &err);
    message_put_error(&failure, &err);
    message_put_number(&failure, entry->root.branch_failed);
    message_send(entry->channel, &failure, &err);
    _exit(125);
}

static pid_t clone_namespaces(const struct jail_cgroup *cgroup, struct error *err)
{
    struct clone_args args = {.flags = NAMESPACES, .exit_signal = SIGCHLD};
    long pid;

    if (cgroup && cgroup->unified >= 0) {
        args.flags |= CLONE_INTO_CGROUP;
        args.cgroup = (unsigned)cgroup->unified;
        pid = syscall(SYS_clone3, &args, sizeof(args));
    } else {
        pid = syscall(SYS_clone, NAMESPACES | SIGCHLD, NULL, NULL, NULL, NULL);
    }
    if (pid < 0) {
        error_set(err, errno, "cannot make user namespaces");
        return errno == EAGAIN || errno == ENOMEM ? -1 : blocked(err);
    }
    return (pid_t)pid;
}

static int await_ready(struct jail *jail, struct error *err)
{
    int *const fds[] = {&jail->root, &jail->proc,        &jail->shm,         &jail->listener,
                        &jail->view, &jail->branches[0], &jail->branches[1], &jail->resolver};
    AUTO_MESSAGE message = {0};
    int got = message_receive(jail->channel, &message, err);

    TRY(got);
    if (got > 0 && message.type == MSG_FAILED) {
        message_error(&message, err);
        jail->branch_failed = message_number(&message);
        return -1;
    }
    for (size_t i = 0; i < COUNT(fds); i++)
        *fds[i] = message_fd(&message);
    if (got == 0 || message.type != MSG_READY || jail->root < 0 || jail->proc < 0)
        return FAIL(err, "the jail ended while it was being built");
    if (jail->listener >= 0)
        trap_make_prompt(jail->listener);
    return 0;
}

int jail_start(const struct jail_plan *plan, const struct jail_cgroup *cgroup, struct jail *jail,
               struct error *err)
{
    AUTO_FD init = open(plan->init, O_PATH | O_CLOEXEC);
    int ends[2];

    if (init < 0)
        return FAIL_ERRNO(err, "cannot open %s", plan->init);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_ERRNO(err, "cannot make a channel to the jail");
    jail->channel = ends[0];
    pid_t pid = clone_namespaces(cgroup, err);
    if (pid == 0) {
        struct entry entry = {plan, cgroup, ends[1], init, {.view = -1, .branches = {-1, -1}}};

        close(ends[0]);
        run_first_process(&entry);
    }
    close(ends[1]);
    TRY(pid);
    jail->pid = pid;
    if (has_map(plan)) {
        TRY(ids_map_process(pid, &plan->ids, err));
        send(jail->channel, "", 1, MSG_NOSIGNAL);
    }
    return await_ready(jail, err);
}

void jail_end(struct jail *jail)
{
    int *const fds[] = {&jail->channel,  &jail->root,  &jail->proc,        &jail->shm,
                        &jail->listener, &jail->view,  &jail->branches[0], &jail->branches[1],
                        &jail->resolver, &jail->beside};

    /* Init is not reaped until the kernel has killed and reaped the rest of its namespace. */
    if (jail->pid > 0 && kill(jail->pid, SIGKILL) == 0)
        process_wait(jail->pid);
    jail->pid = 0;
    for (size_t i = 0; i < COUNT(fds); i++)
        fd_close(fds[i]);
}

int jail_probe(struct error *err)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();
    pid_t pid = clone_namespaces(NULL, err);

    TRY(pid);
    if (pid == 0)
        _exit(begin_namespace(ids_map_self(uid, uid, gid), err) < 0 ? err->code : 0);
    int code = process_wait(pid);
    if (code == 0)
        return 0;
    error_set(err, code, "cannot use a new user namespace");
    return blocked(err);
}
