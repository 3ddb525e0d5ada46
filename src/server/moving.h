/* What a worker keeps in a cluster's shared store, so that another worker can take it over. */
#pragma once

#include "server/lease.h"

/* Checks that the store at `url` answers, and sets `server->store`. */
int moving_open(struct server *server, const char *url, struct error *err);

/*
 * Makes a stored sandbox this worker's, paused. Of two workers that try at once, one fails with
 * 409, as does any that asks for one which runs elsewhere. One that is not in the store fails with
 * 404. Owners and tokens are checked afterwards, as ever.
 */
int moving_adopt(const struct server *server, const char *id, struct error *err);

/* Stores every client's sandbox and lets go of it, once the worker takes no more requests. */
int moving_drain(const struct server *server, struct error *err);

/*
 * The rest is for the warden and E2B's routes, and also works without a store. The caller holds the
 * lease's lock. A store that is down fails with 503.
 */

/* As tenancy_pause, and then stores it. If only that fails, it stays paused on this worker. */
int moving_pause(const struct server *server, struct lease *lease, bool stops, struct error *err);

/* As tenancy_resume, once no other worker can take it. One that was drained keeps its time. */
int moving_resume(const struct server *server, struct lease *lease, int lock, int64_t timeout,
                  bool reboots, struct error *err);

/* Resumes one that only a drain has paused, since its client takes it to be running. */
int moving_rouse(const struct server *server, struct lease *lease, int lock, struct error *err);

/* As tenancy_end, and in the store too. */
int moving_end(const struct server *server, struct lease *lease, struct error *err);

/* Removes only this worker's copy. */
int moving_drop(const struct server *server, struct lease *lease, struct error *err);

/* Stores a paused sandbox or a snapshot. */
int moving_store(const struct server *server, struct lease *lease, struct error *err);

/* The same, but one that cannot move is only logged, and not tried again until it has run. */
int moving_store_or_keep(const struct server *server, struct lease *lease, struct error *err);

/* These need no lock. */

/* Whether the store says that another worker has taken this one, or that it has been deleted. */
bool moving_has_left(const struct server *server, const struct lease *lease);

/* Whether it is paused or a snapshot, and has yet to be stored. */
bool moving_is_owed(const struct server *server, const struct lease *lease);

/* Adds by their ids the leases of a key's snapshots and paused sandboxes that the store has. */
int moving_list(const struct server *server, const char *key, json_t *leases, struct error *err);

/* Reads a key's stored snapshot by NAME:TAG, or else by `id`, which may be NULL. Fails with 404. */
int moving_find_snapshot(const struct server *server, const char *key, const char *name,
                         const char *id, struct lease *lease, struct error *err);

/* Makes sure that this worker has a copy of a stored snapshot. It takes the lock itself. */
int moving_copy_snapshot(const struct server *server, const char *id, struct error *err);

/* Deletes a snapshot from the store. Workers drop their copies in their own time. */
int moving_delete_snapshot(const struct server *server, const char *id, struct error *err);
