/* Directories: listing, making, walking and removing them, never through a link. */
#pragma once

#include "base/file.h"
#include "base/strv.h"

/* Walks stop at this depth, which bounds their stack and their descriptors. */
#define DIR_DEPTH_MAX 256

/* Opens a directory whose path no sandbox chose. */
int dir_open(const char *path);
int dir_open_beneath(int dir, const char *path);

/* Opens the directory that holds `path`. */
int dir_open_parent(int dir, const char *path);

/* Opens `path` below `dir`, first making whichever of its components are missing. */
int dir_make(int dir, const char *path, mode_t mode);

/* Adds the names in `dir`, in no order. More than `limit` of them is E2BIG. */
int dir_list(int dir, size_t limit, struct strv *names);
bool dir_is_empty(int dir, const char *path);

struct walk_entry {
    int dir;          /* the directory that holds it */
    const char *name; /* its name there */
    const char *path; /* from the top of the walk */
    struct stat st;
    unsigned depth; /* 0 for the top's own entries */
};

enum walk_step {
    WALK_FAIL = -1,
    WALK_ON,
    WALK_SKIP, /* do not enter this directory */
    WALK_STOP,
};

typedef enum walk_step walk_visitor(const struct walk_entry *entry, void *context);

/*
 * Visits everything below `top`, parents first. An entry that vanishes is passed over. Returns the
 * number of directories that could not be entered, or -1 if the visitor failed.
 */
int dir_walk(int top, walk_visitor *visit, void *context);

/* Whether a walk would not see into this directory, although the user could get at what it holds.
 */
bool dir_is_blind_spot(int dir, const char *name, unsigned depth);

/* Removes `name` and all below it, whatever its depth and modes. A missing one is no error. */
int dir_remove(int dir, const char *name);

/* The same, but gives up with E2BIG after `budget` entries. */
int dir_remove_some(int dir, const char *name, size_t budget);
