#include "guest/boot.h"

#include <linux/random.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "base/dir.h"
#include "base/text.h"
#include "base/units.h"
#include "wire/machine.h"

#define PORT_PATIENCE (30 * NS_PER_SECOND)
#define MODULES_MAX 256
#define SAFE (MS_NOSUID | MS_NOEXEC)

/* Kept open, since the agent may have left this root behind when it needs it. */
static int random_device = -1;

static int mount_system(struct error *err)
{
    static const struct {
        const char *type, *target;
        unsigned long flags;
        const char *options;
    } mounts[] = {
        {"devtmpfs", "/dev", SAFE},
        {"proc", "/proc", SAFE | MS_NODEV},
        {"sysfs", "/sys", SAFE | MS_NODEV},
        /* Without this option, moving init into its cgroup waits for an RCU grace period. */
        {"cgroup2", "/sys/fs/cgroup", SAFE | MS_NODEV, "favordynmods"},
    };

    for (size_t i = 0; i < COUNT(mounts); i++)
        if (mount(mounts[i].type, mounts[i].target, mounts[i].type, mounts[i].flags,
                  mounts[i].options) < 0)
            return FAIL_ERRNO(err, "cannot mount %s", mounts[i].target);
    if (file_set(AT_FDCWD, "/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids") < 0)
        return FAIL_ERRNO(err, "cannot turn on the cpu, memory and pids controllers");
    return 0;
}

static int load_modules(struct error *err)
{
    AUTO_FD dir = dir_open("/" MACHINE_MODULES);
    AUTO_STRV names = {0};

    if (dir < 0 || dir_list(dir, MODULES_MAX, &names) < 0)
        return FAIL_ERRNO(err, "cannot list the modules");
    strv_sort(&names);
    STRV_EACH (name, &names) {
        AUTO_FD module = file_open_regular(dir, name);

        if (module < 0 || syscall(SYS_finit_module, module, "", 0) < 0)
            return FAIL_ERRNO(err, "cannot load the module %s", name);
    }
    dir_remove(AT_FDCWD, MACHINE_MODULES);
    return 0;
}

/*
 * The driver learns of a port, and later that the host is connected, from messages that it handles
 * in the background. Until the second, a read gives the end of the file.
 */
static int open_port(const char *number, struct error *err)
{
    AUTO_FREE char *path = text_format("/dev/vport0p%s", number);
    int64_t deadline = clock_steady() + PORT_PATIENCE;
    AUTO_FD port = -1;

    for (; clock_steady() < deadline; usleep(1000)) {
        if (port < 0)
            port = open(path, O_RDWR | O_CLOEXEC);
        if (port >= 0 && poll(&(struct pollfd){port, 0, 0}, 1, 0) == 0)
            return fd_take(&port);
    }
    return port < 0 ? FAIL(err, "%s did not appear", path)
                    : FAIL(err, "the host did not connect to %s", path);
}

int boot_machine(struct ports *ports, struct error *err)
{
    TRY(mount_system(err));
    TRY(load_modules(err));
    random_device = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (random_device < 0)
        return FAIL_ERRNO(err, "cannot open /dev/urandom");
    TRY(ports->tunnel = open_port(MACHINE_TUNNEL_PORT, err));
    TRY(ports->files = open_port(MACHINE_FILES_PORT, err));
    return 0;
}

/* The machine is saved, and each of its clones wakes up, in this poll. */
int boot_await(const struct ports *ports, struct error *err)
{
    struct pollfd ready[] = {{ports->tunnel, POLLIN, 0}, {ports->files, POLLIN, 0}};
    char order;

    if (fd_write_all(ports->files, &(uint32_t){MACHINE_READY}, sizeof(uint32_t)) < 0 ||
        TEMP_FAILURE_RETRY(poll(ready, COUNT(ready), -1)) < 0)
        return FAIL_ERRNO(err, "cannot reach the host");
    if (ready[0].revents)
        return 0;
    if (read(ports->files, &order, 1) != 1 || order != MACHINE_REHEARSE)
        return FAIL(err, "the host has gone, or spoke out of turn");
    return 1;
}

int boot_refresh(const uint8_t seed[64], int64_t now, struct error *err)
{
    struct {
        int bits, len;
        uint8_t bytes[64];
    } entropy = {8 * sizeof(entropy.bytes), sizeof(entropy.bytes)};
    struct timespec time = {now / NS_PER_SECOND, now % NS_PER_SECOND};

    memcpy(entropy.bytes, seed, sizeof(entropy.bytes));
    bool seeded = ioctl(random_device, RNDADDENTROPY, &entropy) == 0 &&
                  ioctl(random_device, RNDRESEEDCRNG, 0) == 0;
    explicit_bzero(&entropy, sizeof(entropy));
    if (!seeded)
        return FAIL_ERRNO(err, "cannot reseed the guest's random numbers");
    if (clock_settime(CLOCK_REALTIME, &time) < 0)
        return FAIL_ERRNO(err, "cannot set the guest's clock");
    return 0;
}
