/* The host's side of the port for files, until a sandbox has the machine; see wire/machine.h. */
#pragma once

#include "base/error.h"

/* Waits, for a limited time, until the guest has booted. */
int readiness_await(int files, struct error *err);

/* Has the guest practise for its first command, on the tree below `top`. */
int readiness_rehearse(int files, int top, struct error *err);
