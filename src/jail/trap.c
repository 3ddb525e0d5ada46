#include "jail/trap.h"

#include <limits.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

static bool read_path(pid_t pid, uint64_t address, char path[PATH_MAX])
{
    /* A read that runs off the mapping fails whole, so it is split where a page ends. */
    size_t first = PATH_MAX - address % PATH_MAX;
    struct iovec local = {path, PATH_MAX};
    /* NOLINTBEGIN(performance-no-int-to-ptr): these are addresses in another process */
    struct iovec remote[] = {{(void *)address, first},
                             {(void *)(address + first), PATH_MAX - first}};
    /* NOLINTEND(performance-no-int-to-ptr) */
    ssize_t got = process_vm_readv(pid, &local, 1, remote, COUNT(remote), 0);

    return got > 0 && memchr(path, '\0', (size_t)got);
}

static void add_path(struct trapped_call *call, int root, int dir, uint64_t address)
{
    char given[PATH_MAX];
    AUTO_BUF path = {0};
    AUTO_BUF real = {0};

    if (!read_path(call->pid, address, given) || (call->is_link && !strstr(given, "objects/")))
        return;
    if (given[0] != '/') {
        AUTO_FREE char *link = dir == AT_FDCWD ? text_format("/proc/%d/cwd", call->pid)
                                               : text_format("/proc/%d/fd/%d", call->pid, dir);

        if (file_read_link(AT_FDCWD, link, &path) < 0)
            return;
    }
    path_push(&path, given);
    /* Links resolve as they do inside, and the result is only looked at. */
    struct open_how how = {.flags =
                               O_PATH | (call->is_link ? 0 : O_DIRECTORY) | O_NOFOLLOW | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    AUTO_FD found = (int)syscall(SYS_openat2, root, buf_text(&path), &how, sizeof(how));
    for (int tries = 0; found < 0 && errno == EAGAIN && tries < 100; tries++)
        found = (int)syscall(SYS_openat2, root, buf_text(&path), &how, sizeof(how));
    if (found >= 0 && file_read_link(AT_FDCWD, fd_name(found).text, &real) == 0)
        strv_add(&call->paths, buf_text(&real));
}

int trap_receive(int listener, int root, pid_t init, struct trapped_call *call)
{
    struct seccomp_notif request = {0};
    const __u64 *args = request.data.args;

    TRY(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request));
    call->id = request.id;
    call->pid = (pid_t)request.pid;
    if (call->pid == init)
        return 0;
    call->is_link = request.data.nr == SYS_linkat;
#ifdef SYS_link
    call->is_link |= request.data.nr == SYS_link;
#endif
    if (request.data.nr != SYS_renameat && request.data.nr != SYS_renameat2 &&
        request.data.nr != SYS_linkat) {
        add_path(call, root, AT_FDCWD, args[0]);
        return 0;
    }
    add_path(call, root, (int)args[0], args[1]);
    if (request.data.nr == SYS_renameat2 && args[4] & RENAME_EXCHANGE)
        add_path(call, root, (int)args[2], args[3]);
    return 0;
}

void trap_resume(int listener, uint64_t id, int refusal)
{
    struct seccomp_notif_resp response = {
        .id = id,
        .error = -refusal,
        .flags = refusal ? 0U : (unsigned)SECCOMP_USER_NOTIF_FLAG_CONTINUE};

    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

void trap_make_prompt(int listener)
{
    /* SECCOMP_IOCTL_NOTIF_SET_FLAGS with SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP, from Linux 6.6. */
    ioctl(listener, SECCOMP_IOW(4, __u64), 1UL);
}
