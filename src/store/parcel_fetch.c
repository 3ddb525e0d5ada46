#include <stdlib.h>
#include <sys/xattr.h>

#include "base/dir.h"
#include "base/overlay.h"
#include "base/path.h"
#include "base/text.h"
#include "image/tar.h"
#include "store/parcel.h"

struct fetching {
    const struct parcel *parcel;
    struct archive *tar;
    int top;
    size_t next;
    struct buf piece;
    bool has_failed;
    struct error cause;
    struct {
        struct dated {
            char *path;
            struct timespec time;
        } * items;
        size_t count;
    } dirs; /* whose times are set last */
};

static int fetch_piece(struct fetching *fetching, struct error *err)
{
    const struct parcel *parcel = fetching->parcel;
    AUTO_FREE char *name = text_format("%s/%zu", parcel->name, fetching->next);

    if (s3_get(parcel->s3, name, &fetching->piece, NULL, err) < 0)
        return err->code == ENOENT ? FAIL(err, "%s is missing from the store", name) : -1;
    AUTO_FREE char *checksum = s3_checksum(&fetching->piece);
    if (!text_equal(checksum, parcel->checksums.items[fetching->next++]))
        return FAIL(err, "%s is damaged in the store", name);
    return 0;
}

static la_ssize_t give_bytes(struct archive *tar, void *context, const void **bytes)
{
    struct fetching *fetching = context;

    (void)tar;
    if (!fetching->has_failed && fetching->next == fetching->parcel->checksums.count)
        return 0;
    fetching->has_failed = fetching->has_failed || fetch_piece(fetching, &fetching->cause) < 0;
    *bytes = fetching->piece.data;
    return fetching->has_failed ? -1 : (la_ssize_t)fetching->piece.len;
}

static int write_content(struct archive *tar, int file, la_int64_t size)
{
    const void *block;
    size_t len;
    la_int64_t offset;
    int status;

    while ((status = archive_read_data_block(tar, &block, &len, &offset)) == ARCHIVE_OK) {
        TRY(lseek(file, offset, SEEK_SET));
        TRY(fd_write_all(file, block, len));
    }
    errno = EBADMSG;
    return status == ARCHIVE_EOF ? ftruncate(file, size) : -1;
}

/* The overlay's marks are among them. Its note of a lower file's handle holds on one host only. */
static int set_attributes(struct archive_entry *entry, int file)
{
    const char *name;
    const void *value;
    size_t size;

    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK)
        if (text_starts(name, "user.") && !text_equal(name, "user.overlay.origin"))
            TRY(fsetxattr(file, name, value, size, 0));
    return 0;
}

static int make_node(struct archive *tar, struct archive_entry *entry, int dir, const char *name)
{
    AUTO_FD file = -1;

    switch (archive_entry_filetype(entry)) {
    case AE_IFDIR:
        TRY(mkdirat(dir, name, 0700));
        TRY(file = dir_open_beneath(dir, name));
        return set_attributes(entry, file);
    case AE_IFREG:
        TRY(file = file_open_beneath(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0600));
        TRY(write_content(tar, file, archive_entry_size(entry)));
        return set_attributes(entry, file);
    case AE_IFLNK:
        return symlinkat(archive_entry_symlink(entry) ?: "", dir, name);
    case AE_IFCHR:
        return overlay_make_whiteout(dir, name);
    case AE_IFIFO:
        return mkfifoat(dir, name, 0600);
    default:
        errno = EBADMSG;
        return -1;
    }
}

static int set_time(int dir, const char *name, struct timespec time)
{
    return utimensat(dir, name, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW);
}

/* An owner that this namespace lacks was not the sandbox's own either. */
static int make(struct fetching *fetching, struct archive_entry *entry, int dir, const char *path)
{
    const struct stat *st = archive_entry_stat(entry);
    const char *name = path_name(path);

    TRY(make_node(fetching->tar, entry, dir, name));
    if (fchownat(dir, name, st->st_uid, st->st_gid, AT_SYMLINK_NOFOLLOW) < 0 && errno != EINVAL)
        return -1;
    if (!S_ISLNK(st->st_mode))
        TRY(fchmodat(dir, name, st->st_mode & 07777, 0));
    if (S_ISDIR(st->st_mode))
        *APPEND(&fetching->dirs) = (struct dated){text_copy(path), st->st_mtim};
    return set_time(dir, name, st->st_mtim);
}

static int add_entry(struct fetching *fetching, struct archive_entry *entry, struct error *err)
{
    AUTO_FREE char *path = NULL;
    AUTO_FREE char *twin = NULL;

    TRY(tar_plain_name(archive_entry_pathname(entry), &path, err));
    if (archive_entry_hardlink(entry))
        TRY(tar_plain_name(archive_entry_hardlink(entry), &twin, err));
    if (!*path)
        return 0;
    AUTO_FD dir = dir_open_parent(fetching->top, path);
    AUTO_FD twin_dir = twin ? dir_open_parent(fetching->top, twin) : -1;
    if (dir < 0 || (twin ? linkat(twin_dir, path_name(twin), dir, path_name(path), 0)
                         : make(fetching, entry, dir, path)) < 0)
        return FAIL_ERRNO(err, "cannot unpack %.200s", path);
    return 0;
}

static int fetch_all(struct fetching *fetching, struct error *err)
{
    struct archive_entry *entry;
    int more;

    if (archive_read_support_filter_zstd(fetching->tar) != ARCHIVE_OK ||
        archive_read_open(fetching->tar, fetching, NULL, give_bytes, NULL) != ARCHIVE_OK)
        return tar_fail(fetching->tar, err);
    while ((more = tar_next(fetching->tar, &entry, err)) > 0)
        TRY(add_entry(fetching, entry, err));
    FOR_EACH (dated, &fetching->dirs) {
        AUTO_FD dir = dir_open_parent(fetching->top, dated->path);

        set_time(dir, path_name(dated->path), dated->time);
    }
    return more;
}

int parcel_fetch(const struct parcel *parcel, int dir, struct error *err)
{
    AUTO_ARCHIVE *tar = tar_new_reader();
    struct fetching fetching = {parcel, tar, dir};
    int result = fetch_all(&fetching, err);

    FOR_EACH (dated, &fetching.dirs)
        free(dated->path);
    free(fetching.dirs.items);
    buf_free(&fetching.piece);
    if (fetching.has_failed)
        *err = fetching.cause;
    return fetching.has_failed ? -1 : result;
}
