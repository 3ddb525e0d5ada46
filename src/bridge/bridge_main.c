#include <limits.h>
#include <signal.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/process.h"
#include "bridge/bridge.h"

#define CHANNEL PROTOCOL_CHANNEL_FD

/* The guest is not heard while the supervisor is this far behind. */
#define UNHEARD_MAX (256 * KIB)

static int start(struct bridge *bridge, struct error *err)
{
    AUTO_MESSAGE setup = {0};

    /* When memory runs out, the kernel is to take from the sandbox before the user's programs. */
    file_set(AT_FDCWD, "/proc/self/oom_score_adj", "500");
    setsid();
    umask(0);
    process_reset_signals();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    fd_raise_limit();
    if (fcntl(CHANNEL, F_SETFD, FD_CLOEXEC) < 0 || message_receive(CHANNEL, &setup, err) <= 0)
        return FAIL(err, "its bridge was told nothing");
    bridge_setup_decode(&setup, &bridge->setup);
    if (bridge->setup.monitor >= 0)
        bridge->runtime = &hosted_runtime;
    TRY(network_publish(bridge, err));
    TRY(bridge->runtime->start(bridge, err));
    if (fcntl(bridge->tunnel.in, F_SETFL, O_NONBLOCK) < 0 ||
        fcntl(bridge->tunnel.out, F_SETFL, O_NONBLOCK) < 0)
        return FAIL_ERRNO(err, "it has no tunnel");
    relay_greet(bridge);
    return tunnel_flush(&bridge->tunnel, err);
}

static int hear_guest(struct bridge *bridge, struct error *err)
{
    AUTO_MESSAGE message = {0};
    int got;

    while ((got = tunnel_next(&bridge->tunnel, &message, err)) > 0)
        TRY(relay_from_guest(bridge, &message, err));
    relay_pass_exits(bridge);
    return got;
}

static int hear_supervisor(struct bridge *bridge, struct error *err)
{
    AUTO_MESSAGE message = {0};

    if (message_receive(CHANNEL, &message, err) <= 0)
        return FAIL(err, "the supervisor has gone");
    return relay_from_supervisor(bridge, &message, err);
}

/* The tunnel closes a moment before the runtime can say why. */
static int explain_end(struct bridge *bridge, struct error *err)
{
    if (poll(&(struct pollfd){bridge->ended, POLLIN, 0}, 1, 500) > 0)
        bridge->runtime->check(bridge, err);
    return -1;
}

static int take_turn(struct bridge *bridge, struct pollfds *list, struct error *err)
{
    struct outbox *outbox = &bridge->to_supervisor;
    int64_t now = clock_steady();
    int64_t due = bridge->halted ? INT64_MAX : LESSER(bridge->ping_due, bridge->answer_due);

    due = LESSER(due, bridge->end_due);
    size_t supervisor = pollfds_add(list, CHANNEL, POLLIN | (outbox->bytes ? POLLOUT : 0));
    size_t ended = pollfds_add(list, bridge->ended, POLLIN);
    size_t network = network_watch(bridge, list);
    size_t streams = tunnel_watch(&bridge->tunnel, list, outbox->bytes < UNHEARD_MAX);
    int timeout = due == INT64_MAX ? -1 : (int)(GREATER(due - now, 0) / NS_PER_MS + 1);
    if (poll(list->items, list->count, timeout) < 0)
        return errno == EINTR ? 0 : FAIL_ERRNO(err, "its bridge cannot wait");
    const struct pollfd *watched = list->items;

    if (tunnel_work(&bridge->tunnel, watched + streams, err) < 0)
        return explain_end(bridge, err);
    network_work(bridge, watched + network);
    TRY(hear_guest(bridge, err));
    if (watched[ended].revents)
        TRY(bridge->runtime->check(bridge, err));
    if (watched[supervisor].revents & ~POLLOUT)
        TRY(hear_supervisor(bridge, err));
    TRY(relay_keep_time(bridge, clock_steady(), err));
    if (outbox_flush(outbox, CHANNEL) < 0)
        return FAIL(err, "the supervisor has gone");
    return bridge->cleared ? 0 : tunnel_flush(&bridge->tunnel, err);
}

static int serve(struct bridge *bridge, struct error *err)
{
    struct pollfds list = {0};
    int result = 0;

    TRY(start(bridge, err));
    for (; result == 0 && !bridge->cleared; list.count = 0)
        result = take_turn(bridge, &list, err);
    free(list.items);
    return result;
}

int main(void)
{
    static struct bridge bridge = {.runtime = &runsc_runtime,
                                   .tunnel = {.is_host = true},
                                   .ping_due = INT64_MAX,
                                   .answer_due = INT64_MAX,
                                   .end_due = INT64_MAX};
    AUTO_MESSAGE last = {0};
    struct error err;

    /* Anywhere else, kill(-1) would reach all of the user's processes. */
    if (getpid() != 1) {
        static const char complaint[] = "berm-bridge runs only as the first process of a jail\n";

        fd_write_all(STDERR_FILENO, complaint, sizeof(complaint) - 1);
        return 2;
    }
    if (serve(&bridge, &err) < 0) {
        error_wrap(&err, bridge.ready ? "the guest has failed" : "the guest did not start");
        last.type = bridge.ready ? MSG_NOTICE : MSG_FAILED;
        message_put_error(&last, &err);
        outbox_add(&bridge.to_supervisor, &last);
    }
    while (outbox_flush(&bridge.to_supervisor, CHANNEL) == 0 && bridge.to_supervisor.bytes > 0)
        poll(&(struct pollfd){CHANNEL, POLLOUT, 0}, 1, -1);
    /* Unmounting takes long, and the supervisor chooses when. */
    while (bridge.cleared && message_receive(CHANNEL, &last, &err) > 0)
        continue;
    return bridge.cleared ? 0 : 125;
}
