/*
 * Format 1 fills a regular file from its start: a header, the nodes other than the root, the names,
 * and then each removed file with its contents. Numbers are in the host's order, since the guest's
 * memory is no more portable. Whoever wrote the file may have been taken over by the guest.
 */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "share/server.h"

#define MAGIC "berm-fs"
#define FORMAT 1

/* Far from where a count would wrap. */
#define COUNT_MAX ((uint64_t)1 << 62)

struct saved_header {
    char magic[8];
    uint64_t format, seed, last_id;
    uint64_t nodes, names, remnants;
};

struct saved_node {
    uint64_t id, number, lookups, target, type;
};

struct saved_name {
    uint64_t parent, node, len;
};

struct saved_remnant {
    uint64_t node, size;
    int64_t atime, mtime;
    uint32_t atime_ns, mtime_ns, mode, uid, gid, unused;
};

#define AUTO_STREAM AUTO(close_stream) FILE

static struct node *next_node(const struct nodes *nodes, const struct node *after)
{
    struct chain_link *link = chains_next(&nodes->by_id, after ? &after->by_id : NULL);

    return link ? CHAIN_ITEM(link, struct node, by_id) : NULL;
}

static void close_stream(FILE **stream)
{
    int saved = errno;

    if (*stream)
        (void)fclose(*stream);
    errno = saved;
}

static FILE *open_stream(int file, const char *mode)
{
    AUTO_FD copy = fd_copy(file);
    FILE *stream = copy < 0 || lseek(copy, 0, SEEK_SET) < 0 ? NULL : fdopen(copy, mode);

    if (stream)
        fd_take(&copy);
    return stream;
}

static int put(FILE *stream, const void *bytes, size_t len)
{
    return fwrite(bytes, 1, len, stream) == len ? 0 : -1;
}

static int put_names(FILE *stream, const struct node *node)
{
    const struct name *name = node->names;

    /* Last first, since loading turns them round. */
    while (name && name->next)
        name = name->next;
    for (; name; name = name == node->names ? NULL : CHAIN_ITEM(name->back, struct name, next)) {
        struct saved_name saved = {name->parent->by_id.key, node->by_id.key, strlen(name->text)};

        TRY(put(stream, &saved, sizeof(saved)));
        TRY(put(stream, name->text, saved.len));
    }
    return 0;
}

static int put_remnant(struct share *share, FILE *stream, struct node *node, uint64_t *room)
{
    AUTO_SITE site = SITE_INIT;
    const struct statx *st = &site.st;
    bool regular = node->type == S_IFREG;
    int from =
        regular ? contents_open(share, node, O_RDONLY, &site) : site_of_node(share, node, &site);

    TRY(from);
    struct saved_remnant saved = {
        .node = node->by_id.key,
        .size = regular ? st->stx_size : 0,
        .atime = st->stx_atime.tv_sec,
        .mtime = st->stx_mtime.tv_sec,
        .atime_ns = st->stx_atime.tv_nsec,
        .mtime_ns = st->stx_mtime.tv_nsec,
        .mode = st->stx_mode,
        .uid = st->stx_uid,
        .gid = st->stx_gid,
    };
    if (saved.size > *room)
        return REFUSE(E2BIG);
    *room -= saved.size;
    TRY(put(stream, &saved, sizeof(saved)));
    TRY(fflush(stream));
    TRY(file_copy_range(from, 0, fileno(stream), (uint64_t)ftello(stream), saved.size));
    return fseeko(stream, (off_t)saved.size, SEEK_CUR);
}

static int put_share(struct share *share, int file)
{
    const struct nodes *nodes = &share->nodes;
    struct saved_header header = {
        .magic = MAGIC,
        .format = FORMAT,
        .seed = nodes->seed,
        .last_id = nodes->last_id,
        .nodes = nodes->by_id.count - 1,
        .names = nodes->names.count,
        .remnants = nodes->remnants,
    };
    uint64_t room = REMNANT_BYTES_MAX;
    AUTO_STREAM *stream = open_stream(file, "w");

    if (!stream)
        return -1;
    TRY(ftruncate(file, 0));
    TRY(put(stream, &header, sizeof(header)));
    for (struct node *node = NULL; (node = next_node(nodes, node));) {
        struct saved_node saved = {node->by_id.key, node->by_number.key, node->lookups,
                                   node->target, node->type};

        if (node != nodes->root)
            TRY(put(stream, &saved, sizeof(saved)));
    }
    for (struct node *node = NULL; (node = next_node(nodes, node));) {
        TRY(put_names(stream, node));
    }
    for (struct node *node = NULL; (node = next_node(nodes, node));) {
        if (node->remnant >= 0)
            TRY(put_remnant(share, stream, node, &room));
    }
    return fflush(stream);
}

int share_save(struct share *share, int file, struct error *err)
{
    pthread_mutex_lock(&share->lock);
    int code = put_share(share, file) < 0 ? errno : 0;
    pthread_mutex_unlock(&share->lock);

    if (code == E2BIG) {
        error_set(err, 0, "the guest has more than %s of removed files open",
                  units_format(UNIT_BYTES, REMNANT_BYTES_MAX).text);
        return HINT(err, "end the programs that hold them, and try again");
    }
    errno = code;
    return code ? FAIL_ERRNO(err, "cannot save the guest's open files") : 0;
}

static int get(FILE *stream, void *bytes, size_t len)
{
    if (fread(bytes, 1, len, stream) == len)
        return 0;
    return ferror(stream) ? -1 : REFUSE(EBADMSG);
}

static bool is_type(uint64_t type)
{
    return type == S_IFREG || type == S_IFDIR || type == S_IFLNK || type == S_IFIFO ||
           type == S_IFSOCK || type == S_IFCHR || type == S_IFBLK;
}

/* The last node and name that a share takes may go over its limit. */
static bool within_limit(const struct nodes *nodes)
{
    return nodes->bytes <= NODES_BYTES_MAX + KIB;
}

static int get_node(struct nodes *nodes, FILE *stream)
{
    struct saved_node saved;

    TRY(get(stream, &saved, sizeof(saved)));
    if (saved.id == 0 || saved.id > nodes->last_id || node_find(nodes, saved.id) ||
        saved.lookups > COUNT_MAX || !is_type(saved.type) || !within_limit(nodes))
        return REFUSE(EBADMSG);
    struct node *node = node_add(nodes, saved.id, saved.number, (mode_t)saved.type);
    node->lookups = saved.lookups;
    node->target = saved.target;
    return 0;
}

static int get_name(struct nodes *nodes, FILE *stream)
{
    char text[NAME_MAX + 1] = "";
    struct saved_name saved;

    TRY(get(stream, &saved, sizeof(saved)));
    if (saved.len > NAME_MAX)
        return REFUSE(EBADMSG);
    TRY(get(stream, text, saved.len));

    struct node *parent = node_find(nodes, saved.parent);
    struct node *node = node_find(nodes, saved.node);
    if (strlen(text) != saved.len || name_check(text) < 0 || !parent || parent->type != S_IFDIR ||
        name_find(nodes, parent, text) || !node || node == nodes->root ||
        (node->type == S_IFDIR && node->names) || !within_limit(nodes))
        return REFUSE(EBADMSG);
    name_add(nodes, parent, text, node);
    return 0;
}

static int get_remnant(struct share *share, FILE *stream, uint64_t file_size)
{
    struct saved_remnant saved;

    TRY(get(stream, &saved, sizeof(saved)));
    struct node *node = node_find(&share->nodes, saved.node);
    uint64_t at = (uint64_t)ftello(stream);
    if (!node || node == share->nodes.root || node->names || node->remnant >= 0 || at > file_size ||
        saved.size > file_size - at)
        return REFUSE(EBADMSG);

    struct statx st = {
        .stx_size = saved.size,
        .stx_atime = {saved.atime, saved.atime_ns},
        .stx_mtime = {saved.mtime, saved.mtime_ns},
        .stx_mode = (uint16_t)saved.mode,
        .stx_uid = saved.uid,
        .stx_gid = saved.gid,
    };
    /* Copying moves the descriptor's offset, of which the stream must first let go. */
    TRY(fflush(stream));
    TRY(contents_copy_remnant(share, node, &st, fileno(stream), at));
    return fseeko(stream, (off_t)(at + saved.size), SEEK_SET);
}

static int get_share(struct share *share, int file)
{
    struct nodes *nodes = &share->nodes;
    struct saved_header header;
    struct stat st;

    TRY(fstat(file, &st));
    if (!S_ISREG(st.st_mode))
        return REFUSE(EBADMSG);
    AUTO_STREAM *stream = open_stream(file, "r");
    if (!stream)
        return -1;
    TRY(get(stream, &header, sizeof(header)));
    if (memcmp(header.magic, MAGIC, sizeof(MAGIC)) != 0 || header.format != FORMAT ||
        header.last_id < FUSE_ROOT_ID || header.last_id > COUNT_MAX)
        return REFUSE(EBADMSG);

    nodes->seed = header.seed;
    nodes->last_id = header.last_id;
    for (uint64_t i = 0; i < header.nodes; i++)
        TRY(get_node(nodes, stream));
    for (uint64_t i = 0; i < header.names; i++)
        TRY(get_name(nodes, stream));
    /* Everything else relies on there being no node that should have been freed. */
    for (struct node *node = NULL; (node = next_node(nodes, node));) {
        if (node->lookups == 0 && node->children == 0)
            return REFUSE(EBADMSG);
    }
    for (uint64_t i = 0; i < header.remnants; i++)
        TRY(get_remnant(share, stream, (uint64_t)st.st_size));
    return ftello(stream) == st.st_size ? 0 : REFUSE(EBADMSG);
}

int share_load(struct share *share, int file, struct error *err)
{
    struct nodes *nodes = &share->nodes;
    int code = EBUSY;

    pthread_mutex_lock(&share->lock);
    if (share->requests == 0 && nodes->last_id == FUSE_ROOT_ID) {
        uint64_t seed = nodes->seed;

        code = get_share(share, file) < 0 ? errno : 0;
        if (code) {
            nodes_free(nodes);
            nodes_init(nodes, seed);
        }
    }
    pthread_mutex_unlock(&share->lock);

    if (code == EBADMSG)
        return FAIL(err, "the record of the guest's open files is damaged, or not of format %d",
                    FORMAT);
    errno = code;
    return code ? FAIL_ERRNO(err, "cannot restore the guest's open files") : 0;
}
