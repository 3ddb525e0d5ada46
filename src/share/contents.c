#include <sys/mman.h>

#include "share/server.h"

static void close_slot(struct open_file *slot)
{
    if (slot->node)
        close(slot->fd);
    *slot = (struct open_file){0};
}

void contents_close(struct share *share, uint64_t id)
{
    for (size_t i = 0; i < OPEN_FILES_MAX; i++)
        if (id == 0 || share->open_files[i].node == id)
            close_slot(&share->open_files[i]);
}

void contents_keep(struct share *share, const struct node *node, const struct site *site, int fd,
                   int access)
{
    struct open_file *oldest = share->open_files;

    for (size_t i = 1; i < OPEN_FILES_MAX; i++)
        if (share->open_files[i].used < oldest->used)
            oldest = &share->open_files[i];
    close_slot(oldest);
    *oldest = (struct open_file){node->by_id.key, share->requests, site_file(site), fd, access};
}

static int find_kept(struct share *share, const struct node *node, int access,
                     const struct site *site)
{
    for (size_t i = 0; i < OPEN_FILES_MAX; i++) {
        struct open_file *slot = &share->open_files[i];

        if (slot->node == node->by_id.key && site_is(site, slot->file) &&
            (slot->access == access || slot->access == O_RDWR)) {
            slot->used = share->requests;
            return slot->fd;
        }
    }
    return -1;
}

/*
 * By way of /proc it is the very file that was seen to be regular, and not a FIFO or a device that
 * has taken its name since. O_NONBLOCK is for a lease.
 */
static int reopen(const struct site *site, int access)
{
    return open(fd_name(site->fd).text, access | O_NONBLOCK | O_CLOEXEC);
}

/* An overlay cannot copy a file up once it has no name. */
static int move_to_memory(struct share *share, struct node *node, struct site *site)
{
    AUTO_FD from = reopen(site, O_RDONLY);

    TRY(from);
    TRY(contents_copy_remnant(share, node, &site->st, from, 0));
    TRY(site_of_node(share, node, site));
    return node->remnant;
}

int contents_open(struct share *share, struct node *node, int access, struct site *site)
{
    if (node->type != S_IFREG)
        return REFUSE(node->type == S_IFDIR ? EISDIR : EINVAL);
    TRY(site_of_node(share, node, site));
    if (node->in_memory)
        return node->remnant;

    int fd = find_kept(share, node, access, site);
    if (fd < 0) {
        AUTO_FD opened = reopen(site, access);

        if (opened < 0 && access == O_WRONLY && node->remnant >= 0 && node->on_overlay)
            return move_to_memory(share, node, site);
        TRY(opened);
        if (access == O_WRONLY)
            TRY(site_follow(share, node, site));
        fd = fd_take(&opened);
        contents_keep(share, node, site, fd, access);
    }

    /* The kernel would leave the bits on for a server with CAP_FSETID. */
    mode_t mode = site->st.stx_mode & ALLPERMS;
    mode_t allowed = site_allowed_mode(share, node, mode);
    if (access == O_WRONLY && allowed != mode)
        TRY(fchmod(fd, allowed));
    return fd;
}

static bool fits_in_memory(const struct share *share, const struct node *node, uint64_t size)
{
    return size <= REMNANT_BYTES_MAX - (share->nodes.memory_size - node->memory_size);
}

int contents_reserve(struct share *share, struct node *node, uint64_t size)
{
    if (!node->in_memory || size <= node->memory_size)
        return 0;
    if (!fits_in_memory(share, node, size))
        return REFUSE(ENOSPC);
    share->nodes.memory_size += size - node->memory_size;
    node->memory_size = (uint32_t)size;
    return 0;
}

int contents_copy_remnant(struct share *share, struct node *node, const struct statx *st, int from,
                          uint64_t offset)
{
    uint64_t size = node->type == S_IFREG ? st->stx_size : 0;
    struct timespec times[] = {{st->stx_atime.tv_sec, st->stx_atime.tv_nsec},
                               {st->stx_mtime.tv_sec, st->stx_mtime.tv_nsec}};

    if (!fits_in_memory(share, node, size))
        return REFUSE(ENOSPC);
    if (node->remnant < 0 && share->nodes.remnants >= share->remnants_max)
        return REFUSE(EMFILE);
    AUTO_FD copy = memfd_create("removed", MFD_CLOEXEC);
    TRY(copy);
    TRY(file_copy_range(from, offset, copy, 0, size));
    /* EINVAL is an owner who is not mapped. */
    if (share->chowns && fchown(copy, st->stx_uid, st->stx_gid) < 0 && errno != EINVAL)
        return -1;
    TRY(fchmod(copy, st->stx_mode & ACCESSPERMS));
    TRY(futimens(copy, times));

    contents_close(share, node->by_id.key);
    node_drop_remnant(&share->nodes, node);
    node->remnant = fd_take(&copy);
    node->in_memory = true;
    share->nodes.remnants++;
    return contents_reserve(share, node, size);
}

/* Opens are not announced, so any file may be open until it is forgotten. That is mostly at once.
 */
void contents_unname(struct share *share, struct name *name, struct site *site)
{
    struct node *node = name->node;

    name_remove(&share->nodes, name);
    if (node->names || site->fd < 0 || (site->st.stx_mode & S_IFMT) != node->type)
        return;
    if (node->type != S_IFREG) {
        /* Only its attributes are left to ask for. If this fails, the node is stale. */
        contents_copy_remnant(share, node, &site->st, -1, 0);
    } else if (share->nodes.remnants < share->remnants_max) {
        node->remnant = fd_take(&site->fd);
        share->nodes.remnants++;
    }
}
