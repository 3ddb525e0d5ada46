#include "machine/console.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/strv.h"

#define KEPT ((size_t)16 << 10)
#define SHOWN 700

static struct {
    int pipe;
    pthread_t reader;
    bool reading;
    char text[2 * KEPT + 1];
    size_t len;
} console;

static void *read_console(void *unused)
{
    for (;;) {
        if (console.len > KEPT) {
            memmove(console.text, console.text + console.len - KEPT, KEPT);
            console.len = KEPT;
        }
        ssize_t got = TEMP_FAILURE_RETRY(read(console.pipe, console.text + console.len, KEPT));
        if (got <= 0)
            return unused;
        console.len += (size_t)got;
    }
}

int console_open(struct error *err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "cannot make the guest's console");
    AUTO_FD input = ends[1];
    console.pipe = ends[0];
    errno = pthread_create(&console.reader, NULL, read_console, NULL);
    if (errno)
        return FAIL_ERRNO(err, "cannot make the guest's console");
    console.reading = true;
    return fd_take(&input);
}

void console_explain(struct error *err)
{
    AUTO_STRV lines = {0};
    size_t used = strlen(err->text);

    if (!console.reading)
        return;
    pthread_join(console.reader, NULL);
    console.reading = false;
    for (size_t i = 0; i < console.len; i++)
        if (console.text[i] < ' ' || console.text[i] > '~')
            console.text[i] = console.text[i] == '\n' || console.text[i] == '\r' ? '\n' : ' ';
    console.text[console.len] = '\0';
    /* What led to a panic says more than the registers that follow it. */
    char *panic = strstr(console.text, "Kernel panic");
    if (panic)
        panic[strcspn(panic, "\n")] = '\0';
    strv_split(&lines, console.text, "\n");
    AUTO_FREE char *joined = strv_join(&lines, " | ");
    size_t len = strlen(joined);
    if (len > 0)
        snprintf(err->text + used, sizeof(err->text) - used, "; its console ends: %s",
                 joined + len - LESSER(len, SHOWN));
}
