/*
 * An archive is imported as `image import` does: as a plain root, an OCI layout or `docker save`'s.
 * The parts after a divider are layers, each on the one before, which have no digest to get right.
 * Nothing beside the layers is read or written, and no descriptor leaks.
 */
#include <sys/mman.h>

#include "base/path.h"
#include "image/accounts.h"
#include "image/catalog.h"
#include "image/unpack.h"
#include "parts.h"
#include "scratch.h"
#include "workspace/links.h"

static int open_bytes(const struct buf *bytes)
{
    int file = memfd_create("archive", MFD_CLOEXEC);

    REQUIRE(fd_write_all(file, bytes->data, bytes->len) == 0 && lseek(file, 0, SEEK_SET) == 0);
    return file;
}

static int read_manifest(const struct buf *bytes, int top, struct manifest *manifest,
                         struct error *err)
{
    AUTO_FD source = open_bytes(bytes);
    AUTO_BUNDLE bundle = BUNDLE_INIT;
    AUTO_FREE char *tag = NULL;
    AUTO_STRV choices = {0};

    TRY(bundle_open(source, top, &bundle, err));
    return bundle.kind == BUNDLE_ROOT
               ? manifest_of_root(&bundle, top, manifest, err)
               : catalog_choose(&bundle, &(struct strv){0}, manifest, &tag, &choices, err);
}

/* The only device is the overlay's whiteout. */
static enum walk_step require_no_device(const struct walk_entry *entry, void *context)
{
    (void)context;
    REQUIRE(entry->st.st_rdev == 0 && !S_ISBLK(entry->st.st_mode));
    return WALK_ON;
}

static bool wants_any(const char *path, bool is_dir)
{
    (void)path, (void)is_dir;
    return true;
}

/* A review reads a sandbox's layers in this way. */
static void follow_links(const struct strv *layers)
{
    AUTO(link_targets_free) struct link_targets targets = {0};
    AUTO_STACK stack = {0};

    REQUIRE(stack_open(layers, &stack) == 0);
    links_follow(&stack, wants_any, &targets);
    STRV_EACH (path, &targets.paths)
        REQUIRE(!*path || path_is_plain(path));
}

static void unpack(struct manifest *manifest, int top)
{
    struct id_map ids = {0};
    AUTO_STRV below = {0};
    AUTO_FREE char *name = NULL;
    AUTO_FREE char *home = NULL;
    struct unpacked result;
    struct error err;

    if (!manifest->user)
        manifest->user = text_copy("app:staff");
    accounts_find_ids(manifest, &ids, &err);
    ids = (struct id_map){geteuid(), getegid()};
    FOR_EACH (layer, &manifest->layers) {
        AUTO_FREE char *number = text_format("%zu", below.count);
        AUTO_FD dir = dir_make(top, number, 0755);
        struct strv longer = {0};

        if (unpack_layer(layer, dir, &below, &ids, &result, &err) < 0)
            break;
        strv_printf(&longer, SCRATCH_TOP "/%s", number);
        strv_merge(&longer, &below);
        strv_free(&below);
        below = longer;
    }
    if (below.count > 0) {
        accounts_describe(manifest, &below, &name, &home);
        follow_links(&below);
    }
    REQUIRE(dir_walk(top, require_no_device, NULL) >= 0);
}

static void import(const struct parts *parts)
{
    AUTO_FD top = scratch_begin();
    AUTO_MANIFEST manifest = {0};
    struct error err;

    if (parts->part[0].len > 0 && read_manifest(&parts->part[0], top, &manifest, &err) < 0)
        return;
    for (const struct buf *part = parts->part + 1; part < parts->part + PARTS && part->len; part++)
        *APPEND(&manifest.layers) = (struct changeset){{open_bytes(part), 0, part->len}};
    unpack(&manifest, top);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_PARTS parts = parts_split(data, size);
    int descriptors = count_descriptors();

    import(&parts);
    REQUIRE(count_descriptors() == descriptors);
    scratch_end();
    return 0;
}
