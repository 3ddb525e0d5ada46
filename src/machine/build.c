#include "machine/build.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/dir.h"
#include "base/say.h"
#include "base/text.h"
#include "base/units.h"
#include "machine/cache.h"
#include "machine/fetch.h"
#include "machine/host.h"
#include "machine/initramfs.h"
#include "machine/instance.h"

#define IMAGE_MAX (256 * MIB)

static int take_turn(int cache, struct error *err)
{
    if (flock(cache, LOCK_EX | LOCK_NB) == 0)
        return 0;
    say("waiting for another berm that is preparing a virtual machine");
    return flock(cache, LOCK_EX) < 0 ? FAIL_ERRNO(err, "cannot lock " CACHE_DIR) : 0;
}

/* Whatever is there was left by a build that was interrupted. */
static int new_partial(int cache, struct error *err)
{
    int dir = dir_remove(cache, CACHE_PARTIAL) < 0 ? -1 : dir_make(cache, CACHE_PARTIAL, 0700);

    return dir < 0 ? FAIL_ERRNO(err, "cannot make " CACHE_DIR "/" CACHE_PARTIAL) : dir;
}

static int fetch(const char *state, int cache, const char *partial, struct error *err)
{
    AUTO_FREE char *target = text_format("%s/" CACHE_DIR "/" CACHE_FETCHED, state);
    AUTO_FD dir = new_partial(cache, err);

    TRY(dir);
    dir_remove(cache, CACHE_FETCHED);
    if (fetch_kernel(partial, target, err) == 0)
        return 0;
    error_wrap(err, "cannot fetch a kernel");
    return HINT(err, KERNEL_VARIABLE " can name a kernel package that you have unpacked");
}

static int create(int dir, const char *name, struct error *err)
{
    int file = file_open_beneath(dir, name, O_RDWR | O_CREAT | O_EXCL, 0400);

    return file < 0 ? FAIL_ERRNO(err, "cannot make the guest's %s", name) : file;
}

static int write_boot_files(const struct cache_entry *entry, int dir, struct error *err)
{
    AUTO_MODULES modules = {0};
    AUTO_BUF image = {0};

    TRY(modules_gather(&entry->kernel, &modules, err));
    if (file_read(AT_FDCWD, entry->kernel.image, IMAGE_MAX, &image) < 0 ||
        file_create(dir, CACHE_KERNEL, image.data, image.len, 0400) < 0)
        return FAIL_ERRNO(err, "cannot copy %s", entry->kernel.image);
    AUTO_FD initramfs = create(dir, CACHE_INITRAMFS, err);
    TRY(initramfs);
    return initramfs_write(initramfs, entry->agent, &modules, err);
}

static int boot_and_save(const struct cache_entry *entry, const char *partial, int dir,
                         struct error *err)
{
    AUTO_INSTANCE instance = instance_new(entry->shape, entry->emulated);
    AUTO_FD snapshot = create(dir, CACHE_SNAPSHOT, err);

    TRY(snapshot);
    if (instance_boot(&instance, partial, err) < 0)
        return WRAP(err, "cannot boot Linux %s", entry->kernel.release);
    int nodes = create(dir, CACHE_NODES, err);
    TRY(nodes);
    /* The C library is then in the snapshot, where all machines share it. */
    TRY(instance_rehearse(&instance, nodes, err));
    TRY(instance_save(&instance, snapshot, err));
    /* No start can afford to check the memory, so it must not be lost once it has its name. */
    return fsync(snapshot) < 0 || fsync(instance.nodes) < 0
               ? FAIL_ERRNO(err, "cannot write the saved machine")
               : 0;
}

static int build_in_turn(const char *state, struct machine_shape shape, int cache,
                         struct error *err)
{
    AUTO_FREE char *partial = text_format("%s/" CACHE_DIR "/" CACHE_PARTIAL, state);
    AUTO_CACHE_ENTRY entry = {0};

    TRY(cache_locate(state, shape, host_emulates(), &entry, err));
    if (cache_has(&entry))
        return 0;
    if (!entry.key) {
        TRY(fetch(state, cache, partial, err));
        TRY(cache_locate(state, shape, host_emulates(), &entry, err));
    }
    if (!entry.key)
        return FAIL(err, "the kernel that was fetched has gone");
    say("preparing a virtual machine (Linux %s, %uM, %u CPU%s); later ones start from its snapshot",
        entry.kernel.release, (unsigned)(shape.memory / MIB), shape.cpus, text_plural(shape.cpus));
    AUTO_FD dir = new_partial(cache, err);
    TRY(dir);
    TRY(write_boot_files(&entry, dir, err));
    TRY(boot_and_save(&entry, partial, dir, err));
    if (dir_remove(cache, entry.key) < 0 || renameat(cache, CACHE_PARTIAL, cache, entry.key) < 0)
        return FAIL_ERRNO(err, "cannot make %s", entry.path);
    return 0;
}

int build_guest(const char *state, struct machine_shape shape, struct error *err)
{
    AUTO_FD cache = cache_open(state, err);

    TRY(cache);
    TRY(take_turn(cache, err));
    int result = build_in_turn(state, shape, cache, err);
    dir_remove(cache, CACHE_PARTIAL);
    return result;
}
