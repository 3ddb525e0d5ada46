/* The host's side of the port for files, until a sandbox has the machine; see wire/machine.h. */
#pragma once

#include "share/share.h"

/* Waits, for a limited time, until the guest has booted. */
int readiness_await(int files, struct error *err);

/* Has the guest practise for its first command, on the files of `share`. */
int readiness_rehearse(int files, struct share *share, struct error *err);
