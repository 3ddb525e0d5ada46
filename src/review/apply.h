/* The one door from a sandbox to the host. */
#pragma once

#include "review/review.h"
#include "workspace/refmove.h"
#include "workspace/transition.h"

struct apply_options {
    bool ignored, protected, destructive;
    bool commits;         /* else only files cross */
    bool whole;           /* no paths were named or picked */
    bool unreviewed;      /* go on even if the sandbox changed after the last diff */
    const char *review;   /* the seen_digest that the last diff must have, or NULL */
    const char *branch;   /* put everything on this branch, and leave the checkout alone */
    const char *worktree; /* where that branch is then to be checked out, or NULL */
};

/* What an apply will do. Planning changes nothing. */
struct application {
    struct transition files; /* its conflicts are those of the whole plan */
    struct refmoves moves;
    struct strv held, kept_hidden; /* protected files, and hidden ones that the host has */
    size_t applied, merged, ignored_left, commits, databases;
    bool committed_rest; /* on a branch, the uncommitted changes became one more commit */
};

#define AUTO_APPLICATION AUTO(application_free) struct application

/* Takes the selection back from what is held back: ignored, protected and hidden files. */
void apply_hold_back(struct review *review, const struct apply_options *options,
                     struct application *plan);

/* Plans the selected changes. It fails if they must not be applied, and lists any conflicts. */
int apply_plan(struct review *review, const struct apply_options *options, struct application *plan,
               struct error *err);

/* Does all of the plan or none of it. `turn` is from undo_take_turn. It may close the review. */
int apply_perform(struct review *review, const struct apply_options *options,
                  struct application *plan, int turn, struct error *err);

/* Runs a shell command in a fresh sandbox on the planned result, and gives its exit status. */
int apply_check(struct review *review, const struct apply_options *options,
                struct application *plan, const char *command, int *status, struct error *err);

/* After apply_perform. */
int apply_add_worktree(const struct review *review, const struct apply_options *options,
                       struct error *err);

void application_free(struct application *plan);

/* The parts of apply_plan that deal with commits. */
int apply_plan_fast_forward(const struct review *review, const struct apply_options *options,
                            struct application *plan, struct error *err);
int apply_plan_branch(struct review *review, const struct apply_options *options,
                      struct application *plan, struct error *err);
