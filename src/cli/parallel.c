/* `run --parallel`: a whole run in each of several children, whose lines are told apart by name. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/file.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/run.h"
#include "cli/stored.h"
#include "sandbox/recording.h"
#include "sandbox/snapshots.h"

#define ATTEMPTS_MAX 64
#define LINE_MAX_KEPT (64 * KIB)

struct child {
    const char *name;
    pid_t pid;
    int streams[2]; /* its output and its errors */
    struct buf lines[2];
};

struct forking {
    struct sandbox *sandbox;
    const struct strv *names;
};

static int make_forks(void *context, struct error *err)
{
    const struct forking *forking = context;

    TRY(state_override_modes(forking->sandbox->state, err));
    TRY(snapshots_lock(forking->sandbox, err));
    STRV_EACH (name, forking->names)
        TRY(snapshot_fork(forking->sandbox, NULL, name, false, err));
    return 0;
}

/* The numbers go on from those that an earlier round has taken. */
static int name_attempts(const struct state *state, const char *origin, uint64_t count,
                         struct strv *names, struct error *err)
{
    for (unsigned number = 1; names->count < count; number++) {
        AUTO_FREE char *name = text_format("%s-%u", origin, number);
        AUTO_SANDBOX other = SANDBOX_INIT;

        if (sandbox_open(state, name, &other, err) == 0)
            continue;
        if (err->code != ENOENT)
            return -1;
        strv_add(names, name);
    }
    return 0;
}

static int start_child(struct invocation *call, const struct attempt *attempt, struct child *child,
                       struct error *err)
{
    int out[2];
    int errors[2];

    if (pipe2(out, O_CLOEXEC) < 0 || pipe2(errors, O_CLOEXEC) < 0 || (child->pid = fork()) < 0)
        return FAIL_ERRNO(err, "cannot start %s", attempt->name);
    if (child->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM, 0, 0, 0);
        process_silence();
        dup2(out[1], STDOUT_FILENO);
        dup2(errors[1], STDERR_FILENO);
        fd_close_others(&call->state.dir, 1);
        if (run_once(call, attempt, err) == 0)
            _exit(call->status);
        say_error(err);
        _exit(call->status ? call->status : EXIT_SETUP);
    }
    close(out[1]);
    close(errors[1]);
    *child = (struct child){attempt->name, child->pid, {out[0], errors[0]}};
    return 0;
}

static void pass_lines(struct child *child, int which)
{
    struct buf *held = &child->lines[which];
    ssize_t got = read(child->streams[which], buf_reserve(held, LINE_MAX_KEPT), LINE_MAX_KEPT);
    AUTO_BUF out = {0};
    size_t done = 0;

    buf_set_len(held, held->len + (size_t)GREATER(got, 0));
    if (held->len > 0 && (got <= 0 || held->len > 2 * LINE_MAX_KEPT))
        buf_add_char(held, '\n');
    for (const char *end; (end = memchr(held->data + done, '\n', held->len - done));) {
        buf_printf(&out, "%s | ", child->name);
        buf_add(&out, held->data + done, (size_t)(end + 1 - held->data) - done);
        done = (size_t)(end + 1 - held->data);
    }
    fd_write_all(STDOUT_FILENO + which, out.data, out.len);
    memmove(held->data, held->data + done, held->len - done);
    buf_set_len(held, held->len - done);
    if (got <= 0) {
        fd_close(&child->streams[which]);
        buf_free(held);
    }
}

static void follow(struct child *children, size_t count)
{
    struct pollfd watched[2 * ATTEMPTS_MAX];

    for (bool any = true; any;) {
        any = false;
        for (size_t i = 0; i < 2 * count; i++) {
            watched[i] = (struct pollfd){children[i / 2].streams[i % 2], POLLIN, 0};
            any |= watched[i].fd >= 0;
        }
        if (!any || poll(watched, 2 * count, -1) <= 0)
            continue;
        for (size_t i = 0; i < 2 * count; i++)
            if (watched[i].revents)
                pass_lines(&children[i / 2], (int)(i % 2));
    }
}

static void conclude(struct invocation *call, const struct child *children, size_t count)
{
    AUTO_STRV kept = {0};
    struct error ignored;

    for (size_t i = 0; i < count; i++) {
        AUTO_SANDBOX sandbox = SANDBOX_INIT;
        int status = process_wait(children[i].pid);
        bool stays = sandbox_open(&call->state, children[i].name, &sandbox, &ignored) == 0;

        if (i == 0 || status == 0)
            call->status = status;
        if (stays)
            strv_add(&kept, sandbox.name);
        if (!cli_has(call, "quiet"))
            say("%s exited with %d, and left %zu file%s and %zu commit%s", children[i].name, status,
                sandbox.files, text_plural(sandbox.files), sandbox.commits,
                text_plural(sandbox.commits));
    }
    AUTO_FREE char *names = strv_join(&kept, " ");
    if (kept.count > 0 && !cli_has(call, "quiet"))
        say_more("to find the best: berm compare %s --check CMD", names);
}

static int check_flags(struct invocation *call, uint64_t *count, struct error *err)
{
    if (units_parse(UNIT_COUNT, cli_value(call, "parallel"), count, err) < 0 || *count < 1 ||
        *count > ATTEMPTS_MAX)
        error_set(err, 0, "--parallel takes a number from 1 to %d", ATTEMPTS_MAX);
    else if (cli_has(call, "apply") || cli_has(call, "publish"))
        error_set(err, 0, "--parallel excludes --apply and --publish");
    else
        return 0;
    return cli_usage_error(call, err);
}

int run_in_parallel(struct invocation *call, struct error *err)
{
    AUTO_SANDBOX earlier = SANDBOX_INIT;
    AUTO_RECORDING recording = RECORDING_INIT;
    AUTO_STRV names = {0};
    struct child children[ATTEMPTS_MAX];
    uint64_t count = 0;

    TRY(check_flags(call, &count, err));
    TRY(run_find_earlier(call, &earlier, err));
    /* A fault in the cassette or the policy is told once. */
    recording.name = cli_value(call, "replay");
    recording.tape.mode = recording.name ? TAPE_REPLAY : TAPE_OFF;
    recording.tape.edited = cli_has(call, "accept-edits");
    TRY(recording_open(&recording, &call->state, &call->project, err));
    call->project.recorded_keys = recording_keys(&recording);
    TRY(earlier.lasting ? stored_adopt_policy(call, &earlier, err)
                        : cli_load_policy(call, earlier.strict, err));
    project_report_policy(&call->project);
    /* They cannot share the port of a log-in's callback, and have no input to log in with. */
    struct setting *published = &call->project.policy.settings[KEY_PUBLISH];
    if (published->origin && text_starts(published->origin, "preset "))
        strv_free(&published->list);
    const char *named = earlier.dir >= 0 ? earlier.name : cli_value(call, "name");
    AUTO_FREE char *origin = named ? text_copy(named) : sandbox_invent_name(0);
    TRY(name_attempts(&call->state, origin, count, &names, err));
    if (earlier.dir >= 0)
        TRY(process_in_child(make_forks, &(struct forking){&earlier, &names}, err));
    fflush(NULL);
    for (unsigned i = 0; i < count; i++)
        TRY(start_child(call, &(struct attempt){names.items[i], origin, i + 1, earlier.lasting},
                        &children[i], err));
    /* The terminal tells each of them, and they have yet to say what they left. */
    signal(SIGINT, SIG_IGN);
    follow(children, count);
    conclude(call, children, count);
    return 0;
}
