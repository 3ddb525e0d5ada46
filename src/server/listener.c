/* The server's first process. It reads no byte from a client. */
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/address.h"
#include "server/keys_file.h"
#include "server/moving.h"
#include "server/tallies.h"
#include "server/tls.h"
#include "server/worker.h"

/* Beyond the limit, so many more get a 429, and the rest wait to be accepted. */
#define TURNED_AWAY_MAX 64
#define WARDEN_PAUSE NS_PER_SECOND

#define KEYS_PAUSE NS_PER_SECOND

struct child {
    pid_t pid;
    bool is_late; /* it came while the worker drained, and so changes nothing */
};

struct listener {
    struct server *server;
    struct tls_server *tls;
    int socket, signals;
    struct {
        struct child *items;
        size_t count;
    } children;
    pid_t self, warden, mover;
    int64_t warden_due, keys_due, close_due, end_due; /* INT64_MAX for never */
    bool is_ending, has_moved;
};

static int bind_first(const struct addrinfo *found, bool *is_loopback)
{
    const struct addrinfo *chosen = found;
    uint16_t ignored;

    /* Clients that are given "localhost" all try 127.0.0.1, and not all try ::1. */
    for (const struct addrinfo *other = found; other; other = other->ai_next)
        chosen = chosen->ai_family != AF_INET && other->ai_family == AF_INET ? other : chosen;
    AUTO_FD fd = socket(chosen->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    *is_loopback = address_kind(address_from_socket(chosen->ai_addr, &ignored)) == ADDRESS_LOOPBACK;
    TRY(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    TRY(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    TRY(bind(fd, chosen->ai_addr, chosen->ai_addrlen));
    return fd_take(&fd);
}

static int open_socket(struct server *server, struct error *err)
{
    AUTO_FREE char *port = text_format("%u", server->port);
    struct addrinfo *found = NULL;
    union socket_address local;
    bool is_loopback = false;
    int problem = getaddrinfo(
        server->host, port, &(struct addrinfo){AI_NUMERICSERV, .ai_socktype = SOCK_STREAM}, &found);

    if (problem || !found)
        return FAIL(err, "cannot listen on %s: %s", server->host, gai_strerror(problem));
    AUTO_FD fd = bind_first(found, &is_loopback);
    freeaddrinfo(found);
    if (fd >= 0 && !is_loopback && !server->secure && !server->may_be_plain) {
        error_set(err, 0,
                  "%s is no loopback address, and keys would cross the network in the clear",
                  server->host);
        return HINT(err, server->is_local
                             ? "forward the port with ssh instead"
                             : "pass --certificate and --private-key, or behind a proxy --plain");
    }
    if (fd < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &local.any, &(socklen_t){sizeof(local)}) < 0)
        return FAIL_ERRNO(err, "cannot listen on %s, port %u", server->host, server->port);
    address_from_socket(&local.any, &server->port);
    return fd_take(&fd);
}

static pid_t fork_child(struct listener *listener, const char *name)
{
    pid_t pid = fork();

    if (pid != 0)
        return pid;
    /* Apart from the terminal's group, so that a Ctrl-C drains and does not cut off. */
    setpgid(0, 0);
    prctl(PR_SET_NAME, name, 0, 0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM, 0, 0, 0);
    if (getppid() != listener->self)
        _exit(0);
    fd_close(&listener->socket);
    fd_close(&listener->signals);
    fd_close(&listener->server->lock);
    process_reset_signals();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTTOU, SIG_IGN);
    return 0;
}

static void admit(struct listener *listener)
{
    AUTO_FD client = accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC);
    struct server *server = listener->server;
    pid_t pid = client < 0 ? -1 : fork_child(listener, "berm-request");

    if (pid == 0) {
        server->is_crowded = listener->children.count >= server->connections_max;
        /* A stream may be silent for long, so only this shows that its client has vanished. */
        setsockopt(client, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
        setsockopt(client, IPPROTO_TCP, TCP_KEEPIDLE, &(int){HTTP_PATIENCE}, sizeof(int));
        server_converse(server, listener->tls, client);
        _exit(0);
    }
    if (pid > 0)
        *APPEND(&listener->children) = (struct child){pid, listener->is_ending};
    else if (errno != EAGAIN || client >= 0)
        usleep(10000);
}

static void start_warden(struct listener *listener)
{
    const struct server_front *front = listener->server->front;

    listener->warden = fork_child(listener, "berm-warden");
    if (listener->warden == 0) {
        (front ? front->watch : warden_run)(listener->server);
        _exit(0);
    }
    listener->warden_due = listener->warden < 0 ? clock_steady() + WARDEN_PAUSE : INT64_MAX;
}

/* It goes on answering for a moment, so that every router hears how it has ended. */
static void end_move(struct listener *listener, bool has_moved)
{
    listener->mover = 0;
    listener->has_moved = has_moved;
    if (has_moved)
        listener->server->tallies->stage = WORKER_DRAINED;
    listener->close_due = clock_steady() + (has_moved ? 5 * WORKER_BEAT : 0);
}

/* Once the requests that a worker had begun have ended, and its warden. */
static void start_move(struct listener *listener)
{
    struct error err = {0};

    if (!listener->is_ending || listener->socket < 0 || listener->warden > 0 ||
        listener->mover > 0 || listener->close_due != INT64_MAX)
        return;
    FOR_EACH (child, &listener->children)
        if (!child->is_late)
            return;
    listener->end_due = INT64_MAX;
    listener->mover = listener->server->store ? fork_child(listener, "berm-mover") : -1;
    if (listener->mover < 0)
        end_move(listener, false);
    else if (listener->mover == 0 && moving_drain(listener->server, &err) == 0)
        _exit(0);
    else if (listener->mover == 0) {
        server_log_error("undrained", NULL, NULL, &err);
        _exit(1);
    }
}

static void reap(struct listener *listener)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == listener->mover)
            end_move(listener, status == 0);
        else if (status != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM))
            server_log("crash",
                       json_pack("{sssi}", "of", pid == listener->warden ? "warden" : "request",
                                 "status", process_status(status)));
        if (pid == listener->warden) {
            listener->warden = 0;
            listener->warden_due = listener->is_ending ? INT64_MAX : clock_steady() + WARDEN_PAUSE;
        }
        for (size_t i = listener->children.count; i-- > 0;)
            if (listener->children.items[i].pid == pid)
                listener->children.items[i] = listener->children.items[--listener->children.count];
    }
}

static void signal_children(const struct listener *listener, int number)
{
    FOR_EACH (child, &listener->children)
        kill(child->pid, number);
    if (listener->warden > 0)
        kill(listener->warden, number);
    if (listener->mover > 0)
        kill(listener->mover, number);
}

static void close_down(struct listener *listener)
{
    listener->close_due = INT64_MAX;
    listener->end_due = clock_steady() + NS_PER_SECOND;
    fd_close(&listener->socket);
    signal_children(listener, SIGTERM);
}

/* A second signal ends it at once. A worker keeps listening, to tell routers to wait. */
static void drain(struct listener *listener)
{
    if (!listener->is_ending && !listener->server->is_local)
        server_log("draining",
                   json_pack("{sI}", "connections", (json_int_t)listener->children.count));
    listener->end_due = listener->is_ending ? 0 : clock_steady() + listener->server->drain;
    listener->warden_due = INT64_MAX;
    listener->server->tallies->stage = WORKER_DRAINING;
    if (listener->is_ending || !listener->server->tag)
        fd_close(&listener->socket);
    listener->is_ending = true;
    signal_children(listener, SIGTERM);
}

static void obey_signal(struct listener *listener)
{
    struct signalfd_siginfo info;
    struct error err = {0};

    if (read(listener->signals, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo == SIGCHLD)
        reap(listener);
    else if (info.ssi_signo != SIGHUP || listener->server->is_local)
        drain(listener);
    else if (listener->tls && tls_server_reload(listener->tls, &err) < 0)
        server_log_error("reload", NULL, NULL, &err);
    else
        server_log("reload", json_object());
}

static void do_what_is_due(struct listener *listener)
{
    int64_t now = clock_steady();

    if (now >= listener->warden_due)
        start_warden(listener);
    if (now >= listener->keys_due) {
        keys_file_refresh(listener->server, true);
        listener->keys_due = clock_steady() + KEYS_PAUSE;
    }
    if (now >= listener->end_due) {
        signal_children(listener, SIGKILL);
        listener->end_due = INT64_MAX;
    }
    start_move(listener);
    if (clock_steady() >= listener->close_due)
        close_down(listener);
}

static void serve(struct listener *listener)
{
    while (listener->socket >= 0 || listener->children.count > 0 || listener->warden > 0 ||
           listener->mover > 0) {
        bool has_room =
            listener->children.count < listener->server->connections_max + TURNED_AWAY_MAX;
        struct pollfd watched[] = {{listener->signals, POLLIN, 0},
                                   {has_room ? listener->socket : -1, POLLIN, 0}};
        int64_t due = LESSER(listener->warden_due, listener->end_due);

        due = LESSER(due, listener->keys_due);
        due = LESSER(due, listener->close_due);
        poll(watched, COUNT(watched),
             due == INT64_MAX ? -1 : (int)(GREATER(due - clock_steady(), 0) / NS_PER_MS + 1));
        if (watched[0].revents)
            obey_signal(listener);
        if (watched[1].revents && listener->socket >= 0)
            admit(listener);
        listener->server->tallies->connections = listener->children.count;
        do_what_is_due(listener);
    }
}

static void announce(const struct server *server)
{
    bool is_v6 = strchr(server->host, ':');
    AUTO_FREE char *url =
        text_format("http%s://%s%s%s:%u", server->secure ? "s" : "", is_v6 ? "[" : "", server->host,
                    is_v6 ? "]" : "", server->port);

    if (server->front && server->front->announce) {
        server->front->announce(server);
    } else if (server->is_local) {
        print_line("%s/#token=%s", url, server->token);
        fflush(stdout);
    } else {
        server_log("listening",
                   json_pack("{sssiss*ssss*}", "url", url, "port", server->port, "tier",
                             server->tier, "domain", server->domain, "tag", server->tag));
    }
}

int server_listen(struct server *server, struct tls_server *tls, struct error *err)
{
    bool has_warden = server->front ? server->front->watch != NULL : !server->is_local;
    struct listener listener = {server,
                                tls,
                                .self = getpid(),
                                .warden_due = has_warden ? 0 : INT64_MAX,
                                .keys_due = server->keys_file ? 0 : INT64_MAX,
                                .close_due = INT64_MAX,
                                .end_due = INT64_MAX};
    sigset_t signals;

    if (!(server->tallies = tallies_make(err)))
        return -1;
    TRY(listener.socket = open_socket(server, err));
    sigemptyset(&signals);
    for (const int *number = (int[]){SIGCHLD, SIGTERM, SIGINT, SIGHUP, 0}; *number; number++)
        sigaddset(&signals, *number);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    listener.signals = signalfd(-1, &signals, SFD_CLOEXEC);
    if (listener.signals < 0)
        return FAIL_ERRNO(err, "cannot catch signals");
    announce(server);
    serve(&listener);
    free(listener.children.items);
    fd_close(&listener.signals);
    if (server->store && !listener.has_moved)
        return FAIL(err, "some sandboxes are not in the store; they remain in %s",
                    server->state->path);
    return 0;
}
