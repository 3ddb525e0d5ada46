/* Hard limits, where the host lets this user make a cgroup. */
#pragma once

#include "base/error.h"

enum controller {
    CONTROL_MEMORY,
    CONTROL_TASKS,
    CONTROL_CPU,
    CONTROL_COUNT
};

struct cgroup {
    int version; /* 1 or 2, or 0 if it holds no limit at all */
    char name[32];
    int parents[CONTROL_COUNT];
    int dirs[CONTROL_COUNT]; /* -1 where this limit is not held; one directory in version 2 */
};

#define CGROUP_INIT                                                                                \
    {                                                                                              \
        .parents = {-1, -1, -1}, .dirs = { -1, -1, -1 }                                            \
    }
#define AUTO_CGROUP AUTO(cgroup_destroy) struct cgroup

/*
 * Makes a cgroup that holds as many of `limits` as the host allows: bytes, tasks and thousandths of
 * a CPU, with 0 for none. It may move berm's processes within their own cgroup, or the
 * caller into a new systemd scope.
 */
void cgroup_create(struct cgroup *cgroup, const uint64_t limits[CONTROL_COUNT]);

static inline bool cgroup_holds(const struct cgroup *cgroup, enum controller controller)
{
    return cgroup->dirs[controller] >= 0;
}

/* Whether the limit has killed, refused or throttled anything. */
bool cgroup_struck(const struct cgroup *cgroup, enum controller controller);

/* Removes it, and any that a killed supervisor left beside it. It must be empty. */
void cgroup_destroy(struct cgroup *cgroup);
