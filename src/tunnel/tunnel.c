#include "tunnel/tunnel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"

#define CHUNK (64 * KIB)
#define WINDOW (256 * KIB)

/* No pipe holds more, so a drain sends at most this beyond the window. */
#define DRAIN_MAX MIB

/* Streams are not read while this much waits for the line. */
#define OUTGOING_FULL (512 * KIB)
#define OUTGOING_MAX (64 * MIB)

size_t pollfds_add(struct pollfds *list, int fd, int events)
{
    *APPEND(list) = (struct pollfd){events ? fd : -1, (short)events, 0};
    return list->count - 1;
}

void tunnel_send(struct tunnel *tunnel, const struct message *message)
{
    message_frame(&(struct message){message->type, message->id, message->body}, &tunnel->outgoing);
}

void tunnel_send_number(struct tunnel *tunnel, enum message_type type, uint32_t id, uint64_t number)
{
    AUTO_MESSAGE message = {.type = type, .id = id};

    message_put_number(&message, number);
    tunnel_send(tunnel, &message);
}

static struct tunnel_stream *find(const struct tunnel *tunnel, uint32_t id)
{
    FOR_EACH (stream, &tunnel->streams)
        if (stream->id == id && stream->fd >= 0 && !stream->orphaned)
            return stream;
    return NULL;
}

uint32_t tunnel_new_id(struct tunnel *tunnel)
{
    return ++tunnel->opened * 2 + tunnel->is_host;
}

bool tunnel_may_open(const struct tunnel *tunnel, uint64_t id)
{
    return id > 0 && id <= UINT32_MAX && id % 2 != tunnel->is_host && !find(tunnel, (uint32_t)id);
}

void tunnel_attach(struct tunnel *tunnel, uint32_t id, int fd, enum tunnel_way ways,
                   uint32_t command)
{
    if (fd < 0 || tunnel->streams.count >= TUNNEL_STREAMS_MAX ||
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) < 0) {
        fd_close(&fd);
        tunnel_send_number(tunnel, MSG_STREAM_RESET, id, 0);
        return;
    }
    *APPEND(&tunnel->streams) = (struct tunnel_stream){id, command, fd, ways, WINDOW};
}

static void stop(struct tunnel *tunnel, struct tunnel_stream *stream, enum tunnel_way ways)
{
    stream->ways &= ~ways;
    if (ways & TUNNEL_WRITES) {
        tunnel->backlog -= stream->backlog.len;
        buf_free(&stream->backlog);
        buf_free(&stream->line);
    }
    if (stream->ways)
        return;
    /* A plain close would pass what was cut short for whole. */
    if (stream->broken)
        setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
    fd_close(&stream->fd);
}

static size_t take_in(struct tunnel *tunnel, struct tunnel_stream *stream, size_t most)
{
    char bytes[CHUNK];
    ssize_t got = read(stream->fd, bytes, LESSER(most, sizeof(bytes)));

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    /* A terminal ends with EIO. */
    stream->broken |= got < 0 && errno != EIO;
    if (got > 0 && !stream->orphaned) {
        stream->credit -= got;
        tunnel_send(tunnel, &(struct message){MSG_STREAM_DATA, stream->id, {bytes, (size_t)got}});
    } else if (!stream->orphaned) {
        tunnel_send_number(tunnel, stream->broken ? MSG_STREAM_RESET : MSG_STREAM_END, stream->id,
                           0);
    }
    if (got <= 0)
        stop(tunnel, stream, stream->broken ? TUNNEL_BOTH : TUNNEL_READS);
    return (size_t)GREATER(got, 0);
}

static void give_out(struct tunnel *tunnel, struct tunnel_stream *stream)
{
    struct buf *backlog = &stream->backlog;
    ssize_t put = backlog->len ? write(stream->fd, backlog->data, backlog->len) : 0;

    if (put < 0 && errno != EAGAIN && errno != EINTR) {
        /* This has taken the error that a read would have found. */
        stream->broken |= errno != EPIPE && errno != EIO;
        tunnel_send_number(tunnel, MSG_STREAM_SHUT, stream->id, 0);
        stop(tunnel, stream, TUNNEL_WRITES);
        return;
    }
    if (put > 0) {
        memmove(backlog->data, backlog->data + put, backlog->len - (size_t)put);
        buf_set_len(backlog, backlog->len - (size_t)put);
        tunnel->backlog -= (size_t)put;
        stream->written += (size_t)put;
    }
    if (stream->written >= WINDOW / 4) {
        tunnel_send_number(tunnel, MSG_STREAM_CREDIT, stream->id, stream->written);
        stream->written = 0;
    }
    if (backlog->len > 0)
        return;
    buf_free(backlog);
    if (!stream->ending)
        return;
    /* A terminal cannot be half closed. */
    bool whole = stream->broken || (stream->ways == TUNNEL_BOTH && isatty(stream->fd));
    if (!whole)
        shutdown(stream->fd, SHUT_WR);
    else if (!stream->broken)
        tunnel_send_number(tunnel, MSG_STREAM_END, stream->id, 0);
    stop(tunnel, stream, whole ? TUNNEL_BOTH : TUNNEL_WRITES);
}

static size_t sendable(const struct tunnel *tunnel)
{
    return tunnel->muted ? tunnel->sendable : tunnel->outgoing.len;
}

void tunnel_mute(struct tunnel *tunnel, bool muted)
{
    tunnel->muted = muted;
    tunnel->sendable = tunnel->outgoing.len;
}

size_t tunnel_watch(struct tunnel *tunnel, struct pollfds *list, bool hungry)
{
    size_t first = pollfds_add(list, tunnel->in, hungry ? POLLIN : 0);
    bool has_room = tunnel->outgoing.len < OUTGOING_FULL;

    pollfds_add(list, tunnel->out, sendable(tunnel) ? POLLOUT : 0);
    tunnel->watched = 0;
    FOR_EACH (stream, &tunnel->streams) {
        bool reads = stream->ways & TUNNEL_READS && stream->credit > 0 && has_room;

        if (stream->fd < 0)
            continue;
        pollfds_add(list, stream->fd, (reads ? POLLIN : 0) | (stream->backlog.len ? POLLOUT : 0));
        tunnel->streams.items[tunnel->watched++] = *stream;
    }
    tunnel->streams.count = tunnel->watched;
    return first;
}

static int receive(struct tunnel *tunnel, struct error *err)
{
    struct buf *incoming = &tunnel->incoming;

    if (tunnel->parsed > 0) {
        memmove(incoming->data, incoming->data + tunnel->parsed, incoming->len - tunnel->parsed);
        buf_set_len(incoming, incoming->len - tunnel->parsed);
        tunnel->parsed = 0;
    }
    ssize_t got = read(tunnel->in, buf_reserve(incoming, WINDOW), WINDOW);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        return FAIL(err, "it has ended");
    buf_set_len(incoming, incoming->len + (size_t)GREATER(got, 0));
    return 0;
}

int tunnel_work(struct tunnel *tunnel, const struct pollfd *watched, struct error *err)
{
    for (size_t i = 0; i < tunnel->watched; i++) {
        struct tunnel_stream *stream = &tunnel->streams.items[i];
        struct pollfd state = watched[2 + i];

        if (state.revents && state.events & POLLIN && stream->ways & TUNNEL_READS &&
            stream->credit > 0)
            take_in(tunnel, stream, (size_t)stream->credit);
        if (state.revents && state.events & POLLOUT && stream->ways & TUNNEL_WRITES)
            give_out(tunnel, stream);
    }
    return watched[0].revents ? receive(tunnel, err) : 0;
}

static int accept_data(struct tunnel *tunnel, struct tunnel_stream *stream, const struct buf *data,
                       struct error *err)
{
    if (!(stream->ways & TUNNEL_WRITES) || stream->ending)
        return 0;
    if (stream->backlog.len + data->len > WINDOW + DRAIN_MAX)
        return FAIL(err, "it sent more than there was room for");
    if (tunnel->backlog + data->len > TUNNEL_BACKLOG_MAX) {
        tunnel_send_number(tunnel, MSG_STREAM_RESET, stream->id, 0);
        stream->broken = true;
        stop(tunnel, stream, TUNNEL_BOTH);
        return 0;
    }
    if (tunnel->interceptor && tunnel->interceptor(tunnel->context, stream, data)) {
        stream->written += data->len;
    } else {
        buf_add(&stream->backlog, data->data, data->len);
        tunnel->backlog += data->len;
    }
    give_out(tunnel, stream);
    return 0;
}

/* A stream that is over here may not be so at the other end yet, so an unknown one is no error. */
static int obey(struct tunnel *tunnel, struct message *message, struct error *err)
{
    struct tunnel_stream *stream = find(tunnel, message->id);

    if (!stream)
        return 0;
    if (message->type == MSG_STREAM_DATA)
        return accept_data(tunnel, stream, &message->body, err);
    if (message->type == MSG_STREAM_CREDIT) {
        uint64_t more = message_number(message);

        if (more > (uint64_t)((int64_t)WINDOW - stream->credit))
            return FAIL(err, "it made room for more than it was sent");
        stream->credit += (int64_t)more;
        return 0;
    }
    stream->broken |= message->type == MSG_STREAM_RESET;
    stream->ending |= message->type != MSG_STREAM_SHUT;
    if (message->type == MSG_STREAM_SHUT)
        shutdown(stream->fd, SHUT_RD);
    if (message->type != MSG_STREAM_END)
        stop(tunnel, stream, TUNNEL_READS);
    if (stream->ways & TUNNEL_WRITES)
        give_out(tunnel, stream);
    return 0;
}

int tunnel_next(struct tunnel *tunnel, struct message *message, struct error *err)
{
    for (;;) {
        int got = message_unframe(&tunnel->incoming, &tunnel->parsed, message, err);

        if (got <= 0 || message->type < MSG_STREAM_DATA || message->type > MSG_STREAM_RESET)
            return got;
        TRY(obey(tunnel, message, err));
    }
}

int tunnel_flush(struct tunnel *tunnel, struct error *err)
{
    struct buf *outgoing = &tunnel->outgoing;
    size_t done = 0;

    while (done < sendable(tunnel)) {
        ssize_t put = write(tunnel->out, outgoing->data + done, sendable(tunnel) - done);

        if (put < 0 && errno != EAGAIN && errno != EINTR)
            return FAIL(err, "it has ended");
        if (put <= 0)
            break;
        done += (size_t)put;
    }
    if (done > 0) {
        memmove(outgoing->data, outgoing->data + done, outgoing->len - done);
        buf_set_len(outgoing, outgoing->len - done);
        tunnel->sendable -= tunnel->muted ? done : 0;
    }
    return outgoing->len > OUTGOING_MAX ? FAIL(err, "it reads nothing of what it is sent") : 0;
}

void tunnel_insert(struct tunnel *tunnel, struct tunnel_stream *stream, const struct buf *data)
{
    if (data->len == 0 || stream->credit < (int64_t)data->len)
        return;
    stream->credit -= (int64_t)data->len;
    tunnel_send(tunnel, &(struct message){MSG_STREAM_DATA, stream->id, *data});
}

void tunnel_hang_up(struct tunnel *tunnel, uint32_t command)
{
    FOR_EACH (stream, &tunnel->streams) {
        if (stream->command != command || stream->ways != TUNNEL_BOTH || !isatty(stream->fd))
            continue;
        tunnel_send_number(tunnel, MSG_STREAM_END, stream->id, 0);
        stop(tunnel, stream, TUNNEL_BOTH);
    }
}

void tunnel_drain(struct tunnel *tunnel, uint32_t command)
{
    FOR_EACH (stream, &tunnel->streams) {
        while (command && stream->command == command && stream->ways & TUNNEL_READS &&
               stream->credit > -(int64_t)DRAIN_MAX &&
               take_in(tunnel, stream, (size_t)(stream->credit + (int64_t)DRAIN_MAX)) > 0)
            continue;
    }
}

bool tunnel_has_backlog(const struct tunnel *tunnel, uint32_t command)
{
    FOR_EACH (stream, &tunnel->streams)
        if (stream->command == command && stream->backlog.len > 0)
            return true;
    return false;
}

void tunnel_restart(struct tunnel *tunnel)
{
    buf_free(&tunnel->outgoing);
    tunnel->muted = false;
    FOR_EACH (stream, &tunnel->streams) {
        stream->orphaned |= stream->command != 0;
        stream->broken = !stream->orphaned;
        stream->command = 0;
        stream->credit = WINDOW;
        stop(tunnel, stream, stream->orphaned ? TUNNEL_WRITES : TUNNEL_BOTH);
    }
}

void tunnel_free(struct tunnel *tunnel)
{
    FOR_EACH (stream, &tunnel->streams)
        stop(tunnel, stream, TUNNEL_BOTH);
    free(tunnel->streams.items);
    buf_free(&tunnel->incoming);
    buf_free(&tunnel->outgoing);
    *tunnel = (struct tunnel){.in = -1, .out = -1};
}
