/* Merges one path three ways: the base, the sandbox's version and the host's. */
#pragma once

#include "workspace/changes.h"
#include "workspace/transition.h"

enum merge_direction {
    INTO_HOST,
    INTO_SANDBOX
};

/*
 * A running sandbox sees the host's edits. Where its version already holds them, the host's file
 * becomes the base, so that they do not count as the sandbox's work.
 */
void merge_advance_bases(const struct branch *branch, const struct changes *changes);

/*
 * Adds to `transition` the step that brings the other side's change to this one, if any is needed,
 * or a conflict. With `markers`, text that conflicts is written with git's conflict markers, and
 * its path is added there.
 */
int merge_change(const struct branch *branch, struct change *change, enum merge_direction direction,
                 struct strv *markers, struct transition *transition, struct error *err);
