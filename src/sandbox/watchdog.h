/*
 * Holds a sandbox to its limits. A cgroup holds those that it can. The rest are held by resource
 * limits and by looking at the whole process tree at short intervals, which can overshoot.
 */
#pragma once

#include "limits/cgroup.h"
#include "limits/usage.h"
#include "sandbox/sandbox.h"
#include "tiers/tier.h"

#define EXIT_TIME_LIMIT 124
#define EXIT_KILLED 137

struct watchdog {
    const struct policy *policy;
    const struct tier *tier;
    const struct sandbox *sandbox;
    struct cgroup cgroup;
    int64_t started, next_look;
    bool dozing; /* over a guest that says it has no process */
    bool reported[KEY_COUNT];
    struct strv notices; /* for the supervisor to pass on and clear */
    int status;          /* not 0 once a limit has ended the sandbox */

    bool throttled;
    int64_t cpu_time, cpu_looked, cpu_debt, cpu_busy;

    bool wants_disk_count; /* the supervisor answers with watchdog_disk_counted */
    uint64_t disk_used, disk_unlinked, disk_free_then, disk_free_asked;
    int64_t disk_asked, disk_next, disk_due;
};

/* A duration of the policy in nanoseconds, which cannot overflow when added to a clock. 0 is none.
 */
int64_t watchdog_duration(const struct watchdog *watchdog, enum key_id id);
/* Makes the cgroup, and puts in the plan what the jail is to set for itself. */
int watchdog_prepare(struct watchdog *watchdog, struct jail_plan *plan, struct error *err);

/* Where the jail's first process joins. The caller closes `tasks`. */
int watchdog_cgroup(const struct watchdog *watchdog, struct jail_cgroup *join, struct error *err);

void watchdog_start(struct watchdog *watchdog);

/* Call it when `next_look` has come, and with `last` once more before the processes are killed. */
void watchdog_look(struct watchdog *watchdog, const struct jail *jail, bool last);

/* For the limit of memory or of processes, once whoever holds it has found it reached. */
void watchdog_strike(struct watchdog *watchdog, enum key_id id);

/* What the commands use, for people and detectors. */
void watchdog_measure(const struct jail *jail, struct usage *usage);

/* While no process is there, only the time limit needs a look. A guest's word for that only
 * makes the looks rarer. */
void watchdog_sleep(struct watchdog *watchdog);
void watchdog_wake(struct watchdog *watchdog);

/* Counts the sandbox's disk space. It can take long. Returns UINT64_MAX if it cannot tell. */
uint64_t watchdog_count_disk(const struct sandbox *sandbox);
void watchdog_disk_counted(struct watchdog *watchdog, uint64_t bytes);

void watchdog_free(struct watchdog *watchdog);
