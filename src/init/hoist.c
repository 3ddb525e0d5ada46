#include <stdio.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "init/init.h"

/* Setting a file's times to what they are makes the overlay copy it up. */
static enum walk_step copy_up(const struct walk_entry *entry, void *unused)
{
    const struct timespec times[] = {entry->st.st_atim, entry->st.st_mtim};

    (void)unused;
    return utimensat(entry->dir, entry->name, times, AT_SYMLINK_NOFOLLOW) < 0 ? WALK_FAIL : WALK_ON;
}

/* gVisor has no RENAME_NOREPLACE for the host's files. */
static int rename_to_new(int from, const char *name, int to, const char *new_name)
{
    int result = renameat2(from, name, to, new_name, RENAME_NOREPLACE);

    if (result == 0 || errno != EINVAL)
        return result;
    if (!file_exists(to, new_name))
        return renameat(from, name, to, new_name);
    errno = EEXIST;
    return -1;
}

/* Moves `name` to `new_name`, entry by entry where the overlay will not move it whole. */
static int move(int from, const char *name, int to, const char *new_name)
{
    AUTO_STRV names = {0};
    struct stat st;

    if (rename_to_new(from, name, to, new_name) == 0)
        return 0;
    if (errno != EXDEV && errno != EEXIST)
        return -1;
    AUTO_FD old_dir = dir_open_beneath(from, name);
    if (old_dir < 0 || fstat(old_dir, &st) < 0 || dir_list(old_dir, SIZE_MAX, &names) < 0)
        return -1;
    AUTO_FD new_dir = dir_make(to, new_name, 0700);
    TRY(new_dir);
    fchmod(old_dir, st.st_mode | 0700);
    int result = 0;
    STRV_EACH (entry, &names)
        result |= move(old_dir, entry, new_dir, entry);
    if (identity_has_image() && fchown(new_dir, st.st_uid, st.st_gid) < 0)
        errno = 0;
    fchmod(new_dir, st.st_mode);
    futimens(new_dir, (struct timespec[]){st.st_atim, st.st_mtim});
    return result < 0 ? -1 : unlinkat(from, name, AT_REMOVEDIR);
}

void hoist(const char *path)
{
    static unsigned count;
    AUTO_FREE char *parent_path = path_parent(path);
    AUTO_FREE char *aside = text_format(".berm-moving-%u", count++);
    AUTO_FD parent = dir_open(parent_path);
    const char *name = path_name(path);

    if (parent < 0)
        return;
    if (rename_to_new(parent, name, parent, aside) < 0) {
        AUTO_FD dir = errno == EXDEV ? dir_open_beneath(parent, name) : -1;

        /* Whatever can fail, such as a full disk, fails here, before anything has moved. */
        if (dir < 0 || dir_walk(dir, copy_up, NULL) != 0)
            return;
        move(parent, name, parent, aside);
    }
    /* After a move that stopped half way, this puts the two halves together again. */
    move(parent, aside, parent, name);
}
