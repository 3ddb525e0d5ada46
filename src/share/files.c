#include <limits.h>
#include <sys/statfs.h>
#include <sys/uio.h>

#include "base/dir.h"
#include "share/server.h"

/* Every other request waits meanwhile. A caller asks again for the rest. */
#define COPY_MAX (64 * MIB)

static int add_attr(const struct node *node, const struct site *site, struct buf *out)
{
    struct fuse_attr_out attr = {.attr_valid = site_seconds(node), .attr = site_attr(node, site)};

    buf_add(out, &attr, sizeof(attr));
    return 0;
}

static int check_range(uint64_t offset, uint64_t len)
{
    return offset > INT64_MAX || len > INT64_MAX - offset ? REFUSE(EINVAL) : 0;
}

int share_getattr(struct share *share, const struct request *in, struct buf *out)
{
    AUTO_SITE site = SITE_INIT;

    TRY(site_of_node(share, in->node, &site));
    return add_attr(in->node, &site, out);
}

static int set_size(struct share *share, const struct request *in, int fd)
{
    TRY(check_range(0, in->setattr.size));
    TRY(contents_reserve(share, in->node, in->setattr.size));
    return ftruncate(fd, (off_t)in->setattr.size);
}

static int set_owner(const struct share *share, const struct fuse_setattr_in *set,
                     const struct site *site)
{
    uid_t uid = set->valid & FATTR_UID && set->uid != site->st.stx_uid ? set->uid : (uid_t)-1;
    gid_t gid = set->valid & FATTR_GID && set->gid != site->st.stx_gid ? set->gid : (gid_t)-1;

    if (!share->chowns && uid != (uid_t)-1)
        return REFUSE(EPERM);
    return fchownat(site->fd, "", uid, gid, AT_EMPTY_PATH);
}

static int set_mode(const struct share *share, const struct request *in, const struct site *site)
{
    if (in->node->type == S_IFLNK)
        return REFUSE(EOPNOTSUPP);
    return chmod(fd_name(site->fd).text, site_allowed_mode(share, in->node, in->setattr.mode));
}

static struct timespec time_to_set(bool given, bool now, uint64_t seconds, uint32_t nanoseconds)
{
    if (!given || now)
        return (struct timespec){.tv_nsec = given ? UTIME_NOW : UTIME_OMIT};
    return (struct timespec){(time_t)seconds, nanoseconds};
}

static int set_times(const struct fuse_setattr_in *set, const struct site *site)
{
    uint32_t valid = set->valid;
    struct timespec times[] = {
        time_to_set(valid & FATTR_ATIME, valid & FATTR_ATIME_NOW, set->atime, set->atimensec),
        time_to_set(valid & FATTR_MTIME, valid & FATTR_MTIME_NOW, set->mtime, set->mtimensec),
    };

    return utimensat(site->fd, "", times, AT_EMPTY_PATH);
}

/* A new size or owner clears set-id bits, and a new size sets the times, hence the order. */
int share_setattr(struct share *share, const struct request *in, struct buf *out)
{
    struct node *node = in->node;
    uint32_t valid = in->setattr.valid;
    AUTO_SITE site = SITE_INIT;

    if (valid & FATTR_SIZE) {
        int fd = contents_open(share, node, O_WRONLY, &site);

        TRY(fd);
        TRY(set_size(share, in, fd));
    } else if (node->remnant >= 0 && node->on_overlay && !node->in_memory) {
        /* It may be in a lower layer, where it cannot be changed. */
        TRY(contents_open(share, node, O_WRONLY, &site));
    } else {
        TRY(site_of_node(share, node, &site));
    }
    if (valid & (FATTR_UID | FATTR_GID))
        TRY(set_owner(share, &in->setattr, &site));
    if (valid & FATTR_MODE)
        TRY(set_mode(share, in, &site));
    /* Truncating asks for the present time too, which only an owner may set by itself. */
    if (valid & FATTR_ATIME ||
        (valid & FATTR_MTIME && !(valid & FATTR_SIZE && valid & FATTR_MTIME_NOW)))
        TRY(set_times(&in->setattr, &site));
    TRY(site_follow(share, node, &site));
    return add_attr(node, &site, out);
}

int share_readlink(struct share *share, const struct request *in, struct buf *out)
{
    AUTO_SITE site = SITE_INIT;

    if (in->node->type != S_IFLNK)
        return REFUSE(EINVAL);
    TRY(site_of_node(share, in->node, &site));
    return file_read_link(site.fd, "", out);
}

int share_statfs(struct share *share, const struct request *in, struct buf *out)
{
    AUTO_SITE site = SITE_INIT;
    struct statfs fs;

    TRY(site_of_node(share, in->node, &site));
    TRY(fstatfs(site.fd, &fs));
    struct fuse_kstatfs answer = {
        .blocks = fs.f_blocks,
        .bfree = fs.f_bfree,
        .bavail = fs.f_bavail,
        .files = fs.f_files,
        .ffree = fs.f_ffree,
        .bsize = (uint32_t)fs.f_bsize,
        .frsize = (uint32_t)fs.f_frsize,
        .namelen = (uint32_t)LESSER(fs.f_namelen, NAME_MAX),
    };
    buf_add(out, &answer, sizeof(answer));
    return 0;
}

int share_read(struct share *share, const struct request *in, struct buf *out)
{
    AUTO_SITE site = SITE_INIT;

    if (in->read.size > TRANSFER_MAX)
        return REFUSE(EINVAL);
    TRY(check_range(in->read.offset, 0));
    int fd = contents_open(share, in->node, O_RDONLY, &site);
    TRY(fd);

    /* The guest takes a short answer for the end of the file. */
    size_t size = LESSER(in->read.size, INT64_MAX - in->read.offset);
    for (size_t done = 0; done < size;) {
        ssize_t got =
            pread(fd, buf_reserve(out, size - done), size - done, (off_t)(in->read.offset + done));

        TRY(got);
        if (got == 0)
            break;
        buf_set_len(out, out->len + (size_t)got);
        done += (size_t)got;
    }
    return 0;
}

static int add_written(ssize_t written, struct buf *out)
{
    struct fuse_write_out answer = {.size = (uint32_t)written};

    TRY(written);
    buf_add(out, &answer, sizeof(answer));
    return 0;
}

int share_write(struct share *share, const struct request *in, struct buf *out)
{
    struct iovec data = {(void *)in->rest, in->write.size};
    AUTO_SITE site = SITE_INIT;

    if (in->write.size != in->rest_len || in->write.size > TRANSFER_MAX)
        return REFUSE(EINVAL);
    TRY(check_range(in->write.offset, in->write.size));
    int fd = contents_open(share, in->node, O_WRONLY, &site);
    TRY(fd);

    /* The guest's idea of the end can be a second old, and must not overwrite the host's lines. */
    bool appends = in->write.flags & O_APPEND && !(in->write.write_flags & FUSE_WRITE_CACHE);
    uint64_t offset = appends ? site.st.stx_size : in->write.offset;
    TRY(contents_reserve(share, in->node, offset + in->write.size));
    return add_written(pwritev2(fd, &data, 1, (off_t)offset, appends ? RWF_APPEND : 0), out);
}

int share_fsync(struct share *share, const struct request *in, struct buf *out)
{
    AUTO_SITE site = SITE_INIT;
    AUTO_FD dir = -1;
    int fd;

    (void)out;
    if (in->node->remnant >= 0)
        return 0;
    if (in->node->type == S_IFDIR) {
        TRY(site_of_dir(share, in->node, &site));
        fd = dir = dir_open_beneath(site.fd, "");
    } else {
        fd = contents_open(share, in->node, O_RDONLY, &site);
    }
    TRY(fd);
    return in->fsync.fsync_flags & FUSE_FSYNC_FDATASYNC ? fdatasync(fd) : fsync(fd);
}

int share_fallocate(struct share *share, const struct request *in, struct buf *out)
{
    const struct fuse_fallocate_in *range = &in->fallocate;
    AUTO_SITE site = SITE_INIT;

    (void)out;
    if (range->mode &
        ~(unsigned)(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
        return REFUSE(EOPNOTSUPP);
    TRY(check_range(range->offset, range->length));
    int fd = contents_open(share, in->node, O_WRONLY, &site);
    TRY(fd);
    if (!(range->mode & FALLOC_FL_PUNCH_HOLE))
        TRY(contents_reserve(share, in->node, range->offset + range->length));
    return fallocate(fd, (int)range->mode, (off_t)range->offset, (off_t)range->length);
}

int share_lseek(struct share *share, const struct request *in, struct buf *out)
{
    AUTO_SITE site = SITE_INIT;

    if (in->lseek.whence != SEEK_DATA && in->lseek.whence != SEEK_HOLE)
        return REFUSE(EINVAL);
    if (in->lseek.offset > INT64_MAX)
        return REFUSE(ENXIO);
    int fd = contents_open(share, in->node, O_RDONLY, &site);
    TRY(fd);
    off_t found = lseek(fd, (off_t)in->lseek.offset, (int)in->lseek.whence);
    TRY(found);
    struct fuse_lseek_out answer = {.offset = (uint64_t)found};
    buf_add(out, &answer, sizeof(answer));
    return 0;
}

/* On EXDEV the guest falls back on reading and writing. */
int share_copy(struct share *share, const struct request *in, struct buf *out)
{
    struct node *target = share_node(share, in->copy.nodeid_out);
    size_t len = LESSER(in->copy.len, COPY_MAX);
    off_t from_offset = (off_t)in->copy.off_in;
    off_t to_offset = (off_t)in->copy.off_out;
    AUTO_SITE site = SITE_INIT;

    if (!target)
        return -1;
    if (in->copy.flags)
        return REFUSE(EINVAL);
    TRY(check_range(in->copy.off_in, len));
    TRY(check_range(in->copy.off_out, len));
    int to = contents_open(share, target, O_WRONLY, &site);
    TRY(to);
    if (target->in_memory)
        return REFUSE(EXDEV);
    int from = contents_open(share, in->node, O_RDONLY, &site);
    TRY(from);
    return add_written(copy_file_range(from, &from_offset, to, &to_offset, len, 0), out);
}
