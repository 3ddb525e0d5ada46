/*
 * Descriptors and the files behind them. Every descriptor is close-on-exec, and is owned by a
 * variable declared AUTO_FD or by a struct whose release function closes it. -1 means none.
 *
 * Functions without a `struct error` behave like system calls: -1, and errno says why.
 */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/error.h"

#define AUTO_FD AUTO(fd_close) int

/* Closes `*fd` if it is open, sets it to -1 and leaves errno alone. */
void fd_close(int *fd);
int fd_take(int *fd);
int fd_copy(int fd);

/* fstat and fstatat, for callers that take a failure for an answer. See doubt.h. */
int fd_stat(int fd, struct stat *st);
int file_stat(int dir, const char *path, struct stat *st, int flags);

/* Whether both are open on one file. */
bool fd_same_file(int a, int b);

/* Closes every descriptor above 2 except the `count` in `keep`. */
void fd_close_others(const int *keep, size_t count);

/* Lets this process, and its children, have as many descriptors as it may. Returns how many. */
size_t fd_raise_limit(void);

/* A name by which calls that take only paths can reach `fd`. */
struct fd_name {
    char text[32];
};
struct fd_name fd_name(int fd);

int fd_write_all(int fd, const void *bytes, size_t len);

/* Appends the rest of `fd` to `out`. More than `limit` bytes is EFBIG. */
int fd_read_all(int fd, size_t limit, struct buf *out);

/* Opens `path` below `dir` without following any link. "" is `dir` itself. */
int file_open_beneath(int dir, const char *path, int flags, mode_t mode);

/* The same for reading, and only if it is a regular file: a FIFO or a device is EINVAL. */
int file_open_regular(int dir, const char *path);

/* Reads a regular file below `dir` without following any link. */
int file_read_beneath(int dir, const char *path, size_t limit, struct buf *out);

/* Reads a regular file that no sandbox chose, following links. */
int file_read(int dir, const char *path, size_t limit, struct buf *out);

/* Writes into an existing file of the kernel's, such as one under /proc or a cgroup. */
int file_set(int dir, const char *path, const char *text);

/* Creates a file that must not exist, with exactly `mode`. */
int file_create(int dir, const char *name, const void *bytes, size_t len, mode_t mode);

/* Replaces `name` in one step. With `durable`, it has reached the disk on return. */
int file_replace(int dir, const char *name, const void *bytes, size_t len, bool durable);

int file_read_link(int dir, const char *name, struct buf *out);
bool file_exists(int dir, const char *path);

/* Copies `len` bytes to a place in `to` that holds nothing yet. Holes stay holes and cost no time.
 */
int file_copy_range(int from, uint64_t from_offset, int to, uint64_t to_offset, uint64_t len);

/* Copies a regular file or a link, with its times and without set-id bits, to a new name. */
int file_copy(int from_dir, const char *from, int to_dir, const char *to);

/* When root makes a file, gives it to the owner of its directory, whose files root must not take.
 */
void file_follow_owner(int dir, const char *name);
