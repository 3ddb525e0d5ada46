/*
 * The warden: time-outs, revoked keys, warm pools, and what a crash has left. It keeps a line about
 * each lease in memory, learns of changes from inotify, and leaves all that takes time to children.
 */
#pragma once

#include "server/lease.h"

enum job_kind {
    JOB_SETTLE,
    JOB_FILL,
    JOB_TIDY,
};

struct job {
    pid_t pid;
    enum job_kind kind;
    char *subject; /* a lease's id, or a pool's */
};

struct warden {
    const struct server *server;
    int turn, signals, changes;
    json_t *leases; /* by id: key, due, period */
    json_t *pools;  /* by KEY.NAME: key, name, template, used, paused_until */
    struct {
        struct job *items;
        size_t count;
    } jobs;
    int64_t next_due, round_due, layers_due, upkeep_due;
    bool ending;
};

/* `subject` is NULL for any. */
size_t warden_count_jobs(const struct warden *warden, enum job_kind kind, const char *subject);

/* Returns true in the child. */
bool warden_start_job(struct warden *warden, enum job_kind kind, const char *subject);

/* In warden_pools.c. */

/* A pool is kept filled for a while after a client's sandbox came, or could have come, from it. */
void warden_note_pool(struct warden *warden, const struct lease *lease);

/* Returns when it is next to be called, at the latest. */
int64_t warden_fill_pools(struct warden *warden, int64_t now);
void warden_note_filler(struct warden *warden, const char *id, int status);
void warden_empty_pools(const struct server *server);
