/*
 * The host's offsets mean nothing in a copy of a directory. So entries are given in the order of a
 * hash of their names, and that hash is the offset: it holds over a copy, and while other entries
 * come and go. A directory is read and sorted when the guest starts on it, and kept until the end.
 */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "share/server.h"

/* For all listings together. A single directory that needs more is EOVERFLOW. */
#define LISTINGS_BYTES_MAX (128 * MIB)

enum {
    OFFSET_DOT = 1,
    OFFSET_DOT_DOT,
    OFFSET_NAMES
};

struct listed {
    uint64_t offset; /* from which the entries after it are read */
    uint32_t text;   /* where its name starts in `texts` */
    uint8_t type;
};

static void free_listing(struct listing *listing)
{
    buf_free(&listing->texts);
    free(listing->items);
    *listing = (struct listing){0};
}

void listings_drop(struct share *share)
{
    for (size_t i = 0; i < LISTINGS_MAX; i++)
        free_listing(&share->listings[i]);
}

static size_t size_of(const struct listing *listing)
{
    return listing->texts.len + listing->count * sizeof(struct listed);
}

static void add_listed(struct listing *listing, uint64_t offset, const char *text, uint8_t type)
{
    *APPEND(listing) = (struct listed){offset, (uint32_t)listing->texts.len, type};
    buf_add(&listing->texts, text, strlen(text) + 1);
}

static int by_offset(const void *a, const void *b)
{
    const struct listed *left = a;
    const struct listed *right = b;

    return (left->offset > right->offset) - (left->offset < right->offset);
}

static int read_listing(const struct share *share, const struct site *site, struct listing *listing)
{
    _Alignas(struct dirent64) char block[32768];
    AUTO_FD dir = dir_open_beneath(site->fd, "");
    ssize_t got;

    TRY(dir);
    add_listed(listing, OFFSET_DOT, ".", DT_DIR);
    add_listed(listing, OFFSET_DOT_DOT, "..", DT_DIR);
    while ((got = getdents64(dir, block, sizeof(block))) > 0) {
        for (ssize_t at = 0; at < got;) {
            const struct dirent64 *entry = (const void *)(block + at);

            at += entry->d_reclen;
            if (name_check(entry->d_name) == 0)
                add_listed(listing, OFFSET_NAMES + (name_hash(&share->nodes, entry->d_name) >> 2),
                           entry->d_name, entry->d_type);
        }
        if (size_of(listing) > LISTINGS_BYTES_MAX)
            return REFUSE(EOVERFLOW);
    }
    TRY(got);
    memory_sort(listing->items, listing->count, sizeof(struct listed), by_offset);
    return 0;
}

/* Drops the listings that were used longest ago, until there is a slot and `size` bytes. */
static struct listing *make_room(struct share *share, size_t size)
{
    for (;;) {
        struct listing *vacant = NULL;
        struct listing *oldest = NULL;
        size_t total = size;

        for (struct listing *at = share->listings; at < share->listings + LISTINGS_MAX; at++) {
            total += size_of(at);
            if (!at->node)
                vacant = at;
            else if (!oldest || at->used < oldest->used)
                oldest = at;
        }
        if (!oldest || (vacant && total <= LISTINGS_BYTES_MAX))
            return vacant;
        free_listing(oldest);
    }
}

static struct listing *get_listing(struct share *share, const struct request *in,
                                   const struct site *dir)
{
    AUTO(free_listing) struct listing fresh = {.node = in->header.nodeid};

    for (struct listing *at = share->listings; at < share->listings + LISTINGS_MAX; at++) {
        if (at->node != fresh.node)
            continue;
        if (in->read.offset > 0)
            return at;
        free_listing(at);
    }
    if (read_listing(share, dir, &fresh) < 0)
        return NULL;
    struct listing *slot = make_room(share, size_of(&fresh));
    *slot = fresh;
    fresh = (struct listing){0};
    return slot;
}

static size_t first_after(const struct listing *listing, uint64_t offset)
{
    size_t low = 0;

    for (size_t high = listing->count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (listing->items[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Fills in what can be learned of an entry. False if it has gone since the directory was read. */
static bool describe(struct share *share, const struct request *in, const struct site *dir,
                     const char *text, struct fuse_direntplus *entry)
{
    struct node *parent = in->node;
    AUTO_SITE site = SITE_INIT;

    if (entry->dirent.off < OFFSET_NAMES) {
        bool up = entry->dirent.off == OFFSET_DOT_DOT && parent->names;

        entry->dirent.ino = (up ? parent->names->parent : parent)->by_number.key;
        return true;
    }
    if (site_in_dir(dir, text, &site) < 0)
        return errno != ENOENT;
    struct node *node = site_enter(share, parent, text, &site);
    if (!node)
        return true;
    entry->entry_out = site_entry(parent, node, &site);
    entry->dirent.ino = node->by_number.key;
    entry->dirent.type = IFTODT(node->type);
    if (in->header.opcode != FUSE_READDIRPLUS)
        node_forget(&share->nodes, node, 1);
    return true;
}

int share_readdir(struct share *share, const struct request *in, struct buf *out)
{
    static const char padding[sizeof(uint64_t)];
    bool plus = in->header.opcode == FUSE_READDIRPLUS;
    size_t head = plus ? FUSE_NAME_OFFSET_DIRENTPLUS : FUSE_NAME_OFFSET;
    size_t start = out->len;
    AUTO_SITE dir = SITE_INIT;

    if (in->read.size > TRANSFER_MAX)
        return REFUSE(EINVAL);
    TRY(site_of_dir(share, in->node, &dir));
    struct listing *listing = get_listing(share, in, &dir);
    if (!listing)
        return -1;
    listing->used = share->requests;

    for (size_t i = first_after(listing, in->read.offset); i < listing->count; i++) {
        const struct listed *item = &listing->items[i];
        const char *text = listing->texts.data + item->text;
        size_t len = strlen(text);
        size_t size = FUSE_DIRENT_ALIGN(head + len);
        /* Programs pass over an entry whose number is 0, so one without a node gets another. */
        struct fuse_direntplus entry = {
            .dirent = {UINT32_MAX, item->offset, (uint32_t)len, item->type}};

        if (out->len - start + size > in->read.size)
            return out->len > start ? 0 : REFUSE(EINVAL);
        if (!describe(share, in, &dir, text, &entry))
            continue;
        buf_add(out, plus ? (const void *)&entry : &entry.dirent, head);
        buf_add(out, text, len);
        buf_add(out, padding, size - head - len);
    }
    if (out->len == start)
        free_listing(listing);
    return 0;
}

/*
 * Without this request the guest would keep every listing until the directory's time changes, which
 * in an overlay it does not when the host adds to the lower layer. Reading again also renews all
 * the entries, at a fraction of a round trip each.
 */
int share_opendir(struct share *share, const struct request *in, struct buf *out)
{
    struct fuse_open_out opened = {0};
    AUTO_SITE site = SITE_INIT;

    if (in->node->type != S_IFDIR)
        return REFUSE(ENOTDIR);
    TRY(site_of_node(share, in->node, &site));
    if (in->node->read_only)
        opened.open_flags = FOPEN_CACHE_DIR | FOPEN_KEEP_CACHE;
    buf_add(out, &opened, sizeof(opened));
    return 0;
}
