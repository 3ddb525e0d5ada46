#include "jail/trap.h"

#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

/* No page is smaller. */
#define PAGE 4096

static const struct form {
    int number;
    enum trap_kind kind;
    bool has_dir; /* its first argument is a directory, and the others come one later */
} forms[] = {
    {SYS_execve, TRAP_EXEC},
    {SYS_execveat, TRAP_EXEC, true},
    {SYS_openat, TRAP_OPEN, true},
    {SYS_openat2, TRAP_OPEN, true},
    {SYS_renameat, TRAP_RENAME, true},
    {SYS_renameat2, TRAP_RENAME, true},
    {SYS_linkat, TRAP_LINK, true},
    {SYS_connect, TRAP_CONNECT},
#ifdef __x86_64__
    {SYS_open, TRAP_OPEN},
    {SYS_creat, TRAP_OPEN},
    {SYS_rename, TRAP_RENAME},
    {SYS_link, TRAP_LINK},
#endif
};

static struct form form_of(int number)
{
    for (size_t i = 0; i < COUNT(forms); i++)
        if (forms[i].number == number)
            return forms[i];
    return (struct form){number, TRAP_OTHER};
}

enum trap_kind trap_kind_of(int number)
{
    return form_of(number).kind;
}

/* Counting from the path. */
static uint64_t argument(const struct trapped_call *call, size_t index)
{
    return call->data.args[index + form_of(call->data.nr).has_dir];
}

bool trap_read(const struct trapped_call *call, uint64_t address, void *bytes, size_t len)
{
    struct iovec local = {bytes, len};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address in another process */
    struct iovec remote = {(void *)address, len};
    ssize_t got = process_vm_readv(call->pid, &local, 1, &remote, 1, 0);

    if (got >= 0 || errno != ENOSYS)
        return got == (ssize_t)len;
    /* An older gVisor has only this way. */
    AUTO_FREE char *path = text_format("%s/%d/mem", call->proc, call->pid);
    AUTO_FD memory = open(path, O_RDONLY | O_CLOEXEC);
    return pread(memory, bytes, len, (off_t)address) == (ssize_t)len;
}

/* Strings tend to lie side by side, so the last page that was read is kept. */
struct window {
    const struct trapped_call *call;
    uint64_t start;
    size_t len;
    char bytes[PAGE];
};

/* Returns the bytes from `address` to the end of its page. */
static const char *look(struct window *window, uint64_t address, size_t *len)
{
    if (address < window->start || address - window->start >= window->len) {
        window->start = address;
        window->len = PAGE - address % PAGE;
        if (!trap_read(window->call, address, window->bytes, window->len)) {
            window->len = 0;
            return NULL;
        }
    }
    *len = window->len - (address - window->start);
    return window->bytes + (address - window->start);
}

static bool read_text(struct window *window, uint64_t address, size_t limit, struct buf *text)
{
    size_t len = 0;

    for (const char *bytes; text->len <= limit && (bytes = look(window, address, &len));
         address += len) {
        size_t own = strnlen(bytes, len);

        buf_add(text, bytes, own);
        if (own < len)
            return text->len <= limit;
    }
    return false;
}

static char *read_path(const struct trapped_call *call, int dir, uint64_t address)
{
    struct window window = {.call = call};
    AUTO_BUF given = {0};
    char link[48];
    char path[PATH_MAX] = "";

    if (!read_text(&window, address, PATH_MAX, &given))
        return NULL;
    if (buf_text(&given)[0] == '/')
        return buf_take(&given);
    if (dir == AT_FDCWD)
        snprintf(link, sizeof(link), "%s/%d/cwd", call->proc, call->pid);
    else
        snprintf(link, sizeof(link), "%s/%d/fd/%d", call->proc, call->pid, dir);
    return readlink(link, path, sizeof(path) - 1) < 0 ? NULL : path_join(path, buf_text(&given));
}

char *trap_path(const struct trapped_call *call)
{
    return read_path(call, form_of(call->data.nr).has_dir ? (int)call->data.args[0] : AT_FDCWD,
                     argument(call, 0));
}

bool trap_arguments(const struct trapped_call *call, size_t limit, struct strv *argv)
{
    struct window pointers = {.call = call};
    struct window texts = {.call = call};

    for (uint64_t at = argument(call, 1); at; at += sizeof(uint64_t)) {
        uint64_t address = 0;
        size_t len = 0;
        const char *bytes = look(&pointers, at, &len);
        AUTO_BUF word = {0};

        if (bytes && len >= sizeof(address))
            memcpy(&address, bytes, sizeof(address));
        else if (!trap_read(call, at, &address, sizeof(address)))
            return false;
        if (!address)
            break;
        bool whole = read_text(&texts, address, limit, &word);
        strv_add(argv, buf_text(&word));
        if (!whole || word.len + sizeof(address) > limit)
            return false;
        limit -= word.len + sizeof(address);
    }
    return true;
}

uint64_t trap_open_flags(const struct trapped_call *call)
{
    uint64_t flags = argument(call, 1);

#ifdef SYS_creat
    if (call->data.nr == SYS_creat)
        return O_WRONLY | O_CREAT;
#endif
    if (call->data.nr == SYS_openat2 && !trap_read(call, argument(call, 1), &flags, sizeof(flags)))
        return O_RDONLY;
    return flags;
}

int trap_look(int root, const char *path, uint64_t flags)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC | flags,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int found = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));

    for (int tries = 0; found < 0 && errno == EAGAIN && tries < 100; tries++)
        found = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
    /* Only an older gVisor lacks it, and there the agent has the same root as the commands. */
    return found < 0 && errno == ENOSYS ? open(path, (int)how.flags) : found;
}

static void add_moved(const struct trapped_call *call, int root, const char *path,
                      struct strv *paths)
{
    bool is_link = call->kind == TRAP_LINK;
    AUTO_FD found = !path || (is_link && !strstr(path, "objects/"))
                        ? -1
                        : trap_look(root, path, (is_link ? 0 : O_DIRECTORY) | O_NOFOLLOW);
    AUTO_FREE char *link = found < 0 ? NULL : text_format("%s/self/fd/%d", call->proc, found);
    AUTO_BUF real = {0};

    if (link && file_read_link(AT_FDCWD, link, &real) == 0)
        strv_add(paths, buf_text(&real));
}

void trap_moved_paths(const struct trapped_call *call, int root, struct strv *paths)
{
    const __u64 *args = call->data.args;
    bool exchanges = call->data.nr == SYS_renameat2 && args[4] & RENAME_EXCHANGE;
    AUTO_FREE char *first = trap_path(call);
    AUTO_FREE char *second = exchanges ? read_path(call, (int)args[2], args[3]) : NULL;

    add_moved(call, root, first, paths);
    add_moved(call, root, second, paths);
}

int trap_receive(int listener, struct trapped_call *call)
{
    struct seccomp_notif request = {0};

    TRY(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request));
    *call = (struct trapped_call){request.id, (pid_t)request.pid, trap_kind_of(request.data.nr),
                                  request.data, "/proc"};
    return 0;
}

bool trap_still_waits(int listener, uint64_t id)
{
    return ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &id) == 0;
}

void trap_resume(int listener, uint64_t id, int refusal)
{
    struct seccomp_notif_resp response = {
        .id = id,
        .error = -refusal,
        .flags = refusal ? 0U : (unsigned)SECCOMP_USER_NOTIF_FLAG_CONTINUE};

    /* Unanswered, the call would wait for good. ENOENT says that it is gone. */
    for (int tries = 0; tries < 10; tries++)
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response) == 0 || errno == ENOENT)
            return;
}

void trap_make_prompt(int listener)
{
    /* SECCOMP_IOCTL_NOTIF_SET_FLAGS with SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP, from Linux 6.6. */
    ioctl(listener, SECCOMP_IOW(4, __u64), 1UL);
}
