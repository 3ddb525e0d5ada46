/* What /proc and a cgroup's files say of processes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct proc_stat {
    char state; /* R, S, D, T and so on, or 0 if it has gone */
    pid_t parent, session;
    int64_t threads;
    int64_t cpu_time; /* in nanoseconds, with that of the children that it has waited for */
    int64_t resident; /* in bytes */
};

/* Reads NAME/stat from `dir`. All is 0 for a name that is no process or thread, or no longer. */
struct proc_stat proc_stat(int dir, const char *name);

/* The number after `key` at the start of a line, as the kernel's files have them, or 0. */
uint64_t proc_field(const char *text, const char *key);

/* False if the other end of a unix socket is another user, or is inside any sandbox. */
bool proc_peer_is_trusted(int socket);
