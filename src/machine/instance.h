/* One machine and the jail of its monitor, which dies with the process that started it. */
#pragma once

#include "jail/jail.h"
#include "machine/memory.h"
#include "machine/monitor.h"

struct instance {
    struct machine_shape shape;
    bool emulated;
    bool running;
    const struct monitor *monitor;
    struct monitor_link link;
    struct jail jail; /* its channel becomes readable when the monitor ends */
    struct guest_memory memory;
    struct buf devices; /* if saved since it last ran, as a monitor does that only once */
    int tunnel, files;
    int nodes; /* as in struct machine */
};

#define AUTO_INSTANCE AUTO(instance_end) struct instance

struct instance instance_new(struct machine_shape shape, bool emulated);

/* Boots the kernel and initramfs in `dir`, which is as in cache.h, and waits for the agent. */
int instance_boot(struct instance *instance, const char *dir, struct error *err);

/* Leaves it with its CPUs stopped. */
int instance_restore(struct instance *instance, int snapshot, struct error *err);

/*
 * Lets a machine that no sandbox has had yet practise for its first command, and stops it again.
 * For that, the guest sees what the monitor does. Takes `nodes`, an empty file for the new ones.
 */
int instance_rehearse(struct instance *instance, int nodes, struct error *err);

int instance_set_running(struct instance *instance, bool running, struct error *err);

/* Afterwards it runs if it ran before, whether or not this fails. */
int instance_save(struct instance *instance, int file, struct error *err);

/* Ends it, and adds the end of its console to `err`. Evaluates to -1. */
int instance_fail(struct instance *instance, struct error *err);
void instance_end(struct instance *instance);
