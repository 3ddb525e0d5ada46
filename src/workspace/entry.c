#include "workspace/entry.h"

#include <errno.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/units.h"

struct entry entry_from_stat(const struct stat *st)
{
    struct entry entry = {.type = S_ISREG(st->st_mode)   ? ENTRY_FILE
                                  : S_ISLNK(st->st_mode) ? ENTRY_LINK
                                  : S_ISDIR(st->st_mode) ? ENTRY_DIR
                                                         : ENTRY_SPECIAL,
                          .mode = st->st_mode & 0777,
                          .inode = st->st_ino,
                          .changed = clock_from_timespec(st->st_ctim)};

    if (entry_has_content(&entry))
        entry.size = (uint64_t)st->st_size;
    return entry;
}

int entry_read(int dir, const char *name, struct entry *entry)
{
    struct stat st;

    *entry = (struct entry){.type = ENTRY_ABSENT};
    if (dir < 0)
        return 0;
    if (file_stat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    *entry = entry_from_stat(&st);
    return 0;
}

bool entry_untouched(const struct entry *before, const struct entry *now)
{
    return before->type == now->type && before->inode != 0 && before->inode == now->inode &&
           before->changed == now->changed && before->size == now->size;
}

unsigned entry_git_mode(const struct entry *entry)
{
    switch (entry->type) {
    case ENTRY_FILE:
        return entry->mode & S_IXUSR ? 0100755 : 0100644;
    case ENTRY_LINK:
        return 0120000;
    case ENTRY_DIR:
        return 040000;
    default:
        return 0;
    }
}

const char *entry_type_name(const struct entry *entry)
{
    static const char *const names[] = {"absent",    "file",    "link",
                                        "directory", "special", "unknown"};

    return names[LESSER(entry->type, COUNT(names) - 1)];
}
