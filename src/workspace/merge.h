/* Merges one path three ways: the base, the sandbox's version and the host's. */
#pragma once

#include "workspace/changes.h"
#include "workspace/transition.h"

enum merge_direction {
    INTO_HOST,
    INTO_SANDBOX
};

/*
 * Adds to `transition` the step that brings the other side's change to this one, if any is needed,
 * or a conflict. With `markers`, text that conflicts is written with git's conflict markers, and
 * its path is added there.
 */
int merge_change(const struct branch *branch, struct change *change, enum merge_direction direction,
                 struct strv *markers, struct transition *transition, struct error *err);
