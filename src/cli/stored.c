#include "cli/stored.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/control.h"
#include "sandbox/record.h"
#include "sandbox/snapshots.h"
#include "sandbox/upkeep.h"
#include "tiers/script.h"

int stored_open(struct invocation *call, size_t words, struct sandbox *sandbox, struct error *err)
{
    if (call->names.count < words) {
        error_set(err, 0, "usage: berm %s %s", call->command->name, call->command->operands);
        return cli_usage_error(call, err);
    }
    TRY(state_open(&call->state, err));
    return cli_choose(call, call->names.items[0], false, sandbox, err);
}

static int keep_policy_file(const char *path, const struct sandbox *sandbox, struct error *err)
{
    AUTO_BUF text = {0};

    if (file_read(AT_FDCWD, path, POLICY_FILE_MAX, &text) < 0 ||
        file_replace(sandbox->dir, SANDBOX_POLICY, text.data, text.len, false) < 0)
        return FAIL_ERRNO(err, "cannot keep a copy of %s", path);
    return 0;
}

static bool shapes_policy(const char *flag)
{
    for (enum key_id id = 0; id < KEY_COUNT; id++)
        if (text_equal(policy_keys[id].flag, flag))
            return true;
    return words_have(WORDS("host-port", "policy"), flag);
}

int stored_remember(const struct invocation *call, struct sandbox *sandbox, struct error *err)
{
    strv_free(&sandbox->flags);
    FOR_EACH (given, &call->flags)
        if (shapes_policy(given->name))
            strv_add_words(&sandbox->flags, WORDS(given->name, given->value));
    text_replace(&sandbox->cwd, call->project.cwd);
    return cli_has(call, "policy") ? keep_policy_file(cli_value(call, "policy"), sandbox, err) : 0;
}

int stored_load_policy(const struct invocation *call, const struct sandbox *sandbox,
                       struct project *project, struct error *err)
{
    AUTO_FREE char *copy = path_join(sandbox->path, SANDBOX_POLICY);
    struct invocation then = {.command = command_find("create"), .state = call->state};

    TRY(project_check_not_served(&call->state, sandbox->name, "start", err));
    /* Format 1 has no flags, and guessing could start it with a looser policy than it had. */
    if (!sandbox->cwd) {
        error_set(err, 0, "%s was made by an earlier berm, which did not keep its flags",
                  sandbox->name);
        return HINT(err, "give them once more: berm run --name %s FLAGS -- true", sandbox->name);
    }
    for (size_t i = 0; i + 1 < sandbox->flags.count; i += 2) {
        const char *name = sandbox->flags.items[i];

        *APPEND(&then.flags) = (struct given_flag){
            name, text_equal(name, "policy") ? copy : sandbox->flags.items[i + 1]};
    }
    then.project.cwd = text_copy(sandbox->cwd);
    then.project.workspace = text_copy(sandbox->workspace);
    then.project.checks = project->checks;
    int result = cli_load_policy(&then, sandbox->strict, err);
    *project = then.project;
    free(then.flags.items);
    return result;
}

int stored_adopt_policy(struct invocation *call, const struct sandbox *sandbox, struct error *err)
{
    AUTO_PROJECT project = {0};

    if (!text_equal(sandbox->workspace, call->project.workspace))
        return FAIL(err, "%s belongs to the workspace %s", sandbox->name, sandbox->workspace);
    FOR_EACH (given, &call->flags) {
        if (!shapes_policy(given->name))
            continue;
        error_set(err, 0, "%s keeps the flags that it was created with, so --%s cannot be given",
                  sandbox->name, given->name);
        return HINT(err, "leave that out, or start a new sandbox");
    }
    TRY(stored_load_policy(call, sandbox, &project, err));
    text_replace(&project.cwd, call->project.cwd);
    struct project replaced = call->project;
    call->project = project;
    project = replaced;
    return 0;
}

int stored_prepare_to_continue(const struct invocation *call, struct sandbox *sandbox,
                               struct error *err)
{
    int status = cli_run_helper(
        WORDS("before-continue", sandbox->name, cli_has(call, "quiet") ? "--quiet" : NULL), err);

    if (status != 0)
        return status < 0 ? -1 : FAIL(err, "cannot continue %s", sandbox->name);
    TRY(snapshots_lock(sandbox, err));
    upkeep_warn_of_loss(sandbox);
    return 0;
}

static int start_again(const struct invocation *call, struct sandbox *sandbox,
                       struct session *creator, struct error *err)
{
    AUTO_PROJECT project = {0};

    TRY(stored_prepare_to_continue(call, sandbox, err));
    if (sandbox_is_running(sandbox))
        return 0;
    TRY(stored_load_policy(call, sandbox, &project, err));
    project_report_policy(&project);
    TRY(script_refuse_commands(&project.policy, "`exec` and `cp`", err));
    struct launch launch = {
        .sandbox = sandbox, .project = &project, .dir = sandbox->workspace, .lasting = true};
    return launch_start(&launch, creator, err) < 0 ? WRAP(err, "cannot start %s", sandbox->name)
                                                   : 0;
}

/* Of several that find it stopped, one starts it and the others wait. */
static int start_unless_running(const struct invocation *call, struct sandbox *sandbox,
                                struct session *creator, struct error *err)
{
    if (sandbox_lock(sandbox, LOCK_STARTING, true) < 0)
        return FAIL_ERRNO(err, "cannot lock %s", sandbox->name);
    session_close(creator);
    int result =
        sandbox_is_running(sandbox) ? usleep(2000) : start_again(call, sandbox, creator, err);
    fd_close(&sandbox->lock);
    return result;
}

static char *usual_dir(const struct sandbox *sandbox)
{
    char *cwd = getcwd(NULL, 0);

    if (!cwd || !path_below(cwd, sandbox->workspace))
        text_replace(&cwd, sandbox->workspace);
    return cwd;
}

int stored_join(struct invocation *call, struct sandbox *sandbox, const struct strv *variables,
                struct session *session, struct error *err)
{
    AUTO_SESSION creator = SESSION_INIT;
    int64_t deadline = clock_steady() + CONTROL_ENDING_PATIENCE;
    int joined;

    while ((joined = session_join(sandbox, variables, session, err)) == 0) {
        if (clock_steady() > deadline)
            return FAIL(err, "%s neither takes commands nor ends", sandbox->name);
        TRY(start_unless_running(call, sandbox, &creator, err));
    }
    TRY(joined);
    if (!sandbox->workspace)
        TRY(sandbox_reload(sandbox, err));
    if (!session->dir)
        session->dir = usual_dir(sandbox);
    return 0;
}

int stored_stop(const struct sandbox *sandbox, struct error *err)
{
    int64_t deadline = clock_steady() + CONTROL_ENDING_PATIENCE;

    while (sandbox_is_running(sandbox)) {
        AUTO_FD control = control_connect(sandbox, err);
        AUTO_MESSAGE reply = {0};

        if (control >= 0 && control_ask(control, MSG_STOP, MSG_ENDED, &reply, err) == 0)
            return 0;
        if (reply.type == MSG_FAILED)
            return -1;
        if (clock_steady() > deadline)
            return FAIL(err, "%s still runs: its supervisor does not answer", sandbox->name);
        usleep(2000);
    }
    return 0;
}

void stored_record(const struct sandbox *sandbox, json_t *fields, const char *format, ...)
{
    AUTO_FREE char *log = record_path(sandbox);
    AUTO_BUF text = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    json_object_set_new(fields, "text", json_report_text(buf_text(&text)));
    record_done(sandbox->state, log, fields);
}
