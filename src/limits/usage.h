/* Measures what a jail uses, from outside, for the limits that no cgroup holds. */
#pragma once

#include "base/error.h"

/* The jail's own /proc, root directory and /proc/sysvipc/shm. */
struct usage_source {
    int proc, root, shm;
};

struct usage {
    uint64_t memory;   /* private and shared memory, /tmp, /dev/shm, memfds and System V segments */
    uint64_t tasks;    /* with init */
    uint64_t runnable; /* tasks that want a CPU at this moment */
    int64_t cpu_time;  /* nanoseconds so far */
    uint64_t unlinked; /* disk space of files that are deleted and still open */
};

/*
 * Counting shared pages once each is slow, so memory is first overestimated. It is counted exactly
 * only if that estimate is above `memory_limit`.
 */
void usage_measure(const struct usage_source *source, uint64_t memory_limit, struct usage *usage);

/* The disk space below `dir`. Fails if some of it cannot be entered, leaving what it could count.
 */
int usage_of_tree(int dir, uint64_t *bytes);

uint64_t usage_free_disk(int dir);
