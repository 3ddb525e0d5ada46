/* The limits that the host cannot hold from outside: a machine's all, and gVisor's of processes. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/dir.h"
#include "base/text.h"
#include "guest/agent.h"

#define CPU_PERIOD 100000

/* At its limit the kernel drops the programs' own pages and reads them again, for minutes. So it
 * gets this much more, and the agent strikes at the limit itself. */
#define CACHE_ROOM (24 * MIB)

/* What a login has on most systems. */
#define FILES_SOFT 1024
#define FILES_HARD 524288

/* No limit is written too, since a rehearsal may have left one. */
static int set(int cgroup, const char *file, uint64_t value)
{
    AUTO_FREE char *text = text_format("%llu", (unsigned long long)value);

    return file_set(cgroup, file, value ? text : "max");
}

int limits_open(struct agent *agent, struct error *err)
{
    AUTO_FD top = dir_open("/sys/fs/cgroup");

    agent->cgroup = dir_make(top, "sandbox", 0700);
    if (agent->cgroup < 0)
        return FAIL_ERRNO(err, "cannot make the guest's cgroup");
    agent->events[false] = file_open_beneath(agent->cgroup, "pids.events", O_RDONLY, 0);
    agent->events[true] = file_open_beneath(agent->cgroup, "memory.events", O_RDONLY, 0);
    return 0;
}

int limits_prepare(struct agent *agent, struct error *err)
{
    const struct guest_setup *setup = &agent->setup;
    struct rlimit files = {FILES_HARD, FILES_HARD};

    if (setrlimit(RLIMIT_NOFILE, &files) < 0)
        fd_raise_limit();
    if (!agent->is_machine)
        return 0;
    /* Init is one task more. Whole CPUs are held by the machine's shape. */
    if (set(agent->cgroup, "memory.max", setup->memory + CACHE_ROOM) < 0 ||
        set(agent->cgroup, "pids.max", setup->tasks ? setup->tasks + 1 : 0) < 0 ||
        set(agent->cgroup, "cpu.max", setup->cpus * CPU_PERIOD / 1000) < 0)
        return FAIL_ERRNO(err, "cannot set the guest's limits");
    return 0;
}

int limits_enter(const struct agent *agent, struct error *err)
{
    /* gVisor counts by user: init, and with one id the agent too. */
    rlim_t tasks = agent->setup.tasks + (agent->setup.many_ids ? 1 : 2);
    struct rlimit files = {0};

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = LESSER(files.rlim_max, FILES_SOFT);
    if (setrlimit(RLIMIT_NOFILE, &files) < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){0}) < 0 ||
        (agent->is_machine    ? file_set(agent->cgroup, "cgroup.procs", "0")
         : agent->setup.tasks ? setrlimit(RLIMIT_NPROC, &(struct rlimit){tasks, tasks})
                              : 0) < 0)
        return FAIL_ERRNO(err, "cannot set the guest's limits");
    return 0;
}

static uint64_t field_of(int file, const char *label)
{
    char text[1024] = "";
    const char *found = pread(file, text, sizeof(text) - 1, 0) > 0 ? strstr(text, label) : NULL;

    return found ? strtoull(found + strlen(label), NULL, 10) : 0;
}

static bool is_out_of_memory(const struct agent *agent)
{
    if (field_of(agent->events[true], "\nmax ") == 0)
        return false;
    AUTO_FD stat = file_open_beneath(agent->cgroup, "memory.stat", O_RDONLY, 0);
    return field_of(agent->events[true], "\noom_kill ") > 0 ||
           field_of(stat, "anon ") + field_of(stat, "\nshmem ") > agent->setup.memory;
}

void limits_report(struct agent *agent)
{
    bool crowded = agent->setup.tasks && agent->tracer.tasks >= agent->setup.tasks;
    const bool reached[] = {agent->is_machine ? field_of(agent->events[false], "max ") > 0
                                              : crowded,
                            agent->is_machine && is_out_of_memory(agent)};

    for (size_t which = 0; which < COUNT(reached); which++) {
        if (reached[which] && !agent->struck[which])
            tunnel_send_number(&agent->tunnel, MSG_STRUCK, 0, which);
        agent->struck[which] |= reached[which];
    }
}
