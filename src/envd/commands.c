/* The calls of process.Process. */
#include <ctype.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/keyboard.h"
#include "base/text.h"
#include "envd/connect.h"
#include "envd/holder.h"
#include "envd/meeting.h"

#define KEEPALIVE "{\"event\":{\"keepalive\":{}}}"

/* In the words of Go, which clients show. */
static json_t *describe_end(int status)
{
    bool exited = WIFEXITED(status);
    AUTO_FREE char *text = exited ? text_format("exit status %d", WEXITSTATUS(status))
                                  : text_format("signal: %s", strsignal(WTERMSIG(status)));

    if (!exited)
        text[strlen("signal: ")] = (char)tolower(text[strlen("signal: ")]);
    return json_pack("{s{s{sisbssss*}}}", "event", "end", "exitCode",
                     exited ? WEXITSTATUS(status) : -1, "exited", exited, "status", text, "error",
                     status ? text : NULL);
}

static int send_output(struct request *request, const struct message *output, struct error *err)
{
    const char *name = output->type == MEET_STDOUT   ? "stdout"
                       : output->type == MEET_STDERR ? "stderr"
                                                     : "pty";
    AUTO_FREE char *encoded = base64_encode(output->body.data, output->body.len);
    AUTO_FREE char *text = text_format("{\"event\":{\"data\":{\"%s\":\"%s\"}}}", name, encoded);

    return connect_send_text(request, text, err);
}

static int follow(struct request *request, int holder, struct error *err)
{
    for (;;) {
        AUTO_MESSAGE message = {0};

        TRY(connect_await(request, holder, KEEPALIVE, err));
        if (message_receive(holder, &message, err) <= 0)
            return request->http->status ? FAIL(err, "the process that held the command was killed")
                                         : HTTP_FAIL(err, 404, "the process has ended");
        switch (message.type) {
        case MEET_FAILED:
            message_error(&message, err);
            return -1;
        case MEET_ENDED:
            return connect_send(request, describe_end((int)message_number(&message)), err);
        case MEET_STARTED:
            TRY(connect_send(
                request,
                json_pack("{s{s{si}}}", "event", "start", "pid", (int)message_number(&message)),
                err));
            break;
        default:
            TRY(send_output(request, &message, err));
        }
    }
}

static void launch_free(struct launch *launch)
{
    strv_free(&launch->argv);
    strv_free(&launch->env);
    free(launch->dir);
    json_release(&launch->info);
}

static void set_variable(struct strv *env, const char *name, const char *value)
{
    AUTO_FREE char *entry = text_format("%s=%s", name, value);

    strv_set_variable(env, entry);
}

static int take_words(const struct request *request, const json_t *config, struct launch *launch,
                      struct error *err)
{
    json_t *args = connect_field(config, "args"), *value;
    const char *name;
    size_t i;

    strv_add(&launch->argv, connect_text(config, "cmd"));
    if (!*launch->argv.items[0])
        return HTTP_FAIL(err, 400, "the process has no cmd");
    json_array_foreach (args, i, value) {
        if (!json_is_string(value))
            return HTTP_FAIL(err, 400, "an argument is not a string");
        strv_add(&launch->argv, json_string_value(value));
    }
    strv_add_words(&launch->env, (const char *const *)environ);
    if (request->user.uid != request->own_uid || !getenv("USER")) {
        set_variable(&launch->env, "HOME", request->user.home);
        set_variable(&launch->env, "USER", request->user.name);
    }
    set_variable(&launch->env, "LOGNAME", request->user.name);
    json_t *variables = connect_field(config, "envs");
    json_object_foreach (variables, name, value) {
        if (!json_is_string(value) || !*name || strchr(name, '='))
            return HTTP_FAIL(err, 400, "the variable '%.100s' is malformed", name);
        set_variable(&launch->env, name, json_string_value(value));
    }
    return 0;
}

static struct winsize size_of(const json_t *terminal)
{
    const json_t *size = connect_field(terminal, "size");

    return (struct winsize){(uint16_t)connect_number(size, "rows"),
                            (uint16_t)connect_number(size, "cols")};
}

int process_start_call(struct request *request, struct error *err)
{
    json_t *config = connect_field(request->input, "process");
    const json_t *terminal = connect_field(request->input, "pty");
    AUTO(launch_free)
    struct launch launch = {
        .user = &request->user,
        .has_input = !json_is_false(connect_field(request->input, "stdin")),
        .has_terminal = terminal != NULL,
        .columns = size_of(terminal).ws_col,
        .rows = size_of(terminal).ws_row,
        .deadline = request->deadline,
        .info =
            json_pack("{sO*sO*}", "config", config, "tag", connect_field(request->input, "tag")),
    };

    TRY(take_words(request, config, &launch, err));
    TRY(files_resolve(request, connect_text(config, "cwd"), &launch.dir, err));
    AUTO_FD holder = holder_start(&launch, err);
    TRY(holder);
    return follow(request, holder, err);
}

static json_t *list_processes(void)
{
    json_t *list = json_array();
    struct error ignored;

    for (unsigned slot = 0; slot < HOLDER_SLOTS; slot++) {
        AUTO_FD holder =
            meeting_is_taken(HOLDER_BY_SLOT, slot) ? meeting_connect(HOLDER_BY_SLOT, slot) : -1;
        AUTO_MESSAGE answer = {0};

        if (holder >= 0 && meeting_ask(holder, MEET_DESCRIBE, 0, &answer, &ignored) == 0)
            json_array_append_new(list, json_loads(message_text(&answer), 0, NULL));
    }
    return list;
}

int process_list_call(struct request *request, struct error *err)
{
    (void)err;
    json_object_set_new(request->output, "processes", list_processes());
    return 0;
}

/* Connects to the holder that the message's selector names. */
static int find(const json_t *message, struct error *err)
{
    const json_t *selector = connect_field(message, "process");
    const char *tag = json_string_value(connect_field(selector, "tag"));
    int64_t pid = connect_number(selector, "pid");
    AUTO_JSON *list = tag ? list_processes() : NULL;

    if (!tag && !connect_field(selector, "pid"))
        return HTTP_FAIL(err, 400, "a process is selected by its pid or its tag");
    for (size_t i = 0; i < json_array_size(list); i++)
        if (text_equal(json_string_value(connect_field(json_array_get(list, i), "tag")), tag))
            pid = connect_number(json_array_get(list, i), "pid");
    int holder = meeting_connect(HOLDER_BY_PID, (uint64_t)pid);
    if (holder >= 0)
        return holder;
    return tag ? HTTP_FAIL(err, 404, "process with tag %.100s not found", tag)
               : HTTP_FAIL(err, 404, "process with pid %lld not found", (long long)pid);
}

static int ask(const json_t *message, uint32_t type, uint64_t number, struct error *err)
{
    AUTO_FD holder = find(message, err);
    AUTO_MESSAGE answer = {0};

    TRY(holder);
    return meeting_ask(holder, type, number, &answer, err);
}

int process_connect_call(struct request *request, struct error *err)
{
    AUTO_FD holder = find(request->input, err);

    TRY(holder);
    /* If it has just ended, reading tells. */
    message_send_number(holder, MEET_FOLLOW, 0, 0, err);
    return follow(request, holder, err);
}

struct input {
    int fd;
    pid_t pid;
    bool is_terminal;
};

#define AUTO_INPUT AUTO(input_free) struct input

static void input_free(struct input *input)
{
    fd_close(&input->fd);
}

static int borrow_input(const json_t *message, struct input *input, struct error *err)
{
    AUTO_FD holder = find(message, err);
    AUTO_MESSAGE answer = {0};

    TRY(holder);
    TRY(meeting_ask(holder, MEET_LEND, 0, &answer, err));
    input->pid = (pid_t)message_number(&answer);
    input->is_terminal = message_number(&answer);
    input->fd = message_fd(&answer);
    return 0;
}

static int signal_foreground(const struct input *input, int number, struct error *err)
{
    AUTO_JSON *message = json_pack("{s{si}}", "process", "pid", input->pid);

    return ask(message, MEET_SIGNAL, (uint64_t)number, err);
}

static int write_input(const struct request *request, const struct input *input,
                       const json_t *message, struct error *err)
{
    const json_t *given = connect_field(message, "input");
    bool for_terminal = connect_field(given, "pty") != NULL;
    AUTO_BUF bytes = {0};

    if (!for_terminal && !connect_field(given, "stdin"))
        return HTTP_FAIL(err, 501, "the input is for neither stdin nor a pty");
    if (!base64_decode(connect_text(given, for_terminal ? "pty" : "stdin"), &bytes))
        return HTTP_FAIL(err, 400, "the input is not base64");
    if (for_terminal != input->is_terminal)
        return FAIL(err, "the process has %s",
                    for_terminal ? "no tty: write to its stdin" : "a tty: write to its pty");
    if (input->fd < 0)
        return FAIL(err, "error writing to stdin: stdin not enabled or closed");
    struct termios modes = {0};
    if (for_terminal && terminal_is_mute(input->fd))
        tcgetattr(input->fd, &modes);
    /* A pipe that has room takes PIPE_BUF at once, so a client that gives up is noticed. */
    for (size_t done = 0, len; done < bytes.len; done += len) {
        struct pollfd watched[] = {{input->fd, POLLOUT, 0}, {request->http->fd, POLLRDHUP, 0}};
        int number = keyboard_signal(&modes, (cc_t)bytes.data[done]);

        len = 1;
        if (number) {
            TRY(signal_foreground(input, number, err));
            continue;
        }
        while (len < LESSER(bytes.len - done, PIPE_BUF) &&
               !keyboard_signal(&modes, (cc_t)bytes.data[done + len]))
            len++;
        if (poll(watched, COUNT(watched), -1) > 0 && !watched[0].revents)
            return FAIL(err, "the client has gone");
        if (fd_write_all(input->fd, bytes.data + done, len) < 0)
            return FAIL_ERRNO(err, "error writing to process %d", input->pid);
    }
    return 0;
}

int process_input_call(struct request *request, struct error *err)
{
    AUTO_INPUT input = {-1};

    TRY(borrow_input(request->input, &input, err));
    return write_input(request, &input, request->input, err);
}

int process_stream_input_call(struct request *request, struct error *err)
{
    AUTO_INPUT input = {-1};
    int got;

    TRY(borrow_input(connect_field(request->input, "start"), &input, err));
    while ((got = connect_receive(request, err)) > 0)
        if (connect_field(request->input, "data"))
            TRY(write_input(request, &input, connect_field(request->input, "data"), err));
    TRY(got);
    return connect_send_text(request, "{}", err);
}

int process_update_call(struct request *request, struct error *err)
{
    const json_t *terminal = connect_field(request->input, "pty");
    struct winsize size = size_of(terminal);
    struct winsize before;
    AUTO_INPUT input = {-1};

    TRY(borrow_input(request->input, &input, err));
    if (!terminal)
        return 0;
    if (!input.is_terminal || ioctl(input.fd, TIOCGWINSZ, &before) < 0 ||
        ioctl(input.fd, TIOCSWINSZ, &size) < 0)
        return FAIL(err, "error resizing tty: the process has none");
    bool changed = size.ws_row != before.ws_row || size.ws_col != before.ws_col;
    return changed && terminal_is_mute(input.fd) ? signal_foreground(&input, SIGWINCH, err) : 0;
}

int process_signal_call(struct request *request, struct error *err)
{
    const char *name = connect_text(request->input, "signal");
    int64_t number = text_equal(name, "SIGNAL_SIGKILL") ? SIGKILL
                     : text_equal(name, "SIGNAL_SIGTERM")
                         ? SIGTERM
                         : connect_number(request->input, "signal");

    if (number != SIGKILL && number != SIGTERM)
        return HTTP_FAIL(err, 501, "invalid signal: only SIGTERM and SIGKILL can be sent");
    return ask(request->input, MEET_SIGNAL, (uint64_t)number, err);
}

int process_close_call(struct request *request, struct error *err)
{
    AUTO_INPUT input = {-1};

    TRY(borrow_input(request->input, &input, err));
    if (input.is_terminal)
        return FAIL(err, "a pty has no stdin to close: send Ctrl-D");
    return ask(request->input, MEET_CLOSE, 0, err);
}
