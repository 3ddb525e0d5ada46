/* What the bridge does about each message, from the supervisor or from the guest. */
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "base/dir.h"
#include "base/file.h"
#include "bridge/bridge.h"

/* Once it has been asked for something, a guest is pinged after the first, and then has the second.
 */
#define PING_DELAY (2 * NS_PER_SECOND)
#define PATIENCE (20 * NS_PER_SECOND)

/* While it has a process it is pinged all along. Nobody waits for that answer, so it may be late.
 */
#define UNASKED_PATIENCE (120 * NS_PER_SECOND)

/* What a command sent before it ended may still be in the guest's sockets. The supervisor waits for
 * a second. */
#define LAST_SENDING (800 * NS_PER_MS)

/* Of anything but a sighting. */
#define REPORT_MAX (4 * KIB)
#define EXITS_MAX 1024

static void tell_supervisor(struct bridge *bridge, enum message_type type, uint32_t id,
                            uint64_t number, int fd)
{
    AUTO_MESSAGE message = {.type = type, .id = id};

    if (type == MSG_STARTED)
        message_put_fd(&message, fd);
    else
        message_put_number(&message, number);
    outbox_add(&bridge->to_supervisor, &message);
}

static void await_answer(struct bridge *bridge)
{
    bridge->ping_due = INT64_MAX;
    bridge->answer_due = clock_steady() + PATIENCE;
}

/* A machine's clock stands while it is halted or saved, so a ping also tells the time. */
static void ping(struct bridge *bridge)
{
    tunnel_send_number(&bridge->tunnel, MSG_PING, 0, (uint64_t)clock_wall());
}

void relay_greet(struct bridge *bridge)
{
    AUTO_MESSAGE hello = {.type = MSG_HELLO};
    uint8_t seed[64];

    if (getrandom(seed, sizeof(seed), 0) != sizeof(seed))
        __builtin_trap();
    message_put_bytes(&hello, seed, sizeof(seed));
    message_put_number(&hello, (uint64_t)clock_wall());
    guest_setup_encode(&bridge->setup.guest, &hello);
    tunnel_send(&bridge->tunnel, &hello);
    await_answer(bridge);
}

static bool is_sending(const struct bridge *bridge)
{
    FOR_EACH (stream, &bridge->tunnel.streams)
        if (!stream->command && stream->ways & TUNNEL_WRITES)
            return !bridge->halted;
    return false;
}

int relay_keep_time(struct bridge *bridge, int64_t now, struct error *err)
{
    if (now >= bridge->end_due || (bridge->end_due != INT64_MAX && !is_sending(bridge))) {
        bridge->runtime->end(bridge);
        bridge->cleared = true;
        tell_supervisor(bridge, MSG_CLEARED, 0, 0, -1);
    }
    if (bridge->halted || bridge->cleared)
        return 0;
    if (now >= bridge->answer_due)
        return FAIL(err, "it does not answer");
    if (now >= bridge->ping_due) {
        ping(bridge);
        await_answer(bridge);
        if (!bridge->is_asked)
            bridge->answer_due = now + UNASKED_PATIENCE;
        bridge->is_asked = false;
    }
    return 0;
}

static int pass_spawn(struct bridge *bridge, struct message *message, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE passed = {.id = message->id};
    uint32_t streams[3] = {0};
    int fds[3];

    TRY(spawn_request_decode(message, &request, err));
    /* One stream for both keeps their lines in order. */
    bool merged = fd_same_file(request.stdio[STDOUT_FILENO], request.stdio[STDERR_FILENO]);
    if (merged)
        fd_close(&request.stdio[STDERR_FILENO]);
    for (int fd = 0; fd < 3; fd++) {
        fds[fd] = fd_take(&request.stdio[fd]);
        streams[fd] = fds[fd] < 0 ? 0 : tunnel_new_id(&bridge->tunnel);
        message_put_number(&passed, streams[merged ? LESSER(fd, STDOUT_FILENO) : fd]);
    }
    spawn_request_encode(&request, &passed);
    passed.type = message->type;
    tunnel_send(&bridge->tunnel, &passed);
    for (int fd = 0; fd < 3; fd++)
        if (streams[fd])
            tunnel_attach(&bridge->tunnel, streams[fd], fds[fd], fd ? TUNNEL_WRITES : TUNNEL_READS,
                          fd ? message->id : 0);
    return 0;
}

static int halt(struct bridge *bridge, bool halted, struct error *err)
{
    if (halted != bridge->halted)
        TRY(bridge->runtime->halt(bridge, halted, err));
    if (bridge->halted && !halted && bridge->runtime == &hosted_runtime)
        ping(bridge);
    bridge->halted = halted;
    if (bridge->answer_due != INT64_MAX)
        await_answer(bridge);
    return 0;
}

static void begin_saving(struct bridge *bridge, uint32_t client)
{
    /* Without subordinate ids, gVisor cannot restore. */
    if (bridge->saving || (bridge->runtime == &runsc_runtime && !bridge->setup.has_ranges)) {
        tell_supervisor(bridge, MSG_DONE, client, SAVE_IMPOSSIBLE, -1);
        return;
    }
    bridge->saving = client;
    tunnel_send_number(&bridge->tunnel, MSG_PARK, 0, 0);
    tunnel_mute(&bridge->tunnel, true);
    await_answer(bridge);
}

static void finish_saving(struct bridge *bridge)
{
    AUTO_MESSAGE failure = {.type = MSG_FAILED, .id = bridge->saving};
    struct tunnel *tunnel = &bridge->tunnel;
    AUTO_BUF later = tunnel->outgoing;
    struct error err;

    bridge->saved = bridge->runtime->save(bridge, &err) == 0;
    if (!bridge->saved) {
        message_put_error(&failure, &err);
        outbox_add(&bridge->to_supervisor, &failure);
        bridge->saving = 0;
    }
    await_answer(bridge);
    tunnel->outgoing = (struct buf){0};
    tunnel_mute(tunnel, false);
    tunnel_send_number(tunnel, MSG_UNPARK, 0, 0);
    ping(bridge);
    buf_add(&tunnel->outgoing, later.data, later.len);
}

/* Until the guest goes on, gVisor may yet have to read what it has saved. */
static void take_ping(struct bridge *bridge)
{
    if (bridge->saved)
        tell_supervisor(bridge, MSG_DONE, bridge->saving, SAVE_DONE, -1);
    if (bridge->saved || !bridge->saving) {
        bridge->saving = 0;
        bridge->saved = false;
        bridge->answer_due = INT64_MAX;
        if (bridge->is_busy)
            bridge->ping_due = clock_steady() + PING_DELAY;
    }
}

int relay_from_supervisor(struct bridge *bridge, struct message *message, struct error *err)
{
    switch (message->type) {
    case MSG_CLEAR:
        bridge->end_due = clock_steady() + LAST_SENDING;
        tunnel_send(&bridge->tunnel, message);
        return 0;
    case MSG_HALT:
        return halt(bridge, message_number(message), err);
    case MSG_SAVE:
        begin_saving(bridge, message->id);
        return 0;
    case MSG_SPAWN:
    case MSG_SPAWN_APART:
        TRY(pass_spawn(bridge, message, err));
        bridge->is_busy = true;
        break;
    case MSG_REFRESH:
        if (bridge->runtime->refresh)
            bridge->runtime->refresh(bridge);
        tell_supervisor(bridge, MSG_DONE, message->id, 0, -1);
        __attribute__((fallthrough));
    default:
        tunnel_send(&bridge->tunnel, message);
    }
    if (bridge->answer_due == INT64_MAX)
        bridge->ping_due = LESSER(bridge->ping_due, clock_steady() + PING_DELAY);
    else
        bridge->answer_due = LESSER(bridge->answer_due, clock_steady() + PATIENCE);
    bridge->is_asked = true;
    return 0;
}

static int take_started(struct bridge *bridge, struct message *message, struct error *err)
{
    uint64_t stream = message_number(message);
    int ends[2] = {-1, -1};

    if (stream && !tunnel_may_open(&bridge->tunnel, stream))
        return FAIL(err, "it opened a stream that it may not");
    if (stream) {
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
        tunnel_attach(&bridge->tunnel, (uint32_t)stream, ends[0], TUNNEL_BOTH, message->id);
    }
    tell_supervisor(bridge, MSG_STARTED, message->id, 0, ends[1]);
    fd_close(&ends[1]);
    return 0;
}

/* Its word that no process is left is dropped: only the end of the guest shows that. */
static int take_exited(struct bridge *bridge, struct message *message, struct error *err)
{
    if (bridge->exits.count == EXITS_MAX)
        return FAIL(err, "it told of more commands than it has");
    struct message *held = APPEND(&bridge->exits);
    *held = (struct message){MSG_EXITED, message->id};
    message_put_number(held, message_number(message));
    relay_pass_exits(bridge);
    return 0;
}

void relay_pass_exits(struct bridge *bridge)
{
    for (size_t i = bridge->exits.count; i-- > 0;) {
        struct message *held = &bridge->exits.items[i];

        if (tunnel_has_backlog(&bridge->tunnel, held->id))
            continue;
        outbox_add(&bridge->to_supervisor, held);
        *held = bridge->exits.items[--bridge->exits.count];
    }
}

static int take_ready(struct bridge *bridge, struct message *message, struct error *err)
{
    if (message->type != MSG_READY)
        return FAIL(err, "it spoke before it was ready");
    bridge->ready = true;
    bridge->answer_due = INT64_MAX;
    tell_supervisor(bridge, MSG_READY, 0, 0, -1);
    return 0;
}

/* All that a guest may say. */
int relay_from_guest(struct bridge *bridge, struct message *message, struct error *err)
{
    if (message->body.len > REPORT_MAX && message->type != MSG_SIGHTED)
        return FAIL(err, "it sent a message that is too long");
    if (message->type == MSG_NOTICE) {
        message_error(message, err);
        memset(err->hints, 0, sizeof(err->hints));
        return -1;
    }
    if (!bridge->ready)
        return take_ready(bridge, message, err);
    switch (message->type) {
    case MSG_STARTED:
        return take_started(bridge, message, err);
    case MSG_EXITED:
        return take_exited(bridge, message, err);
    case MSG_DONE:
        tell_supervisor(bridge, MSG_DONE, message->id, 0, -1);
        return 0;
    case MSG_CLEARED:
        return 0;
    case MSG_PING:
        take_ping(bridge);
        return 0;
    case MSG_PARK:
        if (!bridge->saving || bridge->saved)
            return FAIL(err, "it parked unasked");
        finish_saving(bridge);
        return 0;
    case MSG_PROBE:
    case MSG_DIAL:
    case MSG_LOOKUP:
        return network_serve(bridge, message, err);
    case MSG_VACANT:
        bridge->is_busy = false;
        __attribute__((fallthrough));
    case MSG_STOPPED:
    case MSG_FAILED:
    case MSG_HOISTED:
    case MSG_SIGHTED:
    case MSG_GIVEN_UP:
    case MSG_STRUCK:
        outbox_add(&bridge->to_supervisor, message);
        return 0;
    default:
        return FAIL(err, "it sent a message of the unknown type %u", message->type);
    }
}
