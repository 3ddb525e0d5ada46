/* The kernel modules that a guest needs. */
#pragma once

#include "base/buf.h"
#include "machine/kernel.h"

/* Lists what a kernel has built in. It is in the directory of its modules. */
#define MODULES_BUILT_IN "modules.builtin"

struct module {
    char *name;
    char *path;       /* from the directory of the kernel's modules */
    struct buf bytes; /* not compressed */
};

/* Each comes after those that it depends on. */
struct modules {
    struct module *items;
    size_t count;
};

#define AUTO_MODULES AUTO(modules_free) struct modules

int modules_gather(const struct kernel *kernel, struct modules *modules, struct error *err);
void modules_free(struct modules *modules);
