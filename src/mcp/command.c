#include "mcp/command.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/control.h"
#include "sandbox/launch.h"

#define NOTES_MAX 20
#define STARTS_MAX 3

/* How long a sandbox has to report that a command was killed. */
#define GRACE (5 * NS_PER_SECOND)

struct running {
    struct mcp_command *command;
    struct session session;
    int streams[3];
    size_t written;
    int64_t due;
    bool killed, exited;
};

static void running_free(struct running *running)
{
    session_close(&running->session);
    for (size_t fd = 0; fd < COUNT(running->streams); fd++)
        fd_close(&running->streams[fd]);
}

static int join(const struct family *family, const struct sandbox *sandbox, struct session *session,
                struct error *err)
{
    for (int starts = 0; starts < STARTS_MAX; starts++) {
        int joined = session_join(sandbox, &(struct strv){0}, session, err);

        if (joined != 0)
            return joined;
        TRY(family_run_berm(family, WORDS("exec", sandbox->name, "--quiet", "--", "sh", "-c", ":"),
                            NULL, err));
    }
    return FAIL(err, "the sandbox ends as soon as it has started");
}

static int spawn(struct running *running, const struct sandbox *sandbox, struct error *err)
{
    const struct mcp_command *command = running->command;
    const struct session *session = &running->session;
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE message = {0};

    strv_add_words(&request.argv, command->argv);
    strv_add_words(&request.env, strv_words(&session->env));
    request.dir = path_absolute(session->dir ? session->dir : sandbox->workspace,
                                command->dir ? command->dir : "");
    AUTO_FREE char *entry = text_format("PWD=%s", request.dir);
    strv_set_variable(&request.env, entry);
    for (int fd = command->input ? 0 : 1; fd < 3; fd++) {
        int ends[2];

        if (pipe2(ends, O_CLOEXEC) < 0)
            return FAIL_ERRNO(err, "cannot make a pipe for the command");
        request.stdio[fd] = ends[fd != STDIN_FILENO];
        running->streams[fd] = ends[fd == STDIN_FILENO];
        fcntl(running->streams[fd], F_SETFL, O_NONBLOCK);
    }
    spawn_request_encode(&request, &message);
    return message_send(session->control, &message, err);
}

static void feed(struct running *running)
{
    const struct mcp_command *command = running->command;
    ssize_t put = write(running->streams[STDIN_FILENO], command->input + running->written,
                        command->input_len - running->written);

    running->written += (size_t)GREATER(put, 0);
    if (running->written == command->input_len || (put < 0 && errno != EAGAIN))
        fd_close(&running->streams[STDIN_FILENO]);
}

static ssize_t collect(struct running *running, int fd)
{
    struct mcp_command *command = running->command;
    char block[1 << 16];
    ssize_t got = read(running->streams[fd], block, sizeof(block));

    if (got > 0)
        excerpt_add(fd == STDOUT_FILENO ? &command->out : &command->errors, block, (size_t)got);
    else if (got == 0 || errno != EAGAIN)
        fd_close(&running->streams[fd]);
    return got;
}

/* Only what is there now, since something in the background may never stop writing. */
static void collect_rest(struct running *running, int fd)
{
    int left = 0;

    ioctl(running->streams[fd], FIONREAD, &left);
    for (ssize_t got; left > 0 && (got = collect(running, fd)) > 0;)
        left -= (int)got;
}

static void note(struct mcp_command *command, const char *text)
{
    if (command->notes.count < NOTES_MAX)
        strv_add_once(&command->notes, text);
}

static int listen_to_supervisor(struct running *running, struct error *err)
{
    struct mcp_command *command = running->command;
    struct session *session = &running->session;
    AUTO_MESSAGE message = {0};
    struct error told;
    int got = message_receive(session->control, &message, err);

    if (got <= 0)
        return got < 0 ? -1 : FAIL(err, "the supervisor died, and the sandbox with it");
    switch (message.type) {
    case MSG_STARTED:
        command->started = true;
        break;
    case MSG_EXITED:
        command->status = process_status((int)(message_number(&message) & 0xffff));
        running->exited = true;
        break;
    case MSG_ENDED:
        session_note_end(session, &message);
        command->status = session->imposed_status ? session->imposed_status : 128 + SIGKILL;
        note(command,
             "the sandbox has ended; its files are kept, and the next call starts it again");
        running->exited = true;
        break;
    case MSG_BLOCKED:
        message_words(&message, &session->blocked);
        break;
    case MSG_FAILED:
    case MSG_NOTICE:
    case MSG_WAITING:
        message_error(&message, &told);
        note(command, told.text);
        if (message.type == MSG_FAILED) {
            command->status = told.code == 126 || told.code == COMMAND_NOT_FOUND ? told.code : 125;
            running->exited = true;
        }
        break;
    default:
        break;
    }
    return 0;
}

static void kill_group(struct running *running)
{
    AUTO_MESSAGE message = {.type = MSG_SIGNAL};
    struct error ignored;

    message_put_number(&message, SIGKILL);
    message_put_number(&message, SIGNAL_TO_GROUP);
    message_send(running->session.control, &message, &ignored);
    running->killed = true;
    running->due = clock_steady() + GRACE;
}

static int await_exit(struct running *running, struct error *err)
{
    struct mcp_command *command = running->command;
    enum {
        CONTROL = 3,
        CANCEL
    };

    while (!running->exited) {
        struct pollfd watched[] = {{running->streams[0], POLLOUT, 0},
                                   {running->streams[1], POLLIN, 0},
                                   {running->streams[2], POLLIN, 0},
                                   [CONTROL] = {running->session.control, POLLIN, 0},
                                   [CANCEL] = {running->killed ? -1 : command->cancel, POLLIN, 0}};
        int64_t left = running->due - clock_steady();

        if (left <= 0 && running->killed)
            return 0;
        poll(watched, COUNT(watched), (int)(GREATER(left, 0) / NS_PER_MS + 1));
        if (watched[STDIN_FILENO].revents)
            feed(running);
        for (int fd = 1; fd <= 2; fd++)
            if (watched[fd].revents)
                collect(running, fd);
        if (watched[CONTROL].revents)
            TRY(listen_to_supervisor(running, err));
        if (running->exited || running->killed || (left > 0 && !watched[CANCEL].revents))
            continue;
        command->timed_out = left <= 0;
        kill_group(running);
    }
    return 0;
}

int mcp_command_run(const struct family *family, const struct sandbox *sandbox,
                    struct mcp_command *command, struct error *err)
{
    AUTO(running_free) struct running running = {command, SESSION_INIT, {-1, -1, -1}};

    TRY(join(family, sandbox, &running.session, err));
    if (poll(&(struct pollfd){command->cancel, POLLIN, 0}, 1, 0) > 0)
        return FAIL(err, "the call was cancelled");
    TRY(spawn(&running, sandbox, err));
    running.due = clock_steady() + (int64_t)command->timeout * NS_PER_MS;
    TRY(await_exit(&running, err));
    collect_rest(&running, STDOUT_FILENO);
    collect_rest(&running, STDERR_FILENO);
    STRV_EACH (line, &running.session.blocked)
        note(command, line);
    if (command->timed_out) {
        command->status = COMMAND_TIMED_OUT;
        strv_printf(&command->notes, "killed at its time-out of %s",
                    units_format(UNIT_MILLISECONDS, command->timeout).text);
    }
    return 0;
}

void mcp_command_free(struct mcp_command *command)
{
    excerpt_free(&command->out);
    excerpt_free(&command->errors);
    strv_free(&command->notes);
}
