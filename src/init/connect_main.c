/* Stands for an MCP server inside a sandbox, under that server's name. See sandbox/doorman.h. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/path.h"
#include "base/say.h"
#include "base/units.h"
#include "wire/protocol.h"

static void copy(int from, int to)
{
    static char chunk[64 * KIB];

    for (;;) {
        ssize_t got = read(from, chunk, sizeof(chunk));

        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            poll(&(struct pollfd){from, POLLIN, 0}, 1, -1);
        else if (got <= 0 || fd_write_all(to, chunk, (size_t)got) < 0)
            return;
    }
}

int main(int argc, char **argv)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *name = argc > 0 ? path_name(argv[0]) : "";
    int guard = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct error err;

    snprintf(address.sun_path, sizeof(address.sun_path), PROTOCOL_SERVERS "/.%s", name);
    pid_t sender = connect(guard, (struct sockaddr *)&address, sizeof(address)) < 0 ? -1 : fork();
    if (sender < 0) {
        error_set(&err, errno, "cannot reach the server %s", name);
        say_error(&err);
        return 1;
    }
    if (sender == 0) {
        close(STDOUT_FILENO);
        copy(STDIN_FILENO, guard);
        shutdown(guard, SHUT_WR);
        return 0;
    }
    copy(guard, STDOUT_FILENO);
    kill(sender, SIGKILL);
    return 0;
}
