#include "base/proc.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

/* The fields of a stat file, by their numbers in proc(5). */
enum {
    PARENT = 4,
    SESSION = 6,
    USER_TIME = 14,
    SYSTEM_TIME,
    CHILDREN_USER_TIME,
    CHILDREN_SYSTEM_TIME,
    THREADS = 20,
    RESIDENT = 24
};

struct proc_stat proc_stat(int dir, const char *name)
{
    AUTO_FREE char *path = text_format("%s/stat", name);
    AUTO_FD file = openat(dir, path, O_RDONLY | O_CLOEXEC);
    int64_t field[RESIDENT + 1] = {0};
    char line[1024] = "";

    /* A process chooses its own name, which may have brackets and spaces in it. */
    char *at = file >= 0 && read(file, line, sizeof(line) - 1) > 0 ? strrchr(line, ')') : NULL;
    if (!at || strlen(at) < strlen(") S"))
        return (struct proc_stat){0};
    char state = at[2];
    at += strlen(") S");
    for (size_t i = PARENT; i <= RESIDENT; i++)
        field[i] = strtoll(at, &at, 10);
    int64_t ticks = field[USER_TIME] + field[SYSTEM_TIME] + field[CHILDREN_USER_TIME] +
                    field[CHILDREN_SYSTEM_TIME];
    return (struct proc_stat){
        .state = state,
        .parent = (pid_t)field[PARENT],
        .session = (pid_t)field[SESSION],
        .threads = field[THREADS],
        .cpu_time = ticks * (NS_PER_SECOND / sysconf(_SC_CLK_TCK)),
        .resident = field[RESIDENT] * getpagesize(),
    };
}

uint64_t proc_field(const char *text, const char *key)
{
    for (const char *at = text; (at = strstr(at, key)); at++)
        if (at == text || at[-1] == '\n')
            return strtoull(at + strlen(key), NULL, 10);
    return 0;
}

/* A process has one id for each pid namespace that it is in, and every sandbox adds one. */
static size_t namespace_depth(const char *process)
{
    AUTO_FREE char *path = text_format("/proc/%s/status", process);
    AUTO_BUF status = {0};
    size_t depth = 0;

    file_read(AT_FDCWD, path, 64 * KIB, &status);
    for (const char *at = strstr(buf_text(&status), "\nNSpid:"); at && *++at && *at != '\n';)
        depth += *at == '\t';
    return depth;
}

bool proc_peer_is_trusted(int socket)
{
    static size_t own_depth;
    struct ucred peer;
    socklen_t size = sizeof(peer);

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return false;
    AUTO_FREE char *pid = text_format("%d", peer.pid);
    size_t depth = namespace_depth(pid);
    own_depth = own_depth ? own_depth : namespace_depth("self");
    return peer.uid == geteuid() && depth > 0 && depth == own_depth;
}
