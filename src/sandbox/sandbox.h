/*
 * A sandbox as it is stored. Format 2, in sandboxes/NAME/. Format 1 is the same without references.
 *
 *   sandbox.json   this struct
 *   layer-0/       its own layer, the only one that it writes to; see layers.h
 *   snapshots/     see snapshots.h
 *   image, home    references to its image and to the version of its named home
 *   merged/        see databases.h
 *   published      a reference to its home as it last wrote it back; see homes.h
 *   policy.yaml    a copy of what --policy named
 *   base/          see workspace/base.h
 *   lock, control  its locks, and its supervisor's socket
 *   synced         names the run whose files are known to be on the disk
 *   approved       see standing.h
 *   seen           what the last diff showed
 *   anything else  scratch space
 */
#pragma once

#include "base/strv.h"
#include "sandbox/layers.h"
#include "workspace/secrets.h"
#include "workspace/stack.h"

#define SANDBOX_FILE "sandbox.json"
#define SANDBOX_LAYER "layer-0"
#define SANDBOX_WORKSPACE_LAYER SANDBOX_LAYER "/workspace"
#define SANDBOX_HOME_LAYER SANDBOX_LAYER "/home"
#define SANDBOX_DATABASES SANDBOX_LAYER "/" LAYER_DATABASES
#define SANDBOX_COPIED "copied"
#define SANDBOX_IMAGE "image"
#define SANDBOX_HOME "home"
#define SANDBOX_PUBLISHED "published"
#define SANDBOX_SNAPSHOTS "snapshots"
#define SANDBOX_MERGED "merged"
#define SANDBOX_WORK "work"
#define SANDBOX_POLICY "policy.yaml"
#define SANDBOX_BASE "base"
#define SANDBOX_CONTROL "control"

enum standing {
    STANDING_UNSETTLED, /* it runs, or its run ended without berm seeing what it changed */
    STANDING_PENDING,
    STANDING_IGNORED, /* only ignored files are left */
    STANDING_APPLIED,
    STANDING_DAMAGED, /* sandbox.json cannot be read */
};

struct sandbox {
    const struct state *state;
    char *name, *path;
    int dir, lock;
    int64_t saved;   /* when sandbox.json was last written */
    bool files_only; /* not stored: what is done to it now leaves a guest's memory out */
    uint32_t tenant; /* that a new one asks for; stored as part of its image */

    char *workspace;
    char *git_dir; /* the repository's data, where it lies outside the workspace */
    struct strv command;
    int64_t created, started;
    char *boot; /* the kernel's boot id at that start */
    uint32_t uid, gid;
    bool copy; /* the layer is a private copy, and no overlay's */
    bool strict;
    char *tier; /* of its last run, or NULL */
    bool named; /* by the user, who may then come back to it */

    bool lasting; /* it was created or forked, and stays until it is discarded */
    bool snapshots_each_exec;
    char *image, *home; /* their names, or NULL */
    char *origin;       /* what it is a fork or one attempt of, or NULL */
    struct strv flags;  /* of its policy, each followed by its value, to start it again with */
    char *cwd;          /* where those were given */

    int64_t since; /* the base's time */
    int64_t epoch; /* changes whenever the base is made anew */
    char *head, *branch;
    struct strv nested; /* the same for nested repositories; see heads.h */
    struct secrecy secrecy;
    struct strv protect;
    struct strv marked; /* files into which a sync wrote conflict markers */

    enum standing standing;
    int exit_status; /* of the last run, or -1 */
    size_t files, commits;
};

#define SANDBOX_INIT                                                                               \
    {                                                                                              \
        .dir = -1, .lock = -1                                                                      \
    }
#define AUTO_SANDBOX AUTO(sandbox_close) struct sandbox

struct sandboxes {
    struct sandbox *items; /* newest first; none of them holds a descriptor */
    size_t count;
};

#define AUTO_SANDBOXES AUTO(sandboxes_free) struct sandboxes

int sandbox_check_name(const char *name, struct error *err);

/* After a few attempts, the names get a number too. */
char *sandbox_invent_name(unsigned attempt);

/* Makes the directory, under a new name if `name` is NULL. sandbox_save then makes it show. */
int sandbox_create(const struct state *state, const char *name, const char *workspace,
                   struct sandbox *sandbox, struct error *err);

/* A name that no sandbox has leaves ENOENT in `err`. A damaged one opens, for discarding. */
int sandbox_open(const struct state *state, const char *name, struct sandbox *sandbox,
                 struct error *err);

/* Reads sandbox.json again, as is needed after waiting for a lock. */
int sandbox_reload(struct sandbox *sandbox, struct error *err);

/* Reads the sandbox.json that `sandbox` once had, from the directory `path` in `dir`. */
int sandbox_read_copy(const struct sandbox *sandbox, int dir, const char *path,
                      struct sandbox *copy, struct error *err);

int sandbox_save(struct sandbox *sandbox, bool durable, struct error *err);
void sandbox_close(struct sandbox *sandbox);

/* All of them, or those of one workspace. */
int sandboxes_list(const struct state *state, const char *workspace, struct sandboxes *list,
                   struct error *err);
void sandboxes_free(struct sandboxes *list);

/* Adds the paths of one part (layers.h) of the layers below its own, the uppermost first. */
int sandbox_lower_paths(const struct sandbox *sandbox, const char *part, struct strv *paths,
                        struct error *err);

/* Opens that part of its own layer alone. */
int sandbox_open_own(const struct sandbox *sandbox, const char *part, struct stack *stack,
                     struct error *err);

/* Opens that part of its own layer and of those below: all that it has changed. */
int sandbox_open_stack(const struct sandbox *sandbox, const char *part, struct stack *stack,
                       struct error *err);

/* Enters a directory of the workspace or of `git_dir` in those. `top` must outlive `dir`. */
int sandbox_enter_stack(const struct sandbox *sandbox, const char *absolute, struct stack *top,
                        struct stack *dir, struct error *err);

/* Whether that part is a private copy, below which there is nothing. */
bool sandbox_is_whole_copy(const struct sandbox *sandbox, const char *part);

/* Whether none of its layers has anything in that part. */
bool sandbox_is_untouched(const struct sandbox *sandbox, const char *part);

/* The locks belong to the open sandbox, so a forked supervisor shares them. */
enum sandbox_lock {
    LOCK_RUNNING,
    LOCK_MOUNTED, /* held a little longer, until the overlay is gone */
    LOCK_REVIEW,  /* held by whoever reads the changes or writes sandbox.json */
    LOCK_PAUSED,
    LOCK_STARTING, /* held by the `create` or `exec` that starts it */
};

int sandbox_lock(struct sandbox *sandbox, enum sandbox_lock lock, bool wait);
void sandbox_unlock(struct sandbox *sandbox, enum sandbox_lock lock);
bool sandbox_is_running(const struct sandbox *sandbox);

/* Running, or with changes that someone has yet to decide about. */
bool sandbox_is_pending(const struct sandbox *sandbox);

bool sandbox_has_snapshots(const struct sandbox *sandbox);

/* Whether only `discard` may remove it: it is lasting, or has snapshots. */
bool sandbox_is_kept(const struct sandbox *sandbox);

/* The same, or else it was named, and has more in its home or its root than berm put there. */
bool sandbox_keeps_more(const struct sandbox *sandbox);

/* "running", "paused", "stopped" for a lasting one, "pending", "ignored", "applied" or "damaged".
 */
const char *sandbox_state_name(const struct sandbox *sandbox);

/* Moves it to the trash, which frees its name at once. sandbox_erase then frees its space. */
int sandbox_retire(struct sandbox *sandbox, struct error *err);
int sandbox_erase(const struct sandbox *sandbox, size_t budget);
