/* The environment of a command: an allow-list of the caller's, and what the policy adds. */
#pragma once

#include "sandbox/project.h"

void environment_make(const struct policy *policy, const char *name, const char *home,
                      const char *dir, struct strv *env);

/* The caller's PATH without the workspace and the trees that any sandbox could write to. */
char *environment_safe_path(const struct state *state, const char *workspace);
