#include "limits/delegation.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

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

/* A cgroup passes controllers down only while it has no processes, so berm's own move aside. */
static bool step_aside(int dir)
{
    AUTO_BUF text = {0};
    AUTO_STRV pids = {0};

    file_read(dir, "cgroup.procs", 64 * KIB, &text);
    strv_split(&pids, buf_text(&text), "\n");
    STRV_EACH (pid, &pids) {
        long number = strtol(pid, NULL, 10);

        if (number != getpid() && number != getppid())
            return false;
    }
    AUTO_FD leaf = dir_make(dir, "supervisor", 0755);
    STRV_EACH (pid, &pids)
        if (file_set(leaf, "cgroup.procs", pid) < 0)
            return false;
    return true;
}

static int use_own(void)
{
    AUTO_FD own = open_own("");

    if (own >= 0 && (enable_controllers(own) || (step_aside(own) && enable_controllers(own))))
        return fd_take(&own);
    return -1;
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

/* On a desktop, the terminal's cgroup has processes, and its parent is the user's too. */
static int use_parent(const char *own)
{
    AUTO_FREE char *path = text_format("%s/..", own);
    AUTO_FD parent = geteuid() != 0 && access(path, W_OK) == 0 ? dir_open(path) : -1;

    return parent >= 0 && enable_controllers(parent) ? fd_take(&parent) : -1;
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

int delegation_find_unified(void)
{
    if (!file_exists(AT_FDCWD, CGROUP_ROOT "/cgroup.controllers"))
        return -1;
    AUTO_FREE char *own = own_path("");
    int dir = use_own();
    if (dir >= 0 || !own || is_limited(own))
        return dir;
    dir = use_parent(own);
    return dir >= 0 ? dir : use_new_scope();
}
