/* Turns a policy and a sandbox into the plan of a jail: what is shown, and what is kept from it. */
#pragma once

#include "jail/plan.h"
#include "sandbox/images.h"
#include "sandbox/project.h"
#include "sandbox/sandbox.h"
#include "tiers/script.h"
#include "workspace/survey.h"

struct layout {
    struct sandbox *sandbox;
    const struct project *project;
    const struct tier *tier;
    const struct repo *repo;
    const struct survey *survey;
    const struct uplink *uplink; /* NULL for a jail without a resolver */
    const struct image *image;   /* or NULL */
    const struct stewards *stewards;
    int workspace;

    struct jail_plan plan;
    char *home;           /* on the host, and free of links */
    char *inner_home;     /* the same, unless an image has its own */
    struct strv writable; /* every host tree in which this sandbox could make a link */
    struct strv direct;   /* the write grants, free of links */
    struct strv granted;  /* what `read` and `write` name, free of links */
    struct strv obeyed;   /* more files that the host runs or trusts for this sandbox */
    struct strv warnings;
    struct strv unsearched; /* directories that may hold a secret, and cannot be hidden whole */
    struct script script;   /* for a TIER_KIND_SCRIPT */
};

/* Fills in the rest from the first group of fields, and notes in the sandbox what it hides. */
int layout_make(struct layout *layout, struct error *err);
void layout_free(struct layout *layout);

/* The parts of layout_make. */
int layout_make_narrow(struct layout *layout, struct error *err);
int layout_add_image(struct layout *layout, struct error *err);
int layout_add_hosted(struct layout *layout, struct error *err);
void layout_finish_hosted(struct layout *layout);
int layout_add_home(struct layout *layout, struct error *err);
int layout_add_branch(struct layout *layout, const char *target, const char *part,
                      struct error *err);
int layout_add_caches(struct layout *layout, struct error *err);
int layout_add_grants(struct layout *layout, struct error *err);
void layout_add_toolchains(struct layout *layout);
void layout_adopt_foreign(struct layout *layout);
void layout_hold_heads(struct layout *layout);
int layout_guard_berm(struct layout *layout, struct error *err);
int layout_hide_by_policy(struct layout *layout, struct error *err);
int layout_hide_secrets(struct layout *layout, struct error *err);
int layout_settle_masks(struct layout *layout, struct error *err); /* after all that hides */

/* Mounts something of berm's at a `target` below /run. */
void layout_offer(struct layout *layout, enum mount_kind kind, const char *target,
                  const char *source);
/* Whether `path` is in /proc, /sys or /dev, where the sandbox sees nothing of the host's. */
bool layout_is_own_place(const char *path);
/* Whether a write to `path` goes straight to the host. */
bool layout_writes_through(const struct layout *layout, const char *path);

/* Makes an absolute path absent inside. In the workspace, apply then leaves it alone too. */
void layout_hide(struct layout *layout, const char *path);

/* The same for what is at or below `path`, apart from the workspace and what a grant names. */
void layout_hide_all_but_granted(struct layout *layout, const char *path);
/* Hides a directory that cannot be searched. If a grant needs it, the launch will fail. */
void layout_hide_blind_spot(struct layout *layout, const char *path);
/* The same for the one whose mode keeps berm from a secret at `path`, if there is one. */
void layout_hide_if_barred(struct layout *layout, const char *path);
/* Whether `path`, or a directory that it lies in, has been made absent. */
bool layout_hides(const struct layout *layout, const char *path);
/* Hiding a link alone would leave the secret in sight under its other name. */
void layout_hide_target(struct layout *layout, const char *path);

/*
 * Resolves `path`, and with `mirror` repeats in the jail each link on the way. Returns NULL with
 * ELOOP for a link in a tree of `untrusted`, since a repository or a sandbox may have made it.
 */
char *layout_resolve(struct layout *layout, const char *path, const struct strv *untrusted,
                     bool mirror);
/* The directory on the way to `path` that cannot be entered, free of links, or NULL. */
char *layout_find_bar(struct layout *layout, const char *path);
