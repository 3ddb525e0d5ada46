/*
 * Questions that the system could not answer.
 *
 * Many functions answer "no" when a call fails: no such file, no repository, no names. If the call
 * failed only for want of memory, descriptors or a working disk, acting on that could show a secret
 * or drop a change. So the calls in this folder remember such a failure, as a stream does for
 * ferror, and whatever cannot be taken back first asks doubt_check. A child starts without doubt.
 */
#pragma once

#include "base/error.h"

/* Returns `result`, that of a call about `name`. errno is left alone. */
int doubt_note(int result, const char *name);

/* Fails with the first such failure in this process. */
int doubt_check(struct error *err);
bool doubt_exists(void);

/* For work that starts over, and relies on nothing that was learnt before. */
void doubt_forget(void);
