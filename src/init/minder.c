#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "init/init.h"
#include "wire/transfer.h"

#define DIAL_SECONDS 10

static int report_started(int channel, int fd, struct error *err)
{
    AUTO_MESSAGE started = {.type = MSG_STARTED};

    message_put_fd(&started, fd);
    return message_send(channel, &started, err);
}

/* It sees and may do just what a command would. The socket is made here, so none of the host's
 * enters. */
static int copy(int channel, const struct spawn_request *request, struct error *err)
{
    char *const *words = request->argv.items;
    int ends[2];

    TRY(identity_assume(request, err));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_ERRNO(err, "cannot start the copy");
    TRY(report_started(channel, ends[1], err));
    close(ends[1]);
    struct transfer transfer = {ends[0]};
    TRY(request->argv.count == 1 ? transfer_send(&transfer, words[0], err)
                                 : transfer_receive(&transfer, words[0], words[1], err));
    return message_send_number(channel, MSG_EXITED, 0, 0, err);
}

static int connect_to(const void *address, socklen_t len)
{
    AUTO_FD fd =
        socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    TRY(fd);
    TRY(message_set_patience(fd, DIAL_SECONDS));
    TRY(connect(fd, address, len));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd_take(&fd);
}

static int dial(int channel, uint16_t port, struct error *err)
{
    struct sockaddr_in v4 = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 v6 = {AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    AUTO_FD fd = connect_to(&v4, sizeof(v4));

    if (fd < 0 && (fd = connect_to(&v6, sizeof(v6))) < 0)
        return FAIL(err, "nothing listens on port %u", port);
    TRY(report_started(channel, fd, err));
    return message_send_number(channel, MSG_EXITED, 0, 0, err);
}

/* Returns the far end. */
static int open_conversation(struct spawn_request *request)
{
    int ends[2];

    TRY(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    fd_close(&request->stdio[STDIN_FILENO]);
    fd_close(&request->stdio[STDOUT_FILENO]);
    request->stdio[STDIN_FILENO] = ends[0];
    request->stdio[STDOUT_FILENO] = fd_copy(ends[0]);
    request->terminal = false;
    strv_printf(&request->argv, "%u", getuid());
    return ends[1];
}

/* Returns 1 once the command has ended. */
static int reap(int channel, struct command *command, struct error *err)
{
    int status;

    if (waitpid(command->pid, &status, WNOHANG | WUNTRACED) <= 0)
        return 0;
    /* That one is a freeze. */
    if (WIFSTOPPED(status))
        return WSTOPSIG(status) == SIGSTOP
                   ? 0
                   : message_send_number(channel, MSG_STOPPED, 0, (uint64_t)WSTOPSIG(status), err);
    /* A leader's end hangs up on the terminal's foreground, where servers may have been left. */
    tcsetpgrp(command->terminal, getpid());
    fd_close(&command->terminal);
    TRY(message_send_number(channel, MSG_EXITED, 0, (uint64_t)status, err));
    return 1;
}

static int follow(int channel, struct command *command, int children, struct error *err)
{
    struct pollfd watched[] = {{channel, POLLIN, 0}, {children, POLLIN, 0}};

    while (poll(watched, COUNT(watched), -1) > 0 || errno == EINTR) {
        AUTO_MESSAGE message = {0};
        struct signalfd_siginfo info;

        if (watched[1].revents && read(children, &info, sizeof(info)) > 0 &&
            reap(channel, command, err) != 0)
            return 0;
        if (!watched[0].revents)
            continue;
        if (message_receive(channel, &message, err) <= 0) {
            kill(-command->pid, SIGHUP);
            return 0;
        }
        command_steer(command, &message);
    }
    return FAIL_ERRNO(err, "cannot wait for the command");
}

bool minder_stays(const struct spawn_request *request)
{
    return request->terminal || request->copies || request->dials || request->converses;
}

static int mind(int channel, struct spawn_request *request, struct error *err)
{
    struct command command = {.terminal = -1};
    AUTO_FD master = -1;
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    AUTO_FD children = signalfd(-1, &signals, SFD_CLOEXEC);
    if (children < 0 || (request->converses && (master = open_conversation(request)) < 0))
        return FAIL_ERRNO(err, "cannot start the command");
    TRY(command_start(request, &command, &master, err));
    /* A change of user in the child, which had this memory, resets that. */
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    spawn_request_free(request);
    TRY(report_started(channel, master, err));
    fd_close(&master);
    return follow(channel, &command, children, err);
}

static int serve_sudo(int channel, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE asked = {0};

    if (message_receive(channel, &asked, err) <= 0)
        return 0;
    TRY(spawn_request_decode(&asked, &request, err));
    return mind(channel, &request, err);
}

static int serve(int channel, struct spawn_request *request, struct error *err)
{
    if (!request)
        return serve_sudo(channel, err);
    if (request->copies)
        return copy(channel, request, err);
    if (request->dials)
        return dial(channel, request->dials, err);
    if (minder_stays(request))
        return mind(channel, request, err);
    command_become(request, err);
    return -1;
}

pid_t minder_start(int channel, struct spawn_request *request)
{
    int keep[] = {channel, -1, -1, -1};
    struct error err;
    sigset_t signals;
    pid_t pid = fork();

    if (pid != 0)
        return pid;
    /* It outlasts whatever signal its command gets, to tell what came of that. */
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    setsid();
    if (request)
        memcpy(keep + 1, request->stdio, sizeof(request->stdio));
    fd_close_others(keep, COUNT(keep));
    prctl(PR_SET_NAME, "berm-minder", 0, 0, 0);
    if (serve(channel, request, &err) < 0)
        message_send_error(channel, MSG_FAILED, 0, &err);
    _exit(0);
}
