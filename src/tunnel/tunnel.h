/*
 * Carries messages, and streams that stand for descriptors, over a line that can pass only bytes.
 * Both ends run this code. Nothing blocks, and a stream that is not read holds up no other, because
 * each may send only as much as the other end has room for.
 *
 * The other end may be hostile. It can make this one hold TUNNEL_STREAMS_MAX streams and
 * TUNNEL_BACKLOG_MAX bytes for them, and whatever breaks the rules breaks the tunnel.
 */
#pragma once

#include <poll.h>

#include "base/units.h"
#include "wire/protocol.h"

#define TUNNEL_STREAMS_MAX 4096
#define TUNNEL_BACKLOG_MAX (128 * MIB)

enum tunnel_way {
    TUNNEL_READS = 1, /* from its descriptor, for the other end */
    TUNNEL_WRITES = 2,
    TUNNEL_BOTH = 3,
};

struct tunnel_stream {
    uint32_t id;
    uint32_t command; /* whose input or output it is, or 0 */
    int fd;           /* -1 once it is over */
    enum tunnel_way ways;
    int64_t credit;     /* what the other end has room for */
    struct buf backlog; /* what has yet to be written */
    struct buf line;    /* the interceptor's */
    size_t written;     /* since the last credit */
    bool ending;        /* nothing follows the backlog */
    bool broken;        /* and it is to be reset then */
    bool orphaned;      /* it has no other end, and what it reads is dropped */
};

struct tunnel {
    int in, out;
    bool is_host; /* whose streams have odd numbers */
    uint32_t opened;
    struct buf incoming, outgoing;
    size_t parsed;
    bool muted; /* then only `sendable` bytes of `outgoing` may go */
    size_t sendable;
    size_t backlog; /* of all streams */
    struct {
        struct tunnel_stream *items;
        size_t count;
    } streams;
    size_t watched; /* how many of them tunnel_watch has told of */

    /* If set, it sees first what comes in for a stream, and returns whether it has dealt with it.
     */
    bool (*interceptor)(void *context, struct tunnel_stream *stream, const struct buf *data);
    void *context;
};

struct pollfds {
    struct pollfd *items;
    size_t count;
};

/* Returns where it is in the list. Without `events`, it is not looked at. */
size_t pollfds_add(struct pollfds *list, int fd, int events);

/* Queues a message. It has no descriptors. */
void tunnel_send(struct tunnel *tunnel, const struct message *message);
void tunnel_send_number(struct tunnel *tunnel, enum message_type type, uint32_t id,
                        uint64_t number);

/* A number for a new stream, which the other end learns from a message. */
uint32_t tunnel_new_id(struct tunnel *tunnel);

/* Takes `fd`. If that is -1, or there are too many streams, the other end's is reset instead. */
void tunnel_attach(struct tunnel *tunnel, uint32_t id, int fd, enum tunnel_way ways,
                   uint32_t command);

/* Whether the other end may give a new stream that number. */
bool tunnel_may_open(const struct tunnel *tunnel, uint64_t id);

/* Adds what it waits for, and returns where that starts. Unless `hungry`, no more is taken in. */
size_t tunnel_watch(struct tunnel *tunnel, struct pollfds *list, bool hungry);

/* Moves the bytes that can move. */
int tunnel_work(struct tunnel *tunnel, const struct pollfd *watched, struct error *err);

/* Returns 1 with the next message that is not the tunnel's own, or 0 if none is there yet. */
int tunnel_next(struct tunnel *tunnel, struct message *message, struct error *err);

/* Sends what the line has room for. */
int tunnel_flush(struct tunnel *tunnel, struct error *err);

/* Nothing that is queued from now on is sent, until it is called again with false. */
void tunnel_mute(struct tunnel *tunnel, bool muted);

/* Sends these as if the stream had read them, unless the other end has no room. */
void tunnel_insert(struct tunnel *tunnel, struct tunnel_stream *stream, const struct buf *data);

/* Queues all that the command has written so far, even where the other end has no room yet. */
void tunnel_drain(struct tunnel *tunnel, uint32_t command);
void tunnel_hang_up(struct tunnel *tunnel, uint32_t command); /* closes its terminal */
bool tunnel_has_backlog(const struct tunnel *tunnel, uint32_t command);

/* The other end is a new one. Connections are reset, and output goes nowhere from now on. */
void tunnel_restart(struct tunnel *tunnel);

void tunnel_free(struct tunnel *tunnel);
