#include "machine/kernel.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"

#define IMAGE_PREFIX "vmlinuz-"
#define BOOT_FILES_MAX 4096

static char *find_modules(const char *root, const char *release)
{
    for (const char *const *place = WORDS("lib/modules", "usr/lib/modules"); *place; place++) {
        AUTO_FREE char *all = path_join(root, *place);
        AUTO_FREE char *own = path_join(all, release);

        if (access(own, R_OK | X_OK) == 0)
            return TAKE(own);
    }
    return NULL;
}

bool kernel_find_below(const char *root, struct kernel *kernel)
{
    AUTO_FREE char *boot = path_join(root, "boot");
    AUTO_FD dir = dir_open(boot);
    AUTO_STRV names = {0};

    kernel_free(kernel);
    if (dir >= 0)
        dir_list(dir, BOOT_FILES_MAX, &names);
    STRV_EACH (name, &names) {
        if (!text_starts(name, IMAGE_PREFIX) || faccessat(dir, name, R_OK, 0) < 0)
            continue;
        const char *release = name + strlen(IMAGE_PREFIX);
        AUTO_FREE char *modules = find_modules(root, release);
        if (!modules || (kernel->release && strverscmp(release, kernel->release) < 0))
            continue;
        kernel_free(kernel);
        *kernel = (struct kernel){text_copy(release), path_join(boot, name), TAKE(modules)};
    }
    return kernel->image;
}

static bool can_fetch(void)
{
    AUTO_FREE char *apt = process_find("apt-get", SYSTEM_PATH);

    return apt;
}

int kernel_find(const char *fetched, struct kernel *kernel, struct error *err)
{
    const char *chosen = getenv(KERNEL_VARIABLE);

    if (chosen && *chosen) {
        /* The current directory is often one that a sandbox has written to. */
        if (*chosen != '/')
            return FAIL(err, KERNEL_VARIABLE " must be an absolute path, not \"%s\"", chosen);
        if (kernel_find_below(chosen, kernel))
            return 0;
        error_set(err, 0, KERNEL_VARIABLE " names %s, which holds no readable kernel", chosen);
    } else {
        if (kernel_find_below("/", kernel) || (fetched && kernel_find_below(fetched, kernel)) ||
            can_fetch())
            return 0;
        error_set(err, 0, "no kernel in /boot is readable and has its modules");
    }
    return HINT(err, KERNEL_VARIABLE " is for an unpacked kernel package, with "
                                     "boot/" IMAGE_PREFIX "RELEASE and lib/modules/RELEASE");
}

void kernel_free(struct kernel *kernel)
{
    free(kernel->release);
    free(kernel->image);
    free(kernel->modules);
    *kernel = (struct kernel){0};
}
