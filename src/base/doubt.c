#include "base/doubt.h"

#include <stdio.h>
#include <unistd.h>

static _Thread_local struct {
    pid_t process;
    int code;
    char name[256];
} first;

bool doubt_exists(void)
{
    return first.code && first.process == getpid();
}

int doubt_note(int result, const char *name)
{
    int code = errno;

    if (result < 0 && (code == ENOMEM || code == EMFILE || code == ENFILE || code == EIO) &&
        !doubt_exists()) {
        first.process = getpid();
        first.code = code;
        snprintf(first.name, sizeof(first.name), "%s", *name ? name : ".");
        errno = code;
    }
    return result;
}

int doubt_check(struct error *err)
{
    if (!doubt_exists())
        return 0;
    error_set(err, first.code, "cannot use %s", first.name);
    return -1;
}

void doubt_forget(void)
{
    first.code = 0;
}
