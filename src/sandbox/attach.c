#include "sandbox/attach.h"

#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "sandbox/terminal.h"

/* No event tells that a job was moved to the foreground. */
#define FOREGROUND_POLL_MS 100

static const int handled_signals[] = {SIGHUP,  SIGINT,   SIGQUIT, SIGTERM, SIGUSR1,
                                      SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT, SIGALRM};

struct relay {
    struct session *session;
    struct terminal terminal;
    struct pump streams[3];
    int signals;
    sigset_t earlier_mask;
    bool interrupted; /* by the user at the keyboard */
    int status;       /* -1 while the command runs */
};

static void relay_free(struct relay *relay)
{
    terminal_close(&relay->terminal);
    for (size_t fd = 0; fd < COUNT(relay->streams); fd++)
        pump_close(&relay->streams[fd]);
    if (relay->signals >= 0)
        sigprocmask(SIG_SETMASK, &relay->earlier_mask, NULL);
    fd_close(&relay->signals);
}

static int open_streams(struct relay *relay, bool output_to_stderr, struct spawn_request *request,
                        struct error *err)
{
    terminal_offer(&relay->terminal, request);
    for (int fd = 2; fd >= 0; fd--) {
        struct stat st;

        /* One pipe for both keeps their lines in order. */
        if (fd == STDOUT_FILENO &&
            (output_to_stderr || fd_same_file(STDOUT_FILENO, STDERR_FILENO))) {
            request->on_terminal[fd] = request->on_terminal[STDERR_FILENO];
            request->stdio[fd] = fd_copy(request->stdio[STDERR_FILENO]);
            continue;
        }
        if (request->on_terminal[fd] || fstat(fd, &st) < 0 ||
            (S_ISCHR(st.st_mode) && st.st_rdev == makedev(1, 3)))
            continue;
        request->stdio[fd] =
            (fd == STDIN_FILENO ? pump_open_input : pump_open_output)(&relay->streams[fd], fd);
        if (request->stdio[fd] < 0)
            return FAIL_ERRNO(err, "cannot make a pipe for the command");
    }
    return 0;
}

static int catch_signals(struct relay *relay, struct spawn_request *request, struct error *err)
{
    sigset_t caught;

    sigemptyset(&caught);
    for (size_t i = 0; i < COUNT(handled_signals); i++) {
        struct sigaction action;

        if (sigaction(handled_signals[i], NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            request->ignored_signals |= 1ULL << (handled_signals[i] - 1);
        else
            sigaddset(&caught, handled_signals[i]);
    }
    signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_BLOCK, &caught, &relay->earlier_mask);
    relay->signals = signalfd(-1, &caught, SFD_CLOEXEC);
    return relay->signals < 0 ? FAIL_ERRNO(err, "cannot catch signals") : 0;
}

static void tell(const struct relay *relay, enum message_type type, int number)
{
    AUTO_MESSAGE message = {.type = type};
    struct error ignored;

    message_put_number(&message, (uint64_t)number);
    /* Signals that end or resume a job go to all of it. The others mean something to one program.
     */
    message_put_number(&message, number == SIGINT || number == SIGQUIT || number == SIGTERM ||
                                     number == SIGSTOP || number == SIGCONT);
    /* If the supervisor has gone, the next read says so. */
    message_send(relay->session->control, &message, &ignored);
}

static void claim_keyboard(struct relay *relay)
{
    struct terminal *terminal = &relay->terminal;

    if (terminal->master < 0 || terminal->has_keyboard || !terminal_in_foreground(terminal) ||
        !(terminal->wants_keyboard || terminal_has_unread_line(terminal)))
        return;
    terminal->wants_keyboard = true;
    terminal_take_keyboard(terminal);
    terminal_copy_size(terminal);
    tell(relay, MSG_FOREGROUND, 0);
}

/* Stops the whole sandbox, or only a guest's command, and then berm's own job, and returns when the
 * shell continues that. */
static void suspend(struct relay *relay, int number, bool whole_job)
{
    sigset_t stop;
    sigset_t before;

    if (relay->session->guest)
        tell(relay, MSG_SIGNAL, SIGSTOP);
    else
        tell(relay, MSG_FREEZE, 0);
    pump_drain(&relay->terminal.output);
    terminal_release_keyboard(&relay->terminal);
    sigemptyset(&stop);
    sigaddset(&stop, number);
    kill(whole_job ? 0 : getpid(), number);
    sigprocmask(SIG_UNBLOCK, &stop, &before);
    sigprocmask(SIG_SETMASK, &before, NULL);
    claim_keyboard(relay);
    tell(relay, MSG_THAW, 0);
    tell(relay, MSG_SIGNAL, SIGCONT);
}

static void on_stopped(struct relay *relay, int number)
{
    struct terminal *terminal = &relay->terminal;

    if (terminal->master < 0)
        return;
    if (number != SIGTTIN && number != SIGTTOU) {
        suspend(relay, SIGTSTP, terminal->has_keyboard);
        return;
    }
    terminal->wants_keyboard = true;
    if (!terminal_in_foreground(terminal))
        suspend(relay, number, true);
    else if (terminal->has_keyboard)
        tell(relay, MSG_FOREGROUND, 0);
}

static void on_signal(struct relay *relay)
{
    struct signalfd_siginfo info;

    if (read(relay->signals, &info, sizeof(info)) != sizeof(info))
        return;
    relay->interrupted |= info.ssi_signo == SIGINT && info.ssi_code == SI_KERNEL;
    if (info.ssi_signo == SIGWINCH || info.ssi_signo == SIGCONT)
        terminal_copy_size(&relay->terminal);
    else if (info.ssi_signo == SIGTSTP)
        suspend(relay, SIGTSTP, false);
    else
        tell(relay, MSG_SIGNAL, (int)info.ssi_signo);
}

static void on_exited(struct relay *relay, int wait_status)
{
    relay->status = process_status(wait_status);
    relay->session->interrupted = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGINT &&
                                  (relay->interrupted || relay->terminal.keys.saw_mark);
}

static int on_message(struct relay *relay, struct error *err)
{
    AUTO_MESSAGE message = {0};
    struct error told;
    int got = message_receive(relay->session->control, &message, err);

    if (got <= 0)
        return got < 0 ? -1 : FAIL(err, "the supervisor died, and the sandbox with it");
    switch (message.type) {
    case MSG_STARTED:
        if (relay->terminal.screen >= 0 && relay->terminal.master < 0)
            terminal_connect(&relay->terminal, message_fd(&message), relay->session->control);
        break;
    case MSG_STOPPED:
        on_stopped(relay, (int)message_number(&message));
        break;
    case MSG_EXITED:
        on_exited(relay, (int)(message_number(&message) & 0xffff));
        break;
    case MSG_ENDED:
        session_note_end(relay->session, &message);
        relay->status =
            relay->session->imposed_status ? relay->session->imposed_status : 128 + SIGKILL;
        break;
    case MSG_BLOCKED:
        message_words(&message, &relay->session->blocked);
        break;
    case MSG_WAITING:
        message_error(&message, &told);
        if (!isatty(STDERR_FILENO))
            say_error(&told);
        break;
    case MSG_NOTICE:
    case MSG_FAILED:
        message_error(&message, &told);
        say_error(&told);
        if (message.type == MSG_FAILED)
            relay->status = told.code == 126 || told.code == 127 ? told.code : 125;
        break;
    default:
        break;
    }
    return 0;
}

static int relay_until_exit(struct relay *relay, struct error *err)
{
    struct terminal *terminal = &relay->terminal;
    struct pump *const pumps[] = {&terminal->output, &relay->streams[1], &relay->streams[2],
                                  &relay->streams[0], &terminal->keys};
    enum {
        KEYS = COUNT(pumps) - 1,
        CONTROL,
        SIGNALS
    };
    bool settled = false;

    while (relay->status < 0) {
        struct pollfd watched[] = {[CONTROL] = {relay->session->control, POLLIN, 0},
                                   [SIGNALS] = {relay->signals, POLLIN, 0}};

        claim_keyboard(relay);
        for (size_t i = 0; i < COUNT(pumps); i++)
            watched[i] = pump_wants(pumps[i]);
        if (!terminal->has_keyboard)
            watched[KEYS].fd = -1;
        bool waiting = terminal->master >= 0 && !terminal->has_keyboard;
        int ready = poll(watched, COUNT(watched), waiting || !settled ? FOREGROUND_POLL_MS : -1);
        if (ready < 0 && errno != EINTR)
            return FAIL_ERRNO(err, "cannot wait for the command");
        if (ready == 0 && !settled)
            process_shed_memory();
        settled |= ready == 0;
        for (size_t i = 0; i < COUNT(pumps); i++)
            if (watched[i].revents)
                pump_step(pumps[i]);
        if (watched[SIGNALS].revents)
            on_signal(relay);
        if (watched[CONTROL].revents)
            TRY(on_message(relay, err));
    }
    return 0;
}

int attach_run(struct session *session, const struct attachment *command, int *status,
               struct error *err)
{
    AUTO(relay_free)
    struct relay relay = {.session = session,
                          .terminal = TERMINAL_INIT,
                          .streams = {PUMP_INIT, PUMP_INIT, PUMP_INIT},
                          .signals = -1,
                          .status = -1};
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE message = {0};

    strv_add_words(&request.argv, command->argv);
    strv_add_words(&request.env, strv_words(command->env));
    request.dir = text_copy(command->dir);
    TRY(open_streams(&relay, command->output_to_stderr, &request, err));
    TRY(catch_signals(&relay, &request, err));
    spawn_request_encode(&request, &message);
    TRY(message_send(session->control, &message, err));
    message_free(&message);
    spawn_request_free(&request);

    TRY(relay_until_exit(&relay, err));
    TRY(session_end(session, err));
    *status = session->imposed_status ? session->imposed_status : relay.status;
    sigprocmask(SIG_SETMASK, &relay.earlier_mask, NULL);
    for (int fd = 0; fd <= 2; fd++) {
        if (fd != STDIN_FILENO)
            pump_drain(&relay.streams[fd]);
        if (relay.streams[fd].failure) {
            say("cannot %s: %s",
                fd == STDIN_FILENO ? "read the command's input" : "write the command's output",
                strerror(relay.streams[fd].failure));
            *status = *status ? *status : 1;
        }
    }
    if (session->guest) {
        pump_drain(&relay.terminal.output);
        pump_abandon(&relay.terminal.output);
        pump_abandon(&relay.streams[1]);
        pump_abandon(&relay.streams[2]);
    }
    return 0;
}
