#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/units.h"
#include "init/init.h"

#define RUNNING_PATIENCE (3 * NS_PER_SECOND)
#define BLOCKED_PATIENCE (500 * NS_PER_MS)

/* Requests nest: the user may have suspended a sandbox that is also being throttled. */
static unsigned depth;
static struct strv stopped_before;

/* The letter that /proc shows for a process or a thread, or 0 for init itself. */
static char state_of(int dir, const char *name)
{
    return (char)(strtol(name, NULL, 10) > 1 ? proc_stat(dir, name).state : 0);
}

static void note_stopped(int proc)
{
    AUTO_STRV names = {0};

    dir_list(proc, SIZE_MAX, &names);
    STRV_EACH (name, &names)
        if (state_of(proc, name) == 'T')
            strv_add(&stopped_before, name);
}

static bool any_thread_is(int proc, const char *states)
{
    AUTO_STRV names = {0};

    dir_list(proc, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *path = text_format("%s/task", name);
        AUTO_FD tasks = strtol(name, NULL, 10) > 1 ? dir_open_beneath(proc, path) : -1;
        AUTO_STRV threads = {0};

        dir_list(tasks, SIZE_MAX, &threads);
        STRV_EACH (thread, &threads) {
            char state = state_of(tasks, thread);

            if (state && strchr(states, state))
                return true;
        }
    }
    return false;
}

/* A call that is under way goes on. One that waits for a stopped child or a person never ends. */
void freeze_all(bool wait)
{
    AUTO_FD proc = dir_open("/proc");
    int64_t began = clock_steady();

    if (depth++ == 0)
        note_stopped(proc);
    kill(-1, SIGSTOP);
    for (int64_t waited = 0; wait && waited < RUNNING_PATIENCE &&
                             any_thread_is(proc, waited < BLOCKED_PATIENCE ? "RD" : "R");
         waited = clock_steady() - began)
        usleep(500);
}

void thaw_all(void)
{
    if (depth == 0 || --depth > 0)
        return;
    AUTO_FD proc = dir_open("/proc");
    AUTO_STRV names = {0};
    dir_list(proc, SIZE_MAX, &names);
    /* Children first, so that no shell wakes to find its own stopped. */
    for (size_t i = names.count; i-- > 0;) {
        long pid = strtol(names.items[i], NULL, 10);

        if (pid > 1 && !strv_has(&stopped_before, names.items[i]))
            kill((pid_t)pid, SIGCONT);
    }
    strv_free(&stopped_before);
}

bool freeze_is_on(void)
{
    return depth > 0;
}
