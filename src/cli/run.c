#include "cli/run.h"

#include <signal.h>

#include "base/file.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "cli/stored.h"
#include "sandbox/attach.h"
#include "sandbox/manifest.h"
#include "sandbox/outfit.h"
#include "sandbox/recording.h"
#include "sandbox/screening.h"

int run_find_earlier(struct invocation *call, struct sandbox *sandbox, struct error *err)
{
    const char *name = cli_value(call, "name");
    bool carry_on = cli_has(call, "continue");
    AUTO_SANDBOXES all = {0};
    AUTO_STRV pending = {0};

    if (name && sandbox_open(&call->state, name, sandbox, err) == 0)
        return 0;
    if (name && (err->code != ENOENT || carry_on))
        return err->code == ENOENT ? FAIL(err, "there is no sandbox named %s to continue", name)
                                   : -1;
    /* A replay starts from the beginning, so what a crashed run left is of no use to it. */
    if ((cli_has(call, "quiet") || cli_has(call, "replay")) && !carry_on)
        return 0;
    TRY(sandboxes_list(&call->state, call->project.workspace, &all, err));
    FOR_EACH (listed, &all)
        if (sandbox_is_pending(listed) && !sandbox_is_running(listed) && !listed->lasting)
            strv_add(&pending, listed->name);
    if (carry_on && all.count == 0)
        return FAIL(err, "there is no sandbox of %s to continue", call->project.workspace);
    if (carry_on)
        return sandbox_open(&call->state, pending.count ? pending.items[0] : all.items[0].name,
                            sandbox, err);
    if (pending.count == 1)
        say("%s is pending here, and this run will not see it; --continue carries it on",
            pending.items[0]);
    else if (pending.count > 1)
        say("%s and %zu more are pending here, and this run will not see them; see `berm ls`",
            pending.items[0], pending.count - 1);
    return 0;
}

static int prepare_to_continue(struct invocation *call, struct sandbox *sandbox, struct error *err)
{
    TRY(sandbox_reload(sandbox, err));
    if (!text_equal(sandbox->workspace, call->project.workspace))
        return FAIL(err, "%s belongs to the workspace %s", sandbox->name, sandbox->workspace);
    if (sandbox_is_running(sandbox)) {
        error_set(err, 0, "%s is running already", sandbox->name);
        return HINT(err, "to run a command in it: berm exec %s -- CMD", sandbox->name);
    }
    return stored_prepare_to_continue(call, sandbox, err);
}

/* With none given, that is the one which the image names. */
static int choose_command(struct invocation *call, const struct sandbox *sandbox, struct error *err)
{
    const char *name = policy_word(&call->project.policy, KEY_IMAGE);
    AUTO_IMAGE image = {0};

    if (call->rest.count == 0 && (sandbox->image || name))
        TRY(sandbox->image ? outfit_read_image(sandbox, &image, err)
                           : image_find(&call->state, name, &image, err));
    strv_add_words(&call->rest, strv_words(&image.entrypoint));
    strv_add_words(&call->rest, strv_words(&image.command));
    if (call->rest.count > 0)
        return 0;
    error_set(err, 0, "run needs a command");
    return cli_usage_error(call, err);
}

static int open_earlier(struct invocation *call, const struct attempt *attempt,
                        struct sandbox *sandbox, struct error *err)
{
    if (attempt)
        return sandbox_open(&call->state, attempt->name, sandbox, err) < 0 && err->code != ENOENT
                   ? -1
                   : 0;
    TRY(run_find_earlier(call, sandbox, err));
    if (sandbox->dir >= 0 && cli_has(call, "rm")) {
        error_set(err, 0, "--rm would also throw away what %s has from earlier runs",
                  sandbox->name);
        return HINT(err, "if you mean that, run `berm discard %s` afterwards", sandbox->name);
    }
    TRY(sandbox->lasting ? stored_adopt_policy(call, sandbox, err)
                         : cli_load_policy(call, sandbox->strict, err));
    project_report_policy(&call->project);
    return 0;
}

static int choose_recording(struct invocation *call, struct recording *recording, struct error *err)
{
    static const struct {
        const char *flag, *other;
        bool needs;
    } pairs[] = {{"record", "replay"},       {"record", "parallel"},
                 {"resume", "parallel"},     {"resume", "replay", true},
                 {"resend", "resume", true}, {"accept-edits", "replay", true}};

    for (size_t i = 0; i < COUNT(pairs); i++) {
        if (!cli_has(call, pairs[i].flag) || cli_has(call, pairs[i].other) == pairs[i].needs)
            continue;
        error_set(err, 0, "--%s %s --%s", pairs[i].flag,
                  pairs[i].needs ? "needs" : "cannot go with", pairs[i].other);
        return cli_usage_error(call, err);
    }
    recording->name = cli_value(call, cli_has(call, "record") ? "record" : "replay");
    recording->tape.mode = cli_has(call, "record")   ? TAPE_RECORD
                           : cli_has(call, "resume") ? TAPE_RESUME
                           : cli_has(call, "replay") ? TAPE_REPLAY
                                                     : TAPE_OFF;
    recording->tape.resends = cli_has(call, "resend");
    recording->tape.edited = cli_has(call, "accept-edits");
    return 0;
}

/* A replay's preset depends on its cassette, and where one may be written depends on the policy. */
static int open_all(struct invocation *call, const struct attempt *attempt, struct sandbox *sandbox,
                    struct recording *recording, struct error *err)
{
    bool replays = recording_replays(recording);

    if (replays) {
        TRY(recording_open(recording, &call->state, &call->project, err));
        call->project.recorded_keys = recording_keys(recording);
    }
    TRY(open_earlier(call, attempt, sandbox, err));
    TRY(choose_command(call, sandbox, err));
    return replays ? 0 : recording_open(recording, &call->state, &call->project, err);
}

static int start(struct invocation *call, const struct attempt *attempt, struct sandbox *sandbox,
                 struct recording *recording, struct session *session, struct error *err)
{
    struct project *project = &call->project;
    const char *name = attempt ? attempt->name : cli_value(call, "name");

    TRY(open_all(call, attempt, sandbox, recording, err));
    bool fresh = sandbox->dir < 0;
    const char *dir =
        path_below(project->cwd, project->workspace) ? project->cwd : project->workspace;
    if (screening_check_start(&call->state, project, dir, &call->rest, &call->details, err) < 0) {
        if (!fresh)
            screening_record(sandbox, err);
        return -1;
    }
    TRY(fresh ? sandbox_create(&call->state, name, project->workspace, sandbox, err)
              : prepare_to_continue(call, sandbox, err));
    if (fresh)
        TRY(recording_attach_home(recording, sandbox, &project->policy, err));
    if (attempt)
        text_replace(&sandbox->origin, attempt->origin);
    if (!sandbox->lasting && !(attempt && attempt->inherits))
        TRY(stored_remember(call, sandbox, err));
    strv_free(&sandbox->command);
    strv_add_words(&sandbox->command, strv_words(&call->rest));
    struct launch launch = {.sandbox = sandbox,
                            .project = project,
                            .dir = dir,
                            .fresh = fresh,
                            .temporary = cli_has(call, "rm") && !recording->tape.mode,
                            .recording = recording};
    TRY(launch_start(&launch, session, err));
    fd_close(&sandbox->lock);
    if (attempt)
        strv_printf(&session->env, "BERM_ATTEMPT=%u", attempt->number);
    return recording_start(recording, &launch, session, err);
}

static int report(struct invocation *call, const struct sandbox *sandbox, struct error *err)
{
    AUTO_STRV args = {0};
    bool apply = cli_has(call, "apply") && call->status == 0;

    strv_add_words(&args, WORDS("after-run", sandbox->name));
    strv_printf(&args, "--status=%d", call->status);
    if (cli_has(call, "quiet") || cli_has(call, "parallel"))
        strv_add(&args, "--quiet");
    if (apply)
        strv_add(&args, "--apply");
    else if (cli_has(call, "apply"))
        say("nothing was applied, because the command exited with %d", call->status);
    int status = cli_run_helper(strv_words(&args), err);
    if (apply && status != 0)
        call->status = EXIT_REFUSED;
    return status < 0 ? -1 : 0;
}

int run_once(struct invocation *call, const struct attempt *attempt, struct error *err)
{
    AUTO_RECORDING recording = RECORDING_INIT;
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_SESSION session = SESSION_INIT;
    const struct project *project = &call->project;

    TRY(choose_recording(call, &recording, err));
    TRY(start(call, attempt, &sandbox, &recording, &session, err));
    if (attach_run(&session,
                   &(struct attachment){strv_words(&call->rest), &session.env, session.dir, false},
                   &call->status, err) < 0) {
        call->status = 128 + SIGKILL;
        return HINT(err, "its changes are kept: berm diff %s", sandbox.name);
    }
    if (call->status == 128 + SIGXFSZ && project->policy.chosen[KEY_DISK])
        say("a file grew past the disk limit (limits.disk)");
    if (!cli_has(call, "quiet"))
        session_say_blocked(&session);
    TRY(recording_finish(&recording, &sandbox, project, &session, cli_has(call, "quiet"),
                         &call->status, err));
    if (recording.tape.mode && cli_has(call, "rm"))
        TRY(outcome_discard(&sandbox, &session, err));
    if (session.kept)
        TRY(report(call, &sandbox, err));
    else if (!cli_has(call, "quiet") && !cli_has(call, "rm") && isatty(STDERR_FILENO))
        say("nothing changed");
    if (!attempt)
        session_pass_interrupt(&session);
    return 0;
}

int run_command(struct invocation *call, struct error *err)
{
    if (cli_has(call, "rm") && cli_has(call, "apply")) {
        error_set(err, 0, "--rm and --apply exclude each other");
        return cli_usage_error(call, err);
    }
    TRY(choose_recording(call, &(struct recording)RECORDING_INIT, err));
    TRY(cli_open(call, err));
    TRY(project_check_workspace(&call->project, &call->state, cli_has(call, "workspace"), err));
    TRY(cli_recover(call, err));
    return cli_has(call, "parallel") ? run_in_parallel(call, err) : run_once(call, NULL, err);
}
