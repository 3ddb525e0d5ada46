#include "mcp/protocol.h"

#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/text.h"
#include "mcp/tools.h"

#define MODERN "2026-07-28"
#define META "io.modelcontextprotocol/"

/* The tools change only with berm's version. */
#define CACHE_MS 3600000

enum {
    HEADER_MISMATCH = -32020,
    UNSUPPORTED_VERSION = -32022,
};

/* Newest first. What berm sends beyond the older ones, their clients ignore. */
static const char *const legacy[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", NULL};

static const char instructions[] =
    "These tools work in a sandbox that has a private branch of the user's workspace, at the same "
    "path. Nothing that you change there is real until the user applies it, and the network reaches "
    "only what the user allows. Take a snapshot before a risky step, and fork to try several ways. "
    "When you are done, call diff and give the user the review command that it names.";

static json_t *identity(void)
{
    return json_pack("{ssss}", "name", "berm", "version", BERM_VERSION);
}

static json_t *meta_of(const struct rpc *request)
{
    return json_object_get(request->params, "_meta");
}

bool protocol_is_modern(const struct rpc *request)
{
    return json_object_get(meta_of(request), META "protocolVersion") != NULL;
}

json_t *protocol_result(const struct rpc *request, json_t *result)
{
    if (protocol_is_modern(request))
        json_object_update_new(result, json_pack("{sss{so}}", "resultType", "complete", "_meta",
                                                 META "serverInfo", identity()));
    return rpc_result(request->id, result);
}

const json_t *protocol_cancelled(const struct rpc *message)
{
    const json_t *id = json_object_get(message->params, "requestId");

    return message->kind == RPC_NOTIFICATION &&
                   text_equal(message->method, "notifications/cancelled") &&
                   (json_is_string(id) || json_is_number(id))
               ? id
               : NULL;
}

/* A value that a header could not hold comes as =?base64?...?= */
static bool header_names(const char *header, const char *name)
{
    static const char before[] = "=?base64?";
    AUTO_BUF decoded = {0};

    if (!header || !text_starts(header, before) || !text_ends(header + strlen(before), "?="))
        return text_equal(header, name);
    AUTO_FREE char *inner =
        text_slice(header + strlen(before), strlen(header + strlen(before)) - 2);
    return base64_decode(inner, &decoded) && decoded.len == strlen(name) &&
           text_equal(buf_text(&decoded), name);
}

static int check_modern(const struct rpc *request, const struct mcp_headers *headers,
                        struct error *err)
{
    const char *version = rpc_text(meta_of(request), META "protocolVersion");
    const char *tool = rpc_text(request->params, "name");

    if (!version || !json_is_object(json_object_get(meta_of(request), META "clientCapabilities")))
        return RPC_FAIL(err, RPC_INVALID_PARAMS,
                        "_meta needs " META "protocolVersion and " META "clientCapabilities");
    if (headers && !text_equal(headers->version, version))
        return RPC_FAIL(err, HEADER_MISMATCH,
                        "the MCP-Protocol-Version header must repeat _meta's");
    if (!text_equal(version, MODERN))
        return RPC_FAIL(err, UNSUPPORTED_VERSION, "unsupported protocol version");
    if (headers && !text_equal(headers->method, request->method))
        return RPC_FAIL(err, HEADER_MISMATCH, "the Mcp-Method header must repeat the method");
    if (headers && tool && text_equal(request->method, "tools/call") &&
        !header_names(headers->name, tool))
        return RPC_FAIL(err, HEADER_MISMATCH, "the Mcp-Name header must repeat the tool's name");
    return 0;
}

static int check_revision(const struct rpc *request, const struct mcp_headers *headers,
                          struct error *err)
{
    const char *named = headers ? headers->version : NULL;

    if (protocol_is_modern(request) || text_equal(named, MODERN) ||
        text_equal(request->method, "server/discover"))
        return check_modern(request, headers, err);
    if (named && !words_have(legacy, named) && !text_equal(request->method, "initialize"))
        return RPC_FAIL(err, UNSUPPORTED_VERSION, "unsupported protocol version");
    return 0;
}

static int check_call(const struct rpc *request, struct error *err)
{
    const char *name = rpc_text(request->params, "name");
    const json_t *arguments = json_object_get(request->params, "arguments");

    if (!tools_have(name))
        return RPC_FAIL(err, RPC_INVALID_PARAMS, "unknown tool \"%.60s\"", name ? name : "");
    if (arguments && !json_is_object(arguments) && !json_is_null(arguments))
        return RPC_FAIL(err, RPC_INVALID_PARAMS, "arguments must be an object");
    return 0;
}

static json_t *cacheable(const struct rpc *request, json_t *result)
{
    if (protocol_is_modern(request))
        json_object_update_new(result,
                               json_pack("{siss}", "ttlMs", CACHE_MS, "cacheScope", "private"));
    return result;
}

/* `*result` stays NULL for a call of a tool. */
static int route(const struct rpc *request, json_t **result, struct error *err)
{
    const char *asked = rpc_text(request->params, "protocolVersion");
    const char *method = request->method;
    bool is_modern = protocol_is_modern(request);

    if (text_equal(method, "tools/call"))
        return check_call(request, err);
    if (text_equal(method, "tools/list")) {
        if (json_is_string(json_object_get(request->params, "cursor")))
            return RPC_FAIL(err, RPC_INVALID_PARAMS, "the list of tools has only one page");
        *result = cacheable(request, json_pack("{so}", "tools", tools_describe()));
    } else if (text_equal(method, "server/discover")) {
        *result =
            cacheable(request, json_pack("{s[s]s{s{}}ss}", "supportedVersions", MODERN,
                                         "capabilities", "tools", "instructions", instructions));
    } else if (!is_modern && text_equal(method, "initialize")) {
        if (!asked)
            return RPC_FAIL(err, RPC_INVALID_PARAMS, "initialize needs a protocolVersion");
        *result = json_pack("{sss{s{}}soss}", "protocolVersion",
                            words_have(legacy, asked) ? asked : legacy[0], "capabilities", "tools",
                            "serverInfo", identity(), "instructions", instructions);
    } else if (!is_modern && text_equal(method, "ping")) {
        *result = json_object();
    } else {
        return RPC_FAIL(err, RPC_NO_SUCH_METHOD, "this server has no method %.60s", method);
    }
    return 0;
}

static json_t *refuse(const struct rpc *request, const struct mcp_headers *headers,
                      const struct error *err)
{
    const char *claimed = rpc_text(meta_of(request), META "protocolVersion");
    json_t *response = rpc_error(request->id, err->code, err->text);

    if (err->code == UNSUPPORTED_VERSION)
        json_object_set_new(
            json_object_get(response, "error"), "data",
            json_pack("{s[s]so}", "supported", MODERN, "requested",
                      json_report_text(claimed || !headers ? claimed : headers->version)));
    return response;
}

json_t *protocol_answer(const struct rpc *request, const struct mcp_headers *headers, int *status)
{
    json_t *result = NULL;
    struct error err;

    *status = 400;
    if (check_revision(request, headers, &err) < 0)
        return refuse(request, headers, &err);
    *status = 200;
    if (route(request, &result, &err) == 0)
        return result ? protocol_result(request, result) : NULL;
    /* To an older client, a 404 means that its session has ended. */
    if (err.code == RPC_NO_SUCH_METHOD && protocol_is_modern(request))
        *status = 404;
    return refuse(request, headers, &err);
}
