/*
 * The thread that carries FUSE requests to the host. Every file access in the guest waits for it,
 * so it allocates nothing and opens nothing.
 */
#include <linux/fuse.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#include "base/file.h"
#include "base/text.h"
#include "guest/boot.h"
#include "share/share.h"

/* The most that the driver of a port moves in one read, and in one write. */
#define PORT_READ_MAX ((size_t)4096)
#define PORT_WRITE_MAX ((size_t)32768)

#define MOUNT_OPTIONS                                                                              \
    "rootmode=40000,user_id=0,group_id=0,default_permissions,allow_other,max_read=1048576"
#define READAHEAD_KIB "1024"

static struct {
    int fuse, port;
    int readahead; /* the mount's setting in /sys */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool parked, busy;
    pthread_t thread;
} relay = {-1, -1, -1, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static _Alignas(4096) union {
    struct fuse_in_header request;
    struct fuse_out_header reply;
    char bytes[SHARE_MESSAGE_MAX];
} message;

/* The kernel calls the driver once for each piece, which saves as many system calls. */
static int move_rest(ssize_t (*move)(int, const struct iovec *, int), size_t piece, size_t done,
                     size_t len)
{
    while (done < len) {
        struct iovec pieces[SHARE_MESSAGE_MAX / PORT_READ_MAX];
        int count = 0;

        for (size_t at = done; at < len; at += piece)
            pieces[count++] = (struct iovec){message.bytes + at, LESSER(piece, len - at)};
        ssize_t moved = TEMP_FAILURE_RETRY(move(relay.port, pieces, count));
        if (moved <= 0)
            return -1;
        done += (size_t)moved;
    }
    return 0;
}

static int receive_reply(void)
{
    size_t done = 0;

    /* Nothing follows a reply, so it is safe to ask for more than its header. */
    while (done < sizeof(message.reply)) {
        ssize_t got = TEMP_FAILURE_RETRY(read(relay.port, message.bytes + done, PORT_READ_MAX));

        if (got <= 0)
            return -1;
        done += (size_t)got;
    }
    if (message.reply.len < done || message.reply.len > sizeof(message))
        return -1;
    return move_rest(readv, PORT_READ_MAX, done, message.reply.len);
}

static int pass_on(size_t len)
{
    uint32_t opcode = message.request.opcode;

    TRY(move_rest(writev, PORT_WRITE_MAX, 0, len));
    if (opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET || opcode == FUSE_INTERRUPT)
        return 0;
    TRY(receive_reply());
    /* A reply that the kernel refuses fails its own request and no other. */
    if (write(relay.fuse, message.bytes, message.reply.len) < 0 && errno == ENODEV)
        return -1;
    /* Any sooner, and the answer to this request would lower it again. */
    if (opcode == FUSE_INIT) {
        fd_write_all(relay.readahead, READAHEAD_KIB, sizeof(READAHEAD_KIB) - 1);
        fd_close(&relay.readahead);
    }
    return 0;
}

/* A bare lock would not do: a busy relay could take it again and again ahead of one who parks. */
static void set_busy(bool busy)
{
    pthread_mutex_lock(&relay.lock);
    while (busy && relay.parked)
        pthread_cond_wait(&relay.changed, &relay.lock);
    relay.busy = busy;
    pthread_cond_broadcast(&relay.changed);
    pthread_mutex_unlock(&relay.lock);
}

void boot_park_share(bool parked)
{
    pthread_mutex_lock(&relay.lock);
    relay.parked = parked;
    pthread_cond_broadcast(&relay.changed);
    while (relay.parked && relay.busy)
        pthread_cond_wait(&relay.changed, &relay.lock);
    pthread_mutex_unlock(&relay.lock);
}

static void *run_relay(void *unused)
{
    /* Else, when memory is short, it could be made to wait for pages that only it can write out. */
    prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
    for (int result = 0; result == 0;) {
        ssize_t len = read(relay.fuse, message.bytes, sizeof(message));

        if (len < 0 && (errno == EINTR || errno == ENOENT))
            continue;
        if (len < (ssize_t)sizeof(message.request))
            break;
        set_busy(true);
        result = pass_on((size_t)len);
        set_busy(false);
    }
    /* This fails every request, now and to come, where they would otherwise wait for good. */
    fd_close(&relay.fuse);
    return unused;
}

static int open_readahead(const char *target)
{
    struct statx st;

    /* Asked like this, the kernel sends no request, which nobody would answer yet. */
    TRY(statx(AT_FDCWD, target, AT_STATX_DONT_SYNC, 0, &st));
    AUTO_FREE char *path =
        text_format("/sys/class/bdi/%u:%u/read_ahead_kb", st.stx_dev_major, st.stx_dev_minor);
    return open(path, O_WRONLY | O_CLOEXEC);
}

static int start_relay(void)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = pthread_create(&relay.thread, NULL, run_relay, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return errno ? -1 : 0;
}

int boot_mount_share(const struct ports *ports, const char *target, struct error *err)
{
    relay.port = ports->files;
    relay.fuse = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (relay.fuse < 0)
        return FAIL_ERRNO(err, "cannot open /dev/fuse");
    AUTO_FREE char *options = text_format("fd=%d," MOUNT_OPTIONS, relay.fuse);
    if (mount("berm", target, "fuse", MS_NOSUID | MS_NODEV, options) < 0 ||
        (relay.readahead = open_readahead(target)) < 0 || start_relay() < 0) {
        fd_close(&relay.fuse);
        return FAIL_ERRNO(err, "cannot mount the host's files at %s", target);
    }
    return 0;
}
