#include "machine/fetch.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "machine/modules.h"

#define IMAGE_PACKAGE "linux-image-"
#define DOWNLOAD_SECONDS 1800
#define UNPACK_SECONDS 600

/* Adds each package that `package` depends on whose name is `prefix` and then a release. */
static void add_dependencies(const char *package, const char *prefix, struct strv *packages)
{
    AUTO_BUF listing = {0};
    AUTO_STRV words = {0};

    process_capture((struct program){WORDS("apt-cache", "depends", "--important", package),
                                     .seconds = UNPACK_SECONDS},
                    NULL, &listing, &(struct error){0});
    strv_split(&words, buf_text(&listing), " \n");
    STRV_EACH (word, &words)
        if (text_starts(word, prefix) && isdigit((unsigned char)word[strlen(prefix)]))
            strv_add_once(packages, word);
}

/* Ubuntu keeps the modules in a package of their own. */
static int choose_packages(struct strv *packages, struct error *err)
{
    for (const char *const *current = WORDS(IMAGE_PACKAGE "amd64", IMAGE_PACKAGE "generic");
         *current && packages->count == 0; current++)
        add_dependencies(*current, IMAGE_PACKAGE, packages);
    if (packages->count == 0) {
        error_set(err, 0, "apt knows no kernel package");
        return HINT(err, "to bring its lists up to date: sudo apt-get update");
    }
    add_dependencies(packages->items[0], "linux-modules-", packages);
    return 0;
}

static int run(const char *dir, int seconds, const char *const *argv, struct error *err)
{
    int status =
        process_capture((struct program){argv, NULL, dir, .seconds = seconds}, NULL, NULL, err);

    return status == 0 ? 0 : -1;
}

static int unpack_package(const char *scratch, const char *package, struct error *err)
{
    AUTO_FD dir = dir_open(scratch);
    AUTO_STRV names = {0};

    say_more("downloading %s with apt-get", package);
    if (run(scratch, DOWNLOAD_SECONDS, WORDS("apt-get", "download", "-qq", package), err) < 0)
        return HINT(err, "apt's lists may be out of date: sudo apt-get update");
    say_more("unpacking it");
    dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        if (!text_ends(name, ".deb"))
            continue;
        TRY(run(scratch, UNPACK_SECONDS, WORDS("dpkg-deb", "--extract", name, "whole"), err));
        unlinkat(dir, name, 0);
    }
    return 0;
}

/* Syncs it too, since nothing would notice later that a power cut had emptied it. */
static int keep_file(const char *from_dir, const char *name, int to_dir)
{
    AUTO_FREE char *from = path_join(from_dir, name);
    AUTO_FD file = open(from, O_RDONLY | O_CLOEXEC);

    return file < 0 || fsync(file) < 0 ? -1 : renameat(AT_FDCWD, from, to_dir, path_name(name));
}

static int keep_needed(const struct kernel *kernel, const struct modules *modules, int top)
{
    AUTO_FREE char *modules_path = path_join("kept/lib/modules", kernel->release);
    AUTO_FD kept_boot = dir_make(top, "kept/boot", 0700);
    AUTO_FD kept_modules = dir_make(top, modules_path, 0700);

    TRY(keep_file("", kernel->image, kept_boot));
    TRY(keep_file(kernel->modules, MODULES_BUILT_IN, kept_modules));
    FOR_EACH (module, modules)
        TRY(keep_file(kernel->modules, module->path, kept_modules));
    return 0;
}

int fetch_kernel(const char *scratch, const char *target, struct error *err)
{
    AUTO_FREE char *whole = path_join(scratch, "whole");
    AUTO_FD top = dir_open(scratch);
    AUTO_STRV packages = {0};
    AUTO_KERNEL kernel = {0};
    AUTO_MODULES modules = {0};

    say("fetching a kernel for virtual machines, since /boot has none that can be read");
    TRY(choose_packages(&packages, err));
    STRV_EACH (package, &packages)
        TRY(unpack_package(scratch, package, err));
    if (!kernel_find_below(whole, &kernel))
        return FAIL(err, "%s holds no kernel", packages.items[0]);
    TRY(modules_gather(&kernel, &modules, err));
    if (keep_needed(&kernel, &modules, top) < 0 || renameat(top, "kept", AT_FDCWD, target) < 0)
        return FAIL_ERRNO(err, "cannot keep the kernel in %s", target);
    return 0;
}
