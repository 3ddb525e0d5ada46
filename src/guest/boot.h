/* What the agent does as the first process of a virtual machine, and under gVisor has no need of.
 */
#pragma once

#include "base/error.h"
#include "wire/machine.h"

/* The agent's argument there. */
#define BOOT_ARGUMENT MACHINE_ARGUMENT

#define BOOT_REHEARSAL_ROOT "/rehearsal"

struct ports {
    int tunnel, files; /* both block, and stay open for good */
};

/*
 * Names a function for boot_machine to call before the save, and again in a machine that is to wait
 * in the pool. An emulator translates code on first use and forgets it in a save, so this should go
 * through what a first command needs, and leave nothing behind. It must not use the ports.
 * In the pool, and only there, the host's system directories are shared at BOOT_REHEARSAL_ROOT.
 */
void boot_set_rehearsal(void (*rehearse)(void));

/*
 * Mounts /dev, /proc, /sys and cgroup v2, loads the modules and opens the ports. Then it tells the
 * host that it has booted, and the host saves it. Whatever is first read from the tunnel after that
 * is from a sandbox. It returns when that is there to be read.
 */
int boot_machine(struct ports *ports, struct error *err);

/* Every clone starts with the same random state and a stale clock. `now` is in nanoseconds. */
int boot_refresh(const uint8_t seed[64], int64_t now, struct error *err);

/* Mounts the host's share/share.h at `target`, and starts a thread that passes its requests on. */
int boot_mount_share(const struct ports *ports, const char *target, struct error *err);

/* Cuts off whoever still uses it, and returns when the port is idle. */
int boot_unmount_share(const char *target, struct error *err);

/* While it is parked, no request is on its way, so the machine can be saved. */
void boot_park_share(bool parked);
