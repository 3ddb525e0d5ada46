/*
 * Takes a tree from one state to another. Apply, undo, sync and a check's trial run all come down
 * to this. Every new file is written beside its place before the first old one is touched.
 */
#pragma once

#include "base/error.h"
#include "base/strv.h"
#include "workspace/content.h"

struct step {
    char *path;
    struct entry from, to;
    /* Where the content of `to` is: in `bytes`, in a data file, or else at `path` in a tree. */
    struct buf bytes;
    bool in_memory;
    int source;
    size_t staged_len; /* how much of `path` is the directory in which it waits */
};

struct transition {
    struct step *items; /* sorted by path, once transition_complete has run */
    size_t count;
    struct strv conflicts; /* "PATH: what is in the way" */
};

#define AUTO_TRANSITION AUTO(transition_free) struct transition

struct step *transition_add(struct transition *transition, const char *path,
                            const struct entry *from, const struct entry *to, int source);
void transition_conflict(struct transition *transition, const char *path, const char *why);

/* The step at `path` in a completed transition, or NULL. */
const struct step *transition_find(const struct transition *transition, const char *path);

/* What `root` has at `path`. Below anything that is no directory, that is nothing. */
int transition_look(int root, const char *path, struct entry *entry);

/*
 * Adds the directories that new files need, and keeps those that would not be empty. What cannot
 * be done because something else is in the way becomes a conflict.
 */
int transition_complete(struct transition *transition, int root, struct error *err);

int step_open(const struct step *step, struct content *content);

/*
 * Writes the new files, under names made from `token`, and sets the hash of each `to`. Then
 * transition_commit moves them into place. With `careful`, everything reaches the disk in order,
 * and a file that is no longer its step's `from` is left as it is and fails the commit.
 */
int transition_stage(struct transition *transition, int root, const char *token, bool careful,
                     struct error *err);
int transition_commit(const struct transition *transition, int root, const char *token,
                      bool careful, struct error *err);

/* Both, without care, for a tree that only berm is changing. */
int transition_run(struct transition *transition, int root, struct error *err);

/* Removes the files that a run with `token` left in the directories above `paths`. */
void transition_sweep(int root, const struct strv *paths, const char *token);

void transition_free(struct transition *transition);
