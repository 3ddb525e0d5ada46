#include "envd/holder.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "envd/meeting.h"

#define FOLLOWERS_MAX 64
#define PIECE 32768
#define DRAIN_PIECES 64 /* more than a pipe or a terminal holds */

struct holder {
    const struct launch *launch;
    struct child child;
    int children, by_slot, by_pid;
    int followers[FOLLOWERS_MAX];
    size_t follower_count;
    int64_t deadline;
    int status;
    unsigned drained; /* turns since it has exited */
    bool exited, killed, ended;
};

static void drop_follower(struct holder *holder, size_t i)
{
    close(holder->followers[i]);
    holder->followers[i] = holder->followers[--holder->follower_count];
}

static void tell_followers(struct holder *holder, const struct message *message)
{
    struct error ignored;

    for (size_t i = holder->follower_count; i-- > 0;)
        if (message_send(holder->followers[i], message, &ignored) < 0)
            drop_follower(holder, i);
}

static void add_follower(struct holder *holder, int *peer)
{
    struct error err;

    if (holder->follower_count == FOLLOWERS_MAX) {
        (void)HTTP_FAIL(&err, 429, "a process may have %d connections", FOLLOWERS_MAX);
        message_send_error(*peer, MEET_FAILED, 0, &err);
    } else if (message_send_number(*peer, MEET_STARTED, 0, (uint64_t)holder->child.pid, &err) ==
               0) {
        holder->followers[holder->follower_count++] = fd_take(peer);
    }
}

static void send_signal(struct holder *holder, int number)
{
    if (number != SIGKILL && number != SIGTERM) {
        pid_t group = tcgetpgrp(holder->child.controlled);

        if (group > 1)
            kill(-group, number);
        return;
    }
    holder->killed = true;
    if (!holder->exited)
        kill(holder->child.pid, number);
}

static void serve(struct holder *holder, int listener)
{
    AUTO_MESSAGE asked = {0};
    AUTO_MESSAGE answer = {.type = MEET_DONE};
    AUTO_FD peer = meeting_accept(listener, &asked);
    struct error ignored;

    if (peer < 0)
        return;
    if (asked.type == MEET_FOLLOW) {
        add_follower(holder, &peer);
        return;
    }
    if (asked.type == MEET_DESCRIBE) {
        AUTO_FREE char *text = json_dumps(holder->launch->info, JSON_COMPACT);

        message_put_text(&answer, text ?: "");
    } else if (asked.type == MEET_LEND) {
        /* So it is the request that waits for a command that does not read. */
        message_put_number(&answer, (uint64_t)holder->child.pid);
        message_put_number(&answer, holder->launch->has_terminal);
        message_put_fd(&answer, holder->child.input);
    } else if (asked.type == MEET_SIGNAL) {
        send_signal(holder, (int)message_number(&asked));
    } else if (asked.type == MEET_CLOSE) {
        fd_close(&holder->child.input);
    }
    message_send(peer, &answer, &ignored);
}

static void pass_output(struct holder *holder, size_t which)
{
    AUTO_MESSAGE message = {.type = holder->launch->has_terminal ? MEET_TERMINAL
                                    : which                      ? MEET_STDERR
                                                                 : MEET_STDOUT};
    ssize_t got = read(holder->child.outputs[which], buf_reserve(&message.body, PIECE), PIECE);

    if (got > 0) {
        buf_set_len(&message.body, (size_t)got);
        tell_followers(holder, &message);
    } else if (got == 0 || errno != EINTR) {
        fd_close(&holder->child.outputs[which]);
    }
}

/* What the command has left behind may go on writing to its pipes, so those are still emptied. */
static void end(struct holder *holder)
{
    AUTO_MESSAGE message = {.type = MEET_ENDED};

    holder->ended = true;
    fd_close(&holder->by_slot);
    fd_close(&holder->by_pid);
    fd_close(&holder->child.input);
    if (holder->launch->has_terminal)
        fd_close(&holder->child.outputs[0]);
    message_put_number(&message, (uint64_t)holder->status);
    tell_followers(holder, &message);
    while (holder->follower_count > 0)
        drop_follower(holder, 0);
}

static bool has_output(const struct holder *holder)
{
    return holder->child.outputs[0] >= 0 || holder->child.outputs[1] >= 0;
}

static void take_turn(struct holder *holder)
{
    enum {
        CHILDREN = 2,
        BY_SLOT,
        BY_PID,
        LAGGARD,
        WATCHED
    };
    struct pollfd watched[WATCHED] = {
        {holder->child.outputs[0], POLLIN, 0}, {holder->child.outputs[1], POLLIN, 0},
        {holder->children, POLLIN, 0},         {holder->by_slot, POLLIN, 0},
        {holder->by_pid, POLLIN, 0},           {-1, POLLOUT, 0}};
    struct signalfd_siginfo info;

    for (size_t i = holder->follower_count; i-- > 0;) {
        struct pollfd room = {holder->followers[i], POLLOUT, 0};

        if (poll(&room, 1, 0) == 0)
            watched[LAGGARD].fd = room.fd;
        else if (room.revents & POLLHUP)
            drop_follower(holder, i);
    }
    bool lags = watched[LAGGARD].fd >= 0;
    if (lags)
        watched[0].fd = watched[1].fd = -1;
    /* As in E2B, a command that ends by itself lasts until its pipes close. */
    bool drains = !lags && !holder->ended && holder->exited &&
                  (holder->killed || holder->launch->has_terminal || !has_output(holder));
    int64_t left = GREATER(holder->deadline - clock_steady(), 0) / NS_PER_MS + 1;
    if (poll(watched, WATCHED, drains ? 0 : (int)LESSER(left, INT_MAX)) < 0)
        return;
    for (size_t i = 0; i < COUNT(holder->child.outputs); i++)
        if (watched[i].revents)
            pass_output(holder, i);
    if (watched[CHILDREN].revents && read(holder->children, &info, sizeof(info)) > 0)
        holder->exited |= waitpid(holder->child.pid, &holder->status, WNOHANG) > 0;
    for (size_t i = BY_SLOT; i <= BY_PID; i++)
        if (watched[i].revents)
            serve(holder, watched[i].fd);
    if (clock_steady() >= holder->deadline) {
        holder->deadline = INT64_MAX;
        send_signal(holder, SIGKILL);
    }
    if (drains && (!(watched[0].revents | watched[1].revents) || ++holder->drained == DRAIN_PIECES))
        end(holder);
}

static int hold(const struct launch *launch, int *first, struct error *err)
{
    struct holder holder = {launch, .by_slot = -1, .deadline = launch->deadline};
    sigset_t signals;

    /* It outlasts what is meant for its command, such as a pkill of the user's. */
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    if ((holder.children = signalfd(-1, &signals, SFD_CLOEXEC)) < 0)
        return FAIL_ERRNO(err, "error starting process");
    for (unsigned slot = 0; slot < HOLDER_SLOTS && holder.by_slot < 0; slot++)
        holder.by_slot = meeting_listen(HOLDER_BY_SLOT, slot);
    if (holder.by_slot < 0)
        return HTTP_FAIL(err, 429, "a sandbox may run %d commands at once", HOLDER_SLOTS);
    TRY(child_start(launch, &holder.child, err));
    if ((holder.by_pid = meeting_listen(HOLDER_BY_PID, (uint64_t)holder.child.pid)) < 0) {
        kill(holder.child.pid, SIGKILL);
        return FAIL_ERRNO(err, "cannot hold the process");
    }
    json_object_set_new(launch->info, "pid", json_integer(holder.child.pid));
    add_follower(&holder, first);
    while (!holder.ended || has_output(&holder))
        take_turn(&holder);
    return 0;
}

int holder_start(const struct launch *launch, struct error *err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_ERRNO(err, "error starting process");
    AUTO_FD near = ends[0];
    AUTO_FD far = ends[1];
    pid_t pid = meeting_fork(&far, 1);
    if (pid != 0)
        return pid < 0 ? FAIL_ERRNO(err, "error starting process") : fd_take(&near);
    if (hold(launch, &far, err) < 0)
        message_send_error(far, MEET_FAILED, 0, err);
    _exit(0);
}
