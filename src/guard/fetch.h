/*
 * `npx PACKAGE` would fetch whatever is newest at each start, inside the sandbox, where no checksum
 * could be taken. So berm installs it once, in a sandbox that has the registry and no secret, and
 * from then on runs that copy, read-only.
 */
#pragma once

#include "policy/server.h"
#include "sandbox/project.h"

/* $XDG_DATA_HOME/berm/mcp/NAME, with the empty directory `files` in it. */
int fetch_find_den(const struct state *state, const char *name, char **den, struct error *err);

/*
 * Adds the command that is to run in place of the server's, which it fetches first if need be.
 * `project` has the server's policy.
 */
int fetch_command(const struct state *state, const struct mcp_server *server,
                  const struct project *project, struct strv *command, struct error *err);

/* Has the next start fetch it again. Returns how many copies there were. */
size_t fetch_forget(const struct state *state, const char *name);
