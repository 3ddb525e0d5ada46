/*
 * What both transports say. A request is of the revision 2026-07-28 if its _meta or its header says
 * so, and otherwise of those that begin with `initialize`. Nothing is remembered from that.
 */
#pragma once

#include "mcp/service.h"
#include "rpc/rpc.h"

/* MCP-Protocol-Version, Mcp-Method and Mcp-Name, or NULL for each that is missing. */
struct mcp_headers {
    const char *version, *method, *name;
};

/*
 * Returns the response to a request, and its status over HTTP. NULL is for a valid call of a tool,
 * which is for job.h to answer. `headers` is NULL on standard input.
 */
json_t *protocol_answer(const struct rpc *request, const struct mcp_headers *headers, int *status);

bool protocol_is_modern(const struct rpc *request);

/* The response that has `result`, which it takes. */
json_t *protocol_result(const struct rpc *request, json_t *result);

/* The id of the request that a message cancels, or NULL. */
const json_t *protocol_cancelled(const struct rpc *message);
