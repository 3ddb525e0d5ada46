/*
 * Named homes, which last from run to run in one workspace. Format 1: homes/WORKSPACE/NAME/ has a
 * reference (layers.h) for each version, named NUMBER-CREATED-SANDBOX after the sandbox that made
 * it.
 *
 * A sandbox lies on the version that was the newest when it was made. Each time it stops, what it
 * has changed since it last did so is laid on the one that is the newest then, file by file. To
 * tell what that is, its reference `published` leads to its own home as it was that last time.
 */
#pragma once

#include "sandbox/layers.h"
#include "sandbox/sandbox.h"
#include "workspace/difference.h"

#define HOMES_VERSIONS_KEPT 50

struct home {
    const struct state *state;
    int dir; /* locked */
    struct home_version {
        char *reference, *layer;
        unsigned number;
        const char *sandbox; /* "" for one that a rewind made */
        int64_t sandbox_created, time;
    } * items; /* oldest first */
    size_t count;
};

#define HOME_INIT                                                                                  \
    {                                                                                              \
        .dir = -1                                                                                  \
    }
#define AUTO_HOME AUTO(home_close) struct home

void homes_list(const struct state *state, const char *workspace, struct strv *names);

/* Unless it is to `make` one, a home that is not there is an error. */
int home_open(const struct state *state, const char *workspace, const char *name, bool make,
              struct home *home, struct error *err);
void home_close(struct home *home);

/* Adds a version that is the same as an earlier one, or with NULL is empty. */
int home_rewind(struct home *home, const struct home_version *version, struct error *err);
int home_remove(const struct state *state, const char *workspace, const char *name,
                struct error *err);

/* These find the changes to instructions, hooks and settings. Either version may be NULL. */
int home_compare(const struct home *home, const struct home_version *before,
                 const struct home_version *after, struct difference *difference,
                 struct error *err);
int homes_find_changes(const struct sandbox *sandbox, struct difference *difference,
                       struct error *err);

/* Whether a path in a home is one of those, or a directory that may hold one. */
bool homes_is_obeyed(const char *path, bool is_dir);

/* Gives a new sandbox the home of that name, unless it has one by now. */
int homes_attach(struct sandbox *sandbox, const char *name, struct error *err);

/* The same with the version that has `layer`, or with "" empty. Returns 0 if there is no such. */
int homes_attach_earlier(struct sandbox *sandbox, const char *name, const char *layer,
                         struct error *err);

/* Adds the paths of the version that it lies on. */
int homes_lower_paths(const struct sandbox *sandbox, struct strv *paths, struct error *err);

/* Of a sandbox in which nothing runs, after state_override_modes. A fork's home stays its own. */
int homes_publish(const struct sandbox *sandbox, struct error *err);
