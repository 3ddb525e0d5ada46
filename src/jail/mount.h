/* Mounts by descriptor. Each of these behaves like a system call: -1, and errno says why. */
#pragma once

#include <sys/mount.h>

#include "base/memory.h"

#define MOUNT_SAFE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

/*
 * Makes a detached file system. Each option is "key" or "key=value". If `context` is not NULL it
 * gets the descriptor that mount_refresh takes.
 */
int mount_new(const char *type, const char *const *options, unsigned attributes, int *context);

/* Makes a detached copy of the tree at `source`, with its submounts and `attributes` on them all.
 */
int mount_clone(int source, unsigned attributes);

/* Whether the directory has mounts below it that came from the host, which an overlay refuses. */
bool mount_has_submounts(int dir);

int mount_attach(int mount, int target);
int mount_make_read_only(int mount);

/* Drops what an overlay has cached of its lower layers, except for files that are in use. */
int mount_refresh(int context);
