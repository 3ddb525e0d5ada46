#include "sandbox/watchdog.h"

#include <sched.h>
#include <sys/resource.h>

#include "base/dir.h"
#include "base/text.h"

#define CLOSE_INTERVAL (20 * NS_PER_MS)
#define LOOSE_INTERVAL (250 * NS_PER_MS)

static const enum key_id controlled[CONTROL_COUNT] = {
    [CONTROL_MEMORY] = KEY_MEMORY, [CONTROL_TASKS] = KEY_PROCESSES, [CONTROL_CPU] = KEY_CPUS};

/* As the host is to hold it. */
static uint64_t limit_of(const struct watchdog *watchdog, enum key_id id)
{
    uint64_t limit = policy_number(watchdog->policy, id);

    return limit && watchdog->tier->host_limit ? watchdog->tier->host_limit(id, limit) : limit;
}

static bool is_chosen(const struct watchdog *watchdog, enum key_id id)
{
    return watchdog->policy->chosen[id] && limit_of(watchdog, id) > 0;
}

static bool is_watched(const struct watchdog *watchdog, enum controller controller)
{
    return limit_of(watchdog, controlled[controller]) > 0 &&
           !cgroup_holds(&watchdog->cgroup, controller);
}

static int check_enforcement(struct watchdog *watchdog, struct error *err)
{
    bool hard = policy_number(watchdog->policy, KEY_ENFORCE) == REQUIRED;
    AUTO_STRV soft = {0};

    for (enum controller i = 0; i < CONTROL_COUNT; i++)
        if (is_watched(watchdog, i) && (hard || is_chosen(watchdog, controlled[i])))
            strv_add(&soft, policy_keys[controlled[i]].name);
    AUTO_FREE char *names = strv_join(&soft, ", ");
    if (soft.count > 0 && hard) {
        error_set(err, 0, "the policy asks for hard limits, and you cannot make a cgroup for %s",
                  names);
        error_hint(err, "`berm doctor` says how to get one; to make do with a watchdog,");
        return HINT(
            err,
            "pass --enforce best-effort or put `limits: {enforce: best-effort}` in your policy");
    }
    if (soft.count > 0)
        strv_printf(&watchdog->notices,
                    "no cgroup for %s: held by rlimits and a watchdog, which can overshoot", names);
    return 0;
}

int watchdog_prepare(struct watchdog *watchdog, struct jail_plan *plan, struct error *err)
{
    uint64_t processes = limit_of(watchdog, KEY_PROCESSES);
    uint64_t cpus = limit_of(watchdog, KEY_CPUS);
    /* Init is one task more. */
    const uint64_t limits[CONTROL_COUNT] = {limit_of(watchdog, KEY_MEMORY),
                                            processes ? processes + 1 : 0, cpus};

    cgroup_create(&watchdog->cgroup, limits);
    TRY(check_enforcement(watchdog, err));
    if (is_watched(watchdog, CONTROL_TASKS))
        plan->max_tasks = limits[CONTROL_TASKS];
    if (is_watched(watchdog, CONTROL_CPU))
        plan->pinned_cpus = (unsigned)LESSER((cpus + 999) / 1000, CPU_SETSIZE);
    /* Not by default, since some runtimes map huge sparse files. It must leave room to strike. */
    if (is_chosen(watchdog, KEY_DISK) && policy_list(watchdog->policy, KEY_WRITE)->count == 0)
        plan->max_file_size = limit_of(watchdog, KEY_DISK) + 64 * KIB;
    return 0;
}

int watchdog_cgroup(const struct watchdog *watchdog, struct jail_cgroup *join, struct error *err)
{
    const struct cgroup *cgroup = &watchdog->cgroup;

    *join = (struct jail_cgroup){.unified = -1};
    for (enum controller i = 0; i < CONTROL_COUNT; i++) {
        if (!cgroup_holds(cgroup, i))
            continue;
        if (cgroup->version == 2)
            join->unified = cgroup->dirs[i];
        else if ((join->tasks[join->tasks_count++] =
                      file_open_beneath(cgroup->dirs[i], "tasks", O_WRONLY, 0)) < 0)
            return FAIL_ERRNO(err, "cannot open the sandbox's cgroup");
    }
    return 0;
}

static int64_t interval(const struct watchdog *watchdog)
{
    for (enum controller i = 0; i < CONTROL_COUNT; i++)
        if (is_watched(watchdog, i) && is_chosen(watchdog, controlled[i]))
            return CLOSE_INTERVAL;
    return is_chosen(watchdog, KEY_DISK) ? CLOSE_INTERVAL : LOOSE_INTERVAL;
}

int64_t watchdog_duration(const struct watchdog *watchdog, enum key_id id)
{
    return (int64_t)LESSER(policy_number(watchdog->policy, id),
                           (uint64_t)INT64_MAX / NS_PER_MS / 2) *
           NS_PER_MS;
}

static int64_t deadline(const struct watchdog *watchdog)
{
    int64_t time = watchdog_duration(watchdog, KEY_TIME);

    return time ? watchdog->started + time : INT64_MAX;
}

/* Others can free space as fast as the sandbox takes it, so it is also counted now and then. */
static int64_t disk_period(const struct watchdog *watchdog)
{
    return (is_chosen(watchdog, KEY_DISK) ? 2 : 120) * NS_PER_SECOND;
}

void watchdog_start(struct watchdog *watchdog)
{
    watchdog->started = watchdog->cpu_looked = clock_steady();
    watchdog->next_look = LESSER(watchdog->started + interval(watchdog), deadline(watchdog));
    watchdog->disk_free_then = usage_free_disk(watchdog->sandbox->dir);
    watchdog->disk_due = watchdog->started + disk_period(watchdog);
}

void watchdog_sleep(struct watchdog *watchdog)
{
    watchdog->dozing = watchdog->tier->kind == TIER_KIND_GUEST;
    if (!watchdog->dozing)
        watchdog->next_look = watchdog->status ? INT64_MAX : deadline(watchdog);
}

void watchdog_wake(struct watchdog *watchdog)
{
    watchdog->dozing = false;
    watchdog->next_look = LESSER(watchdog->next_look, clock_steady() + interval(watchdog));
}

static void strike(struct watchdog *watchdog, enum key_id id, int status, const char *effect)
{
    const struct key *key = &policy_keys[id];

    if (watchdog->reported[id] || watchdog->status)
        return;
    watchdog->reported[id] = true;
    watchdog->status = status;
    strv_printf(&watchdog->notices, "the %s limit of %s was reached (%s, from %s): %s",
                id == KEY_CPUS        ? "CPU"
                : id == KEY_PROCESSES ? "process"
                                      : key->flag,
                policy_format_number(id, policy_number(watchdog->policy, id)).text, key->name,
                watchdog->policy->settings[id].origin, effect);
}

void watchdog_strike(struct watchdog *watchdog, enum key_id id)
{
    if (id == KEY_MEMORY)
        strike(watchdog, id, EXIT_KILLED, "the sandbox was killed");
    else
        strike(watchdog, id, 0, "no more can start");
}

void watchdog_measure(const struct jail *jail, struct usage *usage)
{
    int proc = jail->beside >= 0 ? jail->beside : jail->proc;

    usage_measure(&(struct usage_source){proc, jail->root, jail->shm}, 0, usage);
}

static void watch_cpu(struct watchdog *watchdog, const struct usage *usage, int64_t now)
{
    int64_t share = (int64_t)LESSER(limit_of(watchdog, KEY_CPUS), 1000000);
    int64_t elapsed = now - watchdog->cpu_looked;
    int64_t used = GREATER(usage->cpu_time - watchdog->cpu_time, 0);

    watchdog->cpu_time = usage->cpu_time;
    watchdog->cpu_looked = now;
    /* Pinning holds whole CPUs. A fraction is held by stopping everything until the debt is paid.
     */
    watchdog->cpu_debt =
        GREATER(watchdog->cpu_debt + used - elapsed / 1000 * share, -50 * NS_PER_MS);
    watchdog->throttled = share % 1000 != 0 && watchdog->cpu_debt > 0;
    /* On a busy machine, a short interval can pass without a whole tick for the sandbox. */
    bool crowded = (int64_t)usage->runnable * 1000 > share;
    watchdog->cpu_busy = crowded ? watchdog->cpu_busy + (used > 0 ? elapsed : 0) : 0;
    if (watchdog->throttled || watchdog->cpu_busy > 200 * NS_PER_MS)
        strike(watchdog, KEY_CPUS, 0, "the sandbox is being slowed");
}

static void watch_tree(struct watchdog *watchdog, const struct jail *jail, int64_t now,
                       bool with_disk)
{
    struct usage_source source = {jail->proc, jail->root, jail->shm};
    uint64_t memory = is_watched(watchdog, CONTROL_MEMORY) ? limit_of(watchdog, KEY_MEMORY) : 0;
    uint64_t processes =
        is_watched(watchdog, CONTROL_TASKS) ? limit_of(watchdog, KEY_PROCESSES) : 0;
    struct usage usage;

    if (!memory && !processes && !is_watched(watchdog, CONTROL_CPU) && !with_disk)
        return;
    usage_measure(&source, memory, &usage);
    watchdog->disk_unlinked = usage.unlinked;
    if (memory && usage.memory > memory)
        watchdog_strike(watchdog, KEY_MEMORY);
    /* The kernel lets root fork past its resource limit. */
    if (processes && usage.tasks > processes + 1)
        strike(watchdog, KEY_PROCESSES, EXIT_KILLED, "the sandbox was killed");
    /* A program often ends when its fork fails, and so leaves the count one short. */
    else if (processes && usage.tasks >= processes + (processes < 4))
        watchdog_strike(watchdog, KEY_PROCESSES);
    if (is_watched(watchdog, CONTROL_CPU))
        watch_cpu(watchdog, &usage, now);
}

/* Counting is slow, so it waits until the file system has lost enough space to make it matter. */
static bool disk_needs_count(const struct watchdog *watchdog, int64_t now)
{
    uint64_t limit = limit_of(watchdog, KEY_DISK);

    if (limit == 0 || watchdog->disk_asked || now < watchdog->disk_next)
        return false;
    uint64_t free_now = usage_free_disk(watchdog->sandbox->dir);
    uint64_t growth = watchdog->disk_free_then - LESSER(free_now, watchdog->disk_free_then);
    return now >= watchdog->disk_due || watchdog->disk_used + growth > limit;
}

/* With that of the children which have ended, since a look may take one. */
static int64_t own_cpu_time(void)
{
    struct rusage children = {0};
    struct timespec own = {0};

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own);
    getrusage(RUSAGE_CHILDREN, &children);
    return clock_from_timespec(own) +
           (children.ru_utime.tv_sec + children.ru_stime.tv_sec) * NS_PER_SECOND +
           (children.ru_utime.tv_usec + children.ru_stime.tv_usec) * 1000;
}

void watchdog_look(struct watchdog *watchdog, const struct jail *jail, bool last)
{
    int64_t now = clock_steady();
    int64_t spent_before = own_cpu_time();
    bool count_disk = last ? is_chosen(watchdog, KEY_DISK) : disk_needs_count(watchdog, now);

    if (cgroup_struck(&watchdog->cgroup, CONTROL_MEMORY))
        watchdog_strike(watchdog, KEY_MEMORY);
    if (cgroup_struck(&watchdog->cgroup, CONTROL_TASKS))
        watchdog_strike(watchdog, KEY_PROCESSES);
    if (cgroup_struck(&watchdog->cgroup, CONTROL_CPU))
        strike(watchdog, KEY_CPUS, 0, "the sandbox is being slowed");
    if (!last || interval(watchdog) == CLOSE_INTERVAL)
        watch_tree(watchdog, jail, now, count_disk);
    if (!last && now >= deadline(watchdog))
        strike(watchdog, KEY_TIME, EXIT_TIME_LIMIT, "the sandbox was stopped");
    if (count_disk) {
        watchdog->wants_disk_count = true;
        watchdog->disk_asked = now;
        watchdog->disk_free_asked = usage_free_disk(watchdog->sandbox->dir);
    }
    /* Looking must stay a small share of the machine, however many processes there are. Time spent
     * waiting for a CPU does not count, or a busy machine would loosen the limits. */
    int64_t after = clock_steady();
    int64_t least = watchdog->dozing ? NS_PER_SECOND : interval(watchdog);
    int64_t pause = GREATER(least, LESSER(10 * (own_cpu_time() - spent_before), NS_PER_SECOND));
    watchdog->next_look = watchdog->status ? INT64_MAX : LESSER(after + pause, deadline(watchdog));
}

uint64_t watchdog_count_disk(const struct sandbox *sandbox)
{
    AUTO_FD layer = dir_open_beneath(sandbox->dir, SANDBOX_LAYER);
    uint64_t bytes;

    return usage_of_tree(layer, &bytes) < 0 ? UINT64_MAX : bytes;
}

void watchdog_disk_counted(struct watchdog *watchdog, uint64_t bytes)
{
    int64_t now = clock_steady();
    uint64_t free_now = watchdog->disk_free_asked;

    /* For a tree too deep to count, all the space that the file system has lost is put down to it.
     */
    if (bytes == UINT64_MAX)
        watchdog->disk_used +=
            watchdog->disk_free_then - LESSER(free_now, watchdog->disk_free_then);
    else
        watchdog->disk_used = bytes + watchdog->disk_unlinked;
    watchdog->disk_free_then = free_now;
    watchdog->disk_next = now + 3 * (now - watchdog->disk_asked);
    watchdog->disk_due = now + GREATER(disk_period(watchdog), 50 * (now - watchdog->disk_asked));
    watchdog->disk_asked = 0;
    if (watchdog->disk_used > limit_of(watchdog, KEY_DISK))
        strike(watchdog, KEY_DISK, EXIT_KILLED, "the sandbox was killed");
}

void watchdog_free(struct watchdog *watchdog)
{
    cgroup_destroy(&watchdog->cgroup);
    strv_free(&watchdog->notices);
}
