#include "base/process.h"

#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/doubt.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

#define OUTPUT_MAX GIB

char *process_find(const char *name, const char *search_path)
{
    AUTO_STRV dirs = {0};

    if (strchr(name, '/'))
        return text_copy(name);
    strv_split(&dirs, search_path, ":");
    STRV_EACH (dir, &dirs) {
        AUTO_FREE char *path = path_join(dir, name);
        struct stat st;

        if (file_stat(AT_FDCWD, path, &st, 0) == 0 && S_ISREG(st.st_mode) &&
            doubt_note(access(path, X_OK), path) == 0)
            return TAKE(path);
    }
    return NULL;
}

void process_own_dirs(struct strv *dirs)
{
    AUTO_BUF executable = {0};

    if (file_read_link(AT_FDCWD, "/proc/self/exe", &executable) < 0)
        return;
    /* In a build tree all programs are side by side. Installed, they are in bin and libexec. */
    char *dir = path_parent(buf_text(&executable));
    strv_add_owned(dirs, dir);
    strv_add_owned(dirs, path_absolute(dir, "../libexec/berm"));
}

/* As packaging/debian divides them. */
static const char *package_of(const char *helper)
{
    if (words_have(WORDS("berm-serve", "console"), helper))
        return "berm-server";
    if (words_have(WORDS("berm-image", "berm-sudo", "berm-envd", "interpreter"), helper))
        return "berm-images";
    if (words_have(WORDS("berm-agent", "berm-bridge", "berm-machine", "berm-memory.so", "runtimes"),
                   helper))
        return "berm-tiers";
    return "berm";
}

int process_find_helper(const char *helper, char **path, struct error *err)
{
    AUTO_STRV dirs = {0};

    process_own_dirs(&dirs);
    for (size_t i = dirs.count; i-- > 0;) {
        AUTO_FREE char *candidate = path_join(dirs.items[i], helper);

        /* An installed berm never looks beside itself, where other tools put programs too. */
        bool installed = text_ends(dirs.items[0], "/bin");
        if (installed == (i == 1) && doubt_note(access(candidate, X_OK), candidate) == 0) {
            *path = TAKE(candidate);
            return 0;
        }
    }
    error_set(err, 0, "cannot find the helper program %s, of the package %s", helper,
              package_of(helper));
    return HINT(
        err,
        "install that, or run `make install`; it belongs in ../libexec/berm, seen from berm itself");
}

int process_find_berm(char **path, struct error *err)
{
    AUTO_STRV dirs = {0};

    process_own_dirs(&dirs);
    const char *own = dirs.count > 0 ? dirs.items[0] : "/";
    *path = path_absolute(own, text_ends(own, "/libexec/berm") ? "../../bin/berm" : "berm");
    return access(*path, X_OK) < 0 ? FAIL_ERRNO(err, "cannot run %s", *path) : 0;
}

const char *const *process_bare_env(void)
{
    static const char *kept[3];

#ifdef __SANITIZE_ADDRESS__
    size_t count = 0;
    for (char **entry = environ; *entry && count < COUNT(kept) - 1; entry++)
        if (text_starts(*entry, "ASAN_OPTIONS=") || text_starts(*entry, "UBSAN_OPTIONS="))
            kept[count++] = *entry;
#endif
    return kept;
}

/* Returns an errno value, or 0. */
static int plan_actions(const struct program *program, posix_spawn_file_actions_t *actions)
{
    int code = program->dir ? posix_spawn_file_actions_addchdir_np(actions, program->dir) : 0;

    for (int fd = 0; fd < 3 && code == 0; fd++)
        code = program->stdio[fd] < 0
                   ? posix_spawn_file_actions_addopen(actions, fd, "/dev/null", O_RDWR, 0)
                   : posix_spawn_file_actions_adddup2(actions, program->stdio[fd], fd);
    return code;
}

int process_start(const struct program *program, pid_t *pid, struct error *err)
{
    AUTO_FREE char *path = process_find(program->argv[0], SYSTEM_PATH);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t signals;

    if (!path)
        return FAIL(err, "%s is not installed in %s", program->argv[0], SYSTEM_PATH);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGPIPE);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    errno = plan_actions(program, &actions);
    if (errno == 0)
        errno = posix_spawn(pid, path, &actions, &attributes, (char *const *)program->argv,
                            program->env ? (char *const *)program->env : environ);
    int result = errno ? FAIL_ERRNO(err, "cannot run %s", path) : 0;
    doubt_note(result, path);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return result;
}

int process_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int process_wait(pid_t pid)
{
    int status;

    while (waitpid(pid, &status, 0) < 0)
        if (errno != EINTR) {
            doubt_note(-1, "the status of a child");
            return 125;
        }
    return process_status(status);
}

void process_complaint(const char *name, int fd, struct error *err)
{
    char text[400] = "";

    if (pread(fd, text, sizeof(text) - 1, 0) <= 0) {
        error_set(err, 0, "%s failed", name);
        return;
    }
    for (char *newline = text; (newline = strchr(newline, '\n'));)
        *newline = ' ';
    error_set(err, 0, "%s: %s", name, text_trim(text));
}

static bool kill_if_late(pid_t pid, int seconds)
{
    AUTO_FD ended = seconds > 0 ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;

    return ended >= 0 && poll(&(struct pollfd){ended, POLLIN, 0}, 1, seconds * 1000) == 0 &&
           kill(pid, SIGKILL) == 0;
}

/* Writing stops some pages short of the end, so the file reaches well beyond the limit. */
static int bound_output(int fd, size_t most)
{
    TRY(ftruncate(fd, (off_t)(most + 4 * MIB)));
    return fcntl(fd, F_ADD_SEALS, F_SEAL_GROW);
}

static int cut_output(int fd, size_t most)
{
    off_t written = lseek(fd, 0, SEEK_CUR);

    errno = EFBIG;
    return written < 0 || (size_t)written > most ? -1 : ftruncate(fd, written);
}

int process_capture(struct program program, const struct buf *input, struct buf *output,
                    struct error *err)
{
    /* Files in memory, unlike pipes, need no pumping and cannot deadlock. */
    AUTO_FD in = memfd_create("input", MFD_CLOEXEC);
    AUTO_FD out = memfd_create("output", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    AUTO_FD complaint = memfd_create("errors", MFD_CLOEXEC);
    pid_t pid = 0;

    if (in < 0 || out < 0 || complaint < 0 ||
        (program.output_max && bound_output(out, program.output_max) < 0) ||
        (input && (fd_write_all(in, input->data, input->len) < 0 || lseek(in, 0, SEEK_SET) < 0)))
        return doubt_note(FAIL_ERRNO(err, "cannot run %s", program.argv[0]), program.argv[0]);
    memcpy(program.stdio, (int[]){in, out, complaint}, sizeof(program.stdio));
    TRY(process_start(&program, &pid, err));
    bool late = kill_if_late(pid, program.seconds);
    int status = process_wait(pid);
    if (late)
        return FAIL(err, "%s did not end within %d seconds", program.argv[0], program.seconds);
    if ((program.output_max && cut_output(out, program.output_max) < 0) ||
        (output && (lseek(out, 0, SEEK_SET) < 0 || fd_read_all(out, OUTPUT_MAX, output) < 0)))
        return doubt_note(FAIL_ERRNO(err, "cannot read the output of %s", program.argv[0]),
                          program.argv[0]);
    if (status != 0)
        process_complaint(program.argv[0], complaint, err);
    return status;
}

int process_in_child(int (*work)(void *, struct error *), void *context, struct error *err)
{
    AUTO_FD report = memfd_create("error", MFD_CLOEXEC);

    fflush(NULL);
    pid_t pid = report < 0 ? -1 : fork();
    if (pid < 0)
        return FAIL_ERRNO(err, "cannot fork");
    if (pid == 0) {
        bool failed = work(context, err) < 0;

        if (failed)
            fd_write_all(report, err, sizeof(*err));
        exit(failed);
    }
    int status = process_wait(pid);
    if (status != 0 && pread(report, err, sizeof(*err), 0) != sizeof(*err))
        return FAIL(err, "a part of berm ended with status %d", status);
    return status == 0 ? 0 : -1;
}

void process_shed_memory(void)
{
    /* The linker provides these. The code between them is never written to. */
    extern char __executable_start[];
    extern char etext[];
    size_t page = (size_t)sysconf(_SC_PAGESIZE);

    malloc_trim(0);
    madvise(__executable_start, (size_t)(etext - __executable_start) / page * page, MADV_DONTNEED);
}

void process_silence(void)
{
    AUTO_FD null = open("/dev/null", O_RDWR | O_CLOEXEC);

    for (int fd = 0; fd < 3; fd++)
        dup2(null, fd);
}

/* A mask that was once set stays, and would keep a sandbox from CPUs that its cpuset gains later.
 */
static void restore_cpus(const cpu_set_t *allowed)
{
    cpu_set_t any;

    memset(&any, 0xff, sizeof(any));
    if (sched_setaffinity(0, sizeof(any), &any) < 0 ||
        sched_getaffinity(0, sizeof(any), &any) < 0 || !CPU_EQUAL(&any, allowed))
        sched_setaffinity(0, sizeof(*allowed), allowed);
}

pid_t process_fork_abreast(void)
{
    int cpu = sched_getcpu();
    cpu_set_t allowed;
    cpu_set_t chosen;

    if (cpu < 0 || sched_getaffinity(0, sizeof(allowed), &allowed) < 0 || CPU_COUNT(&allowed) < 2)
        return fork();
    CPU_ZERO(&chosen);
    CPU_SET((size_t)cpu, &chosen);
    sched_setaffinity(0, sizeof(chosen), &chosen);
    pid_t pid = fork();
    int cause = errno;
    if (pid > 0) {
        CPU_XOR(&chosen, &chosen, &allowed);
        sched_setaffinity(0, sizeof(chosen), &chosen);
    }
    restore_cpus(&allowed);
    errno = cause;
    return pid;
}

bool process_detach(const int *keep, size_t count)
{
    fflush(NULL);
    pid_t pid = fork();
    if (pid != 0) {
        if (pid > 0)
            process_wait(pid);
        return false;
    }
    setsid();
    process_silence();
    fd_close_others(keep, count);
    if (fork() != 0)
        _exit(0);
    return true;
}

void process_reset_signals(void)
{
    sigset_t none;

    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}
