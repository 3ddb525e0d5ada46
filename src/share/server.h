/*
 * The parts of a share:
 *
 *   share.c       checks a request and hands it to one of the three below
 *   entries.c     answers what concerns names
 *   files.c       answers what concerns a file's attributes and contents
 *   listings.c    answers what reads a directory
 *   sites.c       finds a node on the host, and the node for what it finds there
 *   contents.c    opens a node for reading and writing, and keeps those that were removed
 *   saved.c       writes the nodes to a file, and reads them back
 *
 * No handle means anything, and whatever is cached can be made again from the nodes. They are
 * therefore all that there is to save.
 */
#pragma once

#include <linux/fuse.h>
#include <pthread.h>

#include "share/nodes.h"
#include "share/share.h"

#define TRANSFER_MAX (1U << 20)
#define OPEN_FILES_MAX 32
#define LISTINGS_MAX 32

/* Removed files that the guest still knows. They also get at most half of RLIMIT_NOFILE. */
#define REMNANTS_MAX 4096

struct open_file {
    uint64_t node; /* 0 while the slot is free */
    uint64_t used;
    struct host_file file;
    int fd, access;
};

struct listing {
    uint64_t node; /* 0 while the slot is free */
    uint64_t used;
    struct buf texts;
    struct listed *items;
    size_t count;
};

struct share {
    pthread_mutex_t lock;
    int top;
    uint64_t top_mount;
    bool chowns, fleeting;
    size_t remnants_max;
    struct nodes nodes;
    struct {
        uint64_t *items;
        size_t count;
    } devices;
    uint64_t requests; /* so far, which is the clock of the caches */
    struct open_file open_files[OPEN_FILES_MAX];
    struct listing listings[LISTINGS_MAX];
};

/* A request whose lengths, names and node have been checked. */
struct request {
    struct fuse_in_header header;
    union {
        struct fuse_batch_forget_in batch_forget;
        struct fuse_copy_file_range_in copy;
        struct fuse_create_in create;
        struct fuse_fallocate_in fallocate;
        struct fuse_forget_in forget;
        struct fuse_fsync_in fsync;
        struct fuse_init_in init;
        struct fuse_link_in link;
        struct fuse_lseek_in lseek;
        struct fuse_mkdir_in mkdir;
        struct fuse_mknod_in mknod;
        struct fuse_read_in read;
        struct fuse_rename2_in rename;
        struct fuse_setattr_in setattr;
        struct fuse_write_in write;
    };
    struct node *node;
    const char *names[2];
    const char *rest; /* what follows the names */
    size_t rest_len;
};

/* Appends the body of the reply to `out`. */
typedef int share_handler(struct share *share, const struct request *in, struct buf *out);

share_handler share_lookup, share_create, share_mknod, share_mkdir, share_symlink, share_link,
    share_remove, share_rename;
share_handler share_getattr, share_setattr, share_readlink, share_statfs, share_read, share_write,
    share_fsync, share_fallocate, share_lseek, share_copy;
share_handler share_opendir, share_readdir;

/* The node that the guest means by `id`. One that it does not know is ESTALE. */
struct node *share_node(const struct share *share, uint64_t id);

/* A file of the host, opened only to be looked at. */
struct site {
    int fd;
    struct statx st;
};

#define AUTO_SITE AUTO(site_close) struct site
#define SITE_INIT                                                                                  \
    {                                                                                              \
        .fd = -1                                                                                   \
    }

void site_close(struct site *site);
int site_stat(struct site *site);
struct host_file site_file(const struct site *site);
bool site_is(const struct site *site, struct host_file file);

/* Finds a node. It is ESTALE if its path holds nothing, or something of another type. */
int site_of_node(struct share *share, struct node *node, struct site *site);
int site_of_dir(struct share *share, struct node *node, struct site *site);
int site_in_dir(const struct site *dir, const char *text, struct site *site);

/* Looks again after a change, for which an overlay may have made another file of it. */
int site_follow(struct share *share, struct node *node, struct site *site);

/* Notes that the guest has made `to` another name of the node, which it found at `from`. */
void site_link(struct share *share, struct node *node, const struct site *from,
               const struct site *to);

/* The node for what was found at `text` in `parent`, with one more lookup. */
struct node *site_enter(struct share *share, struct node *parent, const char *text,
                        const struct site *site);

/* For how long the guest may go by what it was told of a node, or of the names in it. */
uint64_t site_seconds(const struct node *node);
struct fuse_attr site_attr(const struct node *node, const struct site *site);
struct fuse_entry_out site_entry(const struct node *parent, const struct node *node,
                                 const struct site *site);

/* Those bits of `mode` that the guest may set on a node. */
mode_t site_allowed_mode(const struct share *share, const struct node *node, mode_t mode);

/*
 * Finds a regular file and opens it with O_RDONLY or O_WRONLY. The descriptor is only lent, until
 * the end of the request.
 */
int contents_open(struct share *share, struct node *node, int access, struct site *site);

/* Takes `fd`, which is open for `access`, for contents_open to find. */
void contents_keep(struct share *share, const struct node *node, const struct site *site, int fd,
                   int access);

/* For the node `id`, or with 0 for all. */
void contents_close(struct share *share, uint64_t id);

/* Call this before a file grows to `size`. One in memory may not: ENOSPC. */
int contents_reserve(struct share *share, struct node *node, uint64_t size);

/* Takes a name away that has just been removed from the host, where it led to `site`. */
void contents_unname(struct share *share, struct name *name, struct site *site);

/* Makes a node's remnant in memory, with the attributes of `st` and what `from` has at `offset`. */
int contents_copy_remnant(struct share *share, struct node *node, const struct statx *st, int from,
                          uint64_t offset);

void listings_drop(struct share *share);
