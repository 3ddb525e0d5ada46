/*
 * What berm-machine needs of the program that runs a virtual machine. That program is in a jail,
 * and once its guest has run it may be hostile, so no operation waits for it without a limit.
 */
#pragma once

#include "base/strv.h"
#include "machine/machine.h"

/* The paths are those inside the jail. */
struct monitor_setup {
    struct machine_shape shape;
    bool emulated;
    const char *memory; /* to be mapped privately; see snapshot.h */
    const char *kernel; /* this and the next two are NULL unless it is to boot */
    const char *initramfs;
    const char *options; /* the kernel's */
};

/* To one that is running. Its standard input is the other end, and its output is the console. */
struct monitor_link {
    int socket;
    struct buf unread;
    bool broken; /* it has failed to answer, so no later answer can be matched to its request */
    char release[32]; /* of those that can read one another's saves */
};

struct jail_plan;

struct monitor {
    /* Says how to run it, and adds to the plan what it needs beyond the system's files. */
    int (*describe)(const struct monitor_setup *setup, struct jail_plan *plan, struct strv *argv,
                    struct strv *env, struct error *err);
    /* Waits until it has started, with the CPUs stopped, and gives it its ends of the ports. */
    int (*connect)(struct monitor_link *link, int tunnel, int files, struct error *err);
    int (*set_running)(struct monitor_link *link, bool running, struct error *err);
    /* These are about all but the memory. The CPUs are stopped, and stay so. */
    int (*save_devices)(struct monitor_link *link, struct buf *devices, struct error *err);
    int (*load_devices)(struct monitor_link *link, const struct buf *devices, struct error *err);
};

extern const struct monitor monitor_qemu;
