#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "cli/stored.h"
#include "sandbox/attach.h"
#include "sandbox/control.h"
#include "sandbox/environment.h"
#include "sandbox/snapshots.h"

static int take_snapshot(void *context, struct error *err)
{
    struct sandbox *sandbox = context;

    TRY(state_override_modes(sandbox->state, err));
    TRY(snapshots_lock(sandbox, err));
    AUTO_FREE char *label = snapshot_next_label(sandbox, SNAPSHOTS_AUTOMATIC);
    sandbox->files_only = true;
    TRY(snapshot_take(sandbox, label, err));
    stored_record(sandbox, json_pack("{ssss}", "event", "snapshot", "label", label), "%s", label);
    return 0;
}

static int gather_variables(struct invocation *call, struct strv *variables, struct error *err)
{
    environment_add_terminal(variables);
    FOR_EACH (given, &call->flags) {
        if (!text_equal(given->name, "env"))
            continue;
        AUTO_FREE char *name = text_slice(given->value, strcspn(given->value, "="));
        const char *value =
            strchr(given->value, '=') ? given->value + strlen(name) + 1 : getenv(name);
        if (!*name || !value) {
            error_set(err, 0, "--env %.60s: %s", name,
                      *name ? "it is not set" : "the name is missing");
            return cli_usage_error(call, err);
        }
        AUTO_FREE char *entry = text_format("%s=%s", name, value);
        strv_set_variable(variables, entry);
    }
    return 0;
}

/* Returns once the command has started. */
static int detach(struct invocation *call, const struct session *session, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE message = {0};

    strv_add_words(&request.argv, strv_words(&call->rest));
    strv_add_words(&request.env, strv_words(&session->env));
    request.dir = text_copy(session->dir);
    spawn_request_encode(&request, &message);
    message.type = MSG_SPAWN_DETACHED;
    TRY(message_send(session->control, &message, err));
    if (control_await(session->control, MSG_STARTED, 0, &message, err) == 0)
        return 0;
    call->status = err->code == 126 || err->code == 127 ? err->code : EXIT_SETUP;
    return -1;
}

static void set_dir(const struct invocation *call, struct session *session)
{
    AUTO_FREE char *dir =
        path_absolute(session->dir, cli_has(call, "dir") ? cli_value(call, "dir") : "");
    AUTO_FREE char *entry = text_format("PWD=%s", dir);

    text_replace(&session->dir, dir);
    strv_set_variable(&session->env, entry);
}

int exec_command(struct invocation *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_SESSION session = SESSION_INIT;
    AUTO_STRV variables = {0};

    TRY(stored_open(call, call->rest.count > 0 ? 1 : SIZE_MAX, &sandbox, err));
    TRY(gather_variables(call, &variables, err));
    if (sandbox.snapshots_each_exec || cli_has(call, "snapshot"))
        TRY(process_in_child(take_snapshot, &sandbox, err));
    TRY(stored_join(call, &sandbox, &variables, &session, err));
    set_dir(call, &session);
    if (cli_has(call, "detach"))
        return detach(call, &session, err);
    struct attachment command = {strv_words(&call->rest), &session.env, session.dir, false};
    if (attach_run(&session, &command, &call->status, err) < 0) {
        call->status = 128 + SIGKILL;
        return HINT(err, "its files are kept, and the next `berm exec` starts it again");
    }
    if (!cli_has(call, "quiet"))
        session_say_blocked(&session);
    session_pass_interrupt(&session);
    return 0;
}
