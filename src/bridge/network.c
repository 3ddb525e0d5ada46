/* Dials for the guest in the jail's network, where the only way out is the gateway's. */
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/loopback.h"
#include "base/path.h"
#include "bridge/bridge.h"
#include "jail/plan.h"

/* Connecting it sends nothing. */
static int datagrams_to(struct address address, uint16_t port)
{
    union socket_address remote;
    socklen_t size = address_to_socket(address, port, &remote);
    AUTO_FD fd = socket(remote.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    TRY(connect(fd, &remote.any, size));
    return fd_take(&fd);
}

static bool is_published(const struct bridge *bridge, uint16_t port)
{
    FOR_EACH (published, &bridge->published)
        if (published->port == port)
            return true;
    return false;
}

int network_publish(struct bridge *bridge, struct error *err)
{
    for (size_t i = 0; i < GUEST_LOOKUPS; i++)
        bridge->lookups[i] = -1;
    STRV_EACH (text, &bridge->setup.published) {
        uint16_t port = (uint16_t)strtoul(text, NULL, 10);

        if (is_published(bridge, port))
            continue;
        AUTO_FD listener = place_bind(SOCK_STREAM, address_from_v4(INADDR_LOOPBACK), port);
        if (listener < 0 || listen(listener, SOMAXCONN) < 0)
            return FAIL_ERRNO(err, "cannot publish its port %u", port);
        *APPEND(&bridge->published) = (struct published){fd_take(&listener), port};
    }
    return 0;
}

size_t network_watch(const struct bridge *bridge, struct pollfds *list)
{
    size_t first = list->count;

    for (size_t i = 0; i < GUEST_LOOKUPS; i++)
        pollfds_add(list, bridge->lookups[i], POLLIN);
    FOR_EACH (published, &bridge->published)
        pollfds_add(list, published->listener, POLLIN);
    return first;
}

void network_work(struct bridge *bridge, const struct pollfd *watched)
{
    for (uint32_t slot = 0; slot < GUEST_LOOKUPS; slot++) {
        char answer[GUEST_LOOKUP_MAX];

        if (!watched++->revents)
            continue;
        ssize_t got = recv(bridge->lookups[slot], answer, sizeof(answer), 0);
        if (got > 0)
            tunnel_send(&bridge->tunnel,
                        &(struct message){MSG_LOOKUP, slot, {answer, (size_t)got}});
        fd_close(&bridge->lookups[slot]);
    }
    FOR_EACH (published, &bridge->published)
        if (watched++->revents)
            place_accept(&bridge->tunnel, published->listener, address_from_v4(INADDR_LOOPBACK),
                         published->port, "");
}

/* A connection to find out would be one more in the log, and at the server. */
static bool leads_out(const struct bridge *bridge, struct address address, uint16_t port)
{
    const struct range names = {address_from_v4(LOOPBACK_NAMES), ADDRESS_V4_PREFIX + 16};

    if (address_in(address, names))
        return true;
    if (address_kind(address) != ADDRESS_LOOPBACK) {
        AUTO_FD routed = datagrams_to(address, port);

        return routed >= 0;
    }
    AUTO_FD vacant = place_bind(SOCK_STREAM, address, port);
    return vacant < 0 && errno == EADDRINUSE && !is_published(bridge, port);
}

static int dial_socket(const struct bridge *bridge, const char *path)
{
    AUTO_FREE char *inner = path_join(JAIL_INNER, path + (*path == '/'));
    AUTO_FD name = strv_has(&bridge->setup.guest.sockets, path)
                       ? open(inner, O_PATH | O_NOFOLLOW | O_CLOEXEC)
                       : -1;
    AUTO_FD fd = name < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", fd_name(name).text);
    TRY(connect(fd, (struct sockaddr *)&address, sizeof(address)));
    return fd_take(&fd);
}

static void look_up(struct bridge *bridge, const struct message *query)
{
    int *slot = &bridge->lookups[query->id % GUEST_LOOKUPS];

    fd_close(slot);
    *slot = datagrams_to(address_from_v4(GUEST_RESOLVER), 53);
    send(*slot, query->body.data, query->body.len, 0);
}

int network_serve(struct bridge *bridge, struct message *request, struct error *err)
{
    uint16_t port;
    struct address address = place_take(request, &port);

    if (request->type == MSG_LOOKUP) {
        look_up(bridge, request);
    } else if (request->type == MSG_PROBE) {
        message_put_number(request, leads_out(bridge, address, port));
        tunnel_send(&bridge->tunnel, request);
    } else if (tunnel_may_open(&bridge->tunnel, request->id)) {
        const char *path = message_text(request);

        tunnel_attach(&bridge->tunnel, request->id,
                      *path ? dial_socket(bridge, path) : place_dial(address, port), TUNNEL_BOTH,
                      0);
    } else {
        return FAIL(err, "it opened a stream that it may not");
    }
    return 0;
}
