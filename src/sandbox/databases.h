/*
 * Databases as they are stored. Format 1.
 *
 * A base is a layer (layers.h) with database.json and the engine's files in data/. databases/NAME
 * in the state directory is a reference to the newest base of that name.
 *
 * A branch is a directory databases/NAME/ in a sandbox's own layer, or a whole copy of that in the
 * layer of a snapshot or a review:
 *
 *   base        a reference to its base
 *   data/       the engine's files; all that a sandbox or a server can write
 *   unchanged   says that there is nothing to merge, and names the layer that was last merged
 *   lineage     see lineage.c
 *
 * merged/NAME in a sandbox is a reference to the layer with the copy that was last merged. Review
 * compares the branch with that, or else with its base.
 */
#pragma once

#include "base/json.h"
#include "sandbox/sandbox.h"

#define DATABASE_FILE "database.json"
#define DATABASE_BASE "base"
#define DATABASE_UNCHANGED "unchanged"
#define DATABASE_DATA "data"
#define DATABASE_JOBS "merges" /* see review/databases.h */
#define DATABASE_BEFORE "before"
#define DATABASE_AFTER "after"
#define DATABASE_SHOWN_ONLY "shown-only"
#define DATABASE_POSTGRES "postgresql"
#define DATABASE_SQLITE "sqlite"
#define DATABASE_SQLITE_FILE DATABASE_DATA "/database.sqlite"

struct database {
    const struct state *state;
    char *name, *engine;
    char *source; /* a connection string with its credentials, or an absolute path */
    char *shown;  /* the same without credentials */
    struct strv masks;
    int64_t added; /* the same for every base that a refresh makes */
    int64_t taken;
    json_t *facts;      /* an object, for the engine's own use */
    char *layer, *path; /* of the base: its ID, and its absolute path */
};

#define AUTO_DATABASE AUTO(database_free) struct database

int database_check_name(const char *name, struct error *err);

/* Opens the newest base of that name. A name that is not there leaves ENOENT in `err`. */
int database_find(const struct state *state, const char *name, struct database *database,
                  struct error *err);

/* Opens the base of the branch at `path` in `dir`, which may be AT_FDCWD, with the newest
 * credentials of its source. */
int database_of_branch(const struct state *state, int dir, const char *path,
                       struct database *database, struct error *err);

/* Makes an empty layer for a new base, and sets `layer`, `path` and `taken`. */
int database_begin_base(struct database *database, const struct layers *layers, struct error *err);

/* Writes database.json, and puts the base on the disk. */
int database_seal_base(const struct database *database, const struct layers *layers,
                       struct error *err);
void database_free(struct database *database);

/* The rest is in offshoots.c, and is about branches. */

/* The absolute path of the branch in a sandbox's own layer, and of its copy in a stored layer. */
char *offshoot_path(const struct sandbox *sandbox, const char *name);
char *offshoot_stored_path(const struct state *state, const char *layer, const char *name);
/* Makes a branch that is the same as the base, as the new directory `name` in `dir`. */
int offshoot_make(const struct database *database, int dir, const char *name, struct error *err);

/* Copies the branch `from`, which nothing writes to, as the new directory `name` in `dir`. */
int offshoot_copy(int from, int dir, const char *name, struct error *err);

/* Copies the sandbox's branch as it is now into a layer. Its server is frozen meanwhile. */
int offshoot_capture(const struct sandbox *sandbox, const char *name, int layer, struct error *err);

/* The same for all of them, and from one layer to another. */
int offshoots_capture(const struct sandbox *sandbox, int layer, struct error *err);
int offshoots_copy(int from_layer, int to_layer, struct error *err);

/* The names of the branches in a layer, sorted. */
void offshoots_list(int dir, const char *layer, struct strv *names);

/* The layer with the copy that was last merged, or NULL. Setting NULL goes back to the base. */
char *offshoot_merged(const struct sandbox *sandbox, const char *name);
int offshoot_set_merged(const struct sandbox *sandbox, const char *name, const char *layer,
                        struct error *err);

/* Whether it is known, without starting a server, that there is nothing to merge. */
bool offshoot_is_unchanged(const struct sandbox *sandbox, const char *name);
void offshoot_mark(const struct sandbox *sandbox, const char *name, bool unchanged);
bool offshoots_are_unchanged(const struct sandbox *sandbox);

/* In lineage.c. A layer without a branch of that name is no error. */
int lineage_add(int own_layer, const char *name, const char *line, struct error *err);
int lineage_fork(const struct sandbox *sandbox, int fork_layer, struct error *err);

/* Whether the branch at one path grew out of that at the other, which is pristine or was merged. */
bool lineage_descends(const char *branch, const char *from);

/* The sandbox that has merged changes which this one shares with it from before a fork, or NULL. */
char *lineage_find_twin(const struct sandbox *sandbox, const char *name);
