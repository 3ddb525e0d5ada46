/* A jail in which berm runs git on data that a sandbox wrote. */
#pragma once

#include "jail/jail.h"
#include "sandbox/control.h"

struct git_jail {
    struct jail_plan plan;
    struct jail jail;
    struct strv env;
};

#define GIT_JAIL_INIT                                                                              \
    {                                                                                              \
        .jail = JAIL_INIT                                                                          \
    }
#define AUTO_GIT_JAIL AUTO(git_jail_end) struct git_jail

/* Plans a jail that shows the system, and the objects of `repo` for git to read. Add to it freely.
 */
void git_jail_plan(struct git_jail *git, const struct repo *repo, const char *git_dir,
                   const char *more_objects);
int git_jail_start(struct git_jail *git, struct error *err);

/* Runs git with `args`, and the streams of `errand`. Returns as control_run does. */
int git_jail_run(const struct git_jail *git, const char *const *args, struct errand errand,
                 struct error *err);

/* The object id that a command prints. `*id` stays NULL if it exits with 1. */
int git_jail_id(const struct git_jail *git, const char *const *args, char **id, struct error *err);

void git_jail_end(struct git_jail *git);
