/* `kill`, `pause` and `resume`. */
#include <linux/sockios.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "cli/running.h"
#include "sandbox/control.h"
#include "sandbox/record.h"

/* For a supervisor to read the request; and once it has, to close the log and revoke secrets. */
#define HEARING_PATIENCE NS_PER_SECOND
#define KILL_SECONDS 90

#define DEATH_PATIENCE (5 * NS_PER_SECOND)

/* The named ones, or all that run, or the one that runs in this workspace. */
static int choose(struct invocation *call, struct strv *names, struct error *err)
{
    AUTO_SANDBOXES all = {0};

    TRY(cli_open(call, err));
    STRV_EACH (name, &call->names) {
        AUTO_SANDBOX sandbox = SANDBOX_INIT;

        TRY(cli_choose(call, name, false, &sandbox, err));
        strv_add_once(names, name);
    }
    if (names->count > 0 && !cli_has(call, "all"))
        return 0;
    TRY(sandboxes_list(&call->state, cli_has(call, "all") ? NULL : call->project.workspace, &all,
                       err));
    FOR_EACH (sandbox, &all)
        if (sandbox_is_running(sandbox))
            strv_add_once(names, sandbox->name);
    if (cli_has(call, "all") || names->count == 1)
        return 0;
    strv_merge(&call->details, names);
    return FAIL(err, names->count ? "several run in this workspace; name one"
                                  : "nothing runs in this workspace");
}

static int send_kill(const struct state *state, const char *name, struct error *err)
{
    AUTO_FD channel = running_connect(state, name, err);

    TRY(channel);
    TRY(message_send_number(channel, MSG_END, 0, 0, err));
    return fd_take(&channel);
}

static bool is_heard(int channel, int64_t deadline)
{
    int64_t left = GREATER(deadline - clock_steady(), 0);
    int unread = 0;

    return poll(&(struct pollfd){channel, POLLIN, 0}, 1, (int)(left / NS_PER_MS)) > 0 ||
           (ioctl(channel, SIOCOUTQ, &unread) == 0 && unread == 0);
}

/* The sandbox dies with it. Until the command starts, the peer is the owner, who is left alone. */
static bool kill_supervisor(int channel)
{
    struct ucred peer = {0};
    AUTO_BUF name = {0};

    getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    AUTO_FREE char *path = text_format("/proc/%d/comm", peer.pid);
    return file_read(AT_FDCWD, path, KIB, &name) == 0 &&
           text_equal(buf_text(&name), "berm-supervisor\n") && kill(peer.pid, SIGKILL) == 0;
}

static bool ends_by(const struct sandbox *sandbox, int64_t deadline)
{
    while (sandbox_is_running(sandbox) && clock_steady() < deadline)
        usleep(1000);
    return !sandbox_is_running(sandbox);
}

/* Returns whether the sandbox has ended. One that was ending anyway hangs up, and gets its time. */
static bool force(const struct sandbox *sandbox, int channel, int64_t deadline)
{
    if (ends_by(sandbox, deadline))
        return true;
    if (!kill_supervisor(channel))
        return false;
    say("the supervisor of %s did not answer, and was killed too", sandbox->name);
    bool ended = ends_by(sandbox, clock_steady() + DEATH_PATIENCE);
    AUTO_FREE char *path = record_path(sandbox);
    record_done(
        sandbox->state, path,
        json_pack("{ssss}", "event", "kill", "text", "with its supervisor, which did not answer"));
    return ended;
}

static void report(const struct invocation *call, const char *done, const struct strv *names)
{
    AUTO_JSON *object = json_pack("{so}", done, json_report_list(names));
    AUTO_FREE char *listed = strv_join(names, ", ");

    if (cli_has(call, "json"))
        json_print(object);
    else if (names->count > 0 || call->status == 0)
        say("%s %s", done, names->count ? listed : "nothing, since nothing runs");
}

int kill_command(struct invocation *call, struct error *err)
{
    AUTO_STRV names = {0};
    AUTO_STRV killed = {0};

    TRY(choose(call, &names, err));
    AUTO_FREE int *channels = memory_zeroed(names.count + 1, sizeof(int));
    /* All are told before any is waited for. */
    for (size_t i = 0; i < names.count; i++) {
        channels[i] = send_kill(&call->state, names.items[i], err);
        if (channels[i] < 0 && !cli_has(call, "all")) {
            say_error(err);
            call->status = EXIT_REFUSED;
        }
    }
    int64_t deadline = clock_steady() + HEARING_PATIENCE;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FD channel = channels[i];
        AUTO_MESSAGE ended = {0};
        AUTO_SANDBOX sandbox = SANDBOX_INIT;
        bool answered = channel >= 0 && is_heard(channel, deadline) &&
                        control_await(channel, MSG_ENDED, KILL_SECONDS, &ended, err) == 0;
        bool runs = !answered && sandbox_open(&call->state, names.items[i], &sandbox, err) == 0 &&
                    sandbox_is_running(&sandbox);

        if (answered || (runs && force(&sandbox, channel, deadline))) {
            strv_add(&killed, names.items[i]);
        } else if (runs) {
            say("%s still runs: its supervisor does not answer", names.items[i]);
            call->status = EXIT_REFUSED;
        }
    }
    report(call, "killed", &killed);
    return 0;
}

static int set_paused(struct invocation *call, bool paused, struct error *err)
{
    AUTO_STRV names = {0};

    TRY(choose(call, &names, err));
    STRV_EACH (name, &names)
        TRY(running_ask(&call->state, name, MSG_PAUSE, NULL, paused, err));
    report(call, paused ? "paused" : "resumed", &names);
    return 0;
}

int pause_command(struct invocation *call, struct error *err)
{
    return set_paused(call, true, err);
}

int resume_command(struct invocation *call, struct error *err)
{
    return set_paused(call, false, err);
}
