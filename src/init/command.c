#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/process.h"
#include "init/init.h"

/*
 * The terminal is new, and it is the caller's session that controls it. So the command's process
 * group has a parent in its session, without which the kernel would not stop it for Ctrl-Z.
 */
static int open_terminal(const struct spawn_request *request, int *master, int *slave)
{
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    char name[32];

    TRY(*master = open("/dev/ptmx", flags));
    TRY(unlockpt(*master));
    *slave = ioctl(*master, TIOCGPTPEER, flags);
    /* gVisor can open it only by its name. */
    if (*slave < 0 && errno == ENOTTY && ptsname_r(*master, name, sizeof(name)) == 0)
        *slave = open(name, flags);
    TRY(*slave);
    TRY(tcsetattr(*slave, TCSANOW, &request->modes));
    TRY(ioctl(*slave, TIOCSWINSZ, &request->size));
    return ioctl(*slave, TIOCSCTTY, 0);
}

static int prepare_child(const struct spawn_request *request, int terminal, struct error *err)
{
    if ((getsid(0) != getpid() && setpgid(0, 0) < 0) ||
        (terminal >= 0 && request->foreground && tcsetpgrp(terminal, getpid()) < 0))
        return FAIL_ERRNO(err, "cannot give the command a process group");
    for (int fd = 0; fd < 3; fd++) {
        int from = request->on_terminal[fd] ? terminal : request->stdio[fd];

        if (from >= 0 && dup2(from, fd) < 0)
            return FAIL_ERRNO(err, "cannot set up descriptor %d", fd);
    }
    TRY(identity_assume(request, err));
    if (chdir(request->dir) < 0)
        return FAIL_ERRNO(err, "cannot enter %s inside the sandbox", request->dir);
    for (int number = 1; number < NSIG; number++)
        if (request->ignored_signals >> (number - 1) & 1)
            signal(number, SIG_IGN);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return 0;
}

/* Returns only on failure, with `err` filled in. */
static void run_child(const struct spawn_request *request, int terminal, struct error *err)
{
    const char *name = request->argv.items[0];

    if (prepare_child(request, terminal, err) < 0) {
        err->code = 125;
        return;
    }
    environ = (char **)strv_words(&request->env);
    execvp(name, request->argv.items);
    bool missing = errno == ENOENT || errno == ENOTDIR;
    AUTO_FREE char *found =
        missing ? process_find(name, getenv("PATH") ? getenv("PATH") : "") : NULL;
    if (found && access(found, F_OK) == 0)
        error_set(err, 0, "%s: its interpreter is not in the sandbox%s", name,
                  identity_has_image() ? "" : "; --read can show it");
    else if (missing && !strchr(name, '/'))
        error_set(err, 0, "%s: command not found", name);
    else
        error_set(err, missing ? ENOENT : errno, "%s", name);
    err->code = missing ? 127 : 126;
}

void command_become(const struct spawn_request *request, struct error *err)
{
    run_child(request, -1, err);
}

struct child {
    const struct spawn_request *request;
    int terminal;
    struct error *err;
    bool failed;
};

static int enter_child(void *context)
{
    struct child *child = context;

    run_child(child->request, child->terminal, child->err);
    child->failed = true;
    _exit(child->err->code);
}

int command_start(const struct spawn_request *request, struct command *command, int *master,
                  struct error *err)
{
    /* For a script, execvp copies the arguments' pointers there. Untouched pages cost nothing. */
    static _Alignas(16) char stack[MESSAGE_MAX];
    struct child child = {.request = request, .err = err};
    pid_t pid = -1;

    /* As with vfork, the child uses init's memory, and init waits until it has run or failed. */
    if (!request->terminal || open_terminal(request, master, &command->terminal) == 0) {
        child.terminal = command->terminal;
        pid = clone(enter_child, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, &child);
    }
    if (pid < 0) {
        error_set(err, errno, "cannot start %s", request->argv.items[0]);
        err->code = 125;
    }
    if (pid < 0 || child.failed)
        return -1;
    command->pid = pid;
    return 0;
}

static void bring_forward(const struct command *command)
{
    /* A shell inside may have handed the terminal to one of its jobs, which then keeps it. */
    if (tcgetpgrp(command->terminal) == getpgrp())
        tcsetpgrp(command->terminal, command->pid);
    kill(-command->pid, SIGCONT);
}

static void signal_command(const struct command *command, struct message *message)
{
    int number = (int)message_number(message);
    uint64_t reach = message_number(message);
    bool whole_group = reach == SIGNAL_TO_GROUP;

    if (reach == SIGNAL_TO_FOREGROUND) {
        pid_t group = tcgetpgrp(command->terminal);

        kill(group > 1 && group != getpgrp() ? -group : -command->pid, number);
        return;
    }
    /* It may have left the group that was made for it. */
    if (!whole_group || getpgid(command->pid) != command->pid)
        kill(command->pid, number);
    if (whole_group)
        kill(-command->pid, number);
}

static void resize(const struct command *command, struct message *message)
{
    struct winsize size;

    message_bytes(message, &size, sizeof(size));
    ioctl(command->terminal, TIOCSWINSZ, &size);
}

void command_steer(const struct command *command, struct message *message)
{
    if (message->type == MSG_SIGNAL)
        signal_command(command, message);
    else if (message->type == MSG_FOREGROUND)
        bring_forward(command);
    else if (message->type == MSG_RESIZE)
        resize(command, message);
}
