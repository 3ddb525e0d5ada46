#include "sandbox/launch.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/dir.h"
#include "base/doubt.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "sandbox/control.h"
#include "sandbox/copy.h"
#include "sandbox/doorman.h"
#include "sandbox/environment.h"
#include "sandbox/memory.h"
#include "sandbox/outfit.h"
#include "sandbox/record.h"
#include "sandbox/sqlite_files.h"
#include "sandbox/supervisor.h"
#include "sandbox/upkeep.h"

/* What one launch works with. */
struct launcher {
    const struct launch *launch;
    struct sandbox *sandbox;
    struct repo repo;
    struct survey survey;
    struct uplink uplink;
    struct image image;
    struct stewards stewards;
    struct layout layout;
    struct supervision task;
    int doorman;
    char *base_path;
    bool branch_failed;
    bool recorded; /* the log has the start of this run */
};

static void launcher_free(struct launcher *launcher)
{
    layout_free(&launcher->layout);
    uplink_free(&launcher->uplink);
    image_free(&launcher->image);
    stewards_free(&launcher->stewards);
    survey_free(&launcher->survey);
    repo_free(&launcher->repo);
    fd_close(&launcher->task.capture.workspace);
    fd_close(&launcher->task.capture.dir);
    fd_close(&launcher->task.listener);
    fd_close(&launcher->doorman);
    free(launcher->base_path);
    free(launcher->task.terms.saving);
    free(launcher->task.terms.saved);
}

static int take_locks(struct sandbox *sandbox, struct error *err)
{
    if (sandbox_lock(sandbox, LOCK_RUNNING, false) < 0)
        return errno == EAGAIN ? FAIL(err, "%s is running already", sandbox->name)
                               : FAIL_ERRNO(err, "cannot lock %s", sandbox->name);
    return sandbox_lock(sandbox, LOCK_MOUNTED, true) < 0
               ? FAIL_ERRNO(err, "cannot lock %s", sandbox->name)
               : 0;
}

static int look_at_workspace(struct launcher *launcher, struct error *err)
{
    struct sandbox *sandbox = launcher->sandbox;
    AUTO_FREE char *key = state_key(sandbox->workspace);
    AUTO_FD cache = state_subdir(sandbox->state, STATE_SURVEYS, err);

    TRY(cache);
    if (text_equal(sandbox->workspace, "/")) {
        error_set(err, 0, "/ cannot be a workspace: no overlay can cover the mounts below it");
        return HINT(err,
                    "choose the directory that is to change, and add --read / to show the rest");
    }
    launcher->task.capture.workspace = dir_open(sandbox->workspace);
    if (launcher->task.capture.workspace < 0)
        return FAIL_ERRNO(err, "cannot open the workspace %s", sandbox->workspace);
    if (!repo_open(sandbox->workspace, &launcher->repo))
        say(".git points to a repository that does not point back here, so it is not shown");
    if (launcher->launch->fresh && repo_is_outside(&launcher->repo))
        sandbox->git_dir = text_copy(launcher->repo.common_dir);
    return survey_get(launcher->task.capture.workspace, cache, key, &launcher->survey, err);
}

static int make_dirs(struct launcher *launcher, struct error *err)
{
    const struct sandbox *sandbox = launcher->sandbox;
    bool strict = policy_number(&launcher->launch->project->policy, KEY_PROFILE) == PROFILE_STRICT;
    AUTO_FD layer = dir_make(sandbox->dir, SANDBOX_LAYER, 0700);

    if (layer < 0 || (strict && !sandbox_is_kept(sandbox) && dir_remove(layer, LAYER_HOME) < 0) ||
        (launcher->task.capture.dir = dir_make(sandbox->dir, SANDBOX_BASE, 0700)) < 0)
        return FAIL_ERRNO(err, "cannot set up %s", sandbox->path);
    return 0;
}

static void start_base(struct launcher *launcher)
{
    struct sandbox *sandbox = launcher->sandbox;
    struct capture *capture = &launcher->task.capture;
    const struct launch *launch = launcher->launch;

    if (launch->fresh)
        repo_head(&launcher->repo, &sandbox->head, &sandbox->branch);
    /* A private copy shows nothing newer than itself, so its base stays where it is. */
    if (launch->fresh || (!launch->keep_base && !sandbox->copy))
        sandbox->since = clock_wall();
    launcher->base_path = path_join(sandbox->path, SANDBOX_BASE);
    capture->repo = &launcher->repo;
    capture->dir_path = launcher->base_path;
    capture->since = sandbox->since;
    capture->hidden = &sandbox->secrecy.hidden;
}

/* Files that an earlier run could see are in its copy for good. */
static int check_still_hidden(const struct launcher *launcher, const struct secrecy *before,
                              struct error *err)
{
    const struct sandbox *sandbox = launcher->sandbox;
    AUTO_STACK layers = {0};

    TRY(sandbox_open_stack(sandbox, LAYER_WORKSPACE, &layers, err));
    STRV_EACH (path, &sandbox->secrecy.hidden) {
        if (secrecy_covers(before, path, false) || !stack_touches(&layers, path))
            continue;
        error_set(err, 0, "cannot hide %s now: %s already has a copy of it", path, sandbox->name);
        return HINT(err, "its changes can still be reviewed and applied: berm diff %s",
                    sandbox->name);
    }
    return 0;
}

static int prepare(struct launcher *launcher, const char *copy_reason, struct error *err)
{
    const struct launch *launch = launcher->launch;
    struct sandbox *sandbox = launcher->sandbox;
    AUTO_STRV hidden = {0};
    AUTO_STRV patterns = {0};
    AUTO_STRV revealed = {0};

    strv_add_words(&hidden, strv_words(&sandbox->secrecy.hidden));
    strv_add_words(&patterns, strv_words(&sandbox->secrecy.patterns));
    strv_add_words(&revealed, strv_words(&sandbox->secrecy.revealed));
    sandbox->copy |= copy_reason != NULL;
    layout_free(&launcher->layout);
    launcher->layout = (struct layout){.sandbox = sandbox,
                                       .project = launch->project,
                                       .tier = launcher->task.tier,
                                       .repo = &launcher->repo,
                                       .survey = &launcher->survey,
                                       .uplink = launch->keep_base ? NULL : &launcher->uplink,
                                       .image = launcher->image.layer ? &launcher->image : NULL,
                                       .stewards = &launcher->stewards,
                                       .workspace = launcher->task.capture.workspace};
    TRY(layout_make(&launcher->layout, err));
    if (launcher->task.tier->prepare)
        TRY(launcher->task.tier->prepare(&launcher->task.terms, err));
    if (!launch->keep_base && !launcher->task.terms.saving)
        TRY(memory_offer(sandbox, launcher->task.tier, launch->lasting, &launcher->task.terms,
                         err));
    if (!launch->fresh)
        TRY(check_still_hidden(launcher, &(struct secrecy){hidden, patterns, revealed}, err));
    if (copy_reason) {
        say("%s, so the sandbox gets a private copy of the workspace, which is slower",
            copy_reason);
        sqlite_files_unbranch(sandbox);
        TRY(copy_workspace(&launcher->layout, err));
    }
    TRY(sqlite_files_branch(&launcher->layout, launch->fresh, err));
    strv_merge(&sandbox->protect, policy_list(&launch->project->policy, KEY_PROTECT));
    return 0;
}

static int save_start(const struct launcher *launcher, struct error *err)
{
    struct sandbox *sandbox = launcher->sandbox;

    if (launcher->launch->keep_base)
        return 0;
    sandbox->started = clock_wall();
    sandbox->standing = STANDING_UNSETTLED;
    sandbox->exit_status = -1;
    sandbox->strict =
        policy_number(&launcher->launch->project->policy, KEY_PROFILE) == PROFILE_STRICT;
    text_replace(&sandbox->tier, tier_name(launcher->task.tier));
    free(sandbox->boot);
    sandbox->boot = upkeep_boot_id();
    return sandbox_save(sandbox, false, err);
}

/* These need no jail, so they are done while the supervisor builds it. */
static int work_meanwhile(struct launcher *launcher, struct error *err)
{
    const struct launch *launch = launcher->launch;
    const struct capture *capture = &launcher->task.capture;

    TRY(control_listen(launcher->sandbox, launcher->task.listener, err));
    TRY(save_start(launcher, err));
    if (!launch->keep_base && !launcher->recorded)
        TRY(record_start(launcher->sandbox, &launch->project->policy, launch->dir,
                         &launcher->uplink.setup.values, err));
    launcher->recorded = !launch->keep_base;
    outfit_write_git_settings(&launcher->layout);
    if (launch->keep_base || file_exists(capture->dir, BASE_MANIFEST))
        return 0;
    if (launch->temporary || launcher->survey.sources > CAPTURE_SMALL_ENTRIES ||
        !capture_small(capture))
        capture_index(capture, !launch->temporary);
    return 0;
}

static int fork_supervisor(struct launcher *launcher, struct session *session, struct error *err)
{
    const struct sandbox *sandbox = launcher->sandbox;
    const struct supervision *task = &launcher->task;
    int ends[2];

    fd_close(&launcher->task.listener);
    launcher->task.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (task->listener < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_ERRNO(err, "cannot start the supervisor");
    fflush(NULL);
    session->supervisor = process_fork_abreast();
    if (session->supervisor == 0) {
        const int keep[] = {ends[1],
                            sandbox->dir,
                            sandbox->lock,
                            sandbox->state->dir,
                            task->listener,
                            launcher->doorman,
                            task->capture.dir,
                            task->capture.workspace,
                            task->uplink->keeper,
                            task->uplink->setup.agent,
                            task->uplink->setup.authority,
                            task->uplink->setup.tape.cassette,
                            task->uplink->setup.tape.notes};

        setsid();
        prctl(PR_SET_NAME, "berm-supervisor", 0, 0, 0);
        process_silence();
        signal(SIGPIPE, SIG_IGN);
        signal(SIGXFSZ, SIG_IGN);
        fd_close_others(keep, COUNT(keep));
        supervisor_run(task, ends[1]);
        _exit(0);
    }
    close(ends[1]);
    session->control = ends[0];
    return session->supervisor < 0 ? FAIL_ERRNO(err, "cannot start the supervisor") : 0;
}

static void describe_session(struct launcher *launcher, struct session *session)
{
    const struct launch *launch = launcher->launch;

    session->guest = launch->lasting;
    launcher->task.env = &session->env;
    if (launch->keep_base)
        return;
    text_replace(&session->dir, launcher->image.dir ? launcher->image.dir : launch->dir);
    environment_make(&launcher->layout, session->dir, &session->env);
    stewards_adjust_environment(&launcher->stewards, &launch->project->policy, &session->env);
    uplink_adjust_environment(&launcher->uplink, &launch->project->policy, &session->env);
}

static int attempt(struct launcher *launcher, const char *copy_reason, struct session *session,
                   struct error *err)
{
    AUTO_MESSAGE answer = {0};

    TRY(prepare(launcher, copy_reason, err));
    describe_session(launcher, session);
    TRY(doubt_check(err));
    TRY(fork_supervisor(launcher, session, err));
    if (work_meanwhile(launcher, err) == 0 &&
        control_await(session->control, MSG_READY, 0, &answer, err) == 0)
        return 0;
    launcher->branch_failed = answer.type == MSG_FAILED && message_number(&answer);
    fd_close(&session->control);
    process_wait(session->supervisor);
    return -1;
}

static int start(struct launcher *launcher, struct session *session, struct error *err)
{
    const struct launch *launch = launcher->launch;
    struct sandbox *sandbox = launcher->sandbox;

    launcher->task.tier = &process_tier;
    if (!launch->keep_base || (launch->runs_git && tier_names_guest(sandbox->tier)))
        TRY(tier_select(sandbox->state->path, &launch->project->policy, sandbox->tier,
                        &launcher->task.tier, err));
    launcher->task.terms = (struct tier_launch){&launch->project->policy, &launcher->layout.plan,
                                                sandbox->state->path, sandbox->workspace};
    launcher->task.terms.script = &launcher->layout.script;
    TRY(take_locks(sandbox, err));
    TRY(look_at_workspace(launcher, err));
    TRY(make_dirs(launcher, err));
    /* berm's own work needs the host's git, and not an image's. */
    if (!launch->keep_base) {
        TRY(outfit_choose(sandbox, &launch->project->policy, launch->fresh, err));
        if (sandbox->image)
            TRY(outfit_read_image(sandbox, &launcher->image, err));
        TRY(stewards_prepare(&launcher->stewards, sandbox, &launch->project->policy, err));
        TRY(uplink_prepare(&launcher->uplink, sandbox, launch->project, &launcher->repo, err));
        TRY(doorman_start(sandbox, &launch->project->policy, &launcher->doorman, err));
    }
    start_base(launcher);
    const char *copy_reason =
        !launch->fresh                    ? NULL
        : launcher->survey.mostly_foreign ? "many files are of another owner or group"
        : launcher->image.ids.tenant && !dir_is_empty(launcher->task.capture.workspace, "")
            ? "a tenant cannot write to your files"
            : copy_needed_for_state(sandbox->state);
    if (attempt(launcher, copy_reason, session, err) < 0) {
        struct error cause = *err;

        if (!launcher->branch_failed || !launch->fresh)
            return -1;
        TRY(attempt(launcher, cause.text, session, err));
    }
    if (launch->keep_base)
        return 0;
    STRV_EACH (warning, &launcher->layout.warnings)
        say("%s", warning);
    return 0;
}

int launch_start(const struct launch *launch, struct session *session, struct error *err)
{
    struct sandbox *sandbox = launch->sandbox;
    AUTO(launcher_free)
    struct launcher launcher = {
        .launch = launch, .sandbox = sandbox, .uplink = UPLINK_INIT, .doorman = -1};
    struct error ignored;

    launcher.uplink.recording = launch->recording;
    launcher.task = (struct supervision){.layout = &launcher.layout,
                                         .uplink = &launcher.uplink,
                                         .stewards = &launcher.stewards,
                                         .capture = {.workspace = -1, .dir = -1},
                                         .listener = -1,
                                         .temporary = launch->temporary,
                                         .lasting = launch->lasting,
                                         .keep_base = launch->keep_base};
    /* The supervisor gets locks of its own, so that they go when it dies, whoever else lives. */
    AUTO_FD review_lock = fd_take(&sandbox->lock);
    int result = start(&launcher, session, err);
    AUTO_FREE char *log = result < 0 && launcher.recorded ? record_path(sandbox) : NULL;
    if (log)
        record_done(sandbox->state, log,
                    json_pack("{sssiso}", "event", "end", "status", 125, "text",
                              json_report_text(err->text)));
    fd_close(&sandbox->lock);
    sandbox->lock = fd_take(&review_lock);
    if (result < 0 && launch->fresh && sandbox_retire(sandbox, &ignored) == 0)
        sandbox_erase(sandbox, SIZE_MAX);
    return result;
}
