/*
 * For targets whose parser touches files. They get a small tmpfs, and no network. All else is
 * read-only but the working directory, where libFuzzer keeps what it finds, and to which only
 * relative paths lead. So a guard that fails harms nothing.
 */
#pragma once

#include <sched.h>
#include <sys/inotify.h>
#include <sys/mount.h>

#include "base/dir.h"
#include "base/ids.h"
#include "base/process.h"
#include "base/text.h"
#include "fuzz.h"

#define SCRATCH "/dev/shm"
#define SCRATCH_TOP SCRATCH "/top"

/* The content of outside/secret, which lies beside the top. */
#define SECRET "what lies outside"

static int scratch, watch;

int LLVMFuzzerInitialize(int *argc, char ***argv);

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    uid_t uid = geteuid();
    gid_t gid = getegid();

    (void)argc, (void)argv;
    REQUIRE(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET) == 0);
    REQUIRE(ids_map_self(uid, uid, gid) == 0);
    AUTO_FD here = open_tree(AT_FDCWD, ".", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    REQUIRE(fchdir(here) == 0);
    REQUIRE(mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &read_only, sizeof(read_only)) == 0);
    REQUIRE(mount("scratch", SCRATCH, "tmpfs", 0, "size=4m,nr_inodes=4k") == 0);
    scratch = dir_open(SCRATCH);

    AUTO_FD outside = dir_make(scratch, "outside", 0755);
    REQUIRE(file_create(outside, "secret", SECRET, sizeof(SECRET) - 1, 0644) == 0);
    fd_close(&outside);
    watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    REQUIRE(inotify_add_watch(watch, SCRATCH "/outside", IN_ALL_EVENTS) >= 0);
    REQUIRE(inotify_add_watch(watch, SCRATCH, IN_ALL_EVENTS) >= 0);
    return 0;
}

static inline int scratch_begin(void)
{
    int top = dir_make(scratch, "top", 0755);

    REQUIRE(top >= 0);
    return top;
}

/* Removes the top. Nothing beside it may have been read or written. */
static inline void scratch_end(void)
{
    _Alignas(struct inotify_event) char block[4096];

    REQUIRE(dir_remove(scratch, "top") == 0);
    for (ssize_t got; (got = read(watch, block, sizeof(block))) > 0;)
        for (ssize_t at = 0; at < got;) {
            const struct inotify_event *event = (const void *)(block + at);

            REQUIRE(event->len > 0 && text_equal(event->name, "top"));
            at += (ssize_t)(sizeof(*event) + event->len);
        }
}

/* A visitor for a tree that a sandbox has filled. */
static inline enum walk_step require_harmless(const struct walk_entry *entry, void *context)
{
    mode_t mode = entry->st.st_mode;

    (void)context;
    REQUIRE(!S_ISCHR(mode) && !S_ISBLK(mode) && (S_ISDIR(mode) || !(mode & (S_ISUID | S_ISGID))));
    return WALK_ON;
}

static inline int count_descriptors(void)
{
    int count = 0;

    for (int fd = 0; fd < 48; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}
