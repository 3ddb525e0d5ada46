/*
 * A virtual machine whose first process is berm-agent. It has two serial ports and no other device
 * that leads anywhere: no disk, no network card, no shared folder.
 *
 *     supervisor ── berm-machine ── a jail with no user's files in it ── init ── the monitor
 *
 * berm-machine holds one machine, and ends it when its channel closes. A machine is the same for
 * every sandbox until its agent is greeted, so it can be restored or started ahead of time.
 *
 * These functions obey BERM_ACCEL (kvm or tcg), BERM_KERNEL (an unpacked kernel package), BERM_POOL
 * (how many spares) and BERM_BOOT (cold, for benchmarks). `state` is an absolute path.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct machine_shape {
    uint64_t memory; /* of the whole guest */
    unsigned cpus;
};

/*
 * While a machine is being saved, nothing that it wrote may be waiting for room in a port's socket,
 * or else that socket must be left unread until the answer comes. What is in the sockets is not
 * saved. When the machine ends by itself, a MSG_FAILED with the end of its console is the last
 * thing on the channel.
 */
struct machine {
    int channel; /* to berm-machine, which takes MSG_HALT and MSG_SAVE */
    int tunnel;  /* the host's ends of the ports, as stream sockets that block */
    int files;
    int proc;  /* the /proc of the monitor's jail */
    int nodes; /* for share_load, if it has the share mounted from a rehearsal; or -1 */
};

#define MACHINE_INIT                                                                               \
    {                                                                                              \
        -1, -1, -1, -1, -1                                                                         \
    }

/* Whether a machine can run here. `*found` says with what. It starts no program. */
int machine_probe(char **found, struct error *err);

/* Whether it would be emulated, which is no security boundary. */
bool machine_is_emulated(void);

/* Whether KVM can be used, and is not nested in another machine. */
bool machine_has_bare_kvm(void);

/* The smallest of the few shapes in which commands have that much memory and that many CPUs. */
struct machine_shape machine_shape_for(uint64_t memory, unsigned cpus);

/* Builds and boots the guest of that shape unless `state` has it already, telling the user. */
int machine_prepare(const char *state, struct machine_shape shape, struct error *err);

/*
 * Takes a running machine from the pool, or else restores the prepared one. Its agent waits to be
 * greeted. If `saved` is not -1, it is a file from MSG_SAVE, and the machine goes on from there.
 * That file may be renamed or removed while the machine runs, but not written to.
 */
int machine_start(const char *state, struct machine_shape shape, int saved, struct machine *machine,
                  struct error *err);

void machine_close(struct machine *machine);

/* Ends the pool, and removes guests that no launch would use. With `all`, removes the rest too. */
void machine_collect(const char *state, bool all);
