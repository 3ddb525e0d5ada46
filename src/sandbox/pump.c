#include "sandbox/pump.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/process.h"

#define BUFFER_SIZE ((size_t)64 << 10)
#define PAGE 4096

/* More than a pipe or a terminal can hold, so that a process which goes on writing is let go. */
#define DRAIN_READS_MAX 64

static bool is_pipe(int fd)
{
    struct stat st;

    return fstat(fd, &st) == 0 && S_ISFIFO(st.st_mode);
}

int pump_open_input(struct pump *pump, int from)
{
    int ends[2];

    TRY(pipe2(ends, O_CLOEXEC));
    *pump = (struct pump){
        .from = fd_copy(from), .to = ends[1], .inner = ends[0], .start = lseek(from, 0, SEEK_CUR)};
    /* A pipe of one page is writable only when it is empty, which tells that all has been read. */
    pump->peeking = is_pipe(from) && fcntl(pump->to, F_SETPIPE_SZ, PAGE) > 0;
    TRY(fcntl(pump->to, F_SETFL, O_NONBLOCK));
    return fd_copy(pump->inner);
}

int pump_open_output(struct pump *pump, int to)
{
    int ends[2];

    TRY(pipe2(ends, O_CLOEXEC));
    /* A description of its own can be made non-blocking without troubling others who share `to`. */
    int own = is_pipe(to) ? open(fd_name(to).text, O_WRONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    *pump = (struct pump){.from = ends[0], .to = own >= 0 ? own : fd_copy(to), .inner = -1};
    fcntl(pump->from, F_SETFL, O_NONBLOCK);
    return ends[1];
}

struct pollfd pump_wants(const struct pump *pump)
{
    if (pump->done < pump->len || pump->peeked > 0)
        return (struct pollfd){pump->to, POLLOUT, 0};
    return (struct pollfd){pump->to >= 0 ? pump->from : -1, POLLIN, 0};
}

/* What could never be read counts as empty, since the command may have no use for it. */
static void end_input(struct pump *pump, int cause)
{
    bool only_ended = cause == EBADF || cause == EISDIR || cause == ECONNRESET || cause == ENOTCONN;

    pump->failure = only_ended ? 0 : cause;
    fd_close(&pump->to);
}

static void take_peeked(struct pump *pump, size_t count)
{
    if (count > 0 && read(pump->from, pump->buffer, LESSER(count, BUFFER_SIZE)) < 0)
        end_input(pump, errno);
    pump->peeked = 0;
}

static void peek(struct pump *pump)
{
    if (pump->peeked > 0) {
        /* The command does read its input, so from here on it is simply passed along. */
        take_peeked(pump, pump->peeked);
        pump->peeking = false;
        fcntl(pump->to, F_SETPIPE_SZ, BUFFER_SIZE);
        return;
    }
    ssize_t copied = tee(pump->from, pump->to, PAGE, SPLICE_F_NONBLOCK);
    if (copied > 0)
        pump->peeked = (size_t)copied;
    else if (copied == 0 || errno != EAGAIN)
        end_input(pump, copied < 0 ? errno : 0);
}

static size_t without_returns(char *bytes, size_t len)
{
    size_t kept = 0;

    for (size_t i = 0; i < len; i++)
        if (bytes[i] != '\r' || i + 1 == len || bytes[i + 1] != '\n')
            bytes[kept++] = bytes[i];
    return kept;
}

/* Returns false if there was nothing to read. */
static bool fill(struct pump *pump)
{
    ssize_t got = read(pump->from, pump->buffer, BUFFER_SIZE);

    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        end_input(pump, got < 0 ? errno : 0);
    pump->len = (size_t)GREATER(got, 0);
    pump->done = 0;
    pump->saw_mark |= pump->mark && memchr(pump->buffer, pump->mark, pump->len);
    if (pump->strip_returns)
        pump->len = without_returns(pump->buffer, pump->len);
    return got > 0;
}

static void empty(struct pump *pump)
{
    const char *rest = pump->buffer + pump->done;
    ssize_t put = send(pump->to, rest, pump->len - pump->done, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (put < 0 && errno == ENOTSOCK)
        put = write(pump->to, rest, pump->len - pump->done);
    pump->done += (size_t)GREATER(put, 0);
    if (put >= 0 || errno == EAGAIN || errno == EINTR)
        return;
    /* The command then finds its own end closed, as it would have found berm's. */
    pump->failure = errno == EPIPE ? 0 : errno;
    pump->len = pump->done = 0;
    fd_close(&pump->to);
    fd_close(&pump->from);
}

void pump_step(struct pump *pump)
{
    if (!pump->buffer)
        pump->buffer = memory_resize(NULL, BUFFER_SIZE, 1);
    if (pump->peeking)
        peek(pump);
    else if (pump->done < pump->len || fill(pump))
        empty(pump);
}

void pump_drain(struct pump *pump)
{
    size_t reads = 0;

    for (struct pollfd wanted; (wanted = pump_wants(pump)).fd >= 0;) {
        reads += wanted.events == POLLIN;
        if (reads > DRAIN_READS_MAX || poll(&wanted, 1, wanted.events == POLLOUT ? -1 : 0) <= 0)
            return;
        pump_step(pump);
    }
}

void pump_abandon(const struct pump *pump)
{
    char dropped[BUFFER_SIZE];

    if (pump->to < 0 || !process_detach(&pump->from, 1))
        return;
    prctl(PR_SET_NAME, "berm-drain", 0, 0, 0);
    fcntl(pump->from, F_SETFL, 0);
    while (read(pump->from, dropped, sizeof(dropped)) > 0)
        continue;
    _exit(0);
}

void pump_close(struct pump *pump)
{
    int unread = 0;

    if (pump->inner >= 0 && ioctl(pump->inner, FIONREAD, &unread) == 0) {
        off_t back = unread + (off_t)(pump->len - pump->done);
        off_t at = lseek(pump->from, 0, SEEK_CUR);

        if (pump->peeked > (size_t)unread)
            take_peeked(pump, pump->peeked - (size_t)unread);
        /* The sandbox can write into its own pipe, and must not wind the file back by that. */
        else if (at >= 0)
            lseek(pump->from, GREATER(at - back, pump->start), SEEK_SET);
    }
    fd_close(&pump->from);
    fd_close(&pump->to);
    fd_close(&pump->inner);
    free(TAKE(pump->buffer));
    pump->len = pump->done = pump->peeked = 0;
}
