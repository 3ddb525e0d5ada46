#include "jail/seccomp.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "jail/syscalls.h"
#include "jail/trap.h"

#if defined(__x86_64__)
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#elif defined(__aarch64__) && !defined(__AARCH64EB__)
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#else
#error "berm runs on x86-64 and little-endian arm64"
#endif

/* x32 calls claim the x86-64 architecture, and have this bit set in their number. */
#define X32_BIT 0x40000000U

#define ALLOW SECCOMP_RET_ALLOW
#define TRAP SECCOMP_RET_USER_NOTIF
#define ERROR(code) (SECCOMP_RET_ERRNO | (code))
#define NAMESPACE_FLAGS                                                                            \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |     \
     CLONE_NEWCGROUP)

struct run {
    uint32_t first;
    enum verdict verdict;
};

struct compiler {
    struct filter *filter;
    enum observation observation;
    struct run runs[SYSCALL_NUMBERS + 1];
    size_t run_count;
};

static size_t emit(struct filter *filter, int code, uint32_t value, size_t if_true, size_t if_false)
{
    *APPEND(filter) =
        (struct sock_filter){(uint16_t)code, (uint8_t)if_true, (uint8_t)if_false, value};
    return filter->count - 1;
}

static void emit_load(struct filter *filter, size_t offset)
{
    emit(filter, BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset, 0, 0);
}

static void emit_return(struct filter *filter, uint32_t action)
{
    emit(filter, BPF_RET | BPF_K, action, 0, 0);
}

/* The kernel reads only the low 32 bits of these arguments, so only those are compared. */
static void emit_argument_test(struct filter *filter, size_t argument, int test,
                               const uint32_t *values, size_t count, uint32_t on_match,
                               uint32_t otherwise)
{
    emit_load(filter, offsetof(struct seccomp_data, args) + argument * sizeof(uint64_t));
    for (size_t i = 0; i < count; i++)
        emit(filter, BPF_JMP | test | BPF_K, values[i], count - i, 0);
    emit_return(filter, otherwise);
    emit_return(filter, on_match);
}

/* The second form is how init starts the runtime. */
static void emit_thread_test(struct filter *filter, uint32_t allowed, uint32_t refused)
{
    emit_load(filter, offsetof(struct seccomp_data, args));
    emit(filter, BPF_JMP | BPF_JSET | BPF_K, NAMESPACE_FLAGS, 2, 0);
    emit(filter, BPF_JMP | BPF_JSET | BPF_K, CLONE_THREAD, 2, 0);
    emit(filter, BPF_JMP | BPF_JEQ | BPF_K, CLONE_VM | CLONE_VFORK | SIGCHLD, 1, 0);
    emit_return(filter, refused);
    emit_return(filter, allowed);
}

static void emit_verdict(const struct compiler *compiler, enum verdict verdict)
{
    static const uint32_t namespaces[] = {NAMESPACE_FLAGS};
    static const uint32_t typing[] = {TIOCSTI, TIOCLINUX, TIOCSETD};
    static const uint32_t families[] = {AF_UNIX, AF_INET, AF_INET6, AF_NETLINK};
    static const uint32_t changing[] = {O_ACCMODE | O_CREAT | O_TRUNC};
    static const uint32_t personalities[] = {PER_LINUX, ADDR_NO_RANDOMIZE, UINT32_MAX};
    static const uint32_t listening[] = {SECCOMP_FILTER_FLAG_NEW_LISTENER};
    struct filter *filter = compiler->filter;
    bool observed = compiler->observation != OBSERVE_NOTHING;
    uint32_t refused = observed ? TRAP : ERROR(EPERM);
    uint32_t no_family = observed ? TRAP : ERROR(EAFNOSUPPORT);
    uint32_t allowed = compiler->observation == OBSERVE_ALL ? TRAP : ALLOW;
    const uint32_t plain[VERDICT_COUNT] = {
        [VERDICT_MISSING] = observed ? TRAP : ERROR(ENOSYS),
        [VERDICT_ABSENT] = ERROR(ENOSYS),
        [VERDICT_ALLOW] = ALLOW,
        [VERDICT_REFUSE] = refused,
        [VERDICT_NESTING] = refused,
        [VERDICT_SECCOMP] = ALLOW,
        [VERDICT_TRAP] = TRAP,
        [VERDICT_AFFINITY] = ERROR(0),
    };

    if (verdict == VERDICT_NAMESPACE)
        emit_argument_test(filter, 0, BPF_JSET, namespaces, COUNT(namespaces), refused, allowed);
    else if (verdict == VERDICT_THREAD)
        emit_thread_test(filter, allowed, refused);
    else if (verdict == VERDICT_IOCTL)
        emit_argument_test(filter, 1, BPF_JEQ, typing, COUNT(typing), refused, allowed);
    else if (verdict == VERDICT_SOCKET)
        emit_argument_test(filter, 0, BPF_JEQ, families, COUNT(families), allowed, no_family);
    else if (verdict == VERDICT_INTERNET)
        emit_argument_test(filter, 0, BPF_JEQ, families + 1, COUNT(families) - 1, allowed,
                           no_family);
    else if (verdict == VERDICT_READ_ONLY)
        emit_argument_test(filter, 2, BPF_JSET, changing, COUNT(changing), refused, allowed);
    else if (verdict == VERDICT_PERSONALITY)
        emit_argument_test(filter, 0, BPF_JEQ, personalities, COUNT(personalities), allowed,
                           refused);
    /* Once the supervisor's had closed, a listener of the sandbox's could let refused calls go on.
     */
    else if (verdict == VERDICT_SECCOMP && observed)
        emit_argument_test(filter, 1, BPF_JSET, listening, COUNT(listening), ERROR(EBUSY), allowed);
    else
        emit_return(filter, plain[verdict]);
}

/* Emits the search among `count` runs from `first`, with the call's number in the accumulator. */
static void emit_search(const struct compiler *compiler, size_t first, size_t count)
{
    struct filter *filter = compiler->filter;
    size_t half = count / 2;

    if (count == 1) {
        emit_verdict(compiler, compiler->runs[first].verdict);
        return;
    }
    size_t test = emit(filter, BPF_JMP | BPF_JGE | BPF_K, compiler->runs[first + half].first, 0, 0);
    /* A test jumps at most 255 instructions, so a large half is passed by a long jump. */
    size_t jump = half > 24 ? emit(filter, BPF_JMP | BPF_JA, 0, 0, 0) : test;
    emit_search(compiler, first, half);
    if (jump == test) {
        filter->items[test].jt = (uint8_t)(filter->count - test - 1);
    } else {
        filter->items[test].jf = 1;
        filter->items[jump].k = (uint32_t)(filter->count - jump - 1);
    }
    emit_search(compiler, first + half, count - half);
}

static bool is_observed(enum observation observation, uint32_t number)
{
    enum trap_kind kind = trap_kind_of((int)number);

    /* A signal could have these two restarted, which neither survives. */
    if (observation == OBSERVE_ALL)
        return number != SYS_rt_sigreturn && number != SYS_restart_syscall;
    return (observation >= OBSERVE_COMMANDS && (kind == TRAP_EXEC || kind == TRAP_CONNECT)) ||
           (observation >= OBSERVE_FILES && kind == TRAP_OPEN);
}

static enum verdict verdict_for(const struct jail_plan *plan, bool traps, uint32_t number)
{
    enum verdict verdict = plan->narrow ? syscall_narrow_verdict(number) : syscall_verdicts[number];

    if ((plan->nesting && (verdict == VERDICT_NESTING || verdict == VERDICT_NAMESPACE)) ||
        (!(traps && plan->trap_renames) && verdict == VERDICT_TRAP) ||
        (!plan->pinned_cpus && verdict == VERDICT_AFFINITY))
        verdict = VERDICT_ALLOW;
    if (verdict == VERDICT_ALLOW && traps && is_observed(plan->observation, number))
        return VERDICT_TRAP;
    return verdict == VERDICT_NESTING ? VERDICT_REFUSE : verdict;
}

static void compile(const unsigned char *verdicts, enum observation observation,
                    struct filter *filter)
{
    struct compiler compiler = {.filter = filter, .observation = observation};

    for (uint32_t number = 0; number <= SYSCALL_NUMBERS; number++) {
        enum verdict verdict = number < SYSCALL_NUMBERS ? verdicts[number] : VERDICT_MISSING;

        if (number == 0 || compiler.runs[compiler.run_count - 1].verdict != verdict)
            compiler.runs[compiler.run_count++] = (struct run){number, verdict};
    }
    emit_load(filter, offsetof(struct seccomp_data, arch));
    emit(filter, BPF_JMP | BPF_JEQ | BPF_K, NATIVE_ARCH, 0, 3);
    emit_load(filter, offsetof(struct seccomp_data, nr));
    /* Tracers skip a call by making its number -1, which then falls to ENOSYS. */
    emit(filter, BPF_JMP | BPF_JEQ | BPF_K, UINT32_MAX, 2, 0);
    emit(filter, BPF_JMP | BPF_JGE | BPF_K, X32_BIT, 0, 1);
    emit_return(filter, SECCOMP_RET_KILL_PROCESS);
    emit_search(&compiler, 0, compiler.run_count);
}

void seccomp_compile(const struct jail_plan *plan, bool traps, struct filter *filter)
{
    unsigned char verdicts[SYSCALL_NUMBERS];

    for (uint32_t number = 0; number < SYSCALL_NUMBERS; number++)
        verdicts[number] = (unsigned char)verdict_for(plan, traps, number);
    compile(verdicts, traps ? plan->observation : OBSERVE_NOTHING, filter);
}

uint32_t seccomp_evaluate(const struct filter *filter, const struct seccomp_data *call)
{
    uint32_t value = 0;

    for (size_t at = 0; at < filter->count; at++) {
        const struct sock_filter *step = &filter->items[at];
        int test = BPF_OP(step->code);

        if (BPF_CLASS(step->code) == BPF_RET)
            return step->k;
        if (BPF_CLASS(step->code) == BPF_LD)
            memcpy(&value, (const char *)call + step->k, sizeof(value));
        else if (test == BPF_JA)
            at += step->k;
        else if (test == BPF_JEQ   ? value == step->k
                 : test == BPF_JGE ? value >= step->k
                                   : value & step->k)
            at += step->jt;
        else
            at += step->jf;
    }
    return SECCOMP_RET_KILL_PROCESS;
}

static int install(const struct filter *filter, unsigned flags)
{
    struct sock_fprog program = {(unsigned short)filter->count, filter->items};

    /* Without SPEC_ALLOW, kernels before 5.16 slow every process that has a filter. */
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                        flags | SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program);
}

static void filter_free(struct filter *filter)
{
    free(TAKE(filter->items));
    filter->count = 0;
}

int seccomp_restrict_to(const unsigned char *verdicts, struct error *err)
{
    AUTO(filter_free) struct filter filter = {0};

    compile(verdicts, OBSERVE_NOTHING, &filter);
    return install(&filter, 0) < 0 ? FAIL_ERRNO(err, "cannot load the seccomp filter") : 0;
}

int seccomp_restrict(const struct jail_plan *plan, _Atomic int *listener, struct error *err)
{
    /* From Linux 5.19: a signal no longer interrupts a call whose trap is being answered. */
    const unsigned wait_killable = 1U << 5;
    AUTO(filter_free) struct filter filter = {0};
    int made = -1;

    if (plan->trap_renames || plan->observation) {
        seccomp_compile(plan, true, &filter);
        made = install(&filter, SECCOMP_FILTER_FLAG_NEW_LISTENER | wait_killable);
        if (made < 0 && errno == EINVAL)
            made = install(&filter, SECCOMP_FILTER_FLAG_NEW_LISTENER);
        if (made < 0 && errno != EBUSY && errno != EINVAL)
            return FAIL_ERRNO(err, "cannot load the seccomp filter");
    }
    /* There can be one listener only, and an outer sandbox may have it. The supervisor is told. */
    if (made < 0) {
        filter_free(&filter);
        seccomp_compile(plan, false, &filter);
        if (install(&filter, 0) < 0)
            return FAIL_ERRNO(err, "cannot load the seccomp filter");
    }
    *listener = made;
    return 0;
}
