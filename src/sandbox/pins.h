/*
 * What each guarded MCP server was when it was first used or last accepted. Format 1, in
 * mcp/NAME.json of the state directory:
 *
 *   package        {kind, name, version, checksum, files: {PATH: HASH}}. The kind is "npm",
 * "files", "image", "unpinned" (a runner fetches it anew) or "remote" (the name is its URL). The
 * checksum is a SHA-256 in hexadecimal, and the version may be missing. tools          {NAME: as
 * the server listed it}; missing until it has instructions   the server's, or null; missing until
 * it has been asked used           the names of the tools that have been called pinned         the
 * time withheld       any of the first three, as they were last seen to differ
 */
#pragma once

#include "base/json.h"
#include "sandbox/state.h"

/* Adds the names, sorted. */
void pins_list(const struct state *state, struct strv *names);

/* One that is not there is read as empty. */
int pin_read(const struct state *state, const char *name, json_t **pin, struct error *err);

/* For changing one: nobody else does until the descriptor that this returns is closed. */
int pin_take(const struct state *state, const char *name, json_t **pin, struct error *err);
int pin_write(const struct state *state, const char *name, json_t *pin, struct error *err);
int pin_remove(const struct state *state, const char *name, struct error *err);
