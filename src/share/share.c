#include "share/share.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "share/server.h"

/* The first in which every structure used here has its present size, and a reply can be 1 MiB. */
#define MINOR_VERSION_MIN 28

/* Later ones change nothing without a flag, but have not been tried. */
#define MINOR_VERSION 36

/* Not FUSE_WRITEBACK_CACHE: what has been written must be on the host when the guest is killed. */
#define FEATURES                                                                                   \
    (FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_AUTO_INVAL_DATA | FUSE_DO_READDIRPLUS |              \
     FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES | FUSE_CACHE_SYMLINKS)

struct node *share_node(const struct share *share, uint64_t id)
{
    struct node *node = node_find(&share->nodes, id);

    /* This is also what keeps a request's nodes from being freed while it is answered. */
    if (node && node->lookups > 0)
        return node;
    errno = ESTALE;
    return NULL;
}

static int negotiate(struct share *share, const struct request *in, struct buf *out)
{
    struct fuse_init_out answer = {
        .major = FUSE_KERNEL_VERSION,
        .minor = LESSER(in->init.minor, MINOR_VERSION),
        .max_readahead = TRANSFER_MAX,
        .flags = in->init.flags & FEATURES,
        .max_write = TRANSFER_MAX,
        .time_gran = 1,
        .max_pages = TRANSFER_MAX / 4096,
    };

    (void)share;
    if (in->init.major != FUSE_KERNEL_VERSION || in->init.minor < MINOR_VERSION_MIN)
        return REFUSE(EPROTO);
    buf_add(out, &answer, sizeof(answer));
    return 0;
}

static void forget_node(struct share *share, uint64_t id, uint64_t lookups)
{
    struct node *node = share_node(share, id);

    if (!node)
        return;
    if (lookups >= node->lookups)
        contents_close(share, id);
    node_forget(&share->nodes, node, lookups);
}

static int forget(struct share *share, const struct request *in, struct buf *out)
{
    (void)out;
    forget_node(share, in->header.nodeid, in->forget.nlookup);
    return 0;
}

static int forget_many(struct share *share, const struct request *in, struct buf *out)
{
    struct fuse_forget_one one;

    (void)out;
    for (size_t i = 0; i < LESSER(in->batch_forget.count, in->rest_len / sizeof(one)); i++) {
        memcpy(&one, in->rest + i * sizeof(one), sizeof(one));
        forget_node(share, one.nodeid, one.nlookup);
    }
    return 0;
}

static int agree(struct share *share, const struct request *in, struct buf *out)
{
    (void)share, (void)in, (void)out;
    return 0;
}

/*
 * All else is ENOSYS, after which the guest stops asking. That is how opening and closing a file,
 * locks and extended attributes come to cost no round trip.
 */
static const struct operation {
    share_handler *handle;
    size_t size;    /* of its structure, which comes first */
    unsigned names; /* that follow */
    enum {
        ON_NODE,
        ANYWHERE,
        UNANSWERED
    } kind;
} operations[] = {
    [FUSE_INIT] = {negotiate, offsetof(struct fuse_init_in, flags2), 0, ANYWHERE},
    [FUSE_DESTROY] = {agree, 0, 0, ANYWHERE},
    [FUSE_RELEASE] = {agree, 0, 0, ANYWHERE},
    [FUSE_RELEASEDIR] = {agree, 0, 0, ANYWHERE},
    [FUSE_INTERRUPT] = {agree, 0, 0, UNANSWERED},
    [FUSE_FORGET] = {forget, sizeof(struct fuse_forget_in), 0, UNANSWERED},
    [FUSE_BATCH_FORGET] = {forget_many, sizeof(struct fuse_batch_forget_in), 0, UNANSWERED},

    [FUSE_LOOKUP] = {share_lookup, 0, 1},
    [FUSE_CREATE] = {share_create, sizeof(struct fuse_create_in), 1},
    [FUSE_MKNOD] = {share_mknod, sizeof(struct fuse_mknod_in), 1},
    [FUSE_MKDIR] = {share_mkdir, sizeof(struct fuse_mkdir_in), 1},
    [FUSE_SYMLINK] = {share_symlink, 0, 1},
    [FUSE_LINK] = {share_link, sizeof(struct fuse_link_in), 1},
    [FUSE_UNLINK] = {share_remove, 0, 1},
    [FUSE_RMDIR] = {share_remove, 0, 1},
    [FUSE_RENAME] = {share_rename, sizeof(struct fuse_rename_in), 2},
    [FUSE_RENAME2] = {share_rename, sizeof(struct fuse_rename2_in), 2},

    [FUSE_GETATTR] = {share_getattr},
    [FUSE_SETATTR] = {share_setattr, sizeof(struct fuse_setattr_in)},
    [FUSE_READLINK] = {share_readlink},
    [FUSE_STATFS] = {share_statfs},
    [FUSE_READ] = {share_read, sizeof(struct fuse_read_in)},
    [FUSE_WRITE] = {share_write, sizeof(struct fuse_write_in)},
    [FUSE_FSYNC] = {share_fsync, sizeof(struct fuse_fsync_in)},
    [FUSE_FSYNCDIR] = {share_fsync, sizeof(struct fuse_fsync_in)},
    [FUSE_FALLOCATE] = {share_fallocate, sizeof(struct fuse_fallocate_in)},
    [FUSE_LSEEK] = {share_lseek, sizeof(struct fuse_lseek_in)},
    [FUSE_COPY_FILE_RANGE] = {share_copy, sizeof(struct fuse_copy_file_range_in)},

    [FUSE_OPENDIR] = {share_opendir},
    [FUSE_READDIR] = {share_readdir, sizeof(struct fuse_read_in)},
    [FUSE_READDIRPLUS] = {share_readdir, sizeof(struct fuse_read_in)},
};

static const char *take(struct request *in, size_t len)
{
    const char *taken = in->rest;

    in->rest += len;
    in->rest_len -= len;
    return taken;
}

static int carry_out(struct share *share, const struct operation *operation, struct request *in,
                     struct buf *out)
{
    if (!operation->handle)
        return REFUSE(ENOSYS);
    if (in->rest_len < operation->size)
        return REFUSE(EINVAL);
    memcpy((char *)in + offsetof(struct request, init), take(in, operation->size), operation->size);
    for (unsigned i = 0; i < operation->names; i++) {
        size_t len = strnlen(in->rest, in->rest_len);

        if (len == in->rest_len)
            return REFUSE(EINVAL);
        in->names[i] = take(in, len + 1);
        TRY(name_check(in->names[i]));
    }
    if (operation->kind == ON_NODE && !(in->node = share_node(share, in->header.nodeid)))
        return -1;
    return operation->handle(share, in, out);
}

void share_answer(struct share *share, const void *request, size_t len, struct buf *reply)
{
    struct operation operation = {0};
    struct fuse_out_header header = {.error = -EINVAL};
    struct request in;

    /* An initialiser would zero only the first member of the union. */
    memset(&in, 0, sizeof(in));
    in.rest = request;
    in.rest_len = len;
    if (len >= sizeof(in.header))
        memcpy(&in.header, take(&in, sizeof(in.header)), sizeof(in.header));
    if (in.header.opcode < COUNT(operations))
        operation = operations[in.header.opcode];

    buf_set_len(reply, 0);
    buf_add(reply, &header, sizeof(header));
    if (len >= sizeof(in.header) && len <= SHARE_MESSAGE_MAX && len == in.header.len) {
        pthread_mutex_lock(&share->lock);
        share->requests++;
        header.error = carry_out(share, &operation, &in, reply) < 0 ? -errno : 0;
        pthread_mutex_unlock(&share->lock);
    }
    if (header.error)
        buf_set_len(reply, sizeof(header));
    header.len = (uint32_t)reply->len;
    header.unique = in.header.unique;
    memcpy(reply->data, &header, sizeof(header));
    if (operation.kind == UNANSWERED)
        buf_set_len(reply, 0);
}

static int receive_all(int socket, char *bytes, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t got = read(socket, bytes + done, len - done);

        if (got == 0 || (got < 0 && errno != EINTR))
            return -1;
        done += (size_t)GREATER(got, 0);
    }
    return 0;
}

static int send_all(int socket, const struct buf *bytes)
{
    for (size_t done = 0; done < bytes->len;) {
        ssize_t sent = send(socket, bytes->data + done, bytes->len - done, MSG_NOSIGNAL);

        if (sent < 0 && errno != EINTR)
            return -1;
        done += (size_t)GREATER(sent, 0);
    }
    return 0;
}

void share_serve(struct share *share, int socket)
{
    AUTO_FREE char *request = memory_resize(NULL, SHARE_MESSAGE_MAX, 1);
    AUTO_BUF reply = {0};
    uint32_t len;

    while (receive_all(socket, request, sizeof(len)) == 0) {
        memcpy(&len, request, sizeof(len));
        if (len < sizeof(struct fuse_in_header) || len > SHARE_MESSAGE_MAX ||
            receive_all(socket, request + sizeof(len), len - sizeof(len)) < 0)
            return;
        share_answer(share, request, len, &reply);
        if (send_all(socket, &reply) < 0)
            return;
    }
}

struct share *share_open(int top, bool chowns)
{
    struct share *share = memory_zeroed(1, sizeof(*share));
    struct site site = {.fd = top};
    struct rlimit files = {0};
    uint64_t seed;

    /* The seed only keeps names from colliding by design, which would hurt nobody but the guest. */
    if (getrandom(&seed, sizeof(seed), GRND_NONBLOCK) < 0)
        seed = (uint64_t)clock_wall();
    getrlimit(RLIMIT_NOFILE, &files);
    pthread_mutex_init(&share->lock, NULL);
    share->top = top;
    share->top_mount = site_stat(&site) < 0 ? UINT64_MAX : site.st.stx_mnt_id;
    share->chowns = chowns;
    share->remnants_max = LESSER(files.rlim_cur / 2, REMNANTS_MAX);
    nodes_init(&share->nodes, seed);
    return share;
}

void share_make_fleeting(struct share *share)
{
    share->fleeting = true;
}

void share_refresh(struct share *share)
{
    pthread_mutex_lock(&share->lock);
    contents_close(share, 0);
    listings_drop(share);
    pthread_mutex_unlock(&share->lock);
}

void share_close(struct share *share)
{
    if (!share)
        return;
    share_refresh(share);
    nodes_free(&share->nodes);
    fd_close(&share->top);
    pthread_mutex_destroy(&share->lock);
    free(share->devices.items);
    free(share);
}
