/*
 * The guest has only a loopback. A connect call waits while the agent asks the host whether that
 * address leads anywhere in the jail, and if so listens there. So the gateway, the stewards and the
 * rules work as they do without a guest, and neither kernel needs a firewall for it.
 */
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <string.h>

#include "base/file.h"
#include "base/loopback.h"
#include "guest/agent.h"

#define PASSAGES_MAX 1024
#define DIAL_PATIENCE_MS 500

static void add_address(struct address address)
{
    bool v4 = address_is_v4(address);
    unsigned size = v4 ? 4 : 16;
    struct {
        struct nlmsghdr header;
        struct ifaddrmsg body;
        struct rtattr attribute;
        uint8_t bytes[16];
    } request = {{(uint32_t)sizeof(request) - 16 + size, RTM_NEWADDR, NLM_F_REQUEST | NLM_F_CREATE},
                 {v4 ? AF_INET : AF_INET6, (uint8_t)(size * 8), IFA_F_NODAD, 0, LOOPBACK_INDEX},
                 {(unsigned short)RTA_LENGTH(size), IFA_LOCAL}};
    AUTO_FD kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

    memcpy(request.bytes, address.bytes + 16 - size, size);
    /* If this fails, so does the bind that follows. */
    send(kernel, &request, request.header.nlmsg_len, 0);
}

int passages_open(struct agent *agent, struct error *err)
{
    AUTO_FD handle = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (agent->is_machine)
        ioctl(handle, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP});
    add_address(address_from_v4(GUEST_RESOLVER));
    agent->resolver = place_bind(SOCK_DGRAM, address_from_v4(GUEST_RESOLVER), 53);
    return agent->resolver < 0 ? FAIL_ERRNO(err, "cannot make the guest's resolver") : 0;
}

static bool has_passage(const struct agent *agent, struct address address, uint16_t port)
{
    FOR_EACH (passage, &agent->passages)
        if (passage->port == port && address_equal(passage->address, address))
            return true;
    return false;
}

/* Those of unix sockets come first, and stay. */
static void close_oldest(struct agent *agent)
{
    struct passage *oldest = agent->passages.items + agent->setup.sockets.count;

    close(oldest->listener);
    memmove(oldest, oldest + 1,
            (--agent->passages.count - agent->setup.sockets.count) * sizeof(*oldest));
}

void passages_forget(struct agent *agent)
{
    while (agent->passages.count > agent->setup.sockets.count)
        close_oldest(agent);
}

bool passages_admit(struct agent *agent, const struct sighting *seen)
{
    AUTO_MESSAGE probe = {.type = MSG_PROBE};

    if (!seen->streams || !seen->port || has_passage(agent, seen->address, seen->port) ||
        address_equal(seen->address, address_from_v4(GUEST_RESOLVER)))
        return true;
    place_put(&probe, seen->address, seen->port);
    message_put_number(&probe, seen->id);
    tunnel_send(&agent->tunnel, &probe);
    return false;
}

void passages_take_probe(struct agent *agent, struct message *answer)
{
    uint16_t port;
    struct address address = place_take(answer, &port);
    uint64_t call = message_number(answer);
    bool wanted = message_number(answer) && !has_passage(agent, address, port);

    if (wanted && address_kind(address) != ADDRESS_LOOPBACK)
        add_address(address);
    AUTO_FD listener = wanted ? place_bind(SOCK_STREAM, address, port) : -1;
    if (listener >= 0 && listen(listener, SOMAXCONN) == 0) {
        if (agent->passages.count >= agent->setup.sockets.count + PASSAGES_MAX)
            close_oldest(agent);
        *APPEND(&agent->passages) = (struct passage){fd_take(&listener), address, port, ""};
    }
    calls_release(agent, call, 0);
}

size_t passages_watch(const struct agent *agent, struct pollfds *list)
{
    size_t first = pollfds_add(list, agent->resolver, POLLIN);

    FOR_EACH (passage, &agent->passages)
        pollfds_add(list, passage->listener, POLLIN);
    return first;
}

static void pass_lookup(struct agent *agent)
{
    char query[GUEST_LOOKUP_MAX];
    uint32_t slot = agent->lookups++ % GUEST_LOOKUPS;
    ssize_t got = recvfrom(agent->resolver, query, sizeof(query), 0, &agent->askers[slot].any,
                           &(socklen_t){sizeof(agent->askers[slot])});

    if (got > 0)
        tunnel_send(&agent->tunnel, &(struct message){MSG_LOOKUP, slot, {query, (size_t)got}});
}

void passages_take_lookup(struct agent *agent, struct message *answer)
{
    sendto(agent->resolver, answer->body.data, answer->body.len, 0,
           &agent->askers[answer->id % GUEST_LOOKUPS].any, sizeof(struct sockaddr_in));
}

void passages_work(struct agent *agent, const struct pollfd *watched)
{
    if (watched++->revents)
        pass_lookup(agent);
    FOR_EACH (passage, &agent->passages)
        if (watched++->revents)
            place_accept(&agent->tunnel, passage->listener, passage->address, passage->port,
                         passage->path);
}

static int reach(struct address address, uint16_t port)
{
    AUTO_FD fd = place_dial(address, port);
    struct pollfd state = {fd, POLLOUT, 0};

    return fd < 0 || poll(&state, 1, DIAL_PATIENCE_MS) < 0 || state.revents & (POLLERR | POLLHUP)
               ? -1
               : fd_take(&fd);
}

/* For a published port, whose server may listen on either loopback. */
void passages_dial(struct agent *agent, struct message *request)
{
    uint16_t port;
    struct address address = place_take(request, &port);
    int fd = reach(address, port);

    tunnel_attach(&agent->tunnel, request->id,
                  fd >= 0 ? fd : reach((struct address){{[15] = 1}}, port), TUNNEL_BOTH, 0);
}
