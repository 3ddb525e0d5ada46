/* What the agent's child gives up on its way to becoming init. */
#include <grp.h>
#include <limits.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/capabilities.h"
#include "base/dir.h"
#include "base/process.h"
#include "base/text.h"
#include "guest/agent.h"
#include "init/init.h"

#define UNSET INT_MIN

/* It is shared, since a trapped call could not hand the listener over. */
struct progress {
    _Atomic int listener;
    struct error err;
};

/* For a command that is root, their modes are all that guard the kernel's settings. */
static int guard_settings(void)
{
    for (const char *const *path = WORDS("/proc/sys", "/proc/sysrq-trigger"); *path; path++)
        if (file_exists(AT_FDCWD, *path) &&
            (mount(*path, *path, NULL, MS_BIND, NULL) < 0 ||
             mount(NULL, *path, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY, NULL) < 0))
            return -1;
    return 0;
}

static int mount_proc(const struct agent *agent, struct error *err)
{
    bool has_root = agent->setup.uid == 0 || agent->setup.many_ids;

    if (chdir("/") < 0 || mount("proc", "/proc", "proc", MS_NOSUID | MS_NOEXEC, NULL) < 0 ||
        (agent->is_machine && has_root && guard_settings() < 0))
        return FAIL_ERRNO(err, "cannot mount /proc");
    return 0;
}

/* With one id, gVisor takes the user for its root, and a namespace gives the number back. */
static int rename_root(const struct guest_setup *setup)
{
    AUTO_FREE char *user = text_format("%u 0 1", setup->uid);
    AUTO_FREE char *group = text_format("%u 0 1", setup->gid);

    TRY(unshare(CLONE_NEWUSER));
    file_set(AT_FDCWD, "/proc/self/setgroups", "deny");
    TRY(file_set(AT_FDCWD, "/proc/self/uid_map", user));
    return file_set(AT_FDCWD, "/proc/self/gid_map", group);
}

static int change_user(const struct guest_setup *setup)
{
    TRY(setgroups(0, NULL));
    TRY(prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0));
    TRY(setresgid(setup->gid, setup->gid, setup->gid));
    TRY(setresuid(setup->uid, setup->uid, setup->uid));
    return prctl(PR_SET_KEEPCAPS, 0, 0, 0, 0);
}

static int become_user(const struct agent *agent, struct error *err)
{
    const struct guest_setup *setup = &agent->setup;
    uint32_t kept = setup->image ? CAPABILITIES_OF_INIT : 0;
    bool renames = !agent->is_machine && !setup->many_ids;

    if ((renames && rename_root(setup) < 0) || capabilities_bound(kept) < 0 ||
        (!renames && change_user(setup) < 0) || capabilities_keep(kept) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return FAIL_ERRNO(err, "cannot become user %u", setup->uid);
    return 0;
}

static int await_agent(struct error *err)
{
    char byte;

    return read(PROTOCOL_CHANNEL_FD, &byte, 1) == 1 ? 0 : FAIL(err, "the agent has gone");
}

static int enter(const struct agent *agent, int channel, struct progress *progress)
{
    struct error *err = &progress->err;

    TRY(limits_enter(agent, err));
    TRY(mount_proc(agent, err));
    process_silence();
    if (channel != PROTOCOL_CHANNEL_FD && dup2(channel, PROTOCOL_CHANNEL_FD) < 0)
        return FAIL_ERRNO(err, "cannot set up init's descriptors");
    fd_close_others((int[]){PROTOCOL_CHANNEL_FD}, 1);
    umask((mode_t)agent->setup.umask);
    prctl(PR_SET_NAME, "berm-init", 0, 0, 0);
    TRY(become_user(agent, err));
    if (agent->is_machine) {
        TRY(seccomp_restrict(&agent->plan, &progress->listener, err));
        TRY(await_agent(err));
        return close(progress->listener);
    }
    progress->listener = -1;
    TRY(await_agent(err));
    return tracer_restrict(&agent->plan, err);
}

_Noreturn static void become_init(const struct agent *agent, int channel, struct progress *progress)
{
    const struct guest_setup *setup = &agent->setup;

    if (enter(agent, channel, progress) < 0) {
        message_send_error(PROTOCOL_CHANNEL_FD, MSG_NOTICE, 0, &progress->err);
        _exit(125);
    }
    munmap(progress, sizeof(*progress));
    _exit(init_serve(!setup->image ? NULL : setup->many_ids ? PROTOCOL_MANY_IDS : PROTOCOL_ONE_ID));
}

static int take_traps(struct agent *agent, struct progress *progress, struct error *err)
{
    while (progress->listener == UNSET) {
        if (waitpid(agent->init, NULL, WNOHANG) != 0) {
            *err = progress->err;
            return -1;
        }
        sched_yield();
    }
    if (!agent->is_machine)
        return tracer_attach(agent, err);
    AUTO_FD process = (int)syscall(SYS_pidfd_open, agent->init, 0);
    agent->traps = (int)syscall(SYS_pidfd_getfd, process, progress->listener, 0);
    if (agent->traps < 0)
        return FAIL_ERRNO(err, "the agent cannot follow the commands");
    trap_make_prompt(agent->traps);
    return 0;
}

int entry_start_init(struct agent *agent, struct error *err)
{
    struct progress *progress =
        mmap(NULL, sizeof(*progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int ends[2];

    agent->plan = (struct jail_plan){.nesting = agent->setup.nesting,
                                     .observation = (enum observation)agent->setup.observation,
                                     .trap_renames = agent->setup.trap_renames};
    if (progress == MAP_FAILED || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
        unshare(CLONE_NEWPID) < 0)
        return FAIL_ERRNO(err, "cannot start init");
    *progress = (struct progress){UNSET, {.text = "init ended as it started"}};
    agent->init = fork();
    if (agent->init == 0)
        become_init(agent, ends[1], progress);
    close(ends[1]);
    agent->channel = ends[0];
    if (agent->init < 0)
        return FAIL_ERRNO(err, "cannot start init");
    agent->witness = (struct witness){&agent->plan, dir_open("/"), agent->init};
    TRY(take_traps(agent, progress, err));
    munmap(progress, sizeof(*progress));
    return fd_write_all(agent->channel, "", 1) < 0 ? FAIL_ERRNO(err, "cannot start init") : 0;
}
