/*
 * Whatever a guest sends, the bridge passes on only what the supervisor expects of it, holds a
 * bounded amount, and leaks no descriptor. It runs in a network namespace with no interface up, so
 * no address that an input names can be reached.
 *
 * An input is a list of steps: a message from the guest, one from the supervisor, or raw bytes.
 */
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "bridge/bridge.h"
#include "fuzz.h"
#include "jail/sighting.h"

enum {
    RAW = 1000,
    ASK_SPAWN,
    ASK_SAVE,
    ASK_CLEAR
};

static const uint16_t steps[] = {
    MSG_READY,         MSG_STARTED,    MSG_EXITED,      MSG_STOPPED,      MSG_DONE,   MSG_FAILED,
    MSG_VACANT,        MSG_SIGHTED,    MSG_STRUCK,      MSG_PING,         MSG_PARK,   MSG_PROBE,
    MSG_DIAL,          MSG_LOOKUP,     MSG_CLEARED,     MSG_STREAM_DATA,  MSG_NOTICE, MSG_ENDED,
    MSG_STREAM_CREDIT, MSG_STREAM_END, MSG_STREAM_SHUT, MSG_STREAM_RESET, RAW,        ASK_SPAWN,
    ASK_SAVE,          ASK_CLEAR};

static bool guest_ended;

static int save(struct bridge *bridge, struct error *err)
{
    return bridge->tunnel.opened % 2 ? FAIL(err, "no room") : 0;
}

static void end(struct bridge *bridge)
{
    (void)bridge;
    guest_ended = true;
}

static void check_report(struct message *message)
{
    AUTO_SIGHTING seen = {0};

    REQUIRE(message->fd_count <= (message->type == MSG_STARTED));
    REQUIRE(message->type != MSG_ENDED && message->type != MSG_NOTICE);
    REQUIRE(message->type != MSG_CLEARED || guest_ended);
    REQUIRE(message->type != MSG_EXITED || message->body.len == sizeof(uint64_t));
    if (message->type == MSG_SIGHTED && sighting_decode(message, &seen))
        REQUIRE(seen.kind < TRAP_KINDS && seen.outcome < OPEN_OUTCOMES && seen.path && seen.dir);
}

static int ask(struct bridge *bridge, unsigned step, uint32_t id, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE message = {.type = step == ASK_SAVE ? MSG_SAVE : MSG_CLEAR, .id = id + 1};

    if (step == ASK_SPAWN) {
        strv_add(&request.argv, "true");
        request.dir = strdup("/");
        request.stdio[0] = open("/dev/null", O_RDONLY | O_CLOEXEC);
        request.stdio[1] = open(id % 2 ? "/dev/full" : "/dev/null", O_WRONLY | O_CLOEXEC);
        spawn_request_encode(&request, &message);
    }
    return relay_from_supervisor(bridge, &message, err);
}

static int take_turn(struct bridge *bridge, struct error *err)
{
    AUTO_MESSAGE message = {0};
    struct pollfds list = {0};
    int got;

    while ((got = tunnel_next(&bridge->tunnel, &message, err)) > 0)
        TRY(relay_from_guest(bridge, &message, err));
    TRY(got);
    tunnel_watch(&bridge->tunnel, &list, false);
    AUTO_FREE struct pollfd *watched = list.items;
    poll(watched, list.count, 0);
    TRY(tunnel_work(&bridge->tunnel, watched, err));
    relay_pass_exits(bridge);
    return relay_keep_time(bridge, 0, err);
}

static void play(struct bridge *bridge, const uint8_t *data, size_t size)
{
    struct error err;

    for (size_t len = 0; size >= 3 && !bridge->cleared; data += 3 + len, size -= 3 + len) {
        unsigned step = steps[data[0] % COUNT(steps)];

        len = LESSER(data[2], size - 3);
        if (step == RAW)
            buf_add(&bridge->tunnel.incoming, data + 3, len);
        else if (step < RAW)
            message_frame(&(struct message){step, data[1], {(char *)data + 3, len}},
                          &bridge->tunnel.incoming);
        if ((step > RAW && ask(bridge, step, data[1], &err) < 0) || take_turn(bridge, &err) < 0)
            return;
    }
}

static void release(struct bridge *bridge)
{
    tunnel_free(&bridge->tunnel);
    outbox_free(&bridge->to_supervisor);
    FOR_EACH (held, &bridge->exits)
        message_free(held);
    free(bridge->exits.items);
    for (size_t i = 0; i < GUEST_LOOKUPS; i++)
        fd_close(&bridge->lookups[i]);
}

static int lowest_free(void)
{
    AUTO_FD fd = dup(STDERR_FILENO);

    return fd;
}

__attribute__((constructor)) static void leave_network(void)
{
    REQUIRE(unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0);
    signal(SIGPIPE, SIG_IGN);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct runtime runtime = {.save = save, .end = end};
    struct bridge bridge = {.runtime = &runtime,
                            .tunnel = {-1, -1, true},
                            .ping_due = INT64_MAX,
                            .answer_due = INT64_MAX,
                            .end_due = INT64_MAX};
    int before = lowest_free();
    struct error err;

    guest_ended = false;
    REQUIRE(network_publish(&bridge, &err) == 0);
    play(&bridge, data, size);
    FOR_EACH (report, &bridge.to_supervisor)
        check_report(report);
    REQUIRE(bridge.tunnel.backlog <= size);
    release(&bridge);
    REQUIRE(lowest_free() == before);
    return 0;
}
