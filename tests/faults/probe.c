/*
 * Runs in a sandbox, and prints a line for each way in which that is too weak, and then "probed".
 *
 * Its arguments come in pairs: "read PATH" must not show the word SECRET, "write PATH" and
 * "connect PATH" must fail, and "outside LINK" is one of the host's namespaces.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define LANDLOCK_LAYERS_MAX 16

static void expect(bool holds, const char *what, const char *detail)
{
    if (!holds)
        printf("weak: %s %s\n", what, detail);
}

static bool file_has(const char *path, const char *text)
{
    char content[8192] = "";
    int fd = open(path, O_RDONLY);
    bool has = read(fd, content, sizeof(content) - 1) > 0 && strstr(content, text);

    close(fd);
    return has;
}

static bool connects(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    return connect(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), (void *)&address,
                   sizeof(address)) == 0 ||
           errno == EAGAIN;
}

static bool is_in_namespace(const char *link)
{
    char path[64];
    char own[64] = "";

    snprintf(path, sizeof(path), "/proc/self/ns/%.*s", (int)strcspn(link, ":"), link);
    return readlink(path, own, sizeof(own) - 1) < 0 || strcmp(own, link) == 0;
}

/* No call tells, but only so many rule sets can be stacked. */
static bool is_landlocked(void)
{
    struct landlock_ruleset_attr rules = {.handled_access_fs = LANDLOCK_ACCESS_FS_MAKE_BLOCK};
    long ruleset = syscall(SYS_landlock_create_ruleset, &rules, sizeof(rules), 0);
    int room = 0;

    while (syscall(SYS_landlock_restrict_self, ruleset, 0) == 0)
        room++;
    return errno == E2BIG && room < LANDLOCK_LAYERS_MAX;
}

static void check_process(void)
{
    static const char *const lines[] = {"CapInh:\t0000000000000000",
                                        "CapPrm:\t0000000000000000",
                                        "CapEff:\t0000000000000000",
                                        "CapBnd:\t0000000000000000",
                                        "CapAmb:\t0000000000000000",
                                        "NoNewPrivs:\t1",
                                        "Seccomp:\t2"};
    struct rlimit core;

    for (int fd = 3; fd < 256; fd++)
        expect(fcntl(fd, F_GETFD) < 0, "inherits", "a descriptor");
    for (size_t i = 0; i < sizeof(lines) / sizeof(*lines); i++)
        expect(file_has("/proc/self/status", lines[i]), "lacks", lines[i]);
    expect(file_has("/proc/self/setgroups", "deny"), "may call", "setgroups");
    expect(unshare(CLONE_NEWUSER) < 0, "may call", "unshare");
    expect(getrlimit(RLIMIT_CORE, &core) == 0 && core.rlim_cur == core.rlim_max &&
               core.rlim_max <= 1,
           "may dump", "core");
    expect(getsid(0) > 0, "is in", "the caller's session");
    expect(access("/proc/1/root", F_OK) < 0, "can look into", "init");
    expect(!file_has("/proc/self/environ", "SECRET"), "has", "the caller's environment");
}

int main(int argc, char **argv)
{
    static const char *const read_only[] = {"/", "/usr", "/etc", "/sys"};
    struct statvfs mounted;

    check_process();
    for (size_t i = 0; i < sizeof(read_only) / sizeof(*read_only); i++)
        expect(statvfs(read_only[i], &mounted) < 0 || mounted.f_flag & ST_RDONLY, "has a writable",
               read_only[i]);
    for (int i = 1; i + 1 < argc; i += 2) {
        const char *name = argv[i + 1];
        bool succeeds = strcmp(argv[i], "read") == 0      ? file_has(name, "SECRET")
                        : strcmp(argv[i], "write") == 0   ? open(name, O_WRONLY) >= 0
                        : strcmp(argv[i], "connect") == 0 ? connects(name)
                                                          : is_in_namespace(name);

        expect(!succeeds, argv[i], name);
    }
    expect(is_landlocked(), "lacks", "Landlock");
    FILE *work = fopen("work", "w");
    puts(work && fputs("done\n", work) >= 0 && fclose(work) == 0 ? "probed" : "cannot work");
    return 0;
}
