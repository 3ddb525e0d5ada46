#include "base/file.h"

#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/doubt.h"
#include "base/text.h"

#define CHUNK ((size_t)64 << 10)

void fd_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

int fd_take(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

int fd_copy(int fd)
{
    return doubt_note(fcntl(fd, F_DUPFD_CLOEXEC, 3), "a file");
}

int fd_stat(int fd, struct stat *st)
{
    return doubt_note(fstat(fd, st), "a file");
}

bool fd_same_file(int a, int b)
{
    struct stat first;
    struct stat second;

    return fd_stat(a, &first) == 0 && fd_stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* Where an outer filter refuses close_range. */
static void close_singly(unsigned first, unsigned end)
{
    for (unsigned most = (unsigned)sysconf(_SC_OPEN_MAX); first < LESSER(end, most); first++)
        close((int)first);
}

void fd_close_others(const int *keep, size_t count)
{
    for (unsigned first = 3;;) {
        unsigned next_kept = UINT_MAX;

        for (size_t i = 0; i < count; i++)
            if (keep[i] >= (int)first)
                next_kept = LESSER(next_kept, (unsigned)keep[i]);
        if (next_kept > first && syscall(SYS_close_range, first, next_kept - 1, 0) < 0)
            close_singly(first, next_kept);
        if (next_kept == UINT_MAX)
            return;
        first = next_kept + 1;
    }
}

size_t fd_raise_limit(void)
{
    struct rlimit limit = {0};

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) < 0)
        return limit.rlim_cur;
    return limit.rlim_max;
}

struct fd_name fd_name(int fd)
{
    struct fd_name name;

    snprintf(name.text, sizeof(name.text), "/proc/self/fd/%d", fd);
    return name;
}

int fd_write_all(int fd, const void *bytes, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t written = write(fd, (const char *)bytes + done, len - done);

        if (written < 0 && errno != EINTR)
            return -1;
        done += (size_t)GREATER(written, 0);
    }
    return 0;
}

int fd_read_all(int fd, size_t limit, struct buf *out)
{
    for (size_t total = 0; total <= limit;) {
        size_t want = total < 4096 ? 4096 : CHUNK;
        ssize_t got = read(fd, buf_reserve(out, want), want);

        if (got == 0)
            return 0;
        if (got < 0 && errno != EINTR)
            return doubt_note(-1, "a file");
        total += (size_t)GREATER(got, 0);
        buf_set_len(out, out->len + (size_t)GREATER(got, 0));
    }
    errno = EFBIG;
    return -1;
}

/* For an older gVisor, which has no openat2. It refuses every "..". */
static int open_stepwise(int dir, const char *path, int flags, mode_t mode)
{
    size_t len = strcspn(path, "/");
    const char *rest = path + len + strspn(path + len, "/");
    AUTO_FREE char *name = text_slice(path, len);
    struct stat st;

    errno = EXDEV;
    if (len == 0 || text_equal(name, ".."))
        return -1;
    AUTO_FD next = openat(dir, name, (*rest ? O_PATH : flags) | O_NOFOLLOW | O_CLOEXEC, mode);
    TRY(next);
    TRY(fstat(next, &st));
    errno = ELOOP;
    if (S_ISLNK(st.st_mode) && (*rest || !(flags & O_NOFOLLOW)))
        return -1;
    return *rest ? open_stepwise(next, rest, flags, mode) : fd_take(&next);
}

int file_open_beneath(int dir, const char *path, int flags, mode_t mode)
{
    struct open_how how = {
        .flags = (unsigned)(flags | O_CLOEXEC),
        .mode = mode,
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
    };
    const char *name = *path ? path : ".";
    int opened = (int)syscall(SYS_openat2, dir, name, &how, sizeof(how));

    return opened < 0 && errno == ENOSYS ? open_stepwise(dir, name, flags, mode)
                                         : doubt_note(opened, name);
}

/* Takes a descriptor that was opened without blocking, and keeps it only for a regular file. */
static int only_regular(int opened, uint64_t limit)
{
    AUTO_FD fd = opened;
    struct stat st;

    if (fd < 0 || fd_stat(fd, &st) < 0)
        return -1;
    if (!S_ISREG(st.st_mode) || (uint64_t)st.st_size > limit) {
        errno = S_ISREG(st.st_mode) ? EFBIG : S_ISDIR(st.st_mode) ? EISDIR : EINVAL;
        return -1;
    }
    return fd_take(&fd);
}

#define READ_FLAGS (O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

int file_open_regular(int dir, const char *path)
{
    return only_regular(file_open_beneath(dir, path, READ_FLAGS, 0), UINT64_MAX);
}

int file_read_beneath(int dir, const char *path, size_t limit, struct buf *out)
{
    AUTO_FD fd = only_regular(file_open_beneath(dir, path, READ_FLAGS, 0), limit);

    return fd < 0 ? -1 : fd_read_all(fd, limit, out);
}

int file_read(int dir, const char *path, size_t limit, struct buf *out)
{
    AUTO_FD fd = only_regular(doubt_note(openat(dir, path, READ_FLAGS), path), limit);

    return fd < 0 ? -1 : fd_read_all(fd, limit, out);
}

int file_set(int dir, const char *path, const char *text)
{
    AUTO_FD fd = openat(dir, path, O_WRONLY | O_CLOEXEC);

    return fd < 0 ? -1 : fd_write_all(fd, text, strlen(text));
}

int file_create(int dir, const char *name, const void *bytes, size_t len, mode_t mode)
{
    AUTO_FD fd = file_open_beneath(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0600);

    return fd < 0 || fd_write_all(fd, bytes, len) < 0 ? -1 : fchmod(fd, mode);
}

int file_replace(int dir, const char *name, const void *bytes, size_t len, bool durable)
{
    AUTO_FREE char *temporary = text_format("%s.%d", name, getpid());
    AUTO_FD fd = file_open_beneath(dir, temporary, O_WRONLY | O_CREAT | O_TRUNC, 0600);

    if (fd < 0)
        return -1;
    if (fd_write_all(fd, bytes, len) < 0 || (durable && fsync(fd) < 0) ||
        renameat(dir, temporary, dir, name) < 0) {
        int cause = errno;

        unlinkat(dir, temporary, 0);
        errno = cause;
        return -1;
    }
    return durable ? fsync(dir) : 0;
}

int file_read_link(int dir, const char *name, struct buf *out)
{
    ssize_t len = readlinkat(dir, name, buf_reserve(out, PATH_MAX), PATH_MAX);

    if (len < 0)
        return doubt_note(-1, name);
    buf_set_len(out, out->len + (size_t)len);
    return 0;
}

int file_stat(int dir, const char *path, struct stat *st, int flags)
{
    return doubt_note(fstatat(dir, path, st, flags), path);
}

bool file_exists(int dir, const char *path)
{
    struct stat st;

    return file_stat(dir, path, &st, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Copies some of a stretch that has no hole. Returns how much, and 0 where `from` ends. */
static ssize_t copy_some(int from, off_t from_offset, int to, off_t to_offset, size_t len)
{
    char chunk[CHUNK];
    off_t in = from_offset;
    off_t out = to_offset;
    ssize_t done = copy_file_range(from, &in, to, &out, len, 0);

    if (done > 0)
        return done;
    done = pread(from, chunk, LESSER(len, sizeof(chunk)), from_offset);
    return done <= 0 ? done : pwrite(to, chunk, (size_t)done, to_offset);
}

int file_copy_range(int from, uint64_t from_offset, int to, uint64_t to_offset, uint64_t len)
{
    off_t at = (off_t)from_offset;
    off_t end = at + (off_t)len;
    off_t shift = (off_t)to_offset - at;
    off_t written_to = at;

    while (at < end) {
        off_t stop = end;

        if (len > CHUNK) {
            at = lseek(from, at, SEEK_DATA);
            if (at < 0 && errno != ENXIO)
                return -1;
            if (at < 0 || at >= end)
                break;
            off_t hole = lseek(from, at, SEEK_HOLE);
            stop = hole > at ? LESSER(hole, end) : end;
        }
        ssize_t done = copy_some(from, at, to, at + shift, (size_t)(stop - at));
        if (done < 0)
            return -1;
        if (done == 0)
            break;
        written_to = at += done;
    }
    return written_to < end ? ftruncate(to, end + shift) : 0;
}

int file_copy(int from_dir, const char *from, int to_dir, const char *to)
{
    AUTO_FD source = file_open_regular(from_dir, from);
    struct stat st;

    if (source < 0 && errno == ELOOP) {
        AUTO_BUF target = {0};

        TRY(file_read_link(from_dir, from, &target));
        return symlinkat(buf_text(&target), to_dir, to);
    }
    if (source < 0 || fstat(source, &st) < 0)
        return -1;
    AUTO_FD copy = file_open_beneath(to_dir, to, O_WRONLY | O_CREAT | O_EXCL, 0600);
    TRY(copy);
    TRY(file_copy_range(source, 0, copy, 0, (uint64_t)st.st_size));
    TRY(fchmod(copy, st.st_mode & 0777));
    return futimens(copy, (struct timespec[]){st.st_atim, st.st_mtim});
}

void file_follow_owner(int dir, const char *name)
{
    struct stat st;

    if (geteuid() == 0 && fstat(dir, &st) == 0 &&
        fchownat(dir, name, st.st_uid, st.st_gid, AT_SYMLINK_NOFOLLOW) < 0)
        errno = 0;
}
