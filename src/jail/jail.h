/*
 * Starts a jail: new namespaces, the plan's root, no capabilities, Landlock and seccomp, and init
 * as its first process. Commands are started afterwards, by asking init over the channel.
 */
#pragma once

#include "base/error.h"
#include "jail/plan.h"

/* Where the first process is to be accounted. */
struct jail_cgroup {
    int unified;  /* a cgroup v2 directory, or -1 */
    int tasks[4]; /* "tasks" files of cgroup v1 */
    size_t tasks_count;
};

struct jail {
    pid_t pid; /* of init, or 0 */
    int channel;
    int root;   /* the jail's root directory, or that of its plan's `inner` */
    int proc;   /* its /proc */
    int beside; /* that of another jail, if its commands run there; else -1 */
    int shm;    /* its /proc/sysvipc/shm, or -1 */
    int listener;
    int resolver;          /* or -1 */
    int view, branches[2]; /* as in struct jail_root */
    bool branch_failed;    /* it failed because no overlay could serve a MOUNT_BRANCH */
};

#define JAIL_INIT                                                                                  \
    {                                                                                              \
        .channel = -1, .root = -1, .proc = -1, .beside = -1, .shm = -1, .listener = -1,            \
        .resolver = -1, .view = -1, .branches = {                                                  \
            -1,                                                                                    \
            -1                                                                                     \
        }                                                                                          \
    }
#define AUTO_JAIL AUTO(jail_end) struct jail

/* `cgroup` may be NULL. The jail dies with the calling process. */
int jail_start(const struct jail_plan *plan, const struct jail_cgroup *cgroup, struct jail *jail,
               struct error *err);

/* Kills everything in it, and returns when all is gone. */
void jail_end(struct jail *jail);

/* Whether this process can make the namespaces that a jail needs, and mount in them. */
int jail_probe(struct error *err);
