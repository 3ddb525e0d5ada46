/*
 * Starting berm-machine, as `berm-machine ERRAND STATE MEMORY CPUS`. Its standard input is its
 * channel, on which it answers with MSG_READY or MSG_FAILED. With a machine, MSG_READY has these
 * descriptors: the tunnel, the port for files, /proc, and the saved nodes of its share, if any.
 */
#pragma once

#include "machine/machine.h"

#define ERRAND_BUILD "build"     /* put the guest into the cache */
#define ERRAND_RESTORE "restore" /* hold a machine from the cache */
#define ERRAND_RESUME "resume"   /* hold the saved machine that is its standard output */
#define ERRAND_BOOT "boot"       /* hold a machine that is booted afresh */
#define ERRAND_SPARE "spare"     /* wait in the pool, if it has room. This one has no channel. */

/*
 * Returns the channel, at the end of a build and at once for the rest, which detach themselves.
 * `saved` may be -1.
 */
int errand_start(const char *errand, const char *state, struct machine_shape shape, int saved,
                 struct error *err);

/* Waits for the answer. `machine` is NULL after a build, and else gets a copy of the channel. */
int errand_await(int channel, struct machine *machine, struct error *err);
