#include "jail/sighting.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "base/path.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/units.h"

/* The kernel takes no more, unless the stack's limit has been raised. */
#define ARGUMENTS_MAX (2 * MIB)
#define PATH_LENGTH_MAX ((size_t)3 * PATH_MAX)

#define ANCESTORS_MAX 8
#define PIDS_MAX (1 << 22)

static char *read_link_of(const struct trapped_call *call, const char *name)
{
    AUTO_FREE char *path = text_format("%s/%d/%s", call->proc, call->pid, name);
    struct buf target = {0};

    file_read_link(AT_FDCWD, path, &target);
    return buf_take(&target);
}

/* With nesting, a process may have a root of its own. */
static int root_of(const struct witness *witness, const struct trapped_call *call, int *own)
{
    AUTO_FREE char *path =
        witness->plan->nesting ? text_format("%s/%d/root", call->proc, call->pid) : NULL;

    return path ? *own = open(path, O_PATH | O_CLOEXEC) : witness->root;
}

bool sighting_can_look_at(const char *path)
{
    return !path_below(path, "/proc") && !path_below(path, "/dev");
}

static uint8_t *byte_of(struct witness *witness, pid_t pid)
{
    /* Only the pages that are touched cost memory. */
    if (!witness->commands)
        witness->commands = memory_zeroed(PIDS_MAX / 8, 1);
    return &witness->commands[pid % PIDS_MAX / 8];
}

/* Subshells are passed over, so that they do not break the tree. */
static pid_t find_parent(struct witness *witness, const struct trapped_call *call)
{
    pid_t pid = call->pid;

    for (int step = 0; step < ANCESTORS_MAX; step++) {
        AUTO_FREE char *path = text_format("%s/%d", call->proc, pid);

        pid = proc_stat(AT_FDCWD, path).parent;
        if (pid <= 1 || pid == witness->init)
            return 0;
        if (*byte_of(witness, pid) >> pid % 8 & 1)
            break;
    }
    return pid;
}

static bool is_missing(const struct witness *witness, const struct trapped_call *call,
                       const char *program)
{
    AUTO_FD own_root = -1;
    char first = 0;

    if (!program || call->data.nr != SYS_execve || !sighting_can_look_at(program))
        return false;
    AUTO_FD found = trap_look(root_of(witness, call, &own_root), program, O_NOFOLLOW);
    return found < 0 && errno == ENOENT && trap_read(call, call->data.args[0], &first, 1) &&
           first == '/';
}

static void see_command(struct witness *witness, const struct trapped_call *call,
                        struct sighting *sighting)
{
    AUTO_FREE char *program = trap_path(call);

    /*
     * A search of the PATH tries many files that are not there. Such a call is failed here, and not
     * passed on, so that nothing runs which was left out of the log.
     */
    if (is_missing(witness, call, program)) {
        sighting->kind = TRAP_OTHER;
        sighting->refusal = ENOENT;
        return;
    }
    sighting->readable = program && trap_arguments(call, ARGUMENTS_MAX, &sighting->words);
    sighting->path = program ? TAKE(program) : text_copy("");
    sighting->dir = read_link_of(call, "cwd");
    sighting->parent = find_parent(witness, call);
    *byte_of(witness, call->pid) |= (uint8_t)(1 << call->pid % 8);
}

bool sighting_holds(const struct sighting *sighting, const struct trapped_call *call)
{
    AUTO_FREE char *program = trap_path(call);
    AUTO_STRV argv = {0};
    bool same = text_equal(program, sighting->path) && trap_arguments(call, ARGUMENTS_MAX, &argv) &&
                argv.count == sighting->words.count;

    for (size_t i = 0; same && i < argv.count; i++)
        same = text_equal(argv.items[i], sighting->words.items[i]);
    return same;
}

static bool is_stream(const struct trapped_call *call)
{
    AUTO_FREE char *path =
        text_format("%s/%d/fd/%d", call->proc, call->pid, (int)call->data.args[0]);
    char protocol[16] = "";

    return getxattr(path, "system.sockprotoname", protocol, sizeof(protocol) - 1) < 0 ||
           strstr(protocol, "TCP");
}

static void see_connect(const struct trapped_call *call, struct sighting *sighting)
{
    union socket_address given = {0};

    if (!trap_read(call, call->data.args[1], &given, LESSER(call->data.args[2], sizeof(given))) ||
        (given.any.sa_family != AF_INET && given.any.sa_family != AF_INET6)) {
        sighting->kind = TRAP_OTHER;
        return;
    }
    sighting->address = address_from_socket(&given.any, &sighting->port);
    /* The address of all zeros is this machine too. */
    if (address_equal(sighting->address, address_from_v4(0)))
        sighting->address = address_from_v4(INADDR_LOOPBACK);
    if (address_equal(sighting->address, (struct address){0}))
        sighting->address.bytes[15] = 1;
    sighting->streams = address_kind(sighting->address) == ADDRESS_LOOPBACK || is_stream(call);
}

static enum open_outcome foresee_open(const struct witness *witness,
                                      const struct trapped_call *call, const char *path,
                                      uint64_t flags)
{
    AUTO_FD own_root = -1;
    struct statvfs mount;

    if (!*path || !sighting_can_look_at(path))
        return OPEN_UNKNOWN;
    int root = root_of(witness, call, &own_root);
    AUTO_FD found = trap_look(root, path, 0);
    if (found < 0 && errno != ENOENT && errno != ENOTDIR)
        return OPEN_UNKNOWN;
    AUTO_FREE char *parent = found < 0 && flags & O_CREAT ? path_parent(path) : NULL;
    AUTO_FD dir = parent ? trap_look(root, parent, 0) : -1;
    if (found < 0 && dir < 0)
        return OPEN_ABSENT;
    if ((flags & O_ACCMODE) == O_RDONLY || fstatvfs(found < 0 ? dir : found, &mount) < 0 ||
        !(mount.f_flag & ST_RDONLY))
        return found < 0 ? OPEN_CREATED : OPEN_FOUND;
    return found < 0 ? OPEN_READ_ONLY_PARENT : OPEN_READ_ONLY;
}

/* "" if it cannot be read. Most need no tidying. */
static char *opened_path(const struct trapped_call *call)
{
    AUTO_FREE char *given = trap_path(call);

    if (!given)
        return text_copy("");
    return given[0] == '/' && path_is_plain(given + 1) ? TAKE(given) : path_absolute("/", given);
}

static void see_open(const struct witness *witness, const struct trapped_call *call,
                     struct sighting *sighting)
{
    uint64_t flags = trap_open_flags(call);

    sighting->path = opened_path(call);
    sighting->writes = (flags & O_ACCMODE) != O_RDONLY;
    sighting->outcome = foresee_open(witness, call, sighting->path, flags);
}

/* What is refused rests on this alone, and on nothing but the call's registers. */
static void see_other(struct witness *witness, const struct trapped_call *call,
                      struct sighting *sighting)
{
    if (witness->filter.count == 0)
        seccomp_compile(witness->plan, false, &witness->filter);
    uint32_t action = seccomp_evaluate(&witness->filter, &call->data);
    if (action == SECCOMP_RET_ALLOW)
        return;
    sighting->refusal = action & SECCOMP_RET_DATA ? (int)(action & SECCOMP_RET_DATA) : EPERM;
    sighting->path = read_link_of(call, "exe");
}

void sighting_take(struct witness *witness, const struct trapped_call *call,
                   struct sighting *sighting)
{
    *sighting = (struct sighting){call->id, call->pid, call->data.nr, call->kind};
    if (call->kind == TRAP_OTHER)
        see_other(witness, call, sighting);
    else if (call->pid == witness->init)
        sighting->kind = TRAP_OTHER;
    else if (call->kind == TRAP_EXEC)
        see_command(witness, call, sighting);
    else if (call->kind == TRAP_OPEN)
        see_open(witness, call, sighting);
    else if (call->kind == TRAP_CONNECT)
        see_connect(call, sighting);
    else
        trap_moved_paths(call, witness->root, &sighting->words);
}

bool sighting_waits(const struct sighting *sighting)
{
    return sighting->kind == TRAP_EXEC || sighting->words.count > 0;
}

bool sighting_is_refused(const struct sighting *sighting)
{
    return sighting->kind == TRAP_OTHER && sighting->refusal && sighting->refusal != ENOENT;
}

void sighting_encode(const struct sighting *sighting, struct message *message)
{
    const uint64_t numbers[] = {sighting->id,
                                (uint32_t)sighting->pid,
                                (uint32_t)sighting->number,
                                sighting->kind,
                                (uint32_t)sighting->refusal,
                                (uint32_t)sighting->parent,
                                sighting->readable,
                                sighting->writes,
                                sighting->outcome,
                                sighting->port,
                                sighting->streams};

    for (size_t i = 0; i < COUNT(numbers); i++)
        message_put_number(message, numbers[i]);
    message_put_bytes(message, &sighting->address, sizeof(sighting->address));
    message_put_text(message, sighting->path ? sighting->path : "");
    message_put_text(message, sighting->dir ? sighting->dir : "");
    message_put_words(message, strv_words(&sighting->words));
}

static int bounded(struct message *message, uint64_t limit)
{
    uint64_t number = message_number(message);

    message->malformed |= number >= limit;
    return number < limit ? (int)number : 0;
}

static char *path_in(struct message *message)
{
    const char *text = message_text(message);

    message->malformed |= strlen(text) > PATH_LENGTH_MAX;
    return text_copy(text);
}

bool sighting_decode(struct message *message, struct sighting *sighting)
{
    if (message->body.len > 2 * ARGUMENTS_MAX)
        return false;
    sighting->id = message_number(message);
    sighting->pid = bounded(message, INT_MAX);
    sighting->number = (int)(uint32_t)message_number(message);
    sighting->kind = (enum trap_kind)bounded(message, TRAP_KINDS);
    sighting->refusal = bounded(message, EHWPOISON);
    sighting->parent = bounded(message, INT_MAX);
    sighting->readable = message_number(message);
    sighting->writes = message_number(message);
    sighting->outcome = (enum open_outcome)bounded(message, OPEN_OUTCOMES);
    sighting->port = (uint16_t)bounded(message, UINT16_MAX + 1);
    sighting->streams = message_number(message);
    message_bytes(message, &sighting->address, sizeof(sighting->address));
    sighting->path = path_in(message);
    sighting->dir = path_in(message);
    message_words(message, &sighting->words);
    bool moves = sighting->kind == TRAP_RENAME || sighting->kind == TRAP_LINK;
    bool has_path = sighting->kind != TRAP_OPEN || !*sighting->path || *sighting->path == '/';
    return message_is_valid(message) && has_path &&
           (sighting->kind == TRAP_EXEC || sighting->words.count <= (moves ? 2U : 0U));
}

void sighting_free(struct sighting *sighting)
{
    free(sighting->path);
    free(sighting->dir);
    strv_free(&sighting->words);
    *sighting = (struct sighting){0};
}
