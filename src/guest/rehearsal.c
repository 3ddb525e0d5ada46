/*
 * An emulator translates code on first use and forgets it in a save, which makes a first command
 * several times slower than a second. So a machine that is to wait in the pool first goes through a
 * sandbox's whole life, by the agent's own code, while its first process plays the bridge.
 *
 * A translation lasts only as long as the page that it was made from. So the share stays mounted,
 * and the sandbox's own takes it over with the pages of the loader and the C library.
 */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "guest/agent.h"

#define NOBODY 65534
#define COMMAND_ID 1
#define SCRIPT "echo rehearsal | cat >file; exec cat file"

static void greet(struct tunnel *tunnel)
{
    static const uint8_t no_seed[64];
    struct scratch scratch[] = {{"/tmp", MIB}, {"/dev/shm", MIB, true}};
    struct guest_setup setup = {.uid = NOBODY,
                                .gid = NOBODY,
                                .trap_renames = true,
                                .observation = OBSERVE_COMMANDS,
                                .memory = GIB,
                                .tasks = 1024,
                                .hostname = "rehearsal",
                                .scratch = {scratch, COUNT(scratch)}};
    AUTO_MESSAGE hello = {.type = MSG_HELLO};

    message_put_bytes(&hello, no_seed, sizeof(no_seed));
    message_put_number(&hello, (uint64_t)clock_wall());
    guest_setup_encode(&setup, &hello);
    tunnel_send(tunnel, &hello);
}

/* The tunnel drops what comes for a stream that it does not know. */
static void spawn(struct tunnel *tunnel)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE message = {.id = COMMAND_ID};
    uint32_t input = tunnel_new_id(tunnel);

    message_put_number(&message, input);
    message_put_number(&message, tunnel_new_id(tunnel));
    message_put_number(&message, tunnel_new_id(tunnel));
    strv_add_words(&request.argv, WORDS("sh", "-c", SCRIPT));
    strv_add_words(&request.env, WORDS(SYSTEM_PATH_VARIABLE, "LANG=C.UTF-8"));
    request.dir = text_copy("/tmp");
    spawn_request_encode(&request, &message);
    tunnel_send(tunnel, &message);
    tunnel_send_number(tunnel, MSG_STREAM_END, input, 0);
}

static void allow(struct tunnel *tunnel, struct message *sighting)
{
    AUTO_MESSAGE verdict = {.type = MSG_RESUME};

    message_put_number(&verdict, message_number(sighting));
    message_put_number(&verdict, 0);
    message_put_number(&verdict, false);
    tunnel_send(tunnel, &verdict);
}

/* Only the paths through the kernel matter, and not how the command ends. */
static void answer(struct tunnel *tunnel, struct message *message)
{
    if (message->type == MSG_READY)
        spawn(tunnel);
    else if (message->type == MSG_SIGHTED)
        allow(tunnel, message);
    else if (message->type == MSG_EXITED || message->type == MSG_FAILED)
        tunnel_send_number(tunnel, MSG_CLEAR, 0, 0);
}

static int play_bridge(int line, struct error *err)
{
    AUTO(tunnel_free) struct tunnel tunnel = {line, line, .is_host = true};
    AUTO_MESSAGE message = {0};

    for (greet(&tunnel); message.type != MSG_CLEARED; answer(&tunnel, &message)) {
        TRY(tunnel_flush(&tunnel, err));
        if (message_receive(line, &message, err) <= 0)
            return FAIL(err, "it has ended");
    }
    return 0;
}

_Noreturn static void play_agent(struct agent *agent, agent_part *converse, int line)
{
    struct error err = {.text = "cannot make namespaces"};

    agent->tunnel.in = agent->tunnel.out = line;
    if (unshare(CLONE_NEWNS | CLONE_NEWUTS) == 0)
        converse(agent, &err);
    dprintf(STDERR_FILENO, "%s\n", err.text);
    _exit(125);
}

int rehearsal_run(struct agent *agent, agent_part *converse, struct error *err)
{
    int ends[2];

    TRY(tree_mount(agent, err));
    pid_t pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ? -1 : fork();
    if (pid < 0)
        return FAIL_ERRNO(err, "cannot rehearse");
    if (pid == 0)
        play_agent(agent, converse, ends[1]);
    close(ends[1]);
    AUTO_FD line = ends[0];
    if (play_bridge(line, err) < 0)
        return WRAP(err, "the rehearsal has failed");
    kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0)
        continue;
    boot_park_share(true);
    return 0;
}
