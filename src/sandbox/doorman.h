/*
 * Offers a sandbox the MCP servers that its policy declares. Inside, each is a program that only
 * connects to a socket. The doorman answers on the host, with a `berm mcp guard` for each
 * connection, so the server's sandbox stands beside this one and shares nothing with it.
 */
#pragma once

#include "sandbox/layout.h"
#include "wire/protocol.h"

/* Inside: the servers as agents' settings name them. */
#define DOORMAN_SETTINGS PROTOCOL_SERVERS ".json"

/* For the guard: the server as NAME=JSON, and the file for ledger.h. */
#define DOORMAN_DECLARED "BERM_MCP_DECLARED"
#define DOORMAN_LEDGER "BERM_MCP_LEDGER"

/* Unless the policy has no server, sets `*hold`. The doorman ends when that is closed. */
int doorman_start(const struct sandbox *sandbox, const struct policy *policy, int *hold,
                  struct error *err);
int doorman_lay_out(struct layout *layout, struct error *err);
