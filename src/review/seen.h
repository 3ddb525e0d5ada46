/* Remembers what the last diff showed, so that apply can tell if the sandbox has changed since. */
#pragma once

#include "review/review.h"

/* Records the selected changes and the commits. With `whole`, all else is forgotten. */
int seen_record(struct review *review, bool whole, struct error *err);

/* Names what has been recorded, for a reviewer who is not the only one. NULL if nothing has. */
char *seen_digest(const struct review *review);

/* Once all that a diff showed has been applied, it is as if there had been none. */
void seen_forget(const struct review *review);

/*
 * Names each selected change, and with `commits` each HEAD, that is not as it was shown. With
 * `whole`, also what was shown and is gone. Returns 0 if there has been no diff, and otherwise 1.
 */
int seen_compare(struct review *review, bool whole, bool commits, struct strv *differences,
                 struct error *err);
