/* `mcp guard`. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "guard/guard.h"
#include "sandbox/doorman.h"

/* A project's settings name `berm mcp guard`, and are read inside a sandbox too. */
static int connect_from_inside(const char *name, struct error *err)
{
    AUTO_FREE char *program = path_join(PROTOCOL_SERVERS, name);

    execl(program, program, NULL);
    error_set(err, 0, "the policy of this sandbox declares no server named %s", name);
    return HINT(err, "add it under `mcp:` in the policy, outside the sandbox");
}

static int read_flags(struct invocation *call, struct mcp_server *server, struct error *err)
{
    server->name = text_copy(cli_value(call, "name"));
    server->dir = text_copy(call->project.cwd);
    text_replace(&server->url, cli_value(call, "url"));
    text_replace(&server->token, cli_value(call, "token"));
    strv_add_words(&server->command, strv_words(&call->rest));
    cli_values(call, "header", &server->headers);
    return mcp_server_check(server, err) < 0 ? cli_usage_error(call, err) : 0;
}

static int find_declared(struct invocation *call, struct mcp_server *server, struct error *err)
{
    AUTO_FREE char *prefix = text_format("%s=", cli_value(call, "name"));
    const char *entry = getenv(DOORMAN_DECLARED);

    if (!entry)
        TRY(project_load_policy(&call->project, &call->state, cli_value(call, "policy"), NULL,
                                err));
    STRV_EACH (declared, policy_list(&call->project.policy, KEY_MCP))
        entry = text_starts(declared, prefix) ? declared : entry;
    if (entry)
        return mcp_server_parse(entry, &(struct policy_places){call->state.home}, server, err);
    project_report_policy(&call->project);
    error_set(err, 0, "the policy declares no server named %s", cli_value(call, "name"));
    return HINT(err, "give its command after --, or its --url");
}

static int start(struct invocation *call, struct mcp_server *server, struct guard *guard,
                 struct error *err)
{
    bool is_declared = call->rest.count == 0 && !cli_has(call, "url");
    AUTO_LAYER flags = {0};

    if (!cli_has(call, "name")) {
        error_set(err, 0, "a server needs a name, under which it is pinned: --name SERVER");
        return cli_usage_error(call, err);
    }
    TRY(mcp_server_check_name(cli_value(call, "name"), err));
    if (getenv("BERM_SANDBOX"))
        return connect_from_inside(cli_value(call, "name"), err);
    TRY(cli_open(call, err));
    TRY((is_declared ? find_declared : read_flags)(call, server, err));
    if (cli_has(call, "workspace"))
        text_replace(&server->workspace, call->project.workspace);
    TRY(cli_read_policy_flags(call, &flags, err));
    TRY(cli_recover(call, err));
    guard->state = &call->state;
    guard->server = server;
    return guard_start(guard, is_declared ? NULL : cli_value(call, "policy"), &flags, err);
}

int mcp_guard_command(struct invocation *call, struct error *err)
{
    AUTO_MCP_SERVER server = {0};
    AUTO(guard_free) struct guard guard = GUARD_INIT;

    if (start(call, &server, &guard, err) < 0) {
        guard_excuse(err);
        return -1;
    }
    TRY(guard_relay(&guard, err));
    call->status =
        guard.session.imposed_status ? guard.session.imposed_status : GREATER(guard.status, 0);
    session_say_blocked(&guard.session);
    AUTO_FREE char *status = text_format("--status=%d", call->status);
    if (guard.session.kept)
        TRY(cli_run_helper(WORDS("after-run", guard.sandbox.name, status), err));
    return 0;
}
