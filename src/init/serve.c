#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/process.h"
#include "init/init.h"

#define CHANNEL PROTOCOL_CHANNEL_FD

struct minder {
    uint32_t id;
    int channel;
    bool stays;
};

struct init {
    struct {
        struct command *items;
        size_t count;
    } commands;
    struct {
        struct minder *items;
        size_t count;
    } minders;
    uint32_t last_apart; /* its id, or 0 */
    int children, sudo;
};

static struct command *find_command(const struct init *init, uint32_t id)
{
    FOR_EACH (command, &init->commands)
        if (command->id == id && command->pid > 0)
            return command;
    return NULL;
}

static void add_command(struct init *init, struct command command)
{
    struct command *slot = NULL;

    FOR_EACH (earlier, &init->commands)
        if (earlier->pid == 0)
            slot = earlier;
    *(slot ? slot : APPEND(&init->commands)) = command;
}

static int spawn(struct init *init, struct message *message, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE started = {.type = MSG_STARTED, .id = message->id};
    AUTO_FD master = -1;
    struct command command = {.id = message->id, .terminal = -1};

    TRY(spawn_request_decode(message, &request, err));
    if (command_start(&request, &command, &master, err) < 0) {
        fd_close(&command.terminal);
        return message_send_error(CHANNEL, MSG_FAILED, message->id, err);
    }
    add_command(init, command);
    message_put_fd(&started, master);
    return message_send(CHANNEL, &started, err);
}

static int report_exit(const struct command *command, int status, struct error *err)
{
    AUTO_MESSAGE exited = {.type = MSG_EXITED, .id = command->id};
    siginfo_t other;

    message_put_number(&exited, (uint64_t)status);
    message_put_number(&exited,
                       waitid(P_ALL, 0, &other, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0 &&
                           errno == ECHILD);
    return message_send(CHANNEL, &exited, err);
}

static int relay(struct init *init, struct minder *minder, struct error *err)
{
    AUTO_MESSAGE message = {0};
    struct command *command = find_command(init, minder->id);
    bool closed = message_receive(minder->channel, &message, err) <= 0;

    if (closed) {
        message_free(&message);
        message.type = minder->stays ? MSG_EXITED : MSG_STARTED;
        message_put_number(&message, minder->stays ? SIGKILL : 0);
    }
    message.id = minder->id;
    if (command && message.type == MSG_FAILED)
        command->pid = 0;
    if (closed || message.type == MSG_EXITED || message.type == MSG_FAILED) {
        close(minder->channel);
        *minder = init->minders.items[--init->minders.count];
    }
    return message_send(CHANNEL, &message, err);
}

/* Whether it started is told before how it ended. */
static int end_command(struct init *init, struct command *command, int status, struct error *err)
{
    for (size_t i = init->minders.count; i-- > 0;)
        if (init->minders.items[i].id == command->id)
            TRY(relay(init, &init->minders.items[i], err));
    if (command->pid == 0)
        return 0;
    command->pid = 0;
    fd_close(&command->terminal);
    return report_exit(command, status, err);
}

static int reap(struct init *init, int options, struct error *err)
{
    int status;
    pid_t pid;

    while ((pid = waitpid(-1, &status, options | __WALL)) > 0) {
        FOR_EACH (command, &init->commands) {
            if (command->pid != pid || (WIFSTOPPED(status) && freeze_is_on()))
                continue;
            if (WIFSTOPPED(status)) {
                TRY(message_send_number(CHANNEL, MSG_STOPPED, command->id,
                                        (uint64_t)WSTOPSIG(status), err));
                continue;
            }
            TRY(end_command(init, command, status, err));
        }
    }
    /* No second signal would come for a child that was missed. */
    if (pid < 0 && errno != ECHILD && errno != EINTR)
        return FAIL_ERRNO(err, "init cannot wait");
    if (pid < 0 && errno == ECHILD && init->last_apart && options)
        return message_send_number(CHANNEL, MSG_VACANT, init->last_apart, 0, err);
    return 0;
}

static int spawn_apart(struct init *init, struct message *message, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    int ends[2] = {-1, -1};
    pid_t pid = -1;

    if (spawn_request_decode(message, &request, err) == 0 &&
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0)
        pid = minder_start(ends[1], &request);
    init->last_apart = message->id;
    fd_close(&ends[1]);
    if (pid > 0) {
        *APPEND(&init->minders) = (struct minder){message->id, ends[0], minder_stays(&request)};
        if (!minder_stays(&request))
            add_command(init, (struct command){message->id, pid, -1});
        return 0;
    }
    fd_close(&ends[0]);
    error_set(err, errno, "cannot start the command");
    TRY(message_send_error(CHANNEL, MSG_FAILED, message->id, err));
    return reap(init, WNOHANG | WUNTRACED, err);
}

/* A minder may be stopped, so nothing waits for room on its channel. */
static void steer(const struct init *init, struct message *message)
{
    const struct command *command = find_command(init, message->id);
    AUTO_BUF framed = {0};

    if (command)
        command_steer(command, message);
    message_frame(message, &framed);
    FOR_EACH (minder, &init->minders)
        if (minder->id == message->id && minder->stays)
            send(minder->channel, framed.data, framed.len, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* A new supervisor counts its clients from 1 again, so the old ones' commands count from the top.
 */
static void disown(struct init *init, uint32_t id)
{
    uint32_t unused = UINT32_MAX;

    FOR_EACH (command, &init->commands)
        command->id = unused--;
    FOR_EACH (minder, &init->minders)
        minder->id = unused--;
    init->last_apart = id;
    while (freeze_is_on())
        thaw_all();
}

static int serve(struct init *init, struct message *message, struct error *err)
{
    switch (message->type) {
    case MSG_SPAWN:
        return spawn(init, message, err);
    case MSG_SPAWN_APART:
        return spawn_apart(init, message, err);
    case MSG_SIGNAL:
    case MSG_FOREGROUND:
    case MSG_RESIZE:
        steer(init, message);
        return 0;
    case MSG_SIGNAL_ALL:
        kill(-1, (int)message_number(message));
        return 0;
    case MSG_FREEZE:
        freeze_all(message_number(message));
        return message_send_number(CHANNEL, MSG_DONE, message->id, 0, err);
    case MSG_THAW:
        thaw_all();
        return 0;
    case MSG_DISOWN:
        disown(init, message->id);
        return reap(init, WNOHANG | WUNTRACED, err);
    case MSG_HOIST:
        hoist(message_text(message));
        return message_send_number(CHANNEL, MSG_HOISTED, message->id, 0, err);
    case MSG_CLEAR:
        /* No fork can slip past this: the kernel signals them all under one lock. */
        kill(-1, SIGKILL);
        TRY(reap(init, 0, err));
        return message_send_number(CHANNEL, MSG_CLEARED, 0, 0, err);
    default:
        return FAIL(err, "unknown request %u", message->type);
    }
}

static int listen_for_sudo(void)
{
    struct sockaddr_un address = PROTOCOL_SUDO_ADDRESS;
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    TRY(bind(listener, (struct sockaddr *)&address, sizeof(address)));
    TRY(listen(listener, 64));
    return listener;
}

static int prepare(struct init *init, struct error *err)
{
    sigset_t signals;

    /* When memory runs out, the kernel is to take from the sandbox before the user's programs. */
    file_set(AT_FDCWD, "/proc/self/oom_score_adj", "500");
    /* Before any other process exists here: nothing may trace init, or open its descriptors. */
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || setsid() < 0 ||
        fcntl(CHANNEL, F_SETFD, FD_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "init cannot protect itself");
    process_reset_signals();
    sigemptyset(&signals);
    sigaddset(&signals, SIGTTOU);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    init->children = signalfd(-1, &signals, SFD_CLOEXEC);
    if (init->children < 0)
        return FAIL_ERRNO(err, "init cannot watch its children");
    if (identity_has_image() && (init->sudo = listen_for_sudo()) < 0)
        return FAIL_ERRNO(err, "init cannot listen for sudo");
    return 0;
}

/* Returns 0 once the supervisor has gone. */
static int take_turn(struct init *init, struct error *err)
{
    enum {
        SUPERVISOR,
        CHILDREN,
        SUDO,
        MINDERS
    };
    AUTO_FREE struct pollfd *watched =
        memory_zeroed(MINDERS + init->minders.count, sizeof(*watched));
    AUTO_MESSAGE message = {0};
    struct signalfd_siginfo info;

    watched[SUPERVISOR] = (struct pollfd){CHANNEL, POLLIN, 0};
    watched[CHILDREN] = (struct pollfd){init->children, POLLIN, 0};
    watched[SUDO] = (struct pollfd){init->sudo, POLLIN, 0};
    for (size_t i = 0; i < init->minders.count; i++)
        watched[MINDERS + i] = (struct pollfd){init->minders.items[i].channel, POLLIN, 0};
    if (poll(watched, MINDERS + init->minders.count, -1) < 0)
        return errno == EINTR ? 1 : FAIL_ERRNO(err, "init cannot wait");
    /* From the end, since the last takes the place of one that is done. */
    for (size_t i = init->minders.count; i-- > 0;)
        if (watched[MINDERS + i].revents)
            TRY(relay(init, &init->minders.items[i], err));
    if (watched[CHILDREN].revents && read(init->children, &info, sizeof(info)) > 0)
        TRY(reap(init, WNOHANG | WUNTRACED, err));
    AUTO_FD caller = watched[SUDO].revents ? accept4(init->sudo, NULL, NULL, SOCK_CLOEXEC) : -1;
    if (caller >= 0)
        minder_start(caller, NULL);
    if (!watched[SUPERVISOR].revents)
        return 1;
    int got = message_receive(CHANNEL, &message, err);
    return got <= 0 ? got : serve(init, &message, err) < 0 ? -1 : 1;
}

static int run(struct error *err)
{
    static struct init init = {.sudo = -1};
    int result;

    TRY(prepare(&init, err));
    while ((result = take_turn(&init, err)) > 0)
        continue;
    return result;
}

int init_serve(const char *ids)
{
    struct error err;

    identity_init(ids);
    if (run(&err) == 0)
        return 0;
    message_send_error(CHANNEL, MSG_FAILED, 0, &err);
    return 125;
}
