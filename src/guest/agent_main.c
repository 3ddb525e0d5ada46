#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/dir.h"
#include "base/text.h"
#include "guest/agent.h"

/* Calls wait while this much has yet to be told. */
#define UNTOLD_MAX MIB

static int settle_in(struct agent *agent, struct error *err)
{
    AUTO_FD proc = dir_open("/proc");

    TRY(limits_prepare(agent, err));
    TRY(agent->is_machine ? tree_enter(agent, err) : passages_open(agent, err));
    /* Init covers /proc with its own, where the agent is not to be found. */
    if (fchdir(proc) < 0)
        return FAIL_ERRNO(err, "the guest has no /proc");
    return entry_start_init(agent, err);
}

static void drop_caches(const struct agent *agent)
{
    if (agent->is_machine)
        file_set(AT_FDCWD, "sys/vm/drop_caches", "2");
}

/* It was saved, and this is another sandbox, or the same one at a later time. */
static void carry_on(struct agent *agent)
{
    tunnel_restart(&agent->tunnel);
    passages_forget(agent);
    calls_refuse_all(agent);
    drop_caches(agent);
}

static int take_hello(struct agent *agent, struct message *hello, struct error *err)
{
    uint8_t seed[64];

    message_bytes(hello, seed, sizeof(seed));
    int64_t now = (int64_t)message_number(hello);
    if (agent->is_machine)
        TRY(boot_refresh(seed, now, err));
    if (agent->init) {
        carry_on(agent);
    } else {
        guest_setup_decode(hello, &agent->setup);
        TRY(settle_in(agent, err));
    }
    tunnel_send_number(&agent->tunnel, MSG_READY, 0, 0);
    return 0;
}

/* A ping may have been long on its way, so it never turns the clock back. */
static void take_ping(struct agent *agent, struct message *ping)
{
    int64_t now = (int64_t)message_number(ping);

    if (agent->is_machine && now > clock_wall())
        clock_settime(CLOCK_REALTIME, &(struct timespec){now / NS_PER_SECOND, now % NS_PER_SECOND});
    tunnel_send(&agent->tunnel, ping);
}

/* Returns the command's end of a new pipe. */
static int open_stream(struct agent *agent, uint32_t id, uint32_t command, bool is_input)
{
    int ends[2] = {-1, -1};

    /* A command may open /dev/stdout anew, as whichever user it is. */
    if (pipe2(ends, O_CLOEXEC) == 0)
        fchmod(ends[0], 0666);
    tunnel_attach(&agent->tunnel, id, ends[is_input], is_input ? TUNNEL_WRITES : TUNNEL_READS,
                  command);
    return ends[!is_input];
}

static int take_spawn(struct agent *agent, struct message *message, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE passed = {.id = message->id};
    uint32_t streams[3];

    for (int fd = 0; fd < 3; fd++)
        streams[fd] = (uint32_t)message_number(message);
    TRY(spawn_request_decode(message, &request, err));
    for (int fd = 0; fd < 3; fd++)
        if (streams[fd])
            request.stdio[fd] = fd == STDERR_FILENO && streams[fd] == streams[STDOUT_FILENO]
                                    ? fd_copy(request.stdio[STDOUT_FILENO])
                                    : open_stream(agent, streams[fd], message->id, fd == 0);
    spawn_request_encode(&request, &passed);
    passed.type = message->type;
    outbox_add(&agent->to_init, &passed);
    return 0;
}

static int wait_for(int fd, short events, struct error *err)
{
    if (poll(&(struct pollfd){fd, events, 0}, 1, -1) < 0 && errno != EINTR)
        return FAIL_ERRNO(err, "the agent cannot wait");
    return 0;
}

static int flush_wholly(struct tunnel *tunnel, struct error *err)
{
    TRY(tunnel_flush(tunnel, err));
    while (tunnel->outgoing.len > 0) {
        TRY(wait_for(tunnel->out, POLLOUT, err));
        TRY(tunnel_flush(tunnel, err));
    }
    return 0;
}

/* While it is saved, no message may be half way in either direction. */
static int park(struct agent *agent, struct error *err)
{
    if (agent->is_machine) {
        sync();
        boot_park_share(true);
    }
    tunnel_send_number(&agent->tunnel, MSG_PARK, 0, 0);
    TRY(flush_wholly(&agent->tunnel, err));
    TRY(wait_for(agent->tunnel.in, POLLIN, err));
    if (agent->is_machine)
        boot_park_share(false);
    tunnel_mute(&agent->tunnel, true);
    return 0;
}

/* gVisor does not tell the terminal's foreground. */
static void pass_size(struct agent *agent, struct message *message)
{
    uint32_t command = message->id;

    outbox_add(&agent->to_init, message);
    if (!agent->is_machine)
        terminal_signal(agent, command, SIGWINCH);
}

static int obey(struct agent *agent, struct message *message, struct error *err)
{
    switch (message->type) {
    case MSG_HELLO:
        return take_hello(agent, message, err);
    case MSG_SPAWN:
    case MSG_SPAWN_APART:
        return take_spawn(agent, message, err);
    case MSG_PARK:
        return park(agent, err);
    case MSG_UNPARK:
        tunnel_mute(&agent->tunnel, false);
        return 0;
    case MSG_PING:
        take_ping(agent, message);
        return 0;
    case MSG_REFRESH:
        drop_caches(agent);
        return 0;
    case MSG_RESUME:
        calls_obey(agent, message);
        return 0;
    case MSG_RESIZE:
        pass_size(agent, message);
        return 0;
    case MSG_PROBE:
        passages_take_probe(agent, message);
        return 0;
    case MSG_LOOKUP:
        passages_take_lookup(agent, message);
        return 0;
    case MSG_DIAL:
        passages_dial(agent, message);
        return 0;
    default:
        tracer_overhear(&agent->tracer, message);
        outbox_add(&agent->to_init, message);
        return 0;
    }
}

static int hear_init(struct agent *agent, struct error *err)
{
    struct tunnel *tunnel = &agent->tunnel;
    AUTO_MESSAGE message = {0};
    int got = message_receive(agent->channel, &message, err);

    /* The limit is told of first, as it is why the command has ended. */
    if (got <= 0 || message.type == MSG_EXITED)
        limits_report(agent);
    if (got <= 0)
        return FAIL(err, "its init has ended");
    if (message.type == MSG_EXITED)
        tunnel_drain(tunnel, message.id);
    /* gVisor never says that the last user of a terminal has gone. */
    if (message.type == MSG_EXITED && !agent->is_machine)
        tunnel_hang_up(tunnel, message.id);
    if (message.type != MSG_STARTED) {
        tunnel_send(tunnel, &message);
        return 0;
    }
    int fd = message_fd(&message);
    uint32_t stream = fd < 0 ? 0 : tunnel_new_id(tunnel);
    tunnel_send_number(tunnel, MSG_STARTED, message.id, stream);
    if (stream)
        tunnel_attach(tunnel, stream, fd, TUNNEL_BOTH, message.id);
    return 0;
}

static int take_turn(struct agent *agent, struct pollfds *list, struct error *err)
{
    struct tunnel *tunnel = &agent->tunnel;
    AUTO_MESSAGE message = {0};
    int got;

    size_t init = pollfds_add(list, agent->channel, POLLIN | (agent->to_init.bytes ? POLLOUT : 0));
    size_t traps = pollfds_add(list, agent->traps, tunnel->outgoing.len < UNTOLD_MAX ? POLLIN : 0);
    size_t limits = pollfds_add(list, agent->events[0], POLLPRI);
    pollfds_add(list, agent->events[1], POLLPRI);
    size_t passages = passages_watch(agent, list);
    size_t streams = tunnel_watch(tunnel, list, true);
    int ready = poll(list->items, list->count, agent->held.count ? 1000 : -1);
    if (ready < 0)
        return errno == EINTR ? 0 : FAIL_ERRNO(err, "the agent cannot wait");
    const struct pollfd *watched = list->items;

    TRY(tunnel_work(tunnel, watched + streams, err));
    passages_work(agent, watched + passages);
    if (watched[limits].revents || watched[limits + 1].revents)
        limits_report(agent);
    if (watched[traps].revents & POLLIN)
        calls_serve(agent);
    if (ready == 0)
        calls_forget_gone(agent);
    if (watched[init].revents & ~POLLOUT)
        TRY(hear_init(agent, err));
    while ((got = tunnel_next(tunnel, &message, err)) > 0)
        TRY(obey(agent, &message, err));
    TRY(got);
    outbox_flush(&agent->to_init, agent->channel);
    return tunnel_flush(tunnel, err);
}

static int converse(struct agent *agent, struct error *err)
{
    struct tunnel *tunnel = &agent->tunnel;
    struct pollfds list = {0};

    if (fcntl(tunnel->in, F_SETFL, O_NONBLOCK) < 0 || fcntl(tunnel->out, F_SETFL, O_NONBLOCK) < 0)
        return FAIL_ERRNO(err, "the agent has no tunnel");
    while (take_turn(agent, &list, err) == 0)
        list.count = 0;
    free(list.items);
    return -1;
}

/* What is the same for every sandbox is done before the machine is saved. */
static int await_sandbox(struct agent *agent, struct error *err)
{
    int rehearses;

    TRY(boot_machine(&agent->ports, err));
    TRY(limits_open(agent, err));
    TRY(passages_open(agent, err));
    while ((rehearses = boot_await(&agent->ports, err)) > 0)
        TRY(rehearsal_run(agent, converse, err));
    TRY(rehearses);
    agent->tunnel.in = agent->tunnel.out = agent->ports.tunnel;
    return tree_mount(agent, err);
}

static int serve(struct agent *agent, struct error *err)
{
    if (agent->is_machine) {
        TRY(await_sandbox(agent, err));
    } else {
        agent->tunnel.interceptor = terminal_take_keys;
        agent->tunnel.context = agent;
    }
    return converse(agent, err);
}

int main(int argc, char **argv)
{
    static struct agent agent = {.tunnel = {STDIN_FILENO, STDOUT_FILENO},
                                 .channel = -1,
                                 .traps = -1,
                                 .resolver = -1,
                                 .cgroup = -1,
                                 .events = {-1, -1}};
    AUTO_MESSAGE failure = {.type = MSG_NOTICE};
    struct error err;

    if (getpid() != 1) {
        static const char complaint[] = "berm-agent runs only as the first process of a guest\n";

        fd_write_all(STDERR_FILENO, complaint, sizeof(complaint) - 1);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    agent.is_machine = argc > 1 && text_equal(argv[1], BOOT_ARGUMENT);
    serve(&agent, &err);
    dprintf(STDERR_FILENO, "%s\n", err.text);
    message_put_error(&failure, &err);
    tunnel_mute(&agent.tunnel, false);
    tunnel_send(&agent.tunnel, &failure);
    /* The host ends it once it has heard. */
    if (flush_wholly(&agent.tunnel, &err) == 0)
        sleep(1);
    return 125;
}
