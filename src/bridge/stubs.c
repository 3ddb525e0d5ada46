/*
 * Halting gVisor on its ptrace platform, which runs the guest's code in traced processes, its
 * stubs. A new stub stops itself to wait for its tracer. If it is stopped before that, or continued
 * after, gVisor crashes. So no signal may reach a stub that is not traced, and none is ever
 * continued: its tracer does that, and drops the SIGSTOP.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/units.h"
#include "bridge/bridge.h"

#define STOP_PATIENCE NS_PER_SECOND

static pid_t pid_of(const char *name)
{
    return (pid_t)strtol(name, NULL, 10);
}

/* gVisor's kernel is the first to make a session of its own, and all that it starts are stubs. */
static bool is_stub(int proc, struct proc_stat process)
{
    AUTO_FREE char *parent = text_format("%d", process.parent);

    return proc_stat(proc, parent).session != getsid(0);
}

/* Returns how many of them were still running. */
static int signal_all_but_stubs(int proc, int signal)
{
    AUTO_STRV names = {0};
    int running = 0;

    TRY(dir_list(proc, SIZE_MAX, &names));
    STRV_EACH (name, &names) {
        struct proc_stat process = proc_stat(proc, name);

        if (!process.state || pid_of(name) <= 1 || is_stub(proc, process))
            continue;
        if (kill(pid_of(name), signal) < 0 && errno != ESRCH)
            return -1;
        running += strchr("RSD", process.state) != NULL;
    }
    return running;
}

/* Each by itself: a traced thread that gets a SIGSTOP does not stop its fellows. */
static void stop_traced_threads(int proc, const char *stub)
{
    AUTO_FREE char *tasks_path = text_format("%s/task", stub);
    AUTO_FD tasks = dir_open_beneath(proc, tasks_path);
    AUTO_STRV threads = {0};

    dir_list(tasks, SIZE_MAX, &threads);
    STRV_EACH (thread, &threads) {
        AUTO_FREE char *path = text_format("%s/status", thread);
        AUTO_BUF status = {0};

        file_read(tasks, path, 64 * KIB, &status);
        if (proc_field(buf_text(&status), "TracerPid:"))
            tgkill(pid_of(stub), pid_of(thread), SIGSTOP);
    }
}

int stubs_halt(bool halted)
{
    AUTO_FD proc = dir_open("/proc");
    AUTO_STRV names = {0};
    int64_t due = clock_steady() + STOP_PATIENCE;
    int running;

    if (!halted)
        return signal_all_but_stubs(proc, SIGCONT);
    /* The tracer first, or it would set a stub going again. */
    while ((running = signal_all_but_stubs(proc, SIGSTOP)) > 0 && clock_steady() < due)
        usleep(200);
    TRY(running);
    TRY(dir_list(proc, SIZE_MAX, &names));
    STRV_EACH (name, &names)
        if (pid_of(name) > 1 && is_stub(proc, proc_stat(proc, name)))
            stop_traced_threads(proc, name);
    return 0;
}
