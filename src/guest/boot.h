/* What the agent does as the first process of a virtual machine, and under gVisor has no need of.
 */
#pragma once

#include "base/error.h"
#include "wire/machine.h"

/* The agent's argument there. */
#define BOOT_ARGUMENT MACHINE_ARGUMENT

struct ports {
    int tunnel, files; /* both block, and stay open for good */
};

/* Mounts /dev, /proc, /sys and cgroup v2, loads the modules and opens the ports. */
int boot_machine(struct ports *ports, struct error *err);

/*
 * Tells the host that the machine is ready, and may be saved. Returns 0 when a
 * sandbox's first message is there to be read, or 1 if the machine is to rehearse.
 * Then the host shares its system directories until the next call.
 */
int boot_await(const struct ports *ports, struct error *err);

/* Every clone starts with the same random state and a stale clock. `now` is in nanoseconds. */
int boot_refresh(const uint8_t seed[64], int64_t now, struct error *err);

/* Mounts the host's share/share.h at `target`, and starts a thread that passes its requests on. */
int boot_mount_share(const struct ports *ports, const char *target, struct error *err);

/* While it is parked, no request is on its way, so the machine can be saved. */
void boot_park_share(bool parked);
