/* Finding the distribution's kernel, which the guest boots. */
#pragma once

#include "base/error.h"

#define KERNEL_VARIABLE "BERM_KERNEL"

struct kernel {
    char *release;
    char *image;   /* ROOT/boot/vmlinuz-RELEASE, or NULL if there is none */
    char *modules; /* ROOT/lib/modules/RELEASE, or the same below ROOT/usr */
};

#define AUTO_KERNEL AUTO(kernel_free) struct kernel

/* The newest readable one that has its modules, in a system or an unpacked package at `root`. */
bool kernel_find_below(const char *root, struct kernel *kernel);

/*
 * The one that the user names, else the host's, else the one that was fetched into `fetched`, which
 * may be NULL. It is no error to find none where one can be fetched.
 */
int kernel_find(const char *fetched, struct kernel *kernel, struct error *err);

void kernel_free(struct kernel *kernel);
