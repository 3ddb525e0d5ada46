/* Moving a branch of the host's repository, and its index with it, in a way that can be undone. */
#pragma once

#include "base/json.h"
#include "workspace/repo.h"

struct refmove {
    char *top; /* the work tree */
    char *ref; /* "refs/heads/main", or "HEAD" when detached */
    bool checked_out;
    char *ids[2]; /* before and after; NULL where there is no such ref */
    struct strv
        entries[2]; /* "MODE ID\tPATH" for each path of the index that changes; mode 0 removes */
};

struct refmoves {
    struct refmove *items;
    size_t count;
};

enum {
    MOVE_BEFORE,
    MOVE_AFTER
};

/* Goes to the state `to`, if the ref is in the other one. Doing it twice is harmless. */
int refmove_go(const struct refmove *move, int to, struct error *err);

/* Adds a sentence to `conflicts` if the ref or the index is no longer as the move left it. */
int refmove_check_undoable(const struct refmove *move, struct strv *conflicts, struct error *err);

/* Reads the index into sorted "PATH//MODE ID" lines. A path in conflict has no id. */
int refmove_read_index(const struct repo *repo, struct strv *index, struct error *err);

/* Whether such an index agrees with one of a move's entries. */
bool refmove_index_has(const struct strv *index, const char *entry);

/* The "MODE ID" that such an index has for `path`, or NULL. */
const char *refmove_index_entry(const struct strv *index, const char *path);

/* The commit that `ref` names, or NULL. */
char *refmove_resolve(const struct repo *repo, const char *ref);

json_t *refmoves_to_json(const struct refmoves *moves);

/* False if one of them lacks a part. */
bool refmoves_from_json(const json_t *array, struct refmoves *moves);
void refmoves_free(struct refmoves *moves);
