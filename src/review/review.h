/* A sandbox opened for review: its changes and commits as they are now, held under its lock. */
#pragma once

#include "review/commits.h"
#include "sandbox/homes.h"
#include "sandbox/project.h"
#include "scan/finding.h"
#include "wire/proposal.h"

/* See databases.h. */
struct reviewed_databases {
    struct reviewed_database {
        char *name;               /* of its job */
        struct proposal proposal; /* without the script */
        struct change *file;      /* if it is one of the workspace's; see sqlite_files.h */
        char *layer;              /* of such a one's base */
        bool changed, selected;
        bool shown; /* the user has just looked at it */
    } * items;
    size_t count;
    char *present, *pristine; /* the layers that this review has made, or NULL */
    bool kept;                /* a journal has them now */
};

struct review {
    struct sandbox *sandbox;
    struct branch branch;
    struct changes changes;
    struct arrivals arrivals;
    struct difference home;    /* to the instructions, hooks and settings in a named home */
    struct difference between; /* with `layers`, for review_open_between */
    struct layers layers;
    int settled[2]; /* by side; see sqlite_files.h */
    struct reviewed_databases databases;
    struct findings marks; /* see marks.h; a piece is a place in `changes` */
    char *base_path;
    int64_t scanned; /* when the last scan began */
    bool running;
};

#define REVIEW_INIT                                                                                \
    {                                                                                              \
        .branch = {.host = -1, .base = BASE_INIT}, .layers = LAYERS_INIT, .settled = { -1, -1 }    \
    }
#define AUTO_REVIEW AUTO(review_close) struct review

/* Once in a process, before anything else here. It enters a user namespace. */
int review_prepare_process(const struct state *state, struct error *err);

/* Opens the sandbox's base and no more. */
int review_open_base(struct sandbox *sandbox, struct review *review, struct error *err);

/* Also scans it. If its run has ended since the last look, this pins the base of all it changed. */
int review_open(struct sandbox *sandbox, struct review *review, struct error *err);

/* Finds instead what changed from one snapshot to another, or with no `to` up to the present. */
int review_open_between(struct sandbox *sandbox, const char *from, const char *to,
                        struct review *review, struct error *err);

int review_gather_protection(struct review *review, struct error *err);
int review_scan(struct review *review, struct error *err);

/* For a stopped sandbox, pins the base of all that was scanned and drops the manifest. */
int review_settle(struct review *review, struct error *err);

/* The policy under which berm itself runs something on a sandbox's files. */
int review_load_policy(const struct sandbox *sandbox, struct project *project, struct error *err);

/* Counts what a report would list. */
struct tally {
    size_t files, added, modified, deleted, renamed; /* without ignored ones */
    size_t protected, install_scripts, ignored, commits, databases;
    size_t host_changed; /* paths of the sandbox's layer that the host has changed too */
    bool head_moved;     /* on the host */
};

struct tally review_tally(struct review *review);

/* Stores whether anything is still pending. `applied` says that the last thing done was an apply.
 */
int review_store_standing(struct review *review, bool applied, bool durable, struct error *err);

/* Marks the changes at or below any of `paths`, or all. One that matches none is ENOENT. */
int review_select(struct review *review, const struct strv *paths, struct error *err);

/* Says what the user must know beyond the changes: lost data, and the host having moved on. */
void review_warn(struct review *review, const struct tally *tally);

/* Releases the lock. */
void review_close(struct review *review);
