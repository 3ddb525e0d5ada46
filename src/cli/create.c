/* `create` and `stop`. */
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/ids.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "cli/stored.h"
#include "sandbox/screening.h"
#include "tiers/script.h"

/* Of a `create` that was killed at its very start. Its supervisor is about to end. */
static bool is_leftover(struct sandbox *other)
{
    if (file_exists(other->dir, SANDBOX_FILE) || sandbox_lock(other, LOCK_STARTING, false) < 0)
        return false;
    for (int tries = 0; tries < 200 && sandbox_is_running(other); tries++)
        usleep(10000);
    return !sandbox_is_running(other) && !file_exists(other->dir, SANDBOX_FILE) &&
           sandbox_is_untouched(other, LAYER_WORKSPACE) && !sandbox_has_snapshots(other);
}

static int check_name_is_free(const struct state *state, const char *name, struct error *err)
{
    AUTO_SANDBOX other = SANDBOX_INIT;

    if (sandbox_open(state, name, &other, err) < 0)
        return err->code == ENOENT ? 0 : -1;
    if (is_leftover(&other))
        return sandbox_retire(&other, err);
    error_set(err, 0, "there is a sandbox named %s already", name);
    return HINT(err, "use it with `berm exec %s -- CMD`, or remove it with `berm discard %s`", name,
                name);
}

static int read_tenant(const struct invocation *call, uint32_t *tenant, struct error *err)
{
    const char *text = cli_value(call, "tenant");
    unsigned long number = text && !text[strspn(text, "0123456789")] ? strtoul(text, NULL, 10) : 0;

    if (text && (number < 1 || number > IDS_TENANTS_MAX))
        return FAIL(err, "--tenant %.20s: the subordinate ids have room for the tenants 1 to %d",
                    text, IDS_TENANTS_MAX);
    *tenant = (uint32_t)number;
    return 0;
}

static int create(struct invocation *call, struct sandbox *sandbox, struct error *err)
{
    const char *name = strv_words(&call->names)[0];
    const struct project *project = &call->project;
    AUTO_SESSION creator = SESSION_INIT;
    AUTO_SESSION first = SESSION_INIT;
    uint32_t tenant = 0;

    TRY(read_tenant(call, &tenant, err));
    /* Two at once could each take the other's directory for a leftover. */
    AUTO_FD turn = state_take_turn(&call->state, "create.lock", err);
    TRY(turn);
    if (name)
        TRY(check_name_is_free(&call->state, name, err));
    TRY(sandbox_create(&call->state, name, project->workspace, sandbox, err));
    sandbox->tenant = tenant;
    sandbox->named = sandbox->lasting = true;
    sandbox->snapshots_each_exec = cli_has(call, "snapshot-each");
    if (sandbox_lock(sandbox, LOCK_STARTING, true) < 0)
        return FAIL_ERRNO(err, "cannot lock %s", sandbox->name);
    fd_close(&turn);
    TRY(stored_remember(call, sandbox, err));
    struct launch launch = {.sandbox = sandbox,
                            .project = project,
                            .dir = project->workspace,
                            .fresh = true,
                            .lasting = true};
    TRY(launch_start(&launch, &creator, err));
    return stored_join(call, sandbox, &(struct strv){0}, &first, err);
}

int create_command(struct invocation *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    TRY(cli_open(call, err));
    TRY(project_check_workspace(&call->project, &call->state, cli_has(call, "workspace"), err));
    TRY(cli_recover(call, err));
    TRY(cli_load_policy(call, false, err));
    project_report_policy(&call->project);
    TRY(script_refuse_commands(&call->project.policy, "`create`", err));
    TRY(screening_check_start(&call->state, &call->project, call->project.workspace,
                              &(struct strv){0}, &call->details, err));
    TRY(create(call, &sandbox, err));
    AUTO_JSON *report = json_pack("{ssss}", "name", sandbox.name, "state", "running");
    if (cli_has(call, "json"))
        json_print(report);
    else if (call->names.count == 0)
        print_line("%s", sandbox.name);
    if (!cli_has(call, "json") && !cli_has(call, "quiet"))
        say("%1$s is running; to use it: berm exec %1$s -- CMD", sandbox.name);
    return 0;
}

static int choose(struct invocation *call, struct strv *names, struct error *err)
{
    AUTO_SANDBOXES all = {0};

    if (cli_has(call, "all"))
        TRY(sandboxes_list(&call->state, NULL, &all, err));
    FOR_EACH (sandbox, &all)
        if (sandbox_is_running(sandbox))
            strv_add(names, sandbox->name);
    for (size_t i = 0; i < GREATER(call->names.count, !cli_has(call, "all")); i++) {
        AUTO_SANDBOX sandbox = SANDBOX_INIT;

        TRY(cli_choose(call, strv_words(&call->names)[i], true, &sandbox, err));
        strv_add_once(names, sandbox.name);
    }
    return 0;
}

int stop_command(struct invocation *call, struct error *err)
{
    AUTO_STRV names = {0};

    TRY(cli_open(call, err));
    TRY(choose(call, &names, err));
    STRV_EACH (name, &names) {
        AUTO_SANDBOX sandbox = SANDBOX_INIT;

        if (sandbox_open(&call->state, name, &sandbox, err) < 0)
            continue;
        bool ran = sandbox_is_running(&sandbox);
        bool quiet = cli_has(call, "quiet") || cli_has(call, "json");
        TRY(stored_stop(&sandbox, err));
        if (!quiet)
            say(ran ? "stopped %s" : "%s is stopped already", name);
        /* The run that owns any other does this itself. */
        if (ran && sandbox.lasting)
            TRY(cli_run_helper(WORDS("after-run", name, quiet ? "--quiet" : NULL), err));
    }
    AUTO_JSON *report = json_pack("{so}", "stopped", json_report_list(&names));
    if (cli_has(call, "json"))
        json_print(report);
    return 0;
}
