/* What a guest is to be like, and what its bridge needs to start it. */
#pragma once

#include "wire/message.h"

/* In the bridge's jail. */
#define BRIDGE_SAVED "/saved" /* a guest to go on from, if there is one */
#define BRIDGE_SAVING "/saving"
#define BRIDGE_RUNSC "/runsc"

/* In those two. gVisor names its files itself. */
#define SAVED_MACHINE "machine"
#define SAVED_SHARE "share"

/* What MSG_DONE says to MSG_SAVE. */
enum {
    SAVE_NEEDLESS, /* it is no guest, or has no process */
    SAVE_IMPOSSIBLE,
    SAVE_DONE,
};

struct scratch {
    char *path;
    uint64_t size;
    bool noexec;
};

/* All of it is fixed once the guest runs, so a saved guest goes on only under the same. */
struct guest_setup {
    uint32_t uid, gid, umask;
    bool image, many_ids, nesting, trap_renames;
    uint64_t observation;
    uint64_t memory, tasks, cpus; /* in the policy's units; 0 for no limit */
    char *hostname;
    struct {
        struct scratch *items;
        size_t count;
    } scratch;           /* in the guest's own memory */
    struct strv kept;    /* what is to show of the host's tree inside those */
    struct strv sockets; /* of the host's, which the agent is to stand in for */
};

struct bridge_setup {
    struct guest_setup guest;
    bool restores;
    struct strv published; /* ports inside */

    /* For gVisor. */
    struct strv runsc; /* its options */
    char *bundle;
    bool has_ranges; /* subordinate ids */

    /* For a machine, as in struct machine. */
    int monitor, tunnel, files, nodes;
};

#define BRIDGE_SETUP_INIT                                                                          \
    {                                                                                              \
        .monitor = -1, .tunnel = -1, .files = -1, .nodes = -1                                      \
    }

void guest_setup_encode(const struct guest_setup *setup, struct message *message);
void guest_setup_decode(struct message *message, struct guest_setup *setup);

void bridge_setup_encode(const struct bridge_setup *setup, struct message *message);
void bridge_setup_decode(struct message *message, struct bridge_setup *setup);
void bridge_setup_free(struct bridge_setup *setup);
