/* What a worker keeps in a cluster's shared store, so that another worker can take it over. */
#pragma once

#include "server/server.h"

/* Checks that the store at `url` answers, and sets `server->store`. */
int moving_open(struct server *server, const char *url, struct error *err);

/*
 * Makes a stored sandbox this worker's, paused. Of two workers that try, one fails with 409. One
 * that is not in the store fails with 404. Owners and tokens are checked afterwards, as ever.
 */
int moving_adopt(const struct server *server, const char *id, struct error *err);

/* Stores every client's sandbox and lets go of it, once the worker takes no more requests. */
int moving_drain(const struct server *server, struct error *err);
