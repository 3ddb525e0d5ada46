#include "sandbox/terminal.h"

#include <string.h>

#include "base/file.h"

static bool feeds_a_program(int fd)
{
    struct stat st;

    return fstat(fd, &st) == 0 && (S_ISFIFO(st.st_mode) || S_ISSOCK(st.st_mode));
}

void terminal_offer(struct terminal *terminal, struct spawn_request *request)
{
    static const int by_preference[] = {STDOUT_FILENO, STDERR_FILENO, STDIN_FILENO};

    for (size_t i = 0; i < COUNT(by_preference); i++) {
        int fd = by_preference[i];

        request->on_terminal[fd] = isatty(fd);
        if (request->on_terminal[fd] && terminal->screen < 0)
            terminal->screen = fd_copy(fd);
    }
    if (terminal->screen < 0)
        return;
    terminal->keyboard =
        fd_copy(request->on_terminal[STDIN_FILENO] ? STDIN_FILENO : terminal->screen);
    terminal->wants_keyboard =
        request->on_terminal[STDIN_FILENO] && !feeds_a_program(STDOUT_FILENO);
    request->terminal = true;
    request->foreground = terminal->wants_keyboard && terminal_in_foreground(terminal);
    tcgetattr(terminal->keyboard, &request->modes);
    ioctl(terminal->screen, TIOCGWINSZ, &terminal->size);
    request->size = terminal->size;
    /* The modes of the moment are then those of a pager, or of the shell's line editor. */
    if (!request->foreground) {
        request->modes.c_iflag |= ICRNL;
        request->modes.c_oflag |= OPOST | ONLCR;
        request->modes.c_lflag |= ICANON | ECHO | ISIG;
    }
}

void terminal_connect(struct terminal *terminal, int master, int control)
{
    terminal->control = control;
    terminal->master = master;
    fcntl(master, F_SETFL, O_NONBLOCK);
    terminal->output = (struct pump){.from = fd_copy(master),
                                     .to = fd_copy(terminal->screen),
                                     .inner = -1,
                                     .strip_returns = !terminal->has_keyboard};
    terminal->keys =
        (struct pump){.from = fd_copy(terminal->keyboard), .to = fd_copy(master), .inner = -1};
    terminal_copy_size(terminal);
}

bool terminal_in_foreground(const struct terminal *terminal)
{
    pid_t group = tcgetpgrp(terminal->keyboard);

    /* A terminal that does not control berm has no job control to respect. */
    return group <= 0 || group == getpgrp();
}

bool terminal_has_unread_line(const struct terminal *terminal)
{
    struct termios modes;
    struct pollfd typed = {terminal->keyboard, POLLIN, 0};

    return isatty(STDIN_FILENO) && tcgetattr(terminal->keyboard, &modes) == 0 &&
           (modes.c_lflag & (ICANON | ECHO)) == (ICANON | ECHO) && poll(&typed, 1, 0) > 0;
}

/* Lines typed ahead were echoed and edited already, and an end of file among them is no byte. */
static void pass_typed_ahead(struct terminal *terminal)
{
    struct pollfd typed = {terminal->keyboard, POLLIN, 0};
    char line[4096];

    while (terminal->saved.c_lflag & ICANON && poll(&typed, 1, 0) > 0 && typed.revents == POLLIN) {
        ssize_t got = read(terminal->keyboard, line, sizeof(line));

        if (got == 0)
            line[got++] = (char)terminal->saved.c_cc[VEOF];
        if (got < 0 || write(terminal->master, line, (size_t)got) != got)
            return;
    }
}

void terminal_take_keyboard(struct terminal *terminal)
{
    if (terminal->has_keyboard || tcgetattr(terminal->keyboard, &terminal->saved) < 0)
        return;
    terminal->keys.mark = (char)terminal->saved.c_cc[VINTR];
    struct termios raw = terminal->saved;
    cfmakeraw(&raw);
    /* Whatever else writes to the screen, such as the rest of a pipeline, still needs its returns.
     */
    bool shared = !isatty(STDOUT_FILENO) && feeds_a_program(STDOUT_FILENO);
    if (shared)
        raw.c_oflag = terminal->saved.c_oflag;
    pass_typed_ahead(terminal);
    terminal->has_keyboard = tcsetattr(terminal->keyboard, TCSADRAIN, &raw) == 0;
    terminal->output.strip_returns = shared;
}

void terminal_release_keyboard(struct terminal *terminal)
{
    if (terminal->has_keyboard)
        tcsetattr(terminal->keyboard, TCSADRAIN, &terminal->saved);
    terminal->has_keyboard = false;
    terminal->output.strip_returns = true;
}

void terminal_copy_size(struct terminal *terminal)
{
    AUTO_MESSAGE resize = {.type = MSG_RESIZE};
    struct winsize size;
    struct error ignored;

    if (terminal->master < 0 || ioctl(terminal->screen, TIOCGWINSZ, &size) < 0 ||
        ioctl(terminal->master, TIOCSWINSZ, &size) == 0 || errno != ENOTTY)
        return;
    /* Under gVisor each one is a SIGWINCH, which can cut a read short. */
    if (memcmp(&size, &terminal->size, sizeof(size)) == 0)
        return;
    terminal->size = size;
    message_put_bytes(&resize, &size, sizeof(size));
    message_send(terminal->control, &resize, &ignored);
}

void terminal_close(struct terminal *terminal)
{
    pump_drain(&terminal->output);
    terminal_release_keyboard(terminal);
    pump_close(&terminal->keys);
    pump_close(&terminal->output);
    fd_close(&terminal->master);
    fd_close(&terminal->keyboard);
    fd_close(&terminal->screen);
}
