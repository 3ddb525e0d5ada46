/* A package that is only unpacked has no modules.dep, so each module is asked what it needs. */
#include "machine/modules.h"

#include <archive.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

#define MODULE_MAX (64 * MIB)
#define LIST_MAX (4 * MIB)
#define CHUNK ((size_t)64 << 10)

struct search {
    const struct kernel *kernel;
    int dir;
    struct strv files, built_in, seen; /* paths */
};

static enum walk_step note_file(const struct walk_entry *entry, void *files)
{
    if (S_ISREG(entry->st.st_mode) && strstr(entry->name, ".ko"))
        strv_add(files, entry->path);
    return WALK_ON;
}

/* In a module's name, "-" and "_" are the same. */
static const char *find(const struct strv *paths, const char *name)
{
    STRV_EACH (path, paths) {
        const char *file = path_name(path);
        size_t i = 0;

        while (name[i] && file[i] &&
               (file[i] == name[i] || (strchr("-_", file[i]) && strchr("-_", name[i]))))
            i++;
        if (!name[i] && text_starts(file + i, ".ko"))
            return path;
    }
    return NULL;
}

static void release_reader(struct archive **reader)
{
    archive_read_free(*reader);
}

static int decompress(int file, struct buf *bytes)
{
    AUTO(release_reader) struct archive *reader = archive_read_new();
    struct archive_entry *entry;

    archive_read_support_filter_gzip(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_zstd(reader);
    archive_read_support_format_raw(reader);
    if (archive_read_open_fd(reader, file, CHUNK) != ARCHIVE_OK ||
        archive_read_next_header(reader, &entry) != ARCHIVE_OK)
        return -1;
    while (bytes->len <= MODULE_MAX) {
        la_ssize_t got = archive_read_data(reader, buf_reserve(bytes, CHUNK), CHUNK);

        TRY(got);
        buf_set_len(bytes, bytes->len + (size_t)got);
        if (got == 0)
            return 0;
    }
    return -1;
}

static void list_dependencies(const struct buf *bytes, struct strv *names)
{
    static const char label[] = "\0depends=";
    const char *field = memmem(buf_text(bytes), bytes->len, label, sizeof(label) - 1);

    if (field)
        strv_split(names, field + sizeof(label) - 1, ",");
}

static int add(struct search *search, const char *name, struct modules *modules, struct error *err)
{
    AUTO_BUF bytes = {0};
    AUTO_STRV needed = {0};

    if (find(&search->built_in, name))
        return 0;
    const char *path = find(&search->files, name);
    if (!path)
        return FAIL(err, "Linux %s lacks the module %s, which is not in %s",
                    search->kernel->release, name, search->kernel->modules);
    if (strv_has(&search->seen, path))
        return 0;
    strv_add(&search->seen, path);
    AUTO_FD file = file_open_regular(search->dir, path);
    if (file < 0 || decompress(file, &bytes) < 0)
        return FAIL(err, "cannot read %s/%s", search->kernel->modules, path);
    list_dependencies(&bytes, &needed);
    STRV_EACH (other, &needed)
        TRY(add(search, other, modules, err));
    *APPEND(modules) = (struct module){text_copy(name), text_copy(path), bytes};
    bytes = (struct buf){0};
    return 0;
}

static void search_free(struct search *search)
{
    fd_close(&search->dir);
    strv_free(&search->files);
    strv_free(&search->built_in);
    strv_free(&search->seen);
}

int modules_gather(const struct kernel *kernel, struct modules *modules, struct error *err)
{
    AUTO(search_free) struct search search = {kernel, dir_open(kernel->modules)};
    AUTO_BUF built_in = {0};

    if (search.dir < 0 || dir_walk(search.dir, note_file, &search.files) < 0)
        return FAIL_ERRNO(err, "cannot read %s", kernel->modules);
    strv_sort(&search.files);
    file_read(search.dir, MODULES_BUILT_IN, LIST_MAX, &built_in);
    strv_split(&search.built_in, buf_text(&built_in), "\n");
    for (const char *const *name = WORDS("virtio_mmio", "virtio_console", "fuse"); *name; name++)
        TRY(add(&search, *name, modules, err));
    return 0;
}

void modules_free(struct modules *modules)
{
    FOR_EACH (module, modules) {
        free(module->name);
        free(module->path);
        buf_free(&module->bytes);
    }
    free(modules->items);
    *modules = (struct modules){0};
}
