/*
 * Machines that have been restored ahead of time, each held by a berm-machine of its own:
 *
 *   pool/KEY-N         a place, which its holder keeps locked. Removing it ends the holder.
 *   pool/KEY-N.socket  there once the machine is ready; the first to connect gets it
 *
 * This is not below machines/, where a hard-linked copy would lead to another state's sockets.
 */
#pragma once

#include "machine/machine.h"

#define POOL_VARIABLE "BERM_POOL"

/* How many of each shape are to wait. */
int pool_size(unsigned *size, struct error *err);

bool pool_take(const char *state, const char *key, unsigned size, struct machine *machine);

/* Returns once those that were waiting have ended. */
void pool_drain(const char *state);

/* The rest is the holder's side. */
struct pool_place {
    int dir, lock, listener;
    int removed; /* becomes readable when the place or the state directory goes */
    char *socket;
};

#define POOL_PLACE_INIT                                                                            \
    {                                                                                              \
        -1, -1, -1, -1                                                                             \
    }
#define AUTO_POOL_PLACE AUTO(pool_leave) struct pool_place

/* Takes a free place, if there is one. */
bool pool_enter(const char *state, const char *key, unsigned size, struct pool_place *place);
int pool_listen(struct pool_place *place);

/* Returns -1 for a peer that is another user, or that is inside any sandbox. */
int pool_accept(const struct pool_place *place);

void pool_leave(struct pool_place *place);
