/*
 * What a recorded run depended on and what came of it, so that a replay can say what has drifted.
 * These are two JSON objects, each of format 1, which docs/manifest.md describes: the manifest is
 * known before the command starts, and the outcome after it has ended. Neither holds a secret.
 *
 * A run that records or replays goes like this, and any other calls nothing here:
 *
 *   launch_start       never `temporary`, since the changes must still be there to be hashed
 *   manifest_take      then manifest_compare, to report drift before the command runs
 *   attach_run
 *   outcome_take       before `after-run`, which may apply the changes; then outcome_compare
 *   outcome_discard    for --rm
 */
#pragma once

#include "base/json.h"
#include "sandbox/launch.h"

#define MANIFEST_VERSION 1
#define MANIFEST_ENTRIES_MAX 10000 /* in one section; one more entry stands for the rest */

/* `cassettes` are paths, which do not count as dirty files if they lie in the workspace. */
int manifest_take(const struct sandbox *sandbox, const struct project *project,
                  const struct session *session, const char *const *cassettes, json_t **manifest,
                  struct error *err);

int outcome_take(const struct sandbox *sandbox, const struct project *project,
                 const struct session *session, int status, json_t **outcome, struct error *err);

/* Does what `temporary` would have done, and updates `session->kept`. */
int outcome_discard(struct sandbox *sandbox, struct session *session, struct error *err);

/* These refuse what is malformed, too large or of a later version. The comparisons call them. */
int manifest_check(json_t *recorded, struct error *err);
int outcome_check(json_t *recorded, struct error *err);

/* Adds a line for each drift. All lines here hold hostile text, and are for say_more. */
int manifest_compare(json_t *recorded, json_t *present, struct strv *drift, struct error *err);

/*
 * Adds to `drift` the programs that are no longer the same, and to `differences` a line for the
 * exit status and for each path, commit or database that differs. With none, the results are
 * identical.
 */
int outcome_compare(json_t *recorded, json_t *present, struct strv *drift, struct strv *differences,
                    struct error *err);
