#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/process.h"
#include "init/init.h"

#define CHANNEL PROTOCOL_CHANNEL_FD

struct commands {
    struct command *items;
    size_t count;
};

static struct command *find_command(const struct commands *commands, uint32_t id)
{
    FOR_EACH (command, commands)
        if (command->id == id && command->pid > 0)
            return command;
    return NULL;
}

static int spawn(struct commands *commands, struct message *message, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE started = {.type = MSG_STARTED, .id = message->id};
    AUTO_FD master = -1;
    struct command command = {.id = message->id, .terminal = -1};
    struct command *slot = NULL;

    TRY(spawn_request_decode(message, &request, err));
    if (command_start(&request, &command, &master, err) < 0) {
        fd_close(&command.terminal);
        return message_send_error(CHANNEL, MSG_FAILED, message->id, err);
    }
    FOR_EACH (earlier, commands)
        if (earlier->pid == 0)
            slot = earlier;
    *(slot ? slot : APPEND(commands)) = command;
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

static int reap(const struct commands *commands, int options, struct error *err)
{
    int status;
    pid_t pid;

    while ((pid = waitpid(-1, &status, options | __WALL)) > 0) {
        FOR_EACH (command, commands) {
            if (command->pid != pid || (WIFSTOPPED(status) && freeze_is_on()))
                continue;
            if (WIFSTOPPED(status)) {
                TRY(message_send_number(CHANNEL, MSG_STOPPED, command->id,
                                        (uint64_t)WSTOPSIG(status), err));
                continue;
            }
            command->pid = 0;
            fd_close(&command->terminal);
            TRY(report_exit(command, status, err));
        }
    }
    return 0;
}

static void bring_forward(const struct command *command)
{
    /* A shell inside may have handed the terminal to one of its jobs, which then keeps it. */
    if (tcgetpgrp(command->terminal) == getpgrp())
        tcsetpgrp(command->terminal, command->pid);
    kill(-command->pid, SIGCONT);
}

static void signal_command(const struct command *command, struct message *message)
{
    int number = (int)message_number(message);
    bool whole_group = message_number(message);
    /* It may have left the group that was made for it. */
    if (!whole_group || getpgid(command->pid) != command->pid)
        kill(command->pid, number);
    if (whole_group)
        kill(-command->pid, number);
}

static int serve(struct commands *commands, struct message *message, struct error *err)
{
    const struct command *command = find_command(commands, message->id);

    switch (message->type) {
    case MSG_SPAWN:
        return spawn(commands, message, err);
    case MSG_SIGNAL:
        if (command)
            signal_command(command, message);
        return 0;
    case MSG_FOREGROUND:
        if (command)
            bring_forward(command);
        return 0;
    case MSG_SIGNAL_ALL:
        kill(-1, (int)message_number(message));
        return 0;
    case MSG_FREEZE:
        freeze_all();
        return message_send_number(CHANNEL, MSG_DONE, message->id, 0, err);
    case MSG_THAW:
        thaw_all();
        return 0;
    case MSG_HOIST:
        hoist(message_text(message));
        return message_send_number(CHANNEL, MSG_HOISTED, message->id, 0, err);
    case MSG_CLEAR:
        /* No fork can slip past this: the kernel signals them all under one lock. */
        kill(-1, SIGKILL);
        TRY(reap(commands, 0, err));
        return message_send_number(CHANNEL, MSG_CLEARED, 0, 0, err);
    default:
        return FAIL(err, "unknown request %u", message->type);
    }
}

static int run(struct error *err)
{
    struct commands commands = {0};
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
    struct pollfd watched[] = {{CHANNEL, POLLIN, 0},
                               {signalfd(-1, &signals, SFD_CLOEXEC), POLLIN, 0}};
    if (watched[1].fd < 0)
        return FAIL_ERRNO(err, "init cannot watch its children");

    while (poll(watched, COUNT(watched), -1) > 0 || errno == EINTR) {
        AUTO_MESSAGE message = {0};
        struct signalfd_siginfo info;

        if (watched[1].revents && read(watched[1].fd, &info, sizeof(info)) > 0)
            TRY(reap(&commands, WNOHANG | WUNTRACED, err));
        if (!watched[0].revents)
            continue;
        int got = message_receive(CHANNEL, &message, err);
        if (got <= 0)
            return got;
        TRY(serve(&commands, &message, err));
    }
    return FAIL_ERRNO(err, "init cannot wait");
}

int main(void)
{
    struct error err;

    /* Anywhere else, kill(-1) would reach all of the user's processes. */
    if (getpid() != 1) {
        static const char complaint[] = "berm-init runs only as the first process of a jail\n";

        fd_write_all(STDERR_FILENO, complaint, sizeof(complaint) - 1);
        return 2;
    }
    if (run(&err) == 0)
        return 0;
    message_send_error(CHANNEL, MSG_FAILED, 0, &err);
    return 125;
}
