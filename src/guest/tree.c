/* A machine's root. Under gVisor, the bundle says the same. */
#include <string.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "guest/agent.h"
#include "jail/mount.h"

#define SHARE "/share"
#define SOCKET_MOULD "/dev/socket"

int tree_mount(struct agent *agent, struct error *err)
{
    if (agent->has_share) {
        boot_park_share(false);
        return 0;
    }
    if (mkdir(SHARE, 0755) < 0)
        return FAIL_ERRNO(err, "cannot make " SHARE);
    agent->has_share = true;
    return boot_mount_share(&agent->ports, SHARE, err);
}

static int switch_root(const struct agent *agent, struct error *err)
{
    /* An image's file may have the name, size and time of one of the host's that was rehearsed. */
    if (agent->setup.image && file_set(AT_FDCWD, "/proc/sys/vm/drop_caches", "3") < 0)
        return FAIL_ERRNO(err, "cannot forget the host's files");
    /* An initramfs cannot be pivoted away from. */
    if (chdir(SHARE) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return FAIL_ERRNO(err, "cannot enter the sandbox's files");
    return 0;
}

static int add_devices(void)
{
    static const struct {
        const char *path;
        unsigned major, minor;
    } nodes[] = {{"/dev/null", 1, 3},   {"/dev/zero", 1, 5},    {"/dev/full", 1, 7},
                 {"/dev/random", 1, 8}, {"/dev/urandom", 1, 9}, {"/dev/tty", 5, 0}};

    TRY(mount("tmpfs", "/dev", "tmpfs", MS_NOSUID | MS_NOEXEC, "mode=755,size=64k"));
    for (size_t i = 0; i < COUNT(nodes); i++)
        TRY(mknod(nodes[i].path, S_IFCHR | 0666, makedev(nodes[i].major, nodes[i].minor)));
    for (size_t i = 0; i < COUNT(jail_device_links); i++)
        TRY(symlink(jail_device_links[i][1], jail_device_links[i][0]));
    TRY(mkdir("/dev/pts", 0755));
    TRY(mkdir("/dev/shm", 0755));
    TRY(mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=666,mode=620"));
    return mount("sysfs", "/sys", "sysfs", MS_NOSUID | MS_NOEXEC | MS_RDONLY, NULL);
}

static int add_scratch(const struct scratch *scratch)
{
    AUTO_FREE char *options = text_format("mode=1777,size=%llu", (unsigned long long)scratch->size);

    return mount("tmpfs", scratch->path, "tmpfs",
                 MS_NOSUID | MS_NODEV | (scratch->noexec ? MS_NOEXEC : 0), options);
}

static int copy_mount(const char *path)
{
    AUTO_FD source = open(path, O_PATH | O_CLOEXEC);

    return source < 0 ? -1 : mount_clone(source, 0);
}

/* Takes `copy`. */
static int put_mount(int copy, const char *path)
{
    AUTO_FD tree = copy;
    struct stat st;

    TRY(fstat(tree, &st));
    if (!file_exists(AT_FDCWD, path))
        TRY(S_ISDIR(st.st_mode) ? mkdir(path, 0755) : mknod(path, S_IFREG | 0444, 0));
    AUTO_FD point = open(path, O_PATH | O_CLOEXEC);
    return mount_attach(tree, point);
}

/* A socket of the host's is only a name to this kernel, so one of the agent's is laid over it. */
static int add_socket(struct agent *agent, const char *path)
{
    struct sockaddr_un address = {AF_UNIX, SOCKET_MOULD};
    AUTO_FD listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    TRY(bind(listener, (struct sockaddr *)&address, sizeof(address)));
    TRY(listen(listener, SOMAXCONN));
    TRY(put_mount(copy_mount(SOCKET_MOULD), path));
    *APPEND(&agent->passages) = (struct passage){fd_take(&listener), .path = path};
    return unlink(SOCKET_MOULD);
}

int tree_enter(struct agent *agent, struct error *err)
{
    const struct guest_setup *setup = &agent->setup;
    AUTO_FREE int *kept = memory_zeroed(setup->kept.count + 1, sizeof(*kept));

    umask(0);
    TRY(switch_root(agent, err));
    for (size_t i = 0; i < setup->kept.count; i++)
        kept[i] = copy_mount(setup->kept.items[i]);
    if (add_devices() < 0 || sethostname(setup->hostname, strlen(setup->hostname)) < 0)
        return FAIL_ERRNO(err, "cannot make the guest's /dev");
    FOR_EACH (scratch, &setup->scratch)
        if (add_scratch(scratch) < 0)
            return FAIL_ERRNO(err, "cannot mount %s", scratch->path);
    for (size_t i = 0; i < setup->kept.count; i++)
        if (put_mount(kept[i], setup->kept.items[i]) < 0)
            return FAIL_ERRNO(err, "cannot mount %s", setup->kept.items[i]);
    STRV_EACH (path, &setup->sockets)
        if (add_socket(agent, path) < 0)
            return FAIL_ERRNO(err, "cannot stand in for the socket %s", path);
    return 0;
}
