/*
 * What the wasm and js tiers share. Each runs one file on a runtime of the host's, in a jail that
 * has nothing else to run. The programs in runtimes/ lie between the two.
 */
#pragma once

#include "tiers/tier.h"

/* Where the jail shows runtimes/. */
#define SCRIPT_RUNTIMES "/.berm"

#define SCRIPT_CONDA "micromamba create -p DIR -c conda-forge"

struct script {
    /* From the layout. */
    char *path;          /* of the module or script inside, which is its path on the host */
    char *source;        /* where that is stored, which may be in a layer; free of links */
    struct strv dirs;    /* the workspace and the grants */
    char *search_path;   /* for runtimes */
    struct strv written; /* the trees in which no runtime is believed */

    /* From the tier's `prepare`, for its `rewrite`. */
    const char *runtime; /* its name */
    char *program;
    bool uses_files; /* a module: it imports a call that takes a path */
};

void script_free(struct script *script);

/* Fails if the policy names one of the two tiers. `what` needs a shell or other programs. */
int script_refuse_commands(const struct policy *policy, const char *what, struct error *err);

/* The `objection` to the keys that neither tier can honour. */
const char *script_objection(const struct policy *policy, enum key_id id);

int script_open(const struct script *script, struct error *err);

/* The real path of an installed program, or NULL. Without a script, all of PATH is searched. */
char *script_find_program(const struct script *script, const char *name, bool native);

/* Takes the first of `names` that is installed, or else only the one that `variable` names. */
int script_choose_runtime(struct script *script, const char *variable, const char *const *names,
                          struct error *err);

/* Adds the chosen runtime to the plan, with its libraries and runtimes/. */
int script_show_runtime(const struct tier_launch *launch, struct error *err);

/* Makes the request run `before`, which is emptied, with the user's arguments after it. */
void script_set_command(struct spawn_request *request, struct strv *before);
