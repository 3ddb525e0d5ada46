/* Putting a guest into the cache. */
#pragma once

#include "machine/machine.h"

/* Does nothing if another process has built it meanwhile. It tells the user what takes time. */
int build_guest(const char *state, struct machine_shape shape, struct error *err);
