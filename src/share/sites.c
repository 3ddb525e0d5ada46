#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include "share/server.h"

#define LOOK (O_PATH | O_NOFOLLOW)

/* A path may be this many times PATH_MAX. That also ends a circle of names in a saved share. */
#define PATH_PIECES_MAX 8

/*
 * A file's number is the host's, with an index for its device above it. git keeps the low 32 bits,
 * so an index that it wrote on the host stays good, and JavaScript can hold 53.
 */
#define DEVICE_SHIFT 40
#define DEVICES_MAX 4095
#define SPARE_NUMBERS ((uint64_t)1 << 52)

#define READ_ONLY_SECONDS 60
#define WRITABLE_SECONDS 1

/* Programs size their buffers by it, and each write is a round trip. */
#define BLOCK_SIZE_SHOWN 65536

void site_close(struct site *site)
{
    fd_close(&site->fd);
}

int site_stat(struct site *site)
{
    return statx(site->fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_MNT_ID, &site->st);
}

struct host_file site_file(const struct site *site)
{
    return (struct host_file){makedev(site->st.stx_dev_major, site->st.stx_dev_minor),
                              site->st.stx_ino};
}

bool site_is(const struct site *site, struct host_file file)
{
    struct host_file own = site_file(site);

    return own.device == file.device && own.inode == file.inode;
}

/* Takes the result of a call that opens. */
static int site_set(struct site *site, int fd)
{
    site_close(site);
    site->fd = fd;
    return fd < 0 ? -1 : site_stat(site);
}

int site_in_dir(const struct site *dir, const char *text, struct site *site)
{
    return site_set(site, file_open_beneath(dir->fd, text, LOOK, 0));
}

static int open_name(const struct share *share, const struct name *name, int flags, int pieces)
{
    char path[PATH_MAX];
    char *start = path + sizeof(path);

    for (char after = '\0'; start - path > NAME_MAX; after = '/') {
        size_t len = strlen(name->text);

        *--start = after;
        start -= len;
        memcpy(start, name->text, len);
        if (name->parent == share->nodes.root)
            return file_open_beneath(share->top, start, flags, 0);
        name = name->parent->names;
        if (!name)
            return REFUSE(ENOENT);
    }
    if (pieces == 1)
        return REFUSE(ENAMETOOLONG);
    AUTO_FD dir = open_name(share, name, O_PATH | O_DIRECTORY, pieces - 1);
    return dir < 0 ? -1 : file_open_beneath(dir, start, flags, 0);
}

static uint64_t hash_target(const struct share *share, const struct site *site)
{
    char target[PATH_MAX];

    if (!S_ISLNK(site->st.stx_mode))
        return 0;
    ssize_t len = readlinkat(site->fd, "", target, sizeof(target));
    return chains_hash(share->nodes.seed, target, (size_t)GREATER(len, 0));
}

static bool was_seen(const struct node *node)
{
    return node->by_file.back;
}

static bool is_as_seen(const struct node *node, const struct site *site)
{
    return site_is(site, node->file) || (node->linked && site_is(site, node->alias));
}

/*
 * Whether what lies at one of a node's names is still that node. With a single name, any file of
 * its type is. The guest never reads a link twice, so one with another target has to be a new node.
 */
static bool still_fits(const struct share *share, const struct node *node, const struct site *site)
{
    if ((site->st.stx_mode & S_IFMT) != node->type || hash_target(share, site) != node->target)
        return false;
    return !node->names->next || !was_seen(node) || is_as_seen(node, site);
}

static uint64_t file_key(const struct share *share, struct host_file file)
{
    return chains_hash(share->nodes.seed, &file, sizeof(file));
}

static uint64_t usual_number(struct share *share, struct host_file file)
{
    uint64_t index = 0;

    while (index < share->devices.count && share->devices.items[index] != file.device)
        index++;
    if (index == share->devices.count && index < DEVICES_MAX - 1)
        *APPEND(&share->devices) = file.device;
    return file.inode ^ (index + 1) << DEVICE_SHIFT;
}

/* `wanted`, unless a node has it. */
static uint64_t free_number(const struct share *share, uint64_t wanted, uint64_t id)
{
    for (uint64_t spare = SPARE_NUMBERS + id; chains_find(&share->nodes.by_number, wanted, NULL);
         spare += (uint64_t)1 << 32)
        wanted = spare;
    return wanted;
}

static void note_mount(struct node *node, const struct site *site)
{
    const struct node *parent = node->names ? node->names->parent : NULL;
    struct statfs fs;

    node->mount = site->st.stx_mnt_id;
    if (parent && was_seen(parent) && parent->mount == node->mount) {
        node->read_only = parent->read_only;
        node->on_overlay = parent->on_overlay;
    } else if (fstatfs(site->fd, &fs) == 0) {
        node->read_only = fs.f_flags & ST_RDONLY;
        node->on_overlay = fs.f_type == OVERLAYFS_SUPER_MAGIC;
    }
}

/* A node keeps its number when its file changes, unless that parts it from a hard link. */
static void note_file(struct share *share, struct node *node, const struct site *site)
{
    struct nodes *nodes = &share->nodes;

    node->fleeting = share->fleeting;
    if (!was_seen(node) || node->mount != site->st.stx_mnt_id)
        note_mount(node, site);
    if (was_seen(node) && is_as_seen(node, site))
        return;
    node->file = site_file(site);
    if (was_seen(node)) {
        node->linked = false;
        node->alias = (struct host_file){0};
        chains_remove(&nodes->by_file, &node->by_file);
        chains_remove(&nodes->by_number, &node->by_number);
        chains_add(&nodes->by_number, &node->by_number,
                   free_number(share, node->by_number.key, node->by_id.key));
    }
    chains_add(&nodes->by_file, &node->by_file, file_key(share, node->file));
}

int site_follow(struct share *share, struct node *node, struct site *site)
{
    TRY(site_stat(site));
    note_file(share, node, site);
    return 0;
}

/*
 * Linking copies a lower file up. A rootless overlay then gives the new name the number of the
 * copy, and the old name that of the original, for as long as it has that name cached.
 */
void site_link(struct share *share, struct node *node, const struct site *from,
               const struct site *to)
{
    note_file(share, node, to);
    if (!site_is(from, node->file))
        node->alias = site_file(from);
    node->linked = true;
}

static int find_node(struct share *share, struct node *node, struct site *site)
{
    if (node == share->nodes.root)
        return site_set(site, fd_copy(share->top));
    if (node->remnant >= 0)
        return site_set(site, fd_copy(node->remnant));
    while (node->names) {
        if (site_set(site, open_name(share, node->names, LOOK, PATH_PIECES_MAX)) < 0) {
            if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
                return -1;
        } else if (still_fits(share, node, site)) {
            return 0;
        }
        /* The last name stays, since the host may be about to put the file back. */
        if (!node->names->next)
            break;
        name_remove(&share->nodes, node->names);
    }
    return REFUSE(ESTALE);
}

int site_of_node(struct share *share, struct node *node, struct site *site)
{
    TRY(find_node(share, node, site));
    note_file(share, node, site);
    return 0;
}

int site_of_dir(struct share *share, struct node *node, struct site *site)
{
    if (node->type != S_IFDIR)
        return REFUSE(ENOTDIR);
    return node->remnant >= 0 ? REFUSE(ENOENT) : site_of_node(share, node, site);
}

/* A node that is this file already. The host reuses numbers, so each candidate is looked at. */
static struct node *find_twin(struct share *share, const struct site *site)
{
    struct chains *by_file = &share->nodes.by_file;
    uint64_t key = file_key(share, site_file(site));

    for (struct chain_link *link; (link = chains_find(by_file, key, NULL));) {
        struct node *node = CHAIN_ITEM(link, struct node, by_file);
        AUTO_SITE other = SITE_INIT;

        if (site_of_node(share, node, &other) == 0 && site_is(site, node->file))
            return node;
        if (link->key == key)
            chains_remove(by_file, link);
    }
    return NULL;
}

/*
 * Hard links are one node, so that they share their pages and locks in the guest. Not so in an
 * overlay's lower layer: a write there parts them, and a node would not say which name it was for.
 */
static bool can_join(const struct node *twin, const struct site *site)
{
    return twin->type != S_IFDIR && twin->type == (site->st.stx_mode & S_IFMT) &&
           twin->mount == site->st.stx_mnt_id &&
           (!twin->on_overlay || twin->read_only || twin->linked);
}

static struct node *name_node(struct share *share, struct node *parent, const char *text,
                              const struct site *site)
{
    struct nodes *nodes = &share->nodes;
    struct node *node = find_twin(share, site);

    if (node && can_join(node, site)) {
        node_drop_remnant(nodes, node);
    } else {
        uint64_t id = nodes->last_id + 1;
        uint64_t number = node ? node->by_number.key
                               : free_number(share, usual_number(share, site_file(site)), id);

        node = node_add(nodes, id, number, site->st.stx_mode & S_IFMT);
        node->target = hash_target(share, site);
    }
    name_add(nodes, parent, text, node);
    return node;
}

struct node *site_enter(struct share *share, struct node *parent, const char *text,
                        const struct site *site)
{
    struct name *name = name_find(&share->nodes, parent, text);
    struct node *node;

    if (name && still_fits(share, name->node, site)) {
        name_prefer(name);
        node = name->node;
    } else {
        name_remove(&share->nodes, name);
        if (!nodes_have_room(&share->nodes)) {
            errno = ENFILE;
            return NULL;
        }
        node = name_node(share, parent, text, site);
    }
    note_file(share, node, site);
    node->lookups++;
    return node;
}

uint64_t site_seconds(const struct node *node)
{
    return node->fleeting ? 0 : node->read_only ? READ_ONLY_SECONDS : WRITABLE_SECONDS;
}

struct fuse_attr site_attr(const struct node *node, const struct site *site)
{
    const struct statx *st = &site->st;

    return (struct fuse_attr){
        .ino = node->by_number.key,
        .size = st->stx_size,
        .blocks = st->stx_blocks,
        .atime = (uint64_t)st->stx_atime.tv_sec,
        .mtime = (uint64_t)st->stx_mtime.tv_sec,
        .ctime = (uint64_t)st->stx_ctime.tv_sec,
        .atimensec = st->stx_atime.tv_nsec,
        .mtimensec = st->stx_mtime.tv_nsec,
        .ctimensec = st->stx_ctime.tv_nsec,
        .mode = node->type | (st->stx_mode & ALLPERMS),
        .nlink = node->remnant >= 0 && node->on_overlay && !node->linked ? 0 : st->stx_nlink,
        .uid = st->stx_uid,
        .gid = st->stx_gid,
        .rdev = (uint32_t)makedev(st->stx_rdev_major, st->stx_rdev_minor),
        .blksize = BLOCK_SIZE_SHOWN,
    };
}

struct fuse_entry_out site_entry(const struct node *parent, const struct node *node,
                                 const struct site *site)
{
    return (struct fuse_entry_out){
        .nodeid = node->by_id.key,
        .entry_valid = site_seconds(parent),
        .attr_valid = site_seconds(node),
        .attr = site_attr(node, site),
    };
}

/*
 * Packages need set-id programs, and an image's root is a layer that only berm reads. Any other
 * mount may be a directory of the host's, whatever its type. On a directory the bits give no
 * rights.
 */
mode_t site_allowed_mode(const struct share *share, const struct node *node, mode_t mode)
{
    bool in_image = share->chowns && node->on_overlay && node->mount == share->top_mount;

    return mode & (in_image || node->type == S_IFDIR ? ALLPERMS : ACCESSPERMS | S_ISVTX);
}
