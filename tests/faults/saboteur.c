/*
 * Traces a command, and lists or fails the system calls or allocations of berm's programs in it.
 *
 *     saboteur REPORT SECONDS calls|allocations SITE NTH ERRNO GATE COMMAND...
 *
 * A site is "PROGRAM:CALL:DEPTH:ADDRESSES": the number of a system call or allocator, how deep the
 * stack is, and those of its return addresses that are in the program itself. The NTH call from
 * SITE fails with ERRNO; the site "list" fails nothing. Watching is slow, so it starts only at the
 * instruction GATE, unless that is 0.
 *
 * It ends when every process has, with the command's status. The report has lines of
 * "site SITE PATH", "failed", "crashed PROGRAM SIGNAL" and "hung PROGRAM". x86-64 only.
 */
#include <elf.h>
#include <elfutils/libdwfl.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#define TASKS_MAX 256
#define SITE_MAX 1024
#define STACK_MAX (8UL << 20)
#define TRAP_INSTRUCTION 0xcc

enum {
    MALLOC,
    CALLOC,
    REALLOC,
    PRCTL,
    ENTRY,
    GATE,
    BREAKPOINTS
};
static const char *const functions[] = {"malloc", "calloc", "realloc", "prctl"};

struct task {
    pid_t pid;
    bool announced, arrived; /* a new one waits for both its parent's event and its own stop */
    bool watched;
    bool failing;
    char program[32];
    unsigned long top; /* of the stack */
    struct {
        unsigned long address;
        unsigned char byte;
    } breakpoints[BREAKPOINTS];
    Dwfl *modules;
};

static struct task tasks[TASKS_MAX];
static FILE *report;
static const char *target; /* NULL lists */
static unsigned long gate;
static int calls_to_go, error_code;
static bool of_allocations, done;
static volatile sig_atomic_t late;

static struct task *task_of(pid_t pid)
{
    struct task *spare = NULL;

    for (struct task *task = tasks; task < tasks + TASKS_MAX; task++) {
        if (task->pid == pid)
            return task;
        if (!spare && task->pid == 0)
            spare = task;
    }
    if (!spare)
        errx(99, "too many processes");
    spare->pid = pid;
    return spare;
}

static void resume(const struct task *task, long signal)
{
    bool steps = task->failing || (task->watched && !of_allocations && !done);

    ptrace(steps ? PTRACE_SYSCALL : PTRACE_CONT, task->pid, 0, signal);
}

static unsigned char swap_byte(const struct task *task, unsigned long address, unsigned char byte)
{
    long word = ptrace(PTRACE_PEEKTEXT, task->pid, address, 0);

    ptrace(PTRACE_POKETEXT, task->pid, address, (word & ~0xffL) | byte);
    return (unsigned char)word;
}

static void set_breakpoint(struct task *task, int which)
{
    task->breakpoints[which].byte =
        swap_byte(task, task->breakpoints[which].address, TRAP_INSTRUCTION);
}

/* The standard callback could ask a server. */
static int no_debuginfo()
{
    return -1;
}

static Dwfl *modules_of(struct task *task)
{
    static const Dwfl_Callbacks callbacks = {.find_elf = dwfl_linux_proc_find_elf,
                                             .find_debuginfo = no_debuginfo};

    if (!task->modules) {
        task->modules = dwfl_begin(&callbacks);
        dwfl_linux_proc_report(task->modules, task->pid);
        dwfl_report_end(task->modules, NULL, NULL);
        dwfl_linux_proc_attach(task->modules, task->pid, true);
    }
    return task->modules;
}

struct unwinding {
    Dwarf_Addr start, end;
    char *site;
};

static int add_frame(Dwfl_Frame *frame, void *context)
{
    struct unwinding *unwinding = context;
    size_t len = strlen(unwinding->site);
    Dwarf_Addr pc;

    if (!dwfl_frame_pc(frame, &pc, NULL) || len > SITE_MAX - 20)
        return DWARF_CB_ABORT;
    if (pc > unwinding->start && pc < unwinding->end)
        sprintf(unwinding->site + len, "%lx,", pc - 1 - unwinding->start);
    return DWARF_CB_OK;
}

/* The first of the two leading arguments that looks like a path. */
static void report_site(const struct task *task, const char *site,
                        const struct user_regs_struct *regs)
{
    unsigned long arguments[] = {regs->rdi, regs->rsi};
    char path[256] = "";

    for (int i = 0; i < 2 && !*path && !of_allocations; i++) {
        struct iovec ours = {path, sizeof(path) - 1};
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        struct iovec theirs = {(void *)arguments[i], sizeof(path) - 1};

        process_vm_readv(task->pid, &ours, 1, &theirs, 1, 0);
        for (char *at = path; *at; at++)
            if (*at <= ' ' || *at > '~')
                *path = '\0';
    }
    fprintf(report, "site %s %s\n", site, path);
}

static bool is_to_fail(struct task *task, unsigned long call, const struct user_regs_struct *regs)
{
    unsigned long depth = task->top - regs->rsp;
    char site[SITE_MAX];
    struct unwinding unwinding = {.site = site};
    int len = sprintf(site, "%s:%lu:%lu:", task->program, call, depth < STACK_MAX ? depth : 0);

    /* Unwinding is slow, and most calls can be told from the target without it. */
    if (done || (target && strncmp(site, target, (size_t)len) != 0))
        return false;
    dwfl_module_info(dwfl_addrmodule(modules_of(task), task->breakpoints[ENTRY].address), NULL,
                     &unwinding.start, &unwinding.end, NULL, NULL, NULL, NULL);
    dwfl_getthread_frames(task->modules, task->pid, add_frame, &unwinding);
    if (!target)
        report_site(task, site, regs);
    done = target && strcmp(site, target) == 0 && --calls_to_go == 0;
    if (done)
        fputs("failed\n", report);
    return done;
}

static void at_system_call(struct task *task)
{
    struct user_regs_struct regs;

    if (ptrace(PTRACE_GETREGS, task->pid, 0, &regs) < 0)
        return;
    bool entering = regs.rax == (unsigned long)-ENOSYS;
    if (task->failing) {
        regs.rax = (unsigned long)-error_code;
        task->failing = false;
    } else if (entering && !of_allocations && is_to_fail(task, regs.orig_rax, &regs)) {
        /* Skipping the call would be seen by berm's own filter. */
        regs.orig_rax = SYS_getpid;
        task->failing = true;
    } else {
        return;
    }
    ptrace(PTRACE_SETREGS, task->pid, 0, &regs);
}

static int find_functions(Dwfl_Module *module, void **data, const char *file, Dwarf_Addr start,
                          void *context)
{
    struct task *task = context;
    GElf_Addr address;
    GElf_Sym symbol;

    (void)data;
    if (strncmp(basename(file), "berm", 4) == 0)
        task->breakpoints[GATE].address = start + gate;
    else if (!strstr(file, "/libc.so"))
        return DWARF_CB_OK;
    for (int i = dwfl_module_getsymtab(module); i-- > 1;) {
        const char *name = dwfl_module_getsym_info(module, i, &symbol, &address, NULL, NULL, NULL);

        for (int which = 0; name && symbol.st_shndx != SHN_UNDEF && which <= PRCTL; which++)
            if (strcmp(name, functions[which]) == 0)
                task->breakpoints[which].address = address;
    }
    return DWARF_CB_OK;
}

static void watch(struct task *task)
{
    task->watched = true;
    for (int which = MALLOC; of_allocations && which <= REALLOC; which++)
        set_breakpoint(task, which);
}

/* The dynamic loader is done. */
static void at_entry(struct task *task, unsigned long top)
{
    task->top = top;
    dwfl_getmodules(modules_of(task), find_functions, task, 0);
    /* Init stays traceable in any case, since it is in a user namespace below ours. */
    if (strcmp(task->program, "berm-init") != 0)
        set_breakpoint(task, PRCTL);
    if (gate)
        set_breakpoint(task, GATE);
    else
        watch(task);
}

/* Returns a signal that came meanwhile, or 0. */
static int step_over(struct task *task, unsigned long address)
{
    int status;
    int pending = 0;

    while (ptrace(PTRACE_SINGLESTEP, task->pid, 0, 0) == 0) {
        siginfo_t next = {0};

        /* Its end is left for the main loop to collect. */
        if (waitid(P_PID, (id_t)task->pid, &next, WEXITED | WSTOPPED | WNOWAIT | __WALL) < 0 ||
            next.si_code != CLD_TRAPPED || waitpid(task->pid, &status, __WALL) < 0 ||
            WSTOPSIG(status) == SIGTRAP)
            break;
        pending = WSTOPSIG(status);
    }
    swap_byte(task, address, TRAP_INSTRUCTION);
    return pending;
}

/* Returns the signal to deliver. */
static int at_breakpoint(struct task *task)
{
    struct user_regs_struct regs = {0};
    int which = 0;

    ptrace(PTRACE_GETREGS, task->pid, 0, &regs);
    while (which < BREAKPOINTS && task->breakpoints[which].address != regs.rip - 1)
        which++;
    if (which == BREAKPOINTS)
        return SIGTRAP;
    swap_byte(task, --regs.rip, task->breakpoints[which].byte);
    ptrace(PTRACE_SETREGS, task->pid, 0, &regs);
    if (which == ENTRY)
        at_entry(task, regs.rsp);
    if (which == GATE)
        watch(task);
    if (which >= ENTRY)
        return 0;
    if (which == PRCTL) {
        regs.rsi |= regs.rdi == PR_SET_DUMPABLE;
    } else if (is_to_fail(task, (unsigned)which, &regs)) {
        /* Asking for too much lets the allocator itself fail, and set errno. */
        regs.rsi = LONG_MAX;
        regs.rdi = which == REALLOC ? regs.rdi : LONG_MAX;
    }
    ptrace(PTRACE_SETREGS, task->pid, 0, &regs);
    return done && which != PRCTL ? 0 : step_over(task, regs.rip);
}

static void at_exec(struct task *task)
{
    char name[64];
    char path[PATH_MAX] = "/";
    Elf64_auxv_t item;

    dwfl_end(task->modules);
    *task = (struct task){.pid = task->pid, .announced = true, .arrived = true};
    sprintf(name, "/proc/%d/exe", task->pid);
    if (readlink(name, path, sizeof(path) - 1) < 0)
        return;
    snprintf(task->program, sizeof(task->program), "%s", basename(path));
    size_t len = strlen(task->program);
    if (done || (target ? strncmp(target, task->program, len) != 0 || target[len] != ':'
                        : strncmp(task->program, "berm", 4) != 0))
        return;
    sprintf(name, "/proc/%d/auxv", task->pid);
    int vector = open(name, O_RDONLY);
    while (read(vector, &item, sizeof(item)) == sizeof(item))
        if (item.a_type == AT_ENTRY)
            task->breakpoints[ENTRY].address = item.a_un.a_val;
    set_breakpoint(task, ENTRY);
    close(vector);
}

static void at_fork(const struct task *parent)
{
    unsigned long pid;

    if (ptrace(PTRACE_GETEVENTMSG, parent->pid, 0, &pid) < 0)
        return;
    struct task *child = task_of((pid_t)pid);
    bool arrived = child->arrived;
    *child = *parent;
    child->pid = (pid_t)pid;
    child->modules = NULL;
    child->arrived = arrived;
    if (arrived)
        resume(child, 0);
}

static void at_stop(struct task *task, int signal, int event)
{
    if (!task->arrived) {
        task->arrived = true;
        if (task->announced)
            resume(task, 0);
        return;
    }
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
        ptrace(PTRACE_LISTEN, task->pid, 0, 0);
        return;
    }
    if (event == PTRACE_EVENT_EXEC)
        at_exec(task);
    else if (event && event != PTRACE_EVENT_STOP)
        at_fork(task);
    else if (signal == (SIGTRAP | 0x80))
        at_system_call(task);
    resume(task, event || signal & 0x80 ? 0 : signal == SIGTRAP ? at_breakpoint(task) : signal);
}

static void at_end(struct task *task, int status)
{
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;

    if (signal == SIGSEGV || signal == SIGABRT || signal == SIGBUS || signal == SIGILL ||
        signal == SIGFPE || signal == SIGTRAP)
        fprintf(report, "crashed %s %d\n", task->program, signal);
    dwfl_end(task->modules);
    *task = (struct task){0};
}

static void note_lateness(int signal)
{
    late = signal;
    alarm(1);
}

static pid_t start(char **argv)
{
    const long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
                         PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;
    int gate[2];
    char byte;
    pid_t pid = pipe2(gate, O_CLOEXEC) < 0 ? -1 : fork();

    if (pid == 0) {
        close(gate[1]);
        if (read(gate[0], &byte, 1) == 0)
            execv(argv[0], argv);
        err(99, "cannot run %s", argv[0]);
    }
    if (pid < 0 || ptrace(PTRACE_SEIZE, pid, 0, options) < 0)
        err(99, "cannot trace %s", argv[0]);
    close(gate[1]);
    *task_of(pid) = (struct task){.pid = pid, .announced = true, .arrived = true};
    return pid;
}

int main(int argc, char **argv)
{
    int result = 99;
    int status;

    if (argc < 9 || !(report = fopen(argv[1], "we")))
        errx(99, "usage: saboteur REPORT SECONDS calls|allocations SITE NTH ERRNO GATE COMMAND...");
    of_allocations = strcmp(argv[3], "allocations") == 0;
    target = strcmp(argv[4], "list") == 0 ? NULL : argv[4];
    calls_to_go = atoi(argv[5]);
    error_code = atoi(argv[6]);
    gate = strtoul(argv[7], NULL, 10);
    pid_t command = start(argv + 8);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = note_lateness}, NULL);
    alarm((unsigned)atoi(argv[2]));
    for (pid_t pid; !late && (pid = waitpid(-1, &status, __WALL)) > 0;) {
        if (WIFSTOPPED(status)) {
            at_stop(task_of(pid), WSTOPSIG(status), status >> 16);
            continue;
        }
        if (pid == command)
            result = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        at_end(task_of(pid), status);
    }
    for (const struct task *task = tasks; late && task < tasks + TASKS_MAX; task++)
        if (task->pid)
            fprintf(report, "hung %s\n", task->program);
    return result;
}
