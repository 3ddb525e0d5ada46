#include "jail/syscalls.h"

#include <sys/syscall.h>

/* Newer than some distributions' headers. Such calls have one number on every architecture. */
#ifndef __NR_futex_waitv
#define __NR_futex_waitv 449
#endif
#ifndef __NR_fchmodat2
#define __NR_fchmodat2 452
#endif
#ifndef __NR_map_shadow_stack
#define __NR_map_shadow_stack 453
#endif
#ifndef __NR_futex_wake
#define __NR_futex_wake 454
#endif
#ifndef __NR_futex_wait
#define __NR_futex_wait 455
#endif
#ifndef __NR_futex_requeue
#define __NR_futex_requeue 456
#endif
#ifndef __NR_mseal
#define __NR_mseal 462
#endif

#define ALLOW(name) CALL(name, VERDICT_ALLOW)
#define REFUSE(name) CALL(name, VERDICT_REFUSE)
#define NESTING(name) CALL(name, VERDICT_NESTING)

#define CALL(name, verdict) [__NR_##name] = (verdict)
const unsigned char syscall_verdicts[SYSCALL_NUMBERS] = {
#include "jail/syscalls.inc"
};

/* What init, a WebAssembly runtime and a JavaScript engine need. */
/* clang-format off */
static const unsigned char narrow_verdicts[SYSCALL_NUMBERS] = {
    /* Files, as far as WASI has them */
    ALLOW(read), ALLOW(write), ALLOW(readv), ALLOW(writev), ALLOW(pread64), ALLOW(pwrite64),
    ALLOW(preadv), ALLOW(pwritev), ALLOW(lseek), ALLOW(openat), ALLOW(openat2), ALLOW(close),
    ALLOW(close_range), ALLOW(dup), ALLOW(dup3), ALLOW(fcntl), ALLOW(pipe2), ALLOW(fstat),
    ALLOW(newfstatat), ALLOW(statx), ALLOW(getdents64), ALLOW(getcwd), ALLOW(chdir),
    ALLOW(faccessat), ALLOW(readlinkat), ALLOW(mkdirat), ALLOW(symlinkat), ALLOW(unlinkat),
    ALLOW(fchmod), ALLOW(utimensat), ALLOW(ftruncate), ALLOW(fallocate), ALLOW(fadvise64),
    ALLOW(fsync), ALLOW(fdatasync), CALL(ioctl, VERDICT_IOCTL), CALL(renameat, VERDICT_TRAP),
    CALL(renameat2, VERDICT_TRAP), CALL(linkat, VERDICT_TRAP),

    /* Waiting, memory, signals and time */
    ALLOW(ppoll), ALLOW(pselect6), ALLOW(epoll_create1), ALLOW(epoll_ctl), ALLOW(epoll_pwait),
    ALLOW(eventfd2), ALLOW(futex), ALLOW(set_robust_list), ALLOW(restart_syscall), ALLOW(brk),
    ALLOW(mmap), ALLOW(munmap), ALLOW(mremap), ALLOW(mprotect), ALLOW(madvise), ALLOW(pkey_alloc),
    ALLOW(pkey_free), ALLOW(pkey_mprotect), ALLOW(membarrier), ALLOW(kill), ALLOW(tgkill),
    ALLOW(rt_sigaction), ALLOW(rt_sigprocmask), ALLOW(rt_sigreturn), ALLOW(sigaltstack),
    ALLOW(signalfd4), ALLOW(clock_gettime), ALLOW(clock_getres), ALLOW(clock_nanosleep),
    ALLOW(nanosleep), ALLOW(gettimeofday),

    /* The one process, and its threads */
    CALL(clone, VERDICT_THREAD), ALLOW(execve), ALLOW(execveat), ALLOW(exit), ALLOW(exit_group),
    ALLOW(wait4), ALLOW(waitid), ALLOW(getpid), ALLOW(gettid), ALLOW(set_tid_address),
    ALLOW(getpgid), ALLOW(setpgid), ALLOW(getsid), ALLOW(setsid), ALLOW(prctl), ALLOW(rseq),
    ALLOW(prlimit64), ALLOW(sched_yield), ALLOW(sched_getaffinity), ALLOW(sched_getparam),
    ALLOW(sched_getscheduler), ALLOW(uname), ALLOW(sysinfo),
    ALLOW(getrandom), ALLOW(getuid), ALLOW(geteuid), ALLOW(getgid), ALLOW(getegid), ALLOW(capget),

    /* Init's channel, and the pair by which wasmer hears of signals */
    ALLOW(sendmsg), ALLOW(recvmsg), ALLOW(sendto), ALLOW(recvfrom),
    CALL(socketpair, VERDICT_SOCKET),

    /* Node.js tries it at each start */
    CALL(io_uring_setup, VERDICT_ABSENT),

    /* No runtime tries these unless it has been broken out of, so they raise an alert */
    REFUSE(socket), REFUSE(connect), REFUSE(bind), REFUSE(listen), REFUSE(ptrace),
    REFUSE(process_vm_readv), REFUSE(process_vm_writev), REFUSE(unshare),

#ifdef __x86_64__
    ALLOW(open), ALLOW(stat), ALLOW(lstat), ALLOW(access), ALLOW(readlink), ALLOW(mkdir),
    ALLOW(rmdir), ALLOW(symlink), ALLOW(unlink), ALLOW(dup2), ALLOW(pipe), ALLOW(poll),
    ALLOW(epoll_wait), ALLOW(getpgrp), ALLOW(time), ALLOW(arch_prctl), CALL(rename, VERDICT_TRAP),
    CALL(link, VERDICT_TRAP), REFUSE(fork), REFUSE(vfork),
#endif
};
/* clang-format on */
#undef CALL

enum verdict syscall_narrow_verdict(uint32_t number)
{
    enum verdict usual = syscall_verdicts[number];

    if (usual == VERDICT_REFUSE || usual == VERDICT_NESTING)
        return VERDICT_REFUSE;
    return usual == VERDICT_ABSENT ? usual : narrow_verdicts[number];
}

#define CALL(name, verdict) [__NR_##name] = #name
const char syscall_names[SYSCALL_NUMBERS][SYSCALL_NAME_SIZE] = {
#include "jail/syscalls.inc"
};
