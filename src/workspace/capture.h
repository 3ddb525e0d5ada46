/*
 * Records the workspace as it is when a run starts, in the base's manifest (see base.h).
 *
 * A small workspace is copied whole before the command starts. For a large one only git's index is
 * kept at that moment. The rest follows in the background: files that match the index are noted by
 * their object ids, and the others are copied.
 */
#pragma once

#include "base/error.h"
#include "workspace/repo.h"

/* The names in a base's directory. */
#define BASE_MANIFEST "manifest"
#define BASE_PINS "pins"
#define BASE_GIT "git"
#define BASE_INDEX "index"
#define BASE_HELD "objects"

/* Content is kept so that it can be merged and shown. Larger files are known by their times. */
#define BASE_FILE_MAX ((uint64_t)8 << 20)
#define BASE_TOTAL_MAX ((uint64_t)512 << 20)

#define CAPTURE_SMALL_ENTRIES 300

struct capture {
    const struct repo *repo;
    int workspace;
    int dir; /* the base's directory */
    const char *dir_path;
    int64_t since;             /* when the run started */
    const struct strv *hidden; /* sorted; their content is not copied */
};

/* Returns false, having written no manifest, if the workspace is not small. */
bool capture_small(const struct capture *capture);

/*
 * Keeps git's index as it is now. git replaces that file and never rewrites it, so a link does.
 * From another file system it is copied, if `worth_a_copy`.
 */
void capture_index(const struct capture *capture, bool worth_a_copy);

/*
 * Writes the manifest, unless there is one and it is not to be made `anew`. It waits for another
 * process that is doing so.
 */
int capture_all(const struct capture *capture, bool anew, struct error *err);

/* Links the repository's objects into BASE_HELD, which keeps them through a `git gc`. */
void capture_hold_objects(const struct capture *capture);

/* Removes the rest of what these made, once every changed path is pinned. */
void capture_forget(int dir);

/* Makes an empty git directory that has no configuration and reads the repository's objects. */
int capture_make_git_dir(const struct repo *repo, int dir, const char *name);
