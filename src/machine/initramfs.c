#include "machine/initramfs.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "base/strv.h"
#include "base/text.h"
#include "base/units.h"
#include "wire/machine.h"

#define AGENT_MAX (256 * MIB)
#define CONSOLE makedev(5, 1)

/* `bytes` is NULL for all but a regular file. */
static int add(struct archive *writer, const char *path, mode_t mode, const struct buf *bytes)
{
    struct archive_entry *entry = archive_entry_new();

    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_nlink(entry, 1);
    archive_entry_set_size(entry, bytes ? (la_int64_t)bytes->len : 0);
    if (S_ISCHR(mode))
        archive_entry_set_rdev(entry, CONSOLE);
    int result = archive_write_header(writer, entry);
    archive_entry_free(entry);
    if (result != ARCHIVE_OK)
        return -1;
    return bytes && archive_write_data(writer, bytes->data, bytes->len) < 0 ? -1 : 0;
}

static int add_all(struct archive *writer, const struct buf *agent, const struct modules *modules)
{
    for (const char *const *dir = WORDS("dev", "proc", "sys", MACHINE_MODULES); *dir; dir++)
        TRY(add(writer, *dir, S_IFDIR | 0755, NULL));
    TRY(add(writer, "dev/console", S_IFCHR | 0600, NULL));
    TRY(add(writer, "init", S_IFREG | 0755, agent));
    FOR_EACH (module, modules) {
        AUTO_FREE char *path =
            text_format(MACHINE_MODULES "/%03td-%s", module - modules->items, module->name);

        TRY(add(writer, path, S_IFREG | 0600, &module->bytes));
    }
    return 0;
}

static void release_writer(struct archive **writer)
{
    archive_write_free(*writer);
}

int initramfs_write(int file, const char *agent, const struct modules *modules, struct error *err)
{
    AUTO(release_writer) struct archive *writer = archive_write_new();
    AUTO_BUF program = {0};

    if (file_read(AT_FDCWD, agent, AGENT_MAX, &program) < 0)
        return FAIL_ERRNO(err, "cannot read %s", agent);
    if (archive_write_set_format_cpio_newc(writer) == ARCHIVE_OK &&
        archive_write_open_fd(writer, file) == ARCHIVE_OK &&
        add_all(writer, &program, modules) == 0 && archive_write_close(writer) == ARCHIVE_OK)
        return 0;
    errno = archive_errno(writer);
    return FAIL_ERRNO(err, "cannot write the guest's initramfs");
}
