#include "sandbox/supervisor.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "base/dir.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/agent.h"
#include "sandbox/control.h"
#include "sandbox/homes.h"
#include "sandbox/memory.h"
#include "sandbox/record.h"
#include "sandbox/recording.h"
#include "sandbox/upkeep.h"
#include "sandbox/workdir.h"

/* A command that is over sooner than this never pays for a record of the whole workspace. */
#define CAPTURE_DELAY (100 * NS_PER_MS)

/* Between SIGTERM and SIGKILL at the time limit, and for init to kill the rest. */
#define GRACE NS_PER_SECOND

/* How much of a discarded sandbox is removed before its owner hears that it has ended. */
#define PROMPT_REMOVAL 64

/* For init's next step in moving a directory, and for all of a guest's, which go unseen. */
#define HOIST_PATIENCE (5 * NS_PER_SECOND)

#define HOME_PATHS_RECORDED 100

static uint64_t capture_base(void *context)
{
    const struct supervisor *supervisor = context;
    const struct capture *capture = &supervisor->task->capture;
    AUTO_FREE char *key = state_key(supervisor->sandbox->workspace);
    struct error ignored;
    AUTO_FD cache = state_subdir(supervisor->sandbox->state, STATE_SURVEYS, &ignored);

    if (nice(10) < 0)
        errno = 0;
    capture_all(capture, false, &ignored);
    if (!supervisor->task->temporary)
        upkeep_flush_base(supervisor->sandbox);
    return survey_renew(capture->workspace, cache, key);
}

static uint64_t count_disk(void *context)
{
    const struct sandbox *sandbox = ((const struct supervisor *)context)->sandbox;
    struct error ignored;

    /* A directory with mode 0 must not hide what is in it. */
    state_override_modes(sandbox->state, &ignored);
    return watchdog_count_disk(sandbox);
}

static uint64_t flush_layer(void *context)
{
    const struct supervisor *supervisor = context;

    return upkeep_flush(supervisor->sandbox, supervisor->flushed_to) == 0;
}

static void start_chore(struct supervisor *supervisor, size_t which, chore_work *work)
{
    const struct capture *capture = &supervisor->task->capture;
    const int keep[] = {supervisor->sandbox->dir, supervisor->sandbox->state->dir, capture->dir,
                        capture->workspace, supervisor->oversight.recorder.log.file};

    chore_start(&supervisor->chores[which], work, supervisor, keep, COUNT(keep));
}

static void finish_chore(struct supervisor *supervisor, size_t which)
{
    if (which == CHORE_SEARCH || which == CHORE_SHIP) {
        (which == CHORE_SEARCH ? oversight_finish_search : oversight_finish_shipping)(supervisor);
        return;
    }
    uint64_t answer = chore_finish(&supervisor->chores[which]);

    if (which == CHORE_CAPTURE)
        process_shed_memory();
    if (which == CHORE_DISK)
        watchdog_disk_counted(&supervisor->watchdog, answer);
    if (which == CHORE_CAPTURE && answer > 0 && answer != UINT64_MAX && !supervisor->sandbox->copy)
        strv_add(&supervisor->watchdog.notices,
                 "the workspace has new files of another owner or group; "
                 "they can be changed from the next run on");
}

/* A guest need not obey MSG_FREEZE. It must run, though, to answer a client that has frozen it. */
static void halt_guest(struct supervisor *supervisor, bool halt)
{
    for (size_t i = 1; i < supervisor->client_count; i++)
        halt &= supervisor->clients[i].freezes == 0;
    if (halt != supervisor->halted)
        supervisor_tell_init(supervisor, MSG_HALT, halt);
    supervisor->halted = halt;
}

static void follow_watchdog(struct supervisor *supervisor, int64_t now)
{
    struct watchdog *watchdog = &supervisor->watchdog;
    bool stop = (watchdog->throttled || supervisor->paused) && watchdog->status == 0;
    bool freeze = stop && (supervisor->paused || !supervisor_has_guest(supervisor));

    if (watchdog->wants_disk_count) {
        watchdog->wants_disk_count = false;
        start_chore(supervisor, CHORE_DISK, count_disk);
        if (supervisor->chores[CHORE_DISK].pid == 0)
            finish_chore(supervisor, CHORE_DISK);
    }
    /* Its clock is set before its processes go on. */
    if (!stop)
        halt_guest(supervisor, false);
    if (freeze != supervisor->frozen)
        supervisor_tell_init(supervisor, freeze ? MSG_FREEZE : MSG_THAW, 0);
    supervisor->frozen = freeze;
    halt_guest(supervisor, stop && supervisor_has_guest(supervisor));
    supervisor_show_pause(supervisor);
    if (watchdog->status == EXIT_TIME_LIMIT && supervisor->end_due == INT64_MAX) {
        supervisor_tell_init(supervisor, MSG_SIGNAL_ALL, SIGTERM);
        supervisor->end_due = now + GRACE;
    } else if (watchdog->status == EXIT_KILLED) {
        supervisor->end_due = 0;
    }
    supervisor_pass_notices(supervisor);
}

/* Does what has come due, and returns how many milliseconds it is until something else does. */
static int keep_time(struct supervisor *supervisor)
{
    int64_t now = clock_steady();
    int64_t next = lasting_work(supervisor, now);

    if (now >= supervisor->watchdog.next_look) {
        watchdog_look(&supervisor->watchdog, &supervisor->jail, false);
        if (supervisor->life.vacant && !supervisor_has_guest(supervisor))
            watchdog_sleep(&supervisor->watchdog);
        /* A process may have started since, or have had a timer wake it. */
        if (supervisor->frozen && !supervisor_has_guest(supervisor) &&
            (supervisor->watchdog.throttled || supervisor->paused))
            supervisor_tell_init(supervisor, MSG_SIGNAL_ALL, SIGSTOP);
    }
    int64_t overseen = oversight_work(supervisor, now);
    follow_watchdog(supervisor, now);
    if (now >= supervisor->capture_due) {
        supervisor->capture_due = INT64_MAX;
        start_chore(supervisor, CHORE_CAPTURE, capture_base);
    }
    if (now >= supervisor->flush_due) {
        int64_t wall = clock_wall();
        bool idle = supervisor->chores[CHORE_FLUSH].pid == 0;

        supervisor->flush_due = now + SUPERVISOR_FLUSH_PERIOD;
        start_chore(supervisor, CHORE_FLUSH, flush_layer);
        supervisor->flushed_to = idle ? wall : supervisor->flushed_to;
    }
    next = LESSER(next, overseen);
    next = LESSER(next, LESSER(supervisor->watchdog.next_look, supervisor->end_due));
    next = LESSER(next, LESSER(supervisor->capture_due, supervisor->flush_due));
    next = supervisor->oversight.begun ? LESSER(next, supervisor->oversight.flush_due) : next;
    return (int)LESSER(GREATER(next - now, 0) / NS_PER_MS + (next > now), INT_MAX);
}

static void serve(struct supervisor *supervisor)
{
    enum {
        INIT,
        TRAP,
        LISTENER,
        GATE,
        CHORES = GATE + GATE_WATCHED,
        CLIENTS = CHORES + CHORE_COUNT
    };
    struct pollfd watched[CLIENTS + SUPERVISOR_CLIENTS];

    while (!supervisor->init_lost && clock_steady() < supervisor->end_due) {
        int timeout = keep_time(supervisor);

        watched[INIT].fd = supervisor->jail.channel;
        watched[TRAP].fd = supervisor->jail.listener;
        watched[LISTENER].fd = supervisor->listener;
        gate_watch(&supervisor->gate, watched + GATE);
        for (size_t i = 0; i < CHORE_COUNT; i++)
            watched[CHORES + i].fd = supervisor->chores[i].answer;
        size_t clients = supervisor->client_count;
        for (size_t i = 0; i < clients; i++)
            watched[CLIENTS + i].fd = supervisor->clients[i].channel;
        for (size_t i = 0; i < CLIENTS + clients; i++)
            watched[i].events = POLLIN;
        if (poll(watched, CLIENTS + clients, timeout) <= 0)
            continue;

        if (watched[TRAP].revents & POLLIN)
            calls_serve_trap(supervisor);
        if (watched[INIT].revents)
            supervisor_serve_init(supervisor);
        gate_serve(&supervisor->gate, watched + GATE);
        for (size_t i = 0; i < CHORE_COUNT; i++)
            if (watched[CHORES + i].revents)
                finish_chore(supervisor, i);
        for (size_t i = 0; i < clients; i++)
            if (watched[CLIENTS + i].revents)
                supervisor_serve_client(supervisor, &supervisor->clients[i]);
        if (watched[LISTENER].revents && supervisor->end_due > 0)
            supervisor_add_client(supervisor, control_accept(supervisor->listener));
    }
}

/* Returns when no process is left but init. Asking init is quicker than tearing the jail down. */
static void clear_jail(struct supervisor *supervisor)
{
    AUTO_MESSAGE answer = {0};
    struct error ignored;

    if (supervisor->emptied && supervisor->renames.count == 0)
        return;
    /* A directory that is half moved must be put together again first. */
    int64_t due = supervisor_has_guest(supervisor) ? clock_steady() + HOIST_PATIENCE : INT64_MAX;
    while (supervisor->renames.count > 0 && !supervisor->init_lost &&
           supervisor->watchdog.status == 0 && clock_steady() < due) {
        struct pollfd watched[] = {{supervisor->jail.channel, POLLIN, 0},
                                   {supervisor->jail.listener, POLLIN, 0}};

        if (poll(watched, COUNT(watched), HOIST_PATIENCE / NS_PER_MS) <= 0)
            break;
        while (supervisor->renames.count > 1)
            strv_free(&supervisor->renames.items[--supervisor->renames.count].dirs);
        (watched[0].revents ? supervisor_serve_init : calls_serve_trap)(supervisor);
    }
    supervisor_tell_init(supervisor, MSG_CLEAR, 0);
    if (supervisor->init_lost || supervisor->watchdog.status == EXIT_KILLED ||
        supervisor->task->layout->plan.observation == OBSERVE_ALL ||
        control_await(supervisor->jail.channel, MSG_CLEARED, GRACE / NS_PER_SECOND, &answer,
                      &ignored) < 0)
        jail_end(&supervisor->jail);
}

/* Returns how many files that agents obey it has changed there, or UINT64_MAX if that failed. */
static uint64_t publish_home(void *context)
{
    const struct layout *layout = ((const struct supervisor *)context)->task->layout;
    const struct sandbox *sandbox = layout->sandbox;
    uint64_t count = 0;
    AUTO_FREE char *log = record_path(sandbox);
    AUTO_DIFFERENCE changed = {0};
    AUTO_STRV paths = {0};
    struct error err;

    state_override_modes(sandbox->state, &err);
    agent_tidy_home(layout);
    bool failed =
        homes_find_changes(sandbox, &changed, &err) < 0 || homes_publish(sandbox, &err) < 0;
    FOR_EACH (change, &changed.changes) {
        if (!agent_rewrites(layout, change->path) && count++ < HOME_PATHS_RECORDED)
            strv_add(&paths, change->path);
    }
    AUTO_FREE char *listed = strv_join(&paths, ", ");
    AUTO_FREE char *text =
        failed ? text_copy(err.text) : text_format("%s: %s", sandbox->home, listed);
    if (failed || paths.count > 0)
        record_event(sandbox->state, log,
                     json_pack("{sssssoso}", "event", "home", "name", sandbox->home, "protected",
                               json_report_list(&paths), "text", json_report_text(text)),
                     false, &err);
    return failed ? UINT64_MAX : count;
}

static void keep_home(struct supervisor *supervisor)
{
    const struct sandbox *sandbox = supervisor->sandbox;

    if (!sandbox->home || !supervisor->oversight.begun ||
        recording_replays(supervisor->task->uplink->recording))
        return;
    supervisor->home_matters = true;
    if (sandbox->origin)
        return;
    oversight_commit(supervisor, false, &(struct error){0});
    start_chore(supervisor, CHORE_FLUSH, publish_home);
    uint64_t count = chore_finish(&supervisor->chores[CHORE_FLUSH]);
    supervisor->home_matters = count > 0;
    if (count == UINT64_MAX)
        strv_printf(&supervisor->watchdog.notices,
                    "the home %s did not get this run's changes; `berm log %s` says why",
                    sandbox->home, sandbox->name);
    else if (count > 0)
        strv_printf(
            &supervisor->watchdog.notices,
            "%s changed instructions, hooks or settings in its home; see: berm home diff %s",
            sandbox->name, sandbox->home);
}

static void last_look(struct supervisor *supervisor, struct strv *blocked)
{
    struct watchdog *watchdog = &supervisor->watchdog;

    for (size_t i = 0; i < CHORE_COUNT; i++)
        chore_cancel(&supervisor->chores[i]);
    if (watchdog->status == 0)
        watchdog_look(watchdog, &supervisor->jail, true);
    if (supervisor->init_lost && watchdog->status == 0) {
        strv_add(&watchdog->notices,
                 supervisor->last_words
                     ? supervisor->last_words
                     : "the sandbox was killed from outside, or its init failed");
        watchdog->status = EXIT_KILLED;
    }
    approvals_withdraw_all(supervisor, false);
    clear_jail(supervisor);
    gate_close(&supervisor->gate);
    stewards_stop(supervisor->task->stewards, supervisor->sandbox);
    if (watchdog->wants_disk_count) {
        start_chore(supervisor, CHORE_DISK, count_disk);
        finish_chore(supervisor, CHORE_DISK);
    }
    keep_home(supervisor);
    supervisor_pass_notices(supervisor);
    oversight_end(supervisor, blocked);
    supervisor->oversight.ended = true;
    supervisor_pass_notices(supervisor);
}

static void finish(struct supervisor *supervisor)
{
    struct sandbox *sandbox = supervisor->sandbox;
    AUTO_MESSAGE ended = {.type = MSG_ENDED};
    AUTO_STRV blocked = {0};
    struct error ignored;

    fd_close(&supervisor->listener);
    last_look(supervisor, &blocked);
    bool untouched = !sandbox->copy && !supervisor->task->keep_base &&
                     sandbox_is_untouched(sandbox, LAYER_WORKSPACE) &&
                     sandbox_is_untouched(sandbox, LAYER_GIT) && !supervisor->home_matters &&
                     !sandbox_keeps_more(sandbox) && offshoots_are_unchanged(sandbox);
    bool wanted =
        !supervisor->task->temporary || supervisor->killed || sandbox_has_snapshots(sandbox);
    bool kept = (wanted && !untouched) || sandbox_retire(sandbox, &ignored) < 0;
    bool erased = !kept && !untouched && sandbox_erase(sandbox, PROMPT_REMOVAL) == 0;
    sandbox_unlock(sandbox, LOCK_PAUSED);
    sandbox_unlock(sandbox, LOCK_RUNNING);
    message_put_number(&ended, (uint64_t)supervisor->watchdog.status);
    message_put_number(&ended, kept);
    message_put_words(&ended, strv_words(&blocked));
    for (size_t i = 0; i < supervisor->client_count; i++)
        if (supervisor->clients[i].channel >= 0)
            message_send(supervisor->clients[i].channel, &ended, &ignored);

    /* Nobody waits for the rest. Unmounting can take long after a large `git status`. */
    jail_end(&supervisor->jail);
    watchdog_free(&supervisor->watchdog);
    if (kept) {
        dir_remove(sandbox->dir, UPLINK_DIR);
        memory_tidy(sandbox);
    }
    sandbox_unlock(sandbox, LOCK_MOUNTED);
    oversight_close(supervisor);
    if (!kept && !erased)
        sandbox_erase(sandbox, SIZE_MAX);
    if (!kept && (sandbox->origin || supervisor->task->stewards->count > 0))
        layers_collect_if_free(sandbox->state);
    if (kept && supervisor->clients[0].channel < 0)
        upkeep_flush_finally(sandbox);
    uplink_restock(supervisor->task->uplink, sandbox->state);
    upkeep_collect_when_due(sandbox->state);
}

static int do_without_traps(struct supervisor *supervisor, struct error *err)
{
    const struct policy *policy = supervisor->watchdog.policy;
    bool level_named = !text_starts(policy->settings[KEY_LEVEL].origin, "profile ");

    if (level_named || policy_list(policy, KEY_COMMANDS_ASK)->count +
                               policy_list(policy, KEY_COMMANDS_DENY)->count >
                           0)
        return FAIL(err, "%s needs the seccomp listener, and an outer sandbox has that",
                    level_named ? "audit.level" : "commands");
    strv_add(&supervisor->watchdog.notices,
             "an outer sandbox has the seccomp listener, so no command is recorded, and renaming "
             "a directory of the workspace can fail with EXDEV");
    return 0;
}

static int start(struct supervisor *supervisor, struct error *err)
{
    const struct supervision *task = supervisor->task;
    struct jail_cgroup join = {.unified = -1};

    TRY(stewards_start(task->stewards, supervisor->sandbox, err));
    TRY(watchdog_prepare(&supervisor->watchdog, &task->layout->plan, err));
    int result = watchdog_cgroup(&supervisor->watchdog, &join, err);
    if (result == 0)
        result = task->tier->start(&task->terms, &join, &supervisor->jail, err);
    for (size_t i = 0; i < join.tasks_count; i++)
        fd_close(&join.tasks[i]);
    TRY(result);
    /* Not sooner: the jail's first process would inherit this, and could not map its ids. */
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 ||
        message_set_patience(supervisor->jail.channel, SUPERVISOR_PATIENCE) < 0)
        return FAIL_ERRNO(err, "the supervisor cannot protect itself");
    supervisor->witness =
        (struct witness){&task->layout->plan, supervisor->jail.root, supervisor->jail.pid};
    workdir_make(supervisor->sandbox->state, task->layout->image, supervisor->jail.root);
    TRY(stewards_open(task->stewards, supervisor->jail.resolver, err));
    TRY(gate_open(&supervisor->gate, fd_take(&supervisor->jail.resolver), err));
    if (supervisor->jail.listener < 0 && !task->keep_base && !supervisor_has_guest(supervisor))
        TRY(do_without_traps(supervisor, err));
    TRY(message_send_number(supervisor->clients[0].channel, MSG_READY, 0, 0, err));
    if (task->lasting) {
        supervisor->clients[supervisor->client_count++] = supervisor->clients[0];
        supervisor->clients[0] = (struct client){.channel = -1};
    }
    supervisor->life = (struct life){.vacant = task->lasting, .used = clock_steady()};
    /* Processes may have come with the guest's memory, and init says when none is left. */
    if (supervisor_has_guest(supervisor) && task->terms.saved) {
        lasting_wake(supervisor, ++supervisor->last_id);
        TRY(message_send_number(supervisor->jail.channel, MSG_DISOWN, supervisor->last_id, 0, err));
    }
    return 0;
}

void supervisor_run(const struct supervision *supervision, int owner)
{
    struct sandbox *sandbox = supervision->layout->sandbox;
    struct supervisor supervisor = {
        .task = supervision,
        .sandbox = sandbox,
        .jail = JAIL_INIT,
        .watchdog = {.policy = &supervision->layout->project->policy,
                     .tier = supervision->tier,
                     .sandbox = sandbox,
                     .cgroup = CGROUP_INIT},
        .gate = {supervision->uplink, &supervisor.watchdog.notices, .channel = -1},
        .listener = supervision->listener,
        .chores = {CHORE_INIT, CHORE_INIT, CHORE_INIT, CHORE_INIT, CHORE_INIT},
        .oversight = OVERSIGHT_INIT,
        .end_due = INT64_MAX,
    };
    AUTO_MESSAGE failure = {.type = MSG_FAILED};
    struct error err;

    for (size_t i = 0; i < SUPERVISOR_CLIENTS; i++)
        supervisor.clients[i].channel = -1;
    supervisor.clients[0] = (struct client){owner, ++supervisor.last_id};
    supervisor.client_count = 1;
    message_set_patience(owner, SUPERVISOR_PATIENCE);
    if (start(&supervisor, &err) < 0) {
        jail_end(&supervisor.jail);
        stewards_stop(supervision->stewards, sandbox);
        watchdog_free(&supervisor.watchdog);
        message_put_error(&failure, &err);
        message_put_number(&failure, supervisor.jail.branch_failed);
        message_send(owner, &failure, &err);
        return;
    }
    watchdog_start(&supervisor.watchdog);
    supervisor.capture_due =
        supervision->keep_base ? INT64_MAX : supervisor.watchdog.started + CAPTURE_DELAY;
    supervisor.flush_due =
        supervision->temporary ? INT64_MAX : supervisor.watchdog.started + SUPERVISOR_FLUSH_PERIOD;
    serve(&supervisor);
    finish(&supervisor);
}
