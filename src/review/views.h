/*
 * Plain read-only copies of a sandbox's files, for editors and diff tools. Without root, a mount
 * cannot be shown to a program that is running already, and a copy can.
 *
 * An editor obeys files in the folder that it opens. So a copy has no .git, a changed file that is
 * protected gets a name that nothing obeys, and a protected link becomes a note of its target.
 */
#pragma once

#include "review/review.h"

#define VIEW_WHOLE "view"
#define VIEW_BEFORE "compare/before"
#define VIEW_AFTER "compare/after"
#define VIEW_HELD_SUFFIX ".protected"

/* The whole workspace as the sandbox has it, without ignored and hidden files. */
int views_make_whole(struct review *review, struct error *err);

/* The selected files, as they were and as they are. */
int views_make_pair(struct review *review, struct error *err);
