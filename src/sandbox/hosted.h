/*
 * The image that berm has built in: the host's programs under a small root of its own. Its layer is
 * made at first use, and again when the host's settings change. images/.host-TENANT refers to it.
 */
#pragma once

#include "sandbox/images.h"

#define HOSTED_NAME "@host"
#define HOSTED_HOME "/home/user"

/* What it shows of the host. /usr/local is left out, as the place for the host's own affairs. */
#define HOSTED_USR_DIRS                                                                            \
    WORDS("bin", "sbin", "lib", "lib32", "lib64", "libx32", "libexec", "include", "share")
#define HOSTED_TOP_DIRS WORDS("bin", "sbin", "lib", "lib32", "lib64", "libx32")

/* `tenant` is 0 for none, and counts only where the user has subordinate ids. */
int hosted_find(const struct state *state, uint32_t tenant, struct image *image, struct error *err);
