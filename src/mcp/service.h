/*
 * `berm mcp serve`: sandboxes as the tools of an MCP server. Nothing about a client is kept in
 * memory, so each call of a tool is a process of its own, and can block.
 *
 *     stdio.c ─┬─ protocol.c ── job.c ── tools.c ─┬─ family.c    whose sandbox it is; runs berm
 *     web.c ───┘                                  └─ command.c   one command inside
 *       └─ keyset.c ── token.c
 */
#pragma once

#include "base/json.h"
#include "base/units.h"
#include "sandbox/project.h"

struct mcp_service {
    const struct state *state;
    const struct project *project;
    const char *berm;  /* the program */
    struct strv flags; /* for `berm create`, all from the user's command line */
    char *name;        /* of the first sandbox, or what those of several subjects start with */
    bool comes_back;   /* a later server can have the same name, and so the same sandboxes */
    char *digest;      /* of all that decides what its sandboxes may do, and whose they are */
    uint64_t timeout;  /* the longest that a command may take, in milliseconds */
    size_t output_max; /* for each stream, file or diff */
    size_t sandboxes_max;
};

/* Serves one client on standard input and output, until that closes or a signal ends it. */
int mcp_serve_stdio(const struct mcp_service *service, struct error *err);
