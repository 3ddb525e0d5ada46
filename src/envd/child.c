/* Starts a holder's command. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/capabilities.h"
#include "base/file.h"
#include "base/process.h"
#include "envd/holder.h"

static int open_terminal(const struct launch *launch, struct child *child, int stdio[3])
{
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    char name[32];

    TRY(child->input = open("/dev/ptmx", flags));
    if (unlockpt(child->input) < 0 || ptsname_r(child->input, name, sizeof(name)) != 0)
        return -1;
    TRY(stdio[0] = open(name, flags));
    TRY(stdio[1] = fd_copy(stdio[0]));
    TRY(stdio[2] = fd_copy(stdio[0]));
    TRY(child->outputs[0] = fd_copy(child->input));
    if (terminal_is_mute(child->input) && ioctl(stdio[0], TIOCSCTTY, 0) == 0)
        TRY(child->controlled = fd_copy(stdio[0]));
    return ioctl(stdio[0], TIOCSWINSZ, &(struct winsize){launch->rows, launch->columns});
}

static int open_pipes(const struct launch *launch, struct child *child, int stdio[3])
{
    for (int fd = launch->has_input ? 0 : 1; fd < 3; fd++) {
        int ends[2];

        TRY(pipe2(ends, O_CLOEXEC));
        stdio[fd] = ends[fd > 0];
        *(fd > 0 ? &child->outputs[fd - 1] : &child->input) = ends[fd == 0];
    }
    return 0;
}

/* The holder changes too, so that the pipes and the terminal are the user's to open again. */
static int become(const struct account *user)
{
    if (user->uid == getuid())
        return 0;
    TRY(setresgid(user->gid, user->gid, user->gid));
    TRY(setresuid(user->uid, user->uid, user->uid));
    return capabilities_keep(0);
}

/* It fails as it would under a shell, with a message and a status. */
static _Noreturn void run(const struct launch *launch, const int stdio[3], int controlled)
{
    if (controlled < 0)
        setsid();
    else if (setpgid(0, 0) == 0)
        tcsetpgrp(controlled, getpid());
    for (int fd = 0; fd < 3; fd++)
        if (stdio[fd] >= 0)
            dup2(stdio[fd], fd);
    if (launch->has_terminal && controlled < 0)
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    process_reset_signals();
    environ = (char **)strv_words(&launch->env);
    execvp(launch->argv.items[0], launch->argv.items);
    int status = errno == ENOENT ? 127 : 126;
    dprintf(STDERR_FILENO, "%s: %m\n", launch->argv.items[0]);
    _exit(status);
}

int child_start(const struct launch *launch, struct child *child, struct error *err)
{
    int stdio[3] = {-1, -1, -1};

    *child = (struct child){-1, -1, {-1, -1}, -1};
    if (become(launch->user) < 0)
        return FAIL_ERRNO(err, "cannot become %s", launch->user->name);
    if (chdir(launch->dir) < 0)
        return errno == ENOENT ? HTTP_FAIL(err, 400, "cwd '%s' does not exist", launch->dir)
                               : HTTP_FAIL(err, 400, "cannot enter cwd '%s': %m", launch->dir);
    if ((launch->has_terminal ? open_terminal : open_pipes)(launch, child, stdio) == 0)
        child->pid = fork();
    if (child->pid == 0)
        run(launch, stdio, child->controlled);
    for (int fd = 0; fd < 3; fd++)
        fd_close(&stdio[fd]);
    return child->pid < 0 ? FAIL_ERRNO(err, "error starting process") : 0;
}
