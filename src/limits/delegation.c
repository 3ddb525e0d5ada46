#include "limits/delegation.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/proc.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "limits/cgroup.h"

#define CGROUP_ROOT "/sys/fs/cgroup"
#define STEP_ASIDE_ROUNDS 20

/* The caller's cgroup for `controller`, which is "" for version 2. */
static char *own_path(const char *controller)
{
    AUTO_BUF text = {0};
    AUTO_STRV lines = {0};

    file_read(AT_FDCWD, "/proc/self/cgroup", 64 * KIB, &text);
    strv_split(&lines, buf_text(&text), "\n");
    STRV_EACH (line, &lines) {
        char *names = strchr(line, ':');
        char *path = names ? strchr(++names, ':') : NULL;
        AUTO_STRV controllers = {0};

        if (!path)
            continue;
        *path++ = '\0';
        strv_split(&controllers, names, ",");
        if (*controller ? strv_has(&controllers, controller) : !*names)
            return text_format(CGROUP_ROOT "/%s%s", controller, path);
    }
    return NULL;
}

static int open_own(const char *controller)
{
    AUTO_FREE char *path = own_path(controller);

    return path && access(path, W_OK) == 0 ? dir_open(path) : -1;
}

int delegation_find_legacy(const char *controller)
{
    return open_own(controller);
}

static bool enable_controllers(int dir)
{
    static const char *const wanted[] = {"+memory", "+pids", "+cpu"};
    AUTO_BUF text = {0};
    AUTO_STRV enabled = {0};

    file_read(dir, "cgroup.subtree_control", 4 * KIB, &text);
    strv_split(&enabled, buf_text(&text), " \n");
    for (size_t i = 0; i < COUNT(wanted); i++) {
        bool on = strv_has(&enabled, wanted[i] + 1) ||
                  file_set(dir, "cgroup.subtree_control", wanted[i]) == 0;

        /* The other two can be turned on among processes, but no child could then be entered. */
        if (!on && i == 0)
            return false;
    }
    return true;
}

/* Returns -1 if the process has gone. */
static long parent_of(long pid)
{
    AUTO_FREE char *path = text_format("/proc/%ld", pid);
    struct proc_stat stat = proc_stat(AT_FDCWD, path);

    return stat.state ? stat.parent : -1;
}

/* The process that the user started: a supervisor's parent, or else the caller. */
static long first_process(void)
{
    AUTO_FREE char *path = text_format("/proc/%d/exe", getppid());
    struct stat ours, theirs;

    return stat("/proc/self/exe", &ours) == 0 && stat(path, &theirs) == 0 &&
                   ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino
               ? getppid()
               : getpid();
}

static bool is_stranger(long pid, long first)
{
    long ancestor = pid;

    while (ancestor > 0 && ancestor != first)
        ancestor = parent_of(ancestor);
    /* One that has ended since it was listed is in nobody's way. */
    return ancestor != first && !(kill((pid_t)pid, 0) < 0 && errno == ESRCH);
}

/*
 * A cgroup passes controllers down only while it has no processes, so berm's own move aside. They
 * stay there: the last of them to exit cannot remove the cgroup that it is in.
 */
static bool step_aside(int dir)
{
    AUTO_BUF text = {0};
    AUTO_STRV pids = {0};
    long first = first_process();

    file_read(dir, "cgroup.procs", 64 * KIB, &text);
    strv_split(&pids, buf_text(&text), "\n");
    STRV_EACH (pid, &pids)
        if (is_stranger(strtol(pid, NULL, 10), first))
            return false;
    AUTO_FD leaf = dir_make(dir, "supervisor", 0755);
    STRV_EACH (pid, &pids)
        if (file_set(leaf, "cgroup.procs", pid) < 0 && errno != ESRCH)
            return false;
    return true;
}

static int use_own(void)
{
    AUTO_FD own = open_own("");

    /* The launcher runs git meanwhile, which may start after the list was read, or be exiting. */
    for (int round = 0; own >= 0 && round < STEP_ASIDE_ROUNDS; round++) {
        if (enable_controllers(own))
            return fd_take(&own);
        if (errno != EBUSY || !step_aside(own))
            break;
        if (round > 0)
            usleep(5000);
    }
    return -1;
}

/*
 * Whether systemd decides which controllers `path` passes down. It would turn off those that none
 * of its own units needs at its next reload, and so lift the limits of a running sandbox.
 */
static bool is_kept_by_systemd(const char *path)
{
    AUTO_FREE char *above = path_parent(path);
    struct stat st, above_st;

    if (!text_ends(path, ".slice") && !text_ends(path, ".scope") && !text_ends(path, ".service"))
        return false;
    /* Since version 251 it marks what it has delegated. Before, only a change of owner shows it. */
    return getxattr(path, "user.delegate", NULL, 0) < 0 && stat(path, &st) == 0 &&
           stat(above, &above_st) == 0 && st.st_uid == above_st.st_uid;
}

/* A sandbox beside the caller's cgroup would be free of the limits that someone put on that. */
static bool is_limited(const char *path)
{
    static const char *const files[] = {"memory.max", "memory.high", "cpu.max"};
    AUTO_FD dir = dir_open(path);

    for (size_t i = 0; i < COUNT(files); i++) {
        AUTO_BUF text = {0};

        if (file_read(dir, files[i], 4 * KIB, &text) == 0 && !text_starts(buf_text(&text), "max"))
            return true;
    }
    return false;
}

/* A shell's cgroup has processes, but the one above it may be the user's too. */
static int use_parent(const char *own, bool needs_cpu)
{
    AUTO_FREE char *path = path_parent(own);
    AUTO_FD parent = geteuid() != 0 && access(path, W_OK) == 0 ? dir_open(path) : -1;
    AUTO_BUF text = {0};

    if (parent < 0)
        return -1;
    if (!is_kept_by_systemd(path))
        return enable_controllers(parent) ? fd_take(&parent) : -1;
    /* systemd keeps these two on for its own accounting, and a scope takes long to get. */
    file_read(parent, "cgroup.subtree_control", 4 * KIB, &text);
    bool enough =
        !needs_cpu && strstr(buf_text(&text), "memory") && strstr(buf_text(&text), "pids");
    return enough ? fd_take(&parent) : -1;
}

static int use_new_scope(void)
{
    bool system = geteuid() == 0;
    AUTO_FREE char *runtime = text_format("XDG_RUNTIME_DIR=/run/user/%u", geteuid());
    AUTO_FREE char *bus = text_format("/run/user/%u/bus", geteuid());
    AUTO_FREE char *unit = text_format("berm-%d.scope", getpid());
    AUTO_FREE char *pid = text_format("%d", getpid());
    struct program call = {
        .argv = WORDS("busctl", system ? "--system" : "--user", "--timeout=3", "call",
                      "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
                      "org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))",
                      unit, "fail", "3", "PIDs", "au", "1", pid, "Delegate", "b", "true",
                      "CollectMode", "s", "inactive-or-failed", "0"),
        .env = WORDS(runtime),
    };
    struct error ignored;

    if (!file_exists(AT_FDCWD, system ? "/run/systemd/system" : bus) ||
        process_capture(call, NULL, NULL, &ignored) != 0)
        return -1;
    /* The call only queues the move. */
    for (int64_t deadline = clock_steady() + 2 * NS_PER_SECOND; clock_steady() < deadline;) {
        AUTO_FREE char *path = own_path("");

        if (path && text_ends(path, unit))
            return use_own();
        usleep(500);
    }
    return -1;
}

int delegation_find_unified(bool needs_cpu)
{
    if (!file_exists(AT_FDCWD, CGROUP_ROOT "/cgroup.controllers"))
        return -1;
    AUTO_FREE char *own = own_path("");
    if (!own)
        return -1;
    int dir = is_kept_by_systemd(own) ? -1 : use_own();
    if (dir >= 0 || is_limited(own))
        return dir;
    dir = use_parent(own, needs_cpu);
    return dir >= 0 ? dir : use_new_scope();
}
