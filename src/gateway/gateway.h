/*
 * The gateway: the only way out of a sandbox. It lives in the host's network namespace and holds
 * sockets that were made in the sandbox's, so if it dies, nothing leaves.
 *
 *     look-up ── dns.c ── names.c                     an address that stands for the name
 *     connect ── entrance.c ── connection.c ─┬─ relay.c ───────────────────────┬─ dial.c
 *                                            └─ http1.c, http2.c ── exchange.c ┘
 *
 * In a run that records or replays, each exchange also passes through tape.c.
 *
 * One thread serves all of it. Nothing calls back into a connection: whatever it waits for gives it
 * a turn, in which it does all that can be done.
 */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "gateway/budget.h"
#include "gateway/names.h"
#include "gateway/porter.h"
#include "gateway/proxy.h"
#include "gateway/report.h"
#include "gateway/setup.h"
#include "gateway/vault.h"

#define GATEWAY_CONNECTIONS_MAX 4096

struct gateway {
    struct gateway_setup setup;
    const struct egress *egress;
    struct event_base *events;
    struct reports reports;
    struct porter porter;
    struct names names;
    struct meters meters;
    struct vault vault;
    struct proxies proxies;
    struct entrances *entrances;
    struct resolver *resolver;
    struct tls *tls;
    struct tape *tape; /* in a run that records or replays */
    LIST_HEAD(, connection) connections;
    size_t connection_count, connection_limit;
    size_t roomy_count; /* connections that have large buffers */
    size_t gathered;    /* bytes of request bodies that wait to be read whole */
    size_t windows;     /* what all streams of HTTP/2 may have waiting */
    bool ending;

    /* Another connection to one of these within a second does not wait for its own record. */
    struct recent {
        struct host host;
        uint16_t port;
        int64_t until;
    } recent[8];
};

/* Takes the setup from `channel`, and does all that needs more than reading files. */
int gateway_open(struct gateway *gateway, int channel, struct error *err);

/* Returns when the supervisor has ended it, or has gone. */
void gateway_serve(struct gateway *gateway);

/* "GET example.com/path", "example.com:443" or "example.com". */
char *gateway_describe(const struct request *request);
