/* How the sections of a manifest and of an outcome spell what they hold. See manifest.h. */
#pragma once

#include "sandbox/manifest.h"

#define ENTRIES_HASH_MARK "hash:"
#define ENTRIES_HASH_LEN 32
#define ENTRIES_REST "/and more" /* no relative path is spelled so */

/* Takes `value`. The key may be any bytes. */
void entries_set(json_t *section, const char *key, char *value);

char *entries_hash_text(const char *text);

/*
 * "file HASH", "executable HASH", "link HASH", "directory" and the like, for `path` below `root`,
 * in which no link is followed. With `absolute`, which names the same file, a large one's hash is
 * cached.
 */
char *entries_describe_file(const struct state *state, int root, const char *path,
                            const char *absolute);

/* `text` without what differs from run to run: placeholders, the workspace's and the home's path.
 */
char *entries_normalise(const struct sandbox *sandbox, const char *text);

/* The value that the command got, or NULL. */
const char *entries_variable(const struct session *session, const char *name);

/* These two are in files of their own. */
int entries_of_workspace(const struct sandbox *sandbox, const char *const *cassettes,
                         json_t *manifest, struct error *err);
int entries_of_programs(const struct sandbox *sandbox, const struct project *project,
                        const struct session *session, json_t *programs, struct error *err);
