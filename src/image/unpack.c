#include "image/unpack.h"

#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/overlay.h"
#include "base/path.h"
#include "base/text.h"
#include "image/tree.h"

#define NOBODY 65534

struct unpacking {
    const struct id_map *ids;
    bool has_whiteouts;
    struct place root;
    /* Neighbours in an archive mostly share their directory, so the last one is kept. */
    struct place parent;
    char *parent_name; /* as the archive spells it, or NULL if `parent` is stale */
    /* Adding to a directory changes its time, so these are set last. */
    struct {
        struct dir_time {
            char *path;
            struct timespec time;
        } * items;
        size_t count;
    } times;
    struct strv devices; /* that were left out */
    struct unpacked result;
};

static void unpacking_free(struct unpacking *job)
{
    place_close(&job->root);
    place_close(&job->parent);
    free(job->parent_name);
    FOR_EACH (dir, &job->times)
        free(dir->path);
    free(job->times.items);
    strv_free(&job->devices);
}

static uint32_t mapped_id(la_int64_t id, uint32_t own, bool has_range)
{
    if (!has_range || id == own)
        return own;
    return id >= 0 && id < IDS_COUNT ? (uint32_t)id : NOBODY;
}

/* What an entry gives to its file, in the ids that the map has. */
static struct stat describe(const struct id_map *ids, struct archive_entry *entry)
{
    return (struct stat){
        .st_mode = archive_entry_mode(entry),
        .st_uid = mapped_id(archive_entry_uid(entry), ids->uid, ids->first_uid),
        .st_gid = mapped_id(archive_entry_gid(entry), ids->gid, ids->first_gid),
        .st_mtim = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)},
    };
}

static struct stat describe_implied(const struct id_map *ids)
{
    return (struct stat){
        .st_mode = S_IFDIR | 0755,
        .st_uid = mapped_id(0, ids->uid, ids->first_uid),
        .st_gid = mapped_id(0, ids->gid, ids->first_gid),
    };
}

/* Changing the owner clears set-id bits, hence the order. */
static int set_owner_and_mode(int fd, const struct stat *st)
{
    TRY(fchown(fd, st->st_uid, st->st_gid));
    return fchmod(fd, st->st_mode & 07777);
}

/*
 * Only user.* is kept, and of that nothing which would give orders to the overlay. File
 * capabilities would only keep a program from starting, since a sandbox has none to give.
 */
static int set_attributes(int fd, struct archive_entry *entry)
{
    const char *name;
    const void *value;
    size_t len;

    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &len) == ARCHIVE_OK)
        if (text_starts(name, "user.") && !text_starts(name, "user.overlay.") &&
            fsetxattr(fd, name, value, len, 0) < 0 && errno != ENOTSUP)
            return -1;
    return 0;
}

static int settle_dir(struct unpacking *job, int dir, const char *parent, const char *name,
                      const struct stat *st)
{
    *APPEND(&job->times) = (struct dir_time){path_join(parent, name), st->st_mtim};
    return set_owner_and_mode(dir, st);
}

/* Opens a directory of the new layer, making it in place of whatever else is there. */
static int own_dir(int parent, const char *name)
{
    if (mkdirat(parent, name, 0700) == 0)
        return dir_open_beneath(parent, name);
    AUTO_FD dir = errno == EEXIST ? dir_open_beneath(parent, name) : -1;
    if (dir >= 0 || (errno != ENOTDIR && errno != ELOOP))
        return fd_take(&dir);
    /* What it replaces hid the layers below, and they must stay hidden. */
    TRY(unlinkat(parent, name, 0));
    TRY(mkdirat(parent, name, 0700));
    TRY(dir = dir_open_beneath(parent, name));
    TRY(overlay_make_opaque(dir));
    return fd_take(&dir);
}

/* An overlay shows the uppermost directory's mode and owner, so they are carried up from below. */
static int imply_dir(const struct place *parent, const char *name, void *context)
{
    struct unpacking *job = context;
    struct stat st;

    if (place_look_up(parent, name, &st) < 0)
        st = describe_implied(job->ids);
    AUTO_FD dir = own_dir(parent->own, name);
    TRY(dir);
    TRY(settle_dir(job, dir, buf_text(&parent->path), name, &st));
    return fd_take(&dir);
}

static void forget_parent(struct unpacking *job)
{
    text_replace(&job->parent_name, NULL);
}

static int find_parent(struct unpacking *job, const char *path)
{
    AUTO_FREE char *name = path_parent(path);

    if (text_equal(name, job->parent_name))
        return 0;
    forget_parent(job);
    TRY(tree_resolve(&job->root, name, imply_dir, job, &job->parent));
    job->parent_name = TAKE(name);
    return 0;
}

/* A directory or a link that is replaced may be one that the way to the parent led through. */
static void note_replacement(struct unpacking *job, const char *name)
{
    struct stat st;

    if (place_look_up(&job->parent, name, &st) >= 0 && !S_ISREG(st.st_mode))
        forget_parent(job);
}

static int make_room(struct unpacking *job, const char *name)
{
    note_replacement(job, name);
    return dir_remove(job->parent.own, name);
}

static enum walk_step drop_whiteout(const struct walk_entry *entry, void *unused)
{
    (void)unused;
    return S_ISCHR(entry->st.st_mode) && unlinkat(entry->dir, entry->name, 0) < 0 ? WALK_FAIL
                                                                                  : WALK_ON;
}

/* In a directory that is merged with no other, an overlay would list a whiteout as a broken file.
 */
static int hide_below(struct unpacking *job, int dir, bool is_top)
{
    if (dir_walk(dir, drop_whiteout, NULL) != 0)
        return -1;
    if (!is_top)
        return overlay_make_opaque(dir);
    place_forget_below(&job->root);
    job->result.hides_all = true;
    return 0;
}

/* A whiteout is about the layers below, wherever it stands among the entries of its own. */
static int add_whiteout(struct unpacking *job, const char *marker)
{
    const struct place *parent = &job->parent;
    const char *name = marker + strlen(CHANGESET_WHITEOUT);
    struct stat st;

    forget_parent(job);
    if (text_equal(marker, CHANGESET_OPAQUE))
        return hide_below(job, parent->own, parent->depth == 0);
    if (!path_is_plain(name)) {
        errno = EINVAL;
        return -1;
    }
    if (place_find_below(parent, name, &st) < 0)
        return errno == ENOENT ? 0 : -1;
    AUTO_FD dir = dir_open_beneath(parent->own, name);
    if (dir >= 0)
        return hide_below(job, dir, false);
    return overlay_make_whiteout(parent->own, name) < 0 && errno != EEXIST ? -1 : 0;
}

static int add_dir(struct unpacking *job, const char *name, struct archive_entry *entry)
{
    struct stat st = describe(job->ids, entry);

    note_replacement(job, name);
    AUTO_FD dir = *name ? own_dir(job->parent.own, name) : fd_copy(job->root.own);
    TRY(dir);
    TRY(set_attributes(dir, entry));
    return settle_dir(job, dir, buf_text(&job->parent.path), name, &st);
}

/* Holes stay holes. */
static int write_content(struct archive *tar, int fd, off_t size, struct error *err)
{
    const void *bytes;
    la_int64_t offset;
    off_t end = 0;
    size_t len;
    int status;

    while ((status = archive_read_data_block(tar, &bytes, &len, &offset)) == ARCHIVE_OK) {
        if (len == 0)
            continue;
        if ((offset != end && lseek(fd, offset, SEEK_SET) < 0) || fd_write_all(fd, bytes, len) < 0)
            return FAIL_ERRNO(err, "cannot write it");
        end = offset + (off_t)len;
    }
    if (status != ARCHIVE_EOF)
        return tar_fail(tar, err);
    return end != size && ftruncate(fd, size) < 0 ? FAIL_ERRNO(err, "cannot write it") : 0;
}

static int add_file(struct unpacking *job, const char *name, struct archive *tar,
                    struct archive_entry *entry, struct error *err)
{
    struct stat st = describe(job->ids, entry);
    AUTO_FD fd = make_room(job, name) < 0
                     ? -1
                     : file_open_beneath(job->parent.own, name, O_WRONLY | O_CREAT | O_EXCL, 0600);

    if (fd < 0)
        return FAIL_ERRNO(err, "cannot create it");
    TRY(write_content(tar, fd, archive_entry_size(entry), err));
    job->result.size += (uint64_t)archive_entry_size(entry);
    if (set_attributes(fd, entry) < 0 || set_owner_and_mode(fd, &st) < 0 ||
        futimens(fd, (struct timespec[]){st.st_mtim, st.st_mtim}) < 0)
        return FAIL_ERRNO(err, "cannot set its attributes");
    return 0;
}

/* A symbolic link or a FIFO, neither of which is opened. */
static int add_special(struct unpacking *job, const char *name, struct archive_entry *entry)
{
    const char *target = archive_entry_symlink(entry);
    struct stat st = describe(job->ids, entry);
    int dir = job->parent.own;

    TRY(make_room(job, name));
    TRY(S_ISLNK(st.st_mode) ? symlinkat(target ? target : "", dir, name) : mkfifoat(dir, name, 0));
    TRY(fchownat(dir, name, st.st_uid, st.st_gid, AT_SYMLINK_NOFOLLOW));
    if (!S_ISLNK(st.st_mode))
        TRY(fchmodat(dir, name, st.st_mode & 07777, 0));
    return utimensat(dir, name, (struct timespec[]){st.st_mtim, st.st_mtim}, AT_SYMLINK_NOFOLLOW);
}

/* The entry's own mode and owner are ignored, since the file may be one of a shared layer. */
static int add_hard_link(struct unpacking *job, const char *name, struct archive_entry *entry,
                         struct error *err)
{
    AUTO_PLACE place = PLACE_INIT;
    AUTO_FREE char *target = NULL;
    struct stat st;

    TRY(tar_plain_name(archive_entry_hardlink(entry), &target, err));
    AUTO_FREE char *parent = path_parent(target);
    const char *target_name = path_name(target);
    int holder = tree_resolve(&job->root, parent, NULL, NULL, &place) < 0
                     ? -1
                     : place_look_up(&place, target_name, &st);
    if (holder < 0 && strv_has(&job->devices, target))
        return 0;
    if (holder >= 0 && text_equal(name, target_name) && buf_equal(&place.path, &job->parent.path))
        return 0;
    if (holder < 0 || make_room(job, name) < 0 ||
        linkat(holder, target_name, job->parent.own, name, 0) < 0)
        return FAIL_ERRNO(err, "cannot link it to /%.300s", target);
    return 0;
}

static int add_entry(struct archive *tar, struct archive_entry *entry, const char *path,
                     void *context, struct error *err)
{
    struct unpacking *job = context;
    const char *name = path_name(path);
    bool is_link = archive_entry_hardlink(entry) != NULL;
    mode_t type = is_link ? AE_IFREG : archive_entry_filetype(entry);
    bool is_whiteout = job->has_whiteouts && text_starts(name, CHANGESET_WHITEOUT);

    if (!*name && type != AE_IFDIR)
        return FAIL(err, "the root must be a directory");
    /* Some builders list what went with a directory that they have just replaced by a file. */
    if (find_parent(job, path) < 0)
        return is_whiteout && errno == ENOTDIR ? 0 : FAIL_ERRNO(err, "cannot reach its directory");
    if (is_whiteout)
        return add_whiteout(job, name) < 0 ? FAIL_ERRNO(err, "cannot make a whiteout") : 0;
    if (is_link)
        return add_hard_link(job, name, entry, err);
    switch (type) {
    case AE_IFREG:
        return add_file(job, name, tar, entry, err);
    case AE_IFDIR:
        return add_dir(job, name, entry) < 0 ? FAIL_ERRNO(err, "cannot create it") : 0;
    case AE_IFLNK:
    case AE_IFIFO:
        return add_special(job, name, entry) < 0 ? FAIL_ERRNO(err, "cannot create it") : 0;
    default:
        strv_add(&job->devices, path);
        return 0;
    }
}

static int open_root(struct unpacking *job, int dir, const struct strv *below)
{
    struct stat st = describe_implied(job->ids);

    TRY(tree_open(below, &job->root));
    TRY(job->root.own = fd_copy(dir));
    if (below->count > 0)
        TRY(fstat(job->root.below.items[0], &st));
    return settle_dir(job, dir, "", "", &st);
}

static int set_dir_times(const struct unpacking *job)
{
    FOR_EACH (noted, &job->times) {
        AUTO_FD dir = dir_open_beneath(job->root.own, noted->path);

        /* A later entry may have replaced it. */
        if (dir >= 0)
            TRY(futimens(dir, (struct timespec[]){noted->time, noted->time}));
    }
    return 0;
}

int unpack_layer(const struct changeset *changeset, int dir, const struct strv *below,
                 const struct id_map *ids, struct unpacked *result, struct error *err)
{
    AUTO(unpacking_free) struct unpacking job = {ids, !changeset->is_root, PLACE_INIT, PLACE_INIT};

    if (open_root(&job, dir, below) < 0)
        return FAIL_ERRNO(err, "cannot start the layer");
    TRY(changeset_read(changeset, add_entry, &job, err));
    if (set_dir_times(&job) < 0)
        return FAIL_ERRNO(err, "cannot set the time of a directory");
    *result = job.result;
    return 0;
}
