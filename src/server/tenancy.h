/*
 * The life of a served sandbox. Each step first writes what it is about to do in the lease, so the
 * warden can finish or undo it. A quota that is used up fails with 429.
 */
#pragma once

#include "server/terms.h"

/* How long a warm sandbox is kept, and a pool that nobody has asked. */
#define TENANCY_WARM_TIME (600 * NS_PER_SECOND)

/* These three take a lease that says what the client wants, and fill in the rest. */
int tenancy_create(const struct terms *terms, struct lease *lease, struct error *err);

/* The caller holds the lock of `from`, which is a sandbox or a snapshot. See tenancy_mark. */
int tenancy_fork(const struct terms *terms, const struct lease *from, struct lease *lease,
                 struct error *err);
int tenancy_snapshot(const struct terms *terms, const struct lease *from, struct lease *lease,
                     struct error *err);

/* Adds one to the pool. It fails if the key's terms are no longer those of that pool. */
int tenancy_warm(const struct terms *terms, const char *template, const char *pool,
                 struct error *err);

/* Ends its sandbox on request, and removes both. */
int tenancy_kill(const struct server *server, const struct lease *lease, struct error *err);

/* For all that follow, the caller holds the lease's lock. */

/* Sets the moment that forks start from, or with `keep` false only forgets the last. */
int tenancy_mark(const struct terms *terms, const struct lease *lease, int lock, bool keep,
                 struct error *err);

int tenancy_pause(const struct server *server, struct lease *lease, bool stops, struct error *err);

/* With `reboots`, its processes are ended first. */
int tenancy_resume(const struct server *server, struct lease *lease, int lock, int64_t timeout,
                   bool reboots, struct error *err);

/* Saves the lease, and puts its narrowing in force. */
int tenancy_narrow(const struct server *server, const struct lease *lease, bool durable,
                   struct error *err);

/* Starts its sandbox, unless that runs. */
int tenancy_start(const struct terms *terms, const struct lease *lease, int lock,
                  struct error *err);

/* Once it has been started, and before the lease is saved. */
void tenancy_note_boot(struct lease *lease);

/* Fails with 409 if an alert or the operator has paused it, which no client is to get around. */
int tenancy_check_free(const struct server *server, const struct lease *lease, struct error *err);

/* Brings the ledgers and the sandbox in line with the lease, after a crash. */
void tenancy_mend(const struct server *server, const struct lease *lease);

int tenancy_end(const struct server *server, struct lease *lease, struct error *err);

/* Counts it against the quota of running sandboxes, or with `stored` against the other. */
int tenancy_admit(const struct terms *terms, const char *id, bool stored, struct error *err);
