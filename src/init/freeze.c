#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/text.h"
#include "init/init.h"

/* Requests nest: the user may have suspended a sandbox that is also being throttled. */
static unsigned depth;
static struct strv stopped_before;

static void note_stopped(void)
{
    AUTO_FD proc = dir_open("/proc");
    AUTO_STRV names = {0};

    dir_list(proc, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *path = text_format("%s/stat", name);
        AUTO_BUF stat = {0};

        if (strtol(name, NULL, 10) <= 1 || file_read(proc, path, 4096, &stat) < 0)
            continue;
        const char *after_name = strrchr(buf_text(&stat), ')');
        if (after_name && text_starts(after_name, ") T"))
            strv_add(&stopped_before, name);
    }
}

void freeze_all(void)
{
    if (depth++ == 0)
        note_stopped();
    kill(-1, SIGSTOP);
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
