/* Finds a place where this user may make cgroups. */
#pragma once

#include <stdbool.h>

/* A cgroup v2 directory whose children get controllers, or -1. */
int delegation_find_unified(bool needs_cpu);

/* The caller's own cgroup in the version 1 hierarchy of `controller`, if it is writable, or -1. */
int delegation_find_legacy(const char *controller);
