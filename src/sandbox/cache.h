/* Answers that take a run of a program to get, kept for as long as the files they came from are
 * untouched. */
#pragma once

#include "base/buf.h"
#include "base/strv.h"
#include "sandbox/state.h"

/* The topic for which any change of a file counts, and not only one of its modification time. */
#define CACHE_CHECKSUM "checksum"

/* `question` is all that the answer depends on besides files. One answer is kept for each topic and
 * `subject`, which is a path. */
bool cache_get(const struct state *state, const char *subject, const char *topic,
               const char *question, struct strv *answer);

/* `asked` is the time from before the files were read. They need not exist. */
void cache_put(const struct state *state, const char *subject, const char *topic,
               const char *question, int64_t asked, const struct strv *files,
               const struct strv *answer);
