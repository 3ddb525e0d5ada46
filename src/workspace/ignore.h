/*
 * git's ignore rules, as the host's files have them, for a walk down the workspace.
 *
 * libgit2 is not used for this: it drops a "!name" whose rule stands in another file, and a file
 * that is wrongly taken for ignored would be left out of the review.
 */
#pragma once

#include "base/buf.h"
#include "workspace/repo.h"

struct ignore_rule {
    char *pattern;
    size_t dir_len; /* of the directory whose file it came from */
    bool negated, dirs_only, any_depth;
};

struct ignore {
    struct ignore_rule *items;
    size_t count;
    size_t global; /* the rules before this one are the user's own, and always hold */
    size_t floor;  /* those from `global` up to this one belong to an outer repository */
};

struct ignore_mark {
    size_t count, floor;
};

#define AUTO_IGNORE AUTO(ignore_free) struct ignore

/* Starts with the user's own rules, which may be NULL, and the repository's info/exclude. */
void ignore_begin(struct ignore *ignore, const struct repo *repo, const struct buf *user_rules);

/* Adds the rules of the host's directory `dir`, which is at `path`, until ignore_leave. */
struct ignore_mark ignore_enter(struct ignore *ignore, int dir, const char *path);
void ignore_leave(struct ignore *ignore, struct ignore_mark mark);

/* Judges `path` alone. What lies below an ignored directory is ignored, whatever this says. */
bool ignore_matches(const struct ignore *ignore, const char *path, bool is_dir);

void ignore_free(struct ignore *ignore);
