/* Stands in for the seccomp listener under gVisor: the same filter stops a call for its tracer. */
#include <linux/audit.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "base/file.h"
#include "guest/agent.h"

/* So that the tunnel gets its turn. */
#define STOPS_PER_TURN 64

static long trace(int request, pid_t pid, uintptr_t data)
{
    return syscall(SYS_ptrace, request, pid, NULL, data);
}

#ifdef __x86_64__
/* An older gVisor refuses AT_NO_AUTOMOUNT, which `ls` and `stat` pass, and has no use for it. */
static bool read_call(pid_t pid, struct seccomp_data *data)
{
    struct user_regs_struct in;

    if (trace(PTRACE_GETREGS, pid, (uintptr_t)&in) < 0)
        return false;
    *data = (struct seccomp_data){(int)in.orig_rax,
                                  AUDIT_ARCH_X86_64,
                                  in.rip,
                                  {in.rdi, in.rsi, in.rdx, in.r10, in.r8, in.r9}};
    unsigned long long *flags = data->nr == SYS_statx        ? &in.rdx
                                : data->nr == SYS_newfstatat ? &in.r10
                                                             : NULL;
    if (flags && *flags & AT_NO_AUTOMOUNT) {
        *flags &= ~(unsigned long long)AT_NO_AUTOMOUNT;
        trace(PTRACE_SETREGS, pid, (uintptr_t)&in);
    }
    return true;
}

static bool fail_call(pid_t pid, int refusal)
{
    struct user_regs_struct in;

    if (trace(PTRACE_GETREGS, pid, (uintptr_t)&in) < 0)
        return false;
    in.orig_rax = UINT64_MAX;
    in.rax = (unsigned long long)-refusal;
    return trace(PTRACE_SETREGS, pid, (uintptr_t)&in) == 0;
}
#else
/* The gvisor tier is offered only on x86-64. */
#define read_call(pid, data) false
#define fail_call(pid, refusal) false
#endif

int tracer_attach(struct agent *agent, struct error *err)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    agent->traps = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    /* A child that slips away with CLONE_UNTRACED gets ENOSYS for each call that is trapped. */
    if (agent->traps < 0 || trace(PTRACE_SEIZE, agent->init,
                                  PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                                      PTRACE_O_TRACECLONE) < 0)
        return FAIL_ERRNO(err, "the agent cannot trace its init");
    return 0;
}

static int install(struct sock_filter *steps, size_t count)
{
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0,
                        &(struct sock_fprog){(unsigned short)count, steps});
}

static int trap_unknown_flag(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_statx, 0, 2),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_STMT(BPF_JMP | BPF_JA, 2),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_newfstatat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[3])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, AT_NO_AUTOMOUNT, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct statx st;

    return syscall(SYS_statx, AT_FDCWD, "/", AT_NO_AUTOMOUNT, 0, &st) == 0
               ? 0
               : install(steps, COUNT(steps));
}

int tracer_restrict(const struct jail_plan *plan, struct error *err)
{
    struct filter filter = {0};

    seccomp_compile(plan, true, &filter);
    AUTO_FREE struct sock_filter *steps = filter.items;
    FOR_EACH (step, &filter)
        if (step->code == (BPF_RET | BPF_K) && step->k == SECCOMP_RET_USER_NOTIF)
            step->k = SECCOMP_RET_TRACE;
    if (trap_unknown_flag() < 0 || install(steps, filter.count) < 0)
        return FAIL_ERRNO(err, "cannot load the seccomp filter");
    return 0;
}

void tracer_resume(const struct trapped_call *call, int refusal)
{
    if (refusal && !fail_call(call->pid, refusal))
        kill(call->pid, SIGKILL);
    trace(PTRACE_CONT, call->pid, 0);
}

bool tracer_still_waits(const struct trapped_call *call)
{
    unsigned long ignored;

    return trace(PTRACE_GETEVENTMSG, call->pid, (uintptr_t)&ignored) == 0;
}

void tracer_overhear(struct tracer *tracer, struct message *to_init)
{
    if (to_init->type == MSG_FREEZE)
        tracer->freezes++;
    else if (to_init->type == MSG_THAW && tracer->freezes > 0)
        tracer->freezes--;
    else if (to_init->type == MSG_DISOWN)
        tracer->freezes = 0;
    else if (to_init->type == MSG_SIGNAL)
        tracer->suspended = message_number(to_init) == SIGSTOP;
}

static void pass_signal(struct tracer *tracer, pid_t pid, int number)
{
    siginfo_t info = {0};

    if (number == SIGSTOP && trace(PTRACE_GETSIGINFO, pid, (uintptr_t)&info) == 0 &&
        info.si_pid == 1)
        *APPEND(&tracer->stopping) = pid;
    trace(PTRACE_CONT, pid, (uintptr_t)number);
}

/* gVisor forgets a SIGCONT that comes while a SIGSTOP is with the tracer, so it is sent again. */
static void let_stop(struct tracer *tracer, pid_t pid)
{
    trace(PTRACE_LISTEN, pid, 0);
    for (size_t i = tracer->stopping.count; i-- > 0;) {
        if (tracer->stopping.items[i] != pid)
            continue;
        tracer->stopping.items[i] = tracer->stopping.items[--tracer->stopping.count];
        if (tracer->freezes == 0 && !tracer->suspended)
            kill(pid, SIGCONT);
    }
}

static void handle_stop(struct agent *agent, pid_t pid, int status)
{
    struct trapped_call call = {.pid = pid, .proc = "."};
    int event = status >> 16;

    if (event == PTRACE_EVENT_SECCOMP && read_call(pid, &call.data)) {
        call.id = ++agent->tracer.calls;
        call.kind = trap_kind_of(call.data.nr);
        calls_take(agent, &call);
    } else if (event == PTRACE_EVENT_SECCOMP) {
        kill(pid, SIGKILL);
    } else if (event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP) {
        let_stop(&agent->tracer, pid);
    } else {
        pass_signal(&agent->tracer, pid, event ? 0 : WSTOPSIG(status));
    }
    if (event >= PTRACE_EVENT_FORK && event <= PTRACE_EVENT_CLONE) {
        agent->tracer.tasks++;
        limits_report(agent);
    }
}

void tracer_serve(struct agent *agent)
{
    struct signalfd_siginfo info;

    if (read(agent->traps, &info, sizeof(info)) < 0)
        return;
    for (int left = STOPS_PER_TURN; left > 0; left--) {
        int status;
        pid_t pid = waitpid(-1, &status, WNOHANG | __WALL);

        if (pid <= 0)
            return;
        if (WIFSTOPPED(status))
            handle_stop(agent, pid, status);
        else if (agent->tracer.tasks > 0)
            agent->tracer.tasks--;
    }
    kill(getpid(), SIGCHLD);
}
