#include "jail/confine.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/capabilities.h"
#include "jail/landlock.h"
#include "jail/privileges.h"
#include "jail/seccomp.h"
#include "jail/syscalls.h"

#define ALLOW(name) [__NR_##name] = VERDICT_ALLOW

/* clang-format off */
static const unsigned char server_verdicts[SYSCALL_NUMBERS] = {
    ALLOW(read), ALLOW(write), ALLOW(readv), ALLOW(writev), ALLOW(lseek), ALLOW(close), ALLOW(fcntl),
    ALLOW(fstat), ALLOW(newfstatat), ALLOW(statx), ALLOW(getdents64), ALLOW(pipe2), ALLOW(splice),
    ALLOW(pread64), ALLOW(fdatasync),
    [__NR_openat] = VERDICT_READ_ONLY, [__NR_ioctl] = VERDICT_IOCTL,

    ALLOW(accept4), ALLOW(bind), ALLOW(listen), ALLOW(connect), ALLOW(shutdown), ALLOW(getsockname),
    ALLOW(getsockopt), ALLOW(setsockopt), ALLOW(sendto), ALLOW(sendmsg), ALLOW(recvfrom),
    ALLOW(recvmsg), [__NR_socket] = VERDICT_INTERNET,

    ALLOW(epoll_ctl), ALLOW(epoll_pwait), ALLOW(epoll_pwait2), ALLOW(futex), ALLOW(restart_syscall),
#ifdef __NR_epoll_wait
    ALLOW(epoll_wait),
#endif
    ALLOW(brk), ALLOW(mmap), ALLOW(munmap), ALLOW(mremap), ALLOW(mprotect), ALLOW(madvise),
    ALLOW(clock_gettime), ALLOW(gettimeofday), ALLOW(getrandom), ALLOW(getpid), ALLOW(getuid),
    ALLOW(geteuid), ALLOW(getgid), ALLOW(getegid), ALLOW(uname), ALLOW(sysinfo),
    ALLOW(rt_sigprocmask), ALLOW(rt_sigreturn), ALLOW(exit), ALLOW(exit_group),
};

static const unsigned char file_verdicts[SYSCALL_NUMBERS] = {
    ALLOW(read), ALLOW(write), ALLOW(pread64), ALLOW(pwrite64), ALLOW(lseek), ALLOW(close),
    ALLOW(fcntl), ALLOW(fstat), ALLOW(newfstatat), ALLOW(statx), ALLOW(faccessat), ALLOW(getcwd),
    ALLOW(openat), ALLOW(openat2), ALLOW(unlinkat), ALLOW(renameat2), ALLOW(ftruncate),
    ALLOW(fsync), ALLOW(fdatasync),
#ifdef __NR_renameat
    ALLOW(renameat),
#endif
#ifdef __NR_open
    ALLOW(open), ALLOW(access), ALLOW(stat), ALLOW(lstat), ALLOW(unlink),
#endif
    ALLOW(brk), ALLOW(mmap), ALLOW(munmap), ALLOW(mremap), ALLOW(madvise), ALLOW(futex),
    ALLOW(clock_gettime), ALLOW(gettimeofday), ALLOW(getrandom), ALLOW(getpid), ALLOW(geteuid),
    ALLOW(rt_sigreturn), ALLOW(exit), ALLOW(exit_group),
};
/* clang-format on */

static int drop_capabilities(struct error *err)
{
    if (capabilities_keep(0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return FAIL_ERRNO(err, "cannot drop capabilities");
    return 0;
}

int confine_server(const char *const *readable, uint64_t memory, struct error *err)
{
    TRY(drop_capabilities(err));
#ifdef __SANITIZE_ADDRESS__
    /* A sanitizer needs all that is taken away below, to find and report anything. */
    return 0;
#endif
    TRY(privileges_lower_limit(RLIMIT_DATA, memory, err));
    TRY(landlock_restrict_to_reading(readable, err));
    return seccomp_restrict_to(server_verdicts, err);
}

int confine_to_directory(int dir, uint64_t memory, uint64_t file_size, struct error *err)
{
    if (fchdir(dir) < 0)
        return FAIL_ERRNO(err, "cannot enter the directory to work in");
    TRY(privileges_forbid_core_dumps(err));
    TRY(privileges_lower_limit(RLIMIT_FSIZE, file_size, err));
#ifdef __SANITIZE_ADDRESS__
    return drop_capabilities(err);
#endif
    /* Unlike Landlock, this is there on every kernel that berm runs on. */
    if (unshare(CLONE_NEWUSER) < 0 || chroot(".") < 0)
        return FAIL_ERRNO(err, "cannot confine a helper to its directory");
    TRY(drop_capabilities(err));
    TRY(privileges_lower_limit(RLIMIT_AS, memory, err));
    return seccomp_restrict_to(file_verdicts, err);
}
