/*
 * The way to a port inside a sandbox: a reverse proxy that checks tokens, streams both ways, and
 * trusts nothing that comes back.
 *
 *     ports.c        which sandbox and port, and whether the caller may
 *     ports_gate.c   the scan of code, where the policy asks for it
 *     ports_dial.c   a socket from the sandbox's init
 *     ports_relay.c  the fields that go in and come out; http/relay.h passes the bytes
 */
#pragma once

#include "server/lease.h"

#define PORT_ENVD 49983
#define PORT_INTERPRETER 49999

/*
 * It may read the request's whole body, which it then leaves in `body`. It refuses by failing, or
 * by answering the request itself.
 */
int ports_screen(const struct call *call, const struct lease *lease, uint16_t port,
                 struct buf *body, struct error *err);

/* The id that a request for a port names: empty if only a signature tells, NULL if malformed. */
char *ports_named_id(const struct server *server, const struct http *http);

/* The sandbox whose token has signed the request's URL. Else it fails with 401. */
int ports_find_signer(const struct call *call, char **id, struct error *err);

/* Returns a socket, or fails with 502. */
int ports_dial(const struct call *call, const struct lease *lease, uint16_t port,
               struct error *err);

/*
 * `body` is what has been read of the request's. With `shares_origin`, a browser would take the
 * response for the API's and the console's own.
 */
int ports_relay(const struct call *call, const struct buf *body, int inner, bool shares_origin,
                struct error *err);
