/* gVisor, as a child of the bridge. The tunnel is the agent's standard input and output. */
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/dir.h"
#include "base/ids.h"
#include "base/process.h"
#include "base/text.h"
#include "bridge/bridge.h"

#define BUNDLE "/tmp/bundle"
#define CONTAINER "sandbox"
#define NOBODY 65534
#define COMPLAINTS_MAX (64 * KIB)

/* A bridge has one guest. */
static struct {
    pid_t pid;
    int stdio[3];
    int complaints;
    int namespace;
} runsc;

/* A line may not span two of the jail's own, so each of those gives one. */
static int mirror_own_map(char kind, struct buf *map)
{
    AUTO_FREE char *path = text_format("/proc/self/%cid_map", kind);
    AUTO_BUF text = {0};
    AUTO_STRV fields = {0};

    TRY(file_read(AT_FDCWD, path, 4096, &text));
    strv_split(&fields, buf_text(&text), " \n");
    for (size_t i = 0; i + 2 < fields.count; i += 3)
        buf_printf(map, "%s %s %s\n", fields.items[i], fields.items[i], fields.items[i + 2]);
    return 0;
}

/* An image with subordinate ids has them all. Otherwise the user is root, as --rootless has it. */
static int map_ids(const struct bridge_setup *setup, pid_t pid, char kind, uint32_t own)
{
    AUTO_FREE char *path = text_format("/proc/%d/%cid_map", pid, kind);
    AUTO_BUF map = {0};

    if (!setup->guest.many_ids) {
        buf_printf(&map, "0 %u 1\n", own);
        if (setup->has_ranges)
            buf_printf(&map, "%u %u 1\n", NOBODY, own == NOBODY ? NOBODY - 1 : NOBODY);
        return file_set(AT_FDCWD, path, map.data);
    }
    TRY(mirror_own_map(kind, &map));
    return file_set(AT_FDCWD, path, map.data);
}

/*
 * runsc needs every capability. It gets them over a namespace below the jail's, from where the
 * jail's mounts can be neither undone nor made writable.
 */
static int make_namespace(const struct bridge_setup *setup)
{
    int ends[2];
    char byte;

    TRY(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    AUTO_FD ours = ends[0];
    pid_t pid = fork();
    if (pid == 0) {
        close(ours);
        _exit(unshare(CLONE_NEWUSER) < 0 || write(ends[1], "", 1) < 0 ||
              read(ends[1], &byte, 1) < 0);
    }
    close(ends[1]);
    TRY(pid);
    AUTO_FREE char *path = text_format("/proc/%d/ns/user", pid);
    int namespace = read(ours, &byte, 1) == 1 && map_ids(setup, pid, 'u', geteuid()) == 0 &&
                            map_ids(setup, pid, 'g', getegid()) == 0
                        ? open(path, O_RDONLY | O_CLOEXEC)
                        : -1;
    int cause = errno;
    fd_close(&ours);
    process_wait(pid);
    errno = cause;
    return namespace;
}

static pid_t run(const struct bridge *bridge, const char *const *words, bool is_guest)
{
    AUTO_STRV argv = {0};

    strv_add_words(&argv, WORDS(BRIDGE_RUNSC, "--root=/tmp/state"));
    strv_add_words(&argv, strv_words(&bridge->setup.runsc));
    strv_add_words(&argv, words);
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    process_reset_signals();
    for (int fd = is_guest ? 0 : STDERR_FILENO; fd < 3; fd++)
        dup2(runsc.stdio[fd], fd);
    if (setns(runsc.namespace, CLONE_NEWUSER) == 0 && setresgid(0, 0, 0) == 0 &&
        setresuid(0, 0, 0) == 0 && unshare(CLONE_NEWNS) == 0)
        execve(argv.items[0], argv.items, (char *[]){NULL});
    const char *why = strerror(errno);
    _exit(write(STDERR_FILENO, why, strlen(why)) < 0 ? 127 : 126);
}

static int complain(const char *what, struct error *err)
{
    char text[COMPLAINTS_MAX + 1] = "";
    ssize_t got = read(runsc.complaints, text, sizeof(text) - 1);
    char *line = text_trim(text);

    /* What it cannot save, it dumps at length, between braces. */
    line[strcspn(line, "\n{")] = '\0';
    return got > 0 ? FAIL(err, "%s: %.600s", what, line) : FAIL(err, "%s", what);
}

static int launch(const struct bridge *bridge, const char *saved, struct error *err)
{
    runsc.pid = run(bridge,
                    saved ? WORDS("restore", "--image-path", saved, "--bundle", BUNDLE, CONTAINER)
                          : WORDS("run", "--bundle", BUNDLE, CONTAINER),
                    true);
    return runsc.pid < 0 ? FAIL_ERRNO(err, "cannot start runsc") : 0;
}

static int make_pipes(struct bridge *bridge)
{
    int *const ours[] = {&bridge->tunnel.out, &bridge->tunnel.in, &runsc.complaints};

    for (int fd = 0; fd < 3; fd++) {
        int ends[2];

        TRY(pipe2(ends, O_CLOEXEC));
        fcntl(ends[0], F_SETPIPE_SZ, fd == STDERR_FILENO ? COMPLAINTS_MAX : 256 * KIB);
        runsc.stdio[fd] = ends[fd != STDIN_FILENO];
        *ours[fd] = ends[fd == STDIN_FILENO];
    }
    return fcntl(runsc.complaints, F_SETFL, O_NONBLOCK);
}

static int start(struct bridge *bridge, struct error *err)
{
    const char *text = bridge->setup.bundle;
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    bridge->ended = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    AUTO_FD bundle = mkdir(BUNDLE, 0755) < 0 ? -1 : dir_open(BUNDLE);
    if (bridge->ended < 0 || make_pipes(bridge) < 0 || bundle < 0 ||
        file_create(bundle, "config.json", text, strlen(text), 0644) < 0 ||
        (runsc.namespace = make_namespace(&bridge->setup)) < 0)
        return FAIL_ERRNO(err, "cannot make a place for runsc");
    return launch(bridge, bridge->setup.restores ? BRIDGE_SAVED : NULL, err);
}

static int halt(struct bridge *bridge, bool halted, struct error *err)
{
    int result = strv_has(&bridge->setup.runsc, "--platform=ptrace")
                     ? stubs_halt(halted)
                     : kill(-1, halted ? SIGSTOP : SIGCONT);

    return result < 0 ? FAIL_ERRNO(err, "cannot signal runsc") : 0;
}

static void end(struct bridge *bridge)
{
    (void)bridge;
    kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0)
        continue;
}

/* A checkpoint ends the guest, so it goes on by being restored. */
static int save(struct bridge *bridge, struct error *err)
{
    pid_t pid = run(bridge, WORDS("checkpoint", "--image-path", BRIDGE_SAVING, CONTAINER), false);

    if (pid < 0 || process_wait(pid) != 0)
        return complain("gVisor could not save them, which ends them", err);
    process_wait(runsc.pid);
    return launch(bridge, BRIDGE_SAVING, err);
}

static int check(struct bridge *bridge, struct error *err)
{
    struct signalfd_siginfo info;
    pid_t pid;

    if (read(bridge->ended, &info, sizeof(info)) < 0)
        return 0;
    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
        if (pid == runsc.pid)
            return complain("runsc has ended", err);
    return 0;
}

const struct runtime runsc_runtime = {start, halt, save, NULL, check, end};
