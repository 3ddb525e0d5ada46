/* The fall-back where no overlay can serve: the sandbox's layer starts as a whole private copy. */
#pragma once

#include "sandbox/layout.h"

/* Why the state directory cannot hold an overlay's upper layer, or NULL if it can. */
const char *copy_needed_for_state(const struct state *state);

/* Copies the workspace into the sandbox's layer, as the plan's masks would show it. */
int copy_workspace(const struct layout *layout, struct error *err);
