/* How a layer of a rootless overlay, mounted with `userxattr`, hides what lies below it. */
#pragma once

#include <stdbool.h>

#define OVERLAY_OPAQUE "user.overlay.opaque"

int overlay_make_whiteout(int dir, const char *name);
bool overlay_dir_is_opaque(int dir);
int overlay_make_opaque(int dir);
