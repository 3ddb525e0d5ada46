#include "limits/cgroup.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/units.h"
#include "limits/delegation.h"

#define NAME_PREFIX "berm-"

/* The kernel's default period is 100 ms, so a thousandth of a CPU is 100 microseconds of it. */
#define QUOTA_PER_THOUSANDTH 100

static const struct controller_files {
    const char *name;
    const char *limit[2]; /* in versions 1 and 2 */
    const char *events[2];
    const char *event;
} controllers[CONTROL_COUNT] = {
    [CONTROL_MEMORY] = {"memory",
                        {"memory.limit_in_bytes", "memory.max"},
                        {"memory.oom_control", "memory.events"},
                        "oom_kill "},
    [CONTROL_TASKS] = {"pids", {"pids.max", "pids.max"}, {"pids.events", "pids.events"}, "max "},
    [CONTROL_CPU] = {"cpu",
                     {"cpu.cfs_quota_us", "cpu.max"},
                     {"cpu.stat", "cpu.stat"},
                     "nr_throttled "},
};

static int set_limit(int dir, int version, enum controller controller, uint64_t limit)
{
    char value[24];

    if (controller == CONTROL_CPU)
        limit *= QUOTA_PER_THOUSANDTH;
    snprintf(value, sizeof(value), "%llu", (unsigned long long)limit);
    TRY(file_set(dir, controllers[controller].limit[version - 1], value));
    if (controller != CONTROL_MEMORY)
        return 0;
    /* Swap would be a way round the limit. These files are missing where it is not accounted. */
    if (version == 1) {
        file_set(dir, "memory.memsw.limit_in_bytes", value);
        file_set(dir, "memory.swappiness", "0");
    } else {
        file_set(dir, "memory.swap.max", "0");
    }
    return 0;
}

void cgroup_create(struct cgroup *cgroup, const uint64_t limits[CONTROL_COUNT])
{
    AUTO_FD unified = delegation_find_unified(limits[CONTROL_CPU] > 0);
    int version = unified >= 0 ? 2 : 1;

    snprintf(cgroup->name, sizeof(cgroup->name), NAME_PREFIX "%d-%llx", getpid(),
             (unsigned long long)clock_steady() & 0xffffffff);
    for (enum controller i = 0; i < CONTROL_COUNT; i++) {
        if (limits[i] == 0)
            continue;
        cgroup->parents[i] =
            unified >= 0 ? fd_copy(unified) : delegation_find_legacy(controllers[i].name);
        AUTO_FD dir =
            cgroup->parents[i] < 0 ? -1 : dir_make(cgroup->parents[i], cgroup->name, 0755);
        if (dir >= 0 && set_limit(dir, version, i, limits[i]) == 0) {
            cgroup->dirs[i] = fd_take(&dir);
            cgroup->version = version;
        }
    }
}

bool cgroup_struck(const struct cgroup *cgroup, enum controller controller)
{
    const struct controller_files *files = &controllers[controller];
    AUTO_BUF text = {0};

    return cgroup_holds(cgroup, controller) &&
           file_read(cgroup->dirs[controller], files->events[cgroup->version - 1], 16 * KIB,
                     &text) == 0 &&
           proc_field(buf_text(&text), files->event) > 0;
}

static void remove_abandoned(int parent)
{
    AUTO_STRV names = {0};

    dir_list(parent, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        char *end = NULL;
        long pid =
            text_starts(name, NAME_PREFIX) ? strtol(name + strlen(NAME_PREFIX), &end, 10) : 0;

        if (pid > 0 && *end == '-' && kill((pid_t)pid, 0) < 0 && errno == ESRCH)
            unlinkat(parent, name, AT_REMOVEDIR);
    }
}

void cgroup_destroy(struct cgroup *cgroup)
{
    for (enum controller i = 0; i < CONTROL_COUNT; i++) {
        fd_close(&cgroup->dirs[i]);
        if (cgroup->parents[i] >= 0 &&
            unlinkat(cgroup->parents[i], cgroup->name, AT_REMOVEDIR) == 0)
            remove_abandoned(cgroup->parents[i]);
        fd_close(&cgroup->parents[i]);
    }
    cgroup->version = 0;
}
