/* The environment of a command: an allow-list of the caller's, and what the policy adds. */
#pragma once

#include "sandbox/layout.h"

void environment_make(const struct layout *layout, const char *dir, struct strv *env);

void environment_set(struct strv *env, const char *name, const char *value);
/* Those that tell of the user's terminal, which differ from one `exec` to the next. */
void environment_add_terminal(struct strv *env);

/* The caller's PATH without the workspace and the trees that any sandbox could write to. */
char *environment_safe_path(const struct state *state, const char *workspace);

/*
 * For a file that the host runs or believes: fails if a sandbox could have written it, or a link on
 * the way to it. `granted` are this run's write grants, and may be NULL. What lies in the workspace
 * passes, since only apply changes that.
 */
int environment_check_untouched(const struct state *state, const char *workspace,
                                const struct strv *granted, const char *path, struct error *err);
