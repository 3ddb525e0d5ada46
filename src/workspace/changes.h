/*
 * What a sandbox changed. The scan walks the sandbox's layers, so its cost follows the change
 * and not the size of the workspace. They are hostile: no link in them is followed, and only
 * regular files are opened.
 */
#pragma once

#include "workspace/base.h"
#include "workspace/identity.h"
#include "workspace/protect.h"
#include "workspace/secrets.h"
#include "workspace/stack.h"

struct branch {
    struct repo repo;
    const char *home;
    int host; /* the workspace */
    struct stack layers;
    bool copy; /* the layer is a whole private copy, and no overlay's */
    struct base base;
    const struct secrecy *secrecy;
    struct git_settings git;
    struct protection protection;
};

struct change {
    char *path;
    struct base_entry before;
    struct entry after; /* in the sandbox */
    struct entry host;
    int layer, earlier_layer; /* the tops that hold `after` and, if not 0, `before` */
    struct buf kept;          /* the content of `before`, if it had to be fetched from git */
    struct change *partner;   /* the other half of a rename */
    unsigned similarity;      /* of a rename, in percent */
    size_t ignored_len;       /* how much of `path` the ignore rule matched; 0 if none did */
    bool changed;             /* else it was only touched, or lies on the way to a change */
    bool implied;             /* a directory that changed along with what is in it */
    bool opaque;              /* a directory through which nothing of the host's shows */
    bool protected;
    bool hidden;   /* the host's file of this name must stay as it is */
    bool scrubbed; /* `before` is the host's file without its credentials */
    bool in_git_dir;
    bool install_script;
    bool database;     /* a SQLite file, before and after */
    bool new_database; /* or only after */
    bool by_row;       /* it is merged as a database, and not as a file */
    bool committed;    /* one of the sandbox's commits touches it */
    bool shown;        /* the user has just looked at it */
    bool selected;     /* for the caller's use */
};

struct changes {
    struct change *items; /* sorted by path */
    size_t count;
    struct strv skipped;      /* a sentence for each thing that cannot cross */
    bool unreachable;         /* some of those hold files */
    struct strv changed_refs; /* git directories whose refs may have changed */
    bool guessed;             /* see base_find */
};

/* Finds the changes, and marks those that are ignored, protected or change an install script. */
int changes_scan(struct branch *branch, struct changes *changes, struct error *err);

/* The last step of any scan: sorts them, and unmarks ignored files that git tracks. */
int changes_finish(const struct branch *branch, struct changes *changes, struct error *err);

/* Pairs deleted files with added ones that are the same or much alike. */
void changes_find_renames(const struct branch *branch, struct changes *changes);

/* Writes down the base of each path for which `all` or its `selected` holds. */
int changes_pin(struct branch *branch, struct changes *changes, bool all, struct error *err);

/* Whether the layers of a git directory have refs that the host's does not, byte for byte. */
bool changes_touch_refs(const struct stack *layers, int host);

/* Whether `path` is or lies in a setting of a directory with a HEAD, on either side. */
bool changes_is_repo_setting(const struct branch *branch, const char *path);

struct change *changes_find(const struct changes *changes, const char *path);
void changes_free(struct changes *changes);

/* Whether a report has a line for it. A rename has one, at its new path. */
bool change_is_listed(const struct change *change);

/* "added", "modified", "deleted" or "renamed". */
const char *change_kind(const struct change *change);

enum side {
    SIDE_BEFORE,
    SIDE_AFTER,
    SIDE_HOST
};

struct entry *change_entry(struct change *change, enum side side);

/* These behave like system calls. A side without content opens as empty. */
int change_open(const struct branch *branch, struct change *change, enum side side,
                struct content *content);
int change_hash(const struct branch *branch, struct change *change, enum side side);

/* Whether two sides are the same in type, mode and content: 1, 0 or -1. */
int change_same(const struct branch *branch, struct change *change, enum side a, enum side b);

/* The same, for content alone. */
int change_same_content(const struct branch *branch, struct change *change, enum side a,
                        enum side b);
