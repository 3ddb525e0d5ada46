/* What each system call gets in a jail. One that is not listed gets ENOSYS, as on an older kernel.
 */
#pragma once

#include "base/memory.h"

enum verdict {
    VERDICT_MISSING,
    VERDICT_ABSENT, /* missing, and tried so often that it is never recorded */
    VERDICT_ALLOW,
    VERDICT_REFUSE,    /* EPERM */
    VERDICT_NESTING,   /* allowed only with `nesting` */
    VERDICT_NAMESPACE, /* clone and unshare: their namespace flags need `nesting` */
    VERDICT_THREAD,    /* clone, for a thread or for init's command */
    VERDICT_IOCTL,     /* all but those that type into a terminal */
    VERDICT_SOCKET,    /* unix, internet and netlink sockets only */
    VERDICT_INTERNET,  /* the same without unix sockets */
    VERDICT_READ_ONLY, /* openat, if it neither writes nor creates */
    VERDICT_PERSONALITY,
    VERDICT_SECCOMP,  /* all but a listener, while the jail has one */
    VERDICT_TRAP,     /* see trap.h */
    VERDICT_AFFINITY, /* succeeds and does nothing while CPUs are pinned */
    VERDICT_COUNT
};

#define SYSCALL_NUMBERS 512

extern const unsigned char syscall_verdicts[SYSCALL_NUMBERS];

/* The same where the plan is `narrow`. It allows nothing that the table does not. */
enum verdict syscall_narrow_verdict(uint32_t number);

/* "" for one that is not listed. */
#define SYSCALL_NAME_SIZE 24
extern const char syscall_names[SYSCALL_NUMBERS][SYSCALL_NAME_SIZE];
