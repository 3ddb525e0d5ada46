#include "tunnel/place.h"

#include <netinet/tcp.h>

#include "base/file.h"

void place_put(struct message *message, struct address address, uint16_t port)
{
    message_put_bytes(message, &address, sizeof(address));
    message_put_number(message, port);
}

struct address place_take(struct message *message, uint16_t *port)
{
    struct address address;

    message_bytes(message, &address, sizeof(address));
    *port = (uint16_t)message_number(message);
    return address;
}

int place_bind(int type, struct address address, uint16_t port)
{
    union socket_address local;
    socklen_t size = address_to_socket(address, port, &local);
    AUTO_FD fd = socket(local.any.sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    TRY(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){type == SOCK_STREAM}, sizeof(int)));
    TRY(bind(fd, &local.any, size));
    return fd_take(&fd);
}

/* What is relayed has been gathered once already. */
static void make_prompt(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

int place_dial(struct address address, uint16_t port)
{
    union socket_address remote;
    socklen_t size = address_to_socket(address, port, &remote);
    AUTO_FD fd = socket(remote.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    TRY(fd);
    make_prompt(fd);
    return connect(fd, &remote.any, size) < 0 && errno != EINPROGRESS ? -1 : fd_take(&fd);
}

void place_accept(struct tunnel *tunnel, int listener, struct address address, uint16_t port,
                  const char *path)
{
    AUTO_MESSAGE dial = {.type = MSG_DIAL};
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (fd < 0)
        return;
    make_prompt(fd);
    dial.id = tunnel_new_id(tunnel);
    place_put(&dial, address, port);
    message_put_text(&dial, path);
    tunnel_send(tunnel, &dial);
    tunnel_attach(tunnel, dial.id, fd, TUNNEL_BOTH, 0);
}
