/*
 * The commits that a sandbox made. Its git data is hostile, so only jails ever parse it:
 *
 *   1. One jail, over a read-only view of the sandbox's repository, packs the new commits.
 *   2. A second, which sees only that pack and the host's objects, verifies it and lists it.
 *      What it lists is therefore exactly what would arrive.
 *
 * The verified pack waits in a private git directory until apply moves it to the host.
 */
#pragma once

#include "sandbox/heads.h"
#include "workspace/changes.h"

#define COMMITS_MAX 10000

struct commit {
    char *id, *tree, *author, *subject, *body;
    struct strv paths; /* relative to the workspace */
    bool protected;
};

/* What would arrive in one repository: the workspace's own, or one nested in it. */
struct incoming {
    struct repo repo;
    char *prefix; /* its place in the workspace */
    char *quarantine;
    char *host_head, *host_branch;
    struct head base;
    bool base_known;
    char *tip;         /* the sandbox's HEAD */
    char *branch;      /* the one that the sandbox has checked out, or NULL */
    struct strv known; /* "^ID" for the commits that the host has had */
    struct {
        struct commit *items; /* oldest first */
        size_t count;
    } commits;
    bool fast_forward;      /* the host's HEAD is an ancestor of the tip */
    struct strv entries[2]; /* from the host's HEAD to the tip, as in struct refmove */
    struct strv protected_paths;
    struct strv hidden_paths;   /* those of them that the host has, and kept from the sandbox */
    struct strv reverted_paths; /* where a fast-forward may undo commits of the host */
    bool went_back;             /* the tip is an older commit that the host has */
    bool delivered;             /* the commits have just been applied */
};

struct arrivals {
    struct incoming *items; /* the workspace's own repository first, if its refs changed */
    size_t count;
    struct strv stranded; /* a sentence for each piece of history that apply will not carry */
    bool unreadable;      /* one of them is about commits that could not be read */
};

void arrivals_find(const struct sandbox *sandbox, const struct branch *branch,
                   struct changes *changes, struct arrivals *arrivals);

size_t arrivals_count(const struct arrivals *arrivals);
void arrivals_free(struct arrivals *arrivals);

/* The two jails. The first returns 1 if it wrote a pack, and 0 if there is nothing new. */
int commits_export(const struct sandbox *sandbox, struct incoming *incoming, int pack,
                   struct strv *stranded, struct error *err);
int commits_inspect(const struct branch *branch, struct incoming *incoming, int pack,
                    struct error *err);

/* Fills in `reverted_paths`, once the commits have been inspected. */
void commits_find_reverts(const struct sandbox *sandbox, struct incoming *incoming);

/* Starts `incoming` for the repository at `prefix`, with an empty quarantine. */
int incoming_begin(const struct sandbox *sandbox, const char *prefix, struct incoming *incoming,
                   struct error *err);

/* Runs `git fast-import` on `stream`. Returns 1 and moves the tip if its commit changes anything.
 */
int incoming_add_commit(struct incoming *incoming, int stream, struct error *err);

/* Whether the commits belong on another branch than the one that the host has checked out. */
bool incoming_is_for_another_branch(const struct sandbox *sandbox, const struct incoming *incoming);

/* Makes `commit`, which both sides have by now, the base of the repository. */
void incoming_advance_base(struct sandbox *sandbox, const struct incoming *incoming, char *commit);

/* Copies the verified objects into the host's repository. */
int incoming_deliver(const struct incoming *incoming, struct error *err);
