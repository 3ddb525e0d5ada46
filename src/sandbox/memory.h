/*
 * A guest's memory, with its running processes. A snapshot's layer may have it, and so has an own
 * layer that was laid out from one, until its next start. Format 1, in memory/:
 *
 *   terms           "1", a newline, and the tier's description of the guest
 *   anything else   the runtime's own files, which only a jail reads; see tunnel/setup.h
 *
 * The files of a snapshot never depend on it. Where the terms have changed, a guest starts afresh.
 */
#pragma once

#include "sandbox/sandbox.h"
#include "tiers/tier.h"

/* For the launcher. Fills in `saving`, and with `resumes` also `saved`, if that can be used. */
int memory_offer(const struct sandbox *sandbox, const struct tier *tier, bool resumes,
                 struct tier_launch *launch, struct error *err);

/* For the supervisor, once the guest has ended. */
void memory_tidy(const struct sandbox *sandbox);

/* Saves it in `layer`, if there is a guest with a process. `control` has the sandbox frozen. */
int memory_capture(const struct sandbox *sandbox, int control, int layer, struct error *err);

/* Gives one layer what another has. */
int memory_share(int from, int to, struct error *err);
