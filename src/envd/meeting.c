#include "envd/meeting.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/file.h"
#include "base/process.h"
#include "http/http.h"

static int open_at(const char *kind, uint64_t number, bool binds)
{
    struct sockaddr_un address = {AF_UNIX};
    AUTO_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int len = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "berm-envd/%s/%llu",
                       kind, (unsigned long long)number);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len);

    TRY(fd);
    TRY(binds ? bind(fd, (struct sockaddr *)&address, size)
              : connect(fd, (struct sockaddr *)&address, size));
    return fd_take(&fd);
}

int meeting_listen(const char *kind, uint64_t number)
{
    AUTO_FD fd = open_at(kind, number, true);

    return fd < 0 || listen(fd, SOMAXCONN) < 0 ? -1 : fd_take(&fd);
}

int meeting_connect(const char *kind, uint64_t number)
{
    AUTO_FD fd = open_at(kind, number, false);

    return fd < 0 || message_set_patience(fd, MEETING_SECONDS) < 0 ? -1 : fd_take(&fd);
}

/* Each connect call goes by the supervisor, which would make a scan slow. */
bool meeting_is_taken(const char *kind, uint64_t number)
{
    AUTO_FD fd = open_at(kind, number, true);

    return fd < 0;
}

int meeting_accept(int listener, struct message *asked)
{
    AUTO_FD peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct error ignored;

    TRY(peer);
    TRY(message_set_patience(peer, MEETING_SECONDS));
    return message_receive(peer, asked, &ignored) > 0 ? fd_take(&peer) : -1;
}

int meeting_ask(int peer, uint32_t type, uint64_t number, struct message *answer, struct error *err)
{
    if (message_send_number(peer, type, 0, number, err) < 0 ||
        message_receive(peer, answer, err) <= 0)
        return HTTP_FAIL(err, 404, "the process has ended, or does not answer");
    if (answer->type != MEET_FAILED)
        return 0;
    message_error(answer, err);
    return -1;
}

pid_t meeting_fork(const int *keep, size_t count)
{
    pid_t pid = fork();

    if (pid == 0) {
        setsid();
        process_silence();
        fd_close_others(keep, count);
    }
    return pid;
}
