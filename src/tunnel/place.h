/* Connections through a tunnel. Each end names a place, and the other dials it on its own side. */
#pragma once

#include "base/loopback.h"
#include "policy/address.h"
#include "tunnel/tunnel.h"

/* The gateway's resolver has this address in the jail, and the agent's has it in the guest. */
#define GUEST_RESOLVER LOOPBACK_RESOLVER
#define GUEST_LOOKUPS 64 /* that can be under way */
#define GUEST_LOOKUP_MAX 4096

void place_put(struct message *message, struct address address, uint16_t port);
struct address place_take(struct message *message, uint16_t *port);

/* Returns a bound socket of `type`, which does not block. */
int place_bind(int type, struct address address, uint16_t port);

/* Returns a socket that may still be connecting. */
int place_dial(struct address address, uint16_t port);

/* Accepts a connection, and has the other end dial for it. */
void place_accept(struct tunnel *tunnel, int listener, struct address address, uint16_t port,
                  const char *path);
