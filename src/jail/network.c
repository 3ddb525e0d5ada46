#include "jail/network.h"

#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/loopback.h"
#include "base/process.h"

/*
 * It shares the caller's memory and descriptors, and so makes only bare system calls. They touch
 * errno only when they fail, and then the launch is over anyway.
 */
__attribute__((no_sanitize("address"))) static int make_namespace(void *context)
{
    struct network *network = context;
    struct ifreq up = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    /* Look-ups with AI_ADDRCONFIG need an address other than 127.0.0.1. */
    union {
        struct ifreq request;
        struct {
            char name[IFNAMSIZ];
            struct sockaddr_in address;
        } fields;
    } second = {.fields = {"lo:1", {AF_INET, 0, {htonl(LOOPBACK_RESOLVER)}, {0}}}};

    if (syscall(SYS_unshare, CLONE_NEWNET) < 0)
        return errno;
    network->handle = (int)syscall(SYS_socket, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (network->handle < 0 || syscall(SYS_ioctl, network->handle, SIOCSIFFLAGS, &up) < 0 ||
        syscall(SYS_ioctl, network->handle, SIOCSIFADDR, &second.request) < 0)
        return errno;
    return 0;
}

int network_begin(struct network *network, struct error *err)
{
    static _Alignas(16) char stack[16384];

    network->handle = -1;
    network->helper =
        clone(make_namespace, stack + sizeof(stack), CLONE_VM | CLONE_FILES | SIGCHLD, network);
    if (network->helper < 0)
        return FAIL_ERRNO(err, "cannot make a network namespace");
    /* The scheduler tends to queue it behind the caller, where it would gain nothing. */
    cpu_set_t others;
    if (sched_getaffinity(0, sizeof(others), &others) == 0) {
        CPU_CLR((size_t)GREATER(sched_getcpu(), 0), &others);
        sched_setaffinity(network->helper, sizeof(others), &others);
    }
    return 0;
}

int network_join(struct network *network, struct error *err)
{
    errno = process_wait(network->helper);
    AUTO_FD namespace = errno ? -1 : ioctl(network->handle, SIOCGSKNS);

    if (namespace < 0 || setns(namespace, CLONE_NEWNET) < 0)
        return FAIL_ERRNO(err, "cannot make a network namespace");
    return 0;
}

int network_bind_resolver(const struct network *network, struct error *err)
{
    struct sockaddr_in address = {AF_INET, htons(53), {htonl(LOOPBACK_RESOLVER)}, {0}};

    if (bind(network->handle, (struct sockaddr *)&address, sizeof(address)) < 0)
        return FAIL_ERRNO(err, "cannot make the sandbox's resolver");
    return 0;
}
