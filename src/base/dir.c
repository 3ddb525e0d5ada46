#include "base/dir.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "base/doubt.h"
#include "base/path.h"
#include "base/text.h"

int dir_open(const char *path)
{
    return doubt_note(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), path);
}

int dir_open_beneath(int dir, const char *path)
{
    return file_open_beneath(dir, path, O_RDONLY | O_DIRECTORY, 0);
}

int dir_open_parent(int dir, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);

    return dir_open_beneath(dir, parent);
}

int dir_make(int dir, const char *path, mode_t mode)
{
    int opened = dir_open_beneath(dir, path);

    if (opened >= 0 || errno != ENOENT || !*path)
        return opened;
    AUTO_FREE char *parent_path = path_parent(path);
    AUTO_FD parent = *parent_path ? dir_make(dir, parent_path, mode) : fd_copy(dir);
    if (parent < 0 || (mkdirat(parent, path_name(path), mode) < 0 && errno != EEXIST))
        return -1;
    return dir_open_beneath(parent, path_name(path));
}

int dir_list(int dir, size_t limit, struct strv *names)
{
    _Alignas(struct dirent64) char block[8192];
    size_t count = 0;
    ssize_t got;

    if (lseek(dir, 0, SEEK_SET) < 0)
        return doubt_note(-1, "a directory");
    while ((got = getdents64(dir, block, sizeof(block))) > 0) {
        for (ssize_t at = 0; at < got;) {
            const struct dirent64 *entry = (const void *)(block + at);

            at += entry->d_reclen;
            if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
                continue;
            if (count++ == limit) {
                errno = E2BIG;
                return -1;
            }
            strv_add(names, entry->d_name);
        }
    }
    return doubt_note(got < 0 ? -1 : 0, "a directory");
}

bool dir_is_empty(int dir, const char *path)
{
    AUTO_FD fd = dir_open_beneath(dir, path);
    AUTO_STRV names = {0};

    return fd < 0 ? errno == ENOENT : dir_list(fd, 0, &names) == 0;
}

struct walk {
    walk_visitor *visit;
    void *context;
    struct buf path;
    int closed;
};

static enum walk_step walk_dir(struct walk *walk, int dir, unsigned depth)
{
    AUTO_STRV names = {0};

    if (dir < 0 || depth >= DIR_DEPTH_MAX || dir_list(dir, SIZE_MAX, &names) < 0) {
        walk->closed += depth >= DIR_DEPTH_MAX || errno != ENOENT;
        return WALK_ON;
    }
    STRV_EACH (name, &names) {
        struct walk_entry entry = {.dir = dir, .name = name, .depth = depth};

        if (file_stat(dir, name, &entry.st, AT_SYMLINK_NOFOLLOW) < 0) {
            walk->closed += errno != ENOENT;
            continue;
        }
        size_t parent_len = path_push(&walk->path, name);
        entry.path = walk->path.data;
        enum walk_step step = walk->visit(&entry, walk->context);
        if (step == WALK_ON && S_ISDIR(entry.st.st_mode)) {
            AUTO_FD child = dir_open_beneath(dir, name);

            step = walk_dir(walk, child, depth + 1);
        }
        buf_set_len(&walk->path, parent_len);
        if (step == WALK_FAIL || step == WALK_STOP)
            return step;
    }
    return WALK_ON;
}

bool dir_is_blind_spot(int dir, const char *name, unsigned depth)
{
    struct stat st;

    if (depth + 1 < DIR_DEPTH_MAX && faccessat(dir, name, R_OK | X_OK, 0) == 0)
        return false;
    /* Its owner can change its mode, and others can reach what they know the name of. */
    return file_stat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(st.st_mode) &&
           (st.st_uid == geteuid() || faccessat(dir, name, X_OK, 0) == 0 || errno != EACCES);
}

int dir_walk(int top, walk_visitor *visit, void *context)
{
    struct walk walk = {.visit = visit, .context = context};
    enum walk_step step = walk_dir(&walk, top, 0);

    buf_free(&walk.path);
    return step == WALK_FAIL ? -1 : walk.closed;
}

struct removal {
    int top;
    size_t budget;
    unsigned lifted; /* subtrees too deep to descend into, which were moved to the top */
};

/* Gives the owner full access. The descriptor keeps a link put there meanwhile from being followed.
 */
static int unlock_dir(int dir, const char *name)
{
    AUTO_FD handle = file_open_beneath(dir, name, O_PATH | O_DIRECTORY, 0);
    struct stat st;

    if (handle < 0 || fstat(handle, &st) < 0)
        return -1;
    if ((st.st_mode & 0700) != 0700)
        chmod(fd_name(handle).text, 0700);
    return dir_open_beneath(handle, "");
}

static int remove_entry(struct removal *removal, int dir, const char *name, unsigned depth)
{
    if (removal->budget-- == 0) {
        errno = E2BIG;
        return -1;
    }
    if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return -1;
    if (unlinkat(dir, name, AT_REMOVEDIR) == 0)
        return 0;
    AUTO_FD child = unlock_dir(dir, name);
    if (child < 0)
        return errno == ENOENT ? 0 : -1;
    if (depth == 0)
        removal->top = child;
    while (depth >= DIR_DEPTH_MAX) {
        AUTO_FREE char *lifted = text_format(".deep-%u", removal->lifted++);

        if (!file_exists(removal->top, lifted))
            return renameat(dir, name, removal->top, lifted);
    }
    for (bool again = true; again;) {
        AUTO_STRV names = {0};
        unsigned lifted = removal->lifted;

        if (dir_list(child, SIZE_MAX, &names) < 0)
            return errno == ENOENT ? 0 : -1;
        STRV_EACH (entry, &names)
            TRY(remove_entry(removal, child, entry, depth + 1));
        again = depth == 0 && lifted != removal->lifted;
    }
    return unlinkat(dir, name, AT_REMOVEDIR) < 0 && errno != ENOENT ? -1 : 0;
}

int dir_remove_some(int dir, const char *name, size_t budget)
{
    struct removal removal = {.top = -1, .budget = budget};

    return remove_entry(&removal, dir, name, 0);
}

int dir_remove(int dir, const char *name)
{
    return dir_remove_some(dir, name, SIZE_MAX);
}
