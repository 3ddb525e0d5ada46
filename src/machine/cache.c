#include "machine/cache.h"

#include <sodium.h>
#include <stdlib.h>
#include <sys/file.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "machine/host.h"
#include "machine/snapshot.h"

/* To be raised with any change to the machine's devices, or to how its guest is built. */
#define RECIPE_VERSION "2"
#define HEAD_LEN 4096

/*
 * Hashing all of it would take longer than a start. Whole seconds are what tar keeps. Where all
 * times are the same, as under Nix, the first page tells builds apart: it has a program's build id.
 */
static int describe_file(const char *path, struct buf *out, struct error *err)
{
    AUTO_FD file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    char head[HEAD_LEN] = "";
    struct stat st;

    if (file < 0 || fstat(file, &st) < 0 || pread(file, head, sizeof(head), 0) < 0)
        return FAIL_ERRNO(err, "cannot read %s", path);
    buf_printf(out, "%lld %lld\n", (long long)st.st_size, (long long)st.st_mtime);
    buf_add(out, head, sizeof(head));
    return 0;
}

static int make_key(struct cache_entry *entry, const char *qemu, struct error *err)
{
    AUTO_BUF recipe = {0};
    uint8_t digest[crypto_generichash_BYTES_MIN];

    buf_printf(&recipe, SNAPSHOT_FORMAT RECIPE_VERSION " " BERM_VERSION " %llu %u %d %s\n",
               (unsigned long long)entry->shape.memory, entry->shape.cpus, entry->emulated,
               entry->kernel.release);
    host_describe_cpu(entry->emulated, &recipe);
    TRY(describe_file(entry->kernel.image, &recipe, err));
    TRY(describe_file(entry->agent, &recipe, err));
    TRY(describe_file(qemu, &recipe, err));
    crypto_generichash(digest, sizeof(digest), (const uint8_t *)recipe.data, recipe.len, NULL, 0);
    entry->key = hex_encode(digest, sizeof(digest));
    return 0;
}

int cache_locate(const char *state, struct machine_shape shape, bool emulated,
                 struct cache_entry *entry, struct error *err)
{
    AUTO_FREE char *all = path_join(state, CACHE_DIR);
    AUTO_FREE char *fetched = path_join(all, CACHE_FETCHED);
    AUTO_FREE char *qemu = NULL;

    cache_entry_free(entry);
    *entry = (struct cache_entry){shape, emulated};
    TRY(host_find_qemu(&qemu, err));
    TRY(kernel_find(fetched, &entry->kernel, err));
    TRY(process_find_helper("berm-agent", &entry->agent, err));
    if (!entry->kernel.image)
        return 0;
    TRY(make_key(entry, qemu, err));
    entry->path = path_join(all, entry->key);
    return 0;
}

void cache_entry_free(struct cache_entry *entry)
{
    kernel_free(&entry->kernel);
    free(entry->agent);
    free(entry->key);
    free(entry->path);
    *entry = (struct cache_entry){0};
}

static bool read_header(int dir, const char *entry, struct snapshot_header *header)
{
    AUTO_FREE char *path = path_join(entry, CACHE_SNAPSHOT);
    AUTO_FD file = openat(dir, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    return file >= 0 && snapshot_read_header(file, header, &(struct error){0}) == 0;
}

bool cache_has(const struct cache_entry *entry)
{
    struct snapshot_header header;

    return entry->path && read_header(AT_FDCWD, entry->path, &header);
}

int cache_open(const char *state, struct error *err)
{
    AUTO_FD top = dir_open(state);
    int dir = top < 0 ? -1 : dir_make(top, CACHE_DIR, 0700);

    return dir < 0 ? FAIL_ERRNO(err, "cannot make %s/" CACHE_DIR, state) : dir;
}

static bool is_in_use(const char *state, int dir, const char *name)
{
    AUTO_CACHE_ENTRY entry = {0};
    AUTO_KERNEL own = {0};
    struct snapshot_header header;

    if (text_equal(name, CACHE_FETCHED))
        return !kernel_find_below("/", &own);
    return read_header(dir, name, &header) &&
           cache_locate(state, (struct machine_shape){header.memory, header.cpus}, header.emulated,
                        &entry, &(struct error){0}) == 0 &&
           text_equal(entry.key, name);
}

void cache_collect(const char *state, bool all)
{
    AUTO_FREE char *path = path_join(state, CACHE_DIR);
    AUTO_FD dir = dir_open(path);
    AUTO_STRV names = {0};

    if (dir < 0 || flock(dir, LOCK_EX | LOCK_NB) < 0 || dir_list(dir, SIZE_MAX, &names) < 0)
        return;
    STRV_EACH (name, &names)
        if (all || !is_in_use(state, dir, name))
            dir_remove(dir, name);
}
