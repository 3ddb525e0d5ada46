/*
 * berm-agent is the first process of a guest, under gVisor or in a virtual machine. It is the
 * guest's root, and does there what the supervisor does from outside a jail. Init is its child, in
 * a process namespace of its own, so no command can see or signal the agent.
 *
 *     tunnel ── agent ─┬─ init ── the command
 *                      ├─ calls.c, tracer.c    holds their system calls, and tells of them
 *                      ├─ passages.c           stands in for the host's listeners and resolver
 *                      └─ limits.c, terminal.c
 *
 * The host trusts nothing that it says.
 */
#pragma once

#include "guest/boot.h"
#include "jail/sighting.h"
#include "tunnel/outbox.h"
#include "tunnel/place.h"
#include "tunnel/setup.h"

struct held_call {
    struct trapped_call call;
    struct sighting seen;
};

/* A listener in the guest, whose connections go on to the same place in the jail. */
struct passage {
    int listener;
    struct address address;
    uint16_t port;
    const char *path; /* of a unix socket, or "" */
};

struct tracer {
    uint64_t calls, tasks;
    unsigned freezes;
    bool suspended; /* the last signal from a client was SIGSTOP */
    struct {
        pid_t *items;
        size_t count;
    } stopping; /* they have been given a SIGSTOP of init's, and have yet to stop */
};

struct agent {
    bool is_machine, has_share;
    struct ports ports;
    struct tunnel tunnel;
    struct guest_setup setup;

    pid_t init; /* 0 until it is greeted */
    int channel;
    struct outbox to_init;

    struct jail_plan plan; /* only what a filter is made from */
    struct witness witness;
    int traps; /* the seccomp listener, or under gVisor a signalfd for the tracer */
    struct tracer tracer;
    struct {
        struct held_call *items;
        size_t count;
    } held;

    struct {
        struct passage *items;
        size_t count;
    } passages;
    int resolver;
    uint32_t lookups;
    union socket_address askers[GUEST_LOOKUPS];

    int cgroup, events[2]; /* of tasks and of memory, as MSG_STRUCK numbers them */
    bool struck[2];
};

/*
 * In tree.c. The first mounts the host's share, or goes on with the one that a rehearsal has left.
 * The second makes it a machine's root, with the guest's own /dev and /tmp.
 */
int tree_mount(struct agent *agent, struct error *err);
int tree_enter(struct agent *agent, struct error *err);

/* In entry.c. Starts init as the user, under the jail's filter. The caller is in its own /proc. */
int entry_start_init(struct agent *agent, struct error *err);

/* In calls.c. */
void calls_serve(struct agent *agent);
void calls_take(struct agent *agent, const struct trapped_call *call);
void calls_obey(struct agent *agent, struct message *verdict);
void calls_release(struct agent *agent, uint64_t id, int refusal);
void calls_refuse_all(struct agent *agent);
void calls_forget_gone(struct agent *agent);

/* In tracer.c. gVisor has no seccomp listener, so there the agent traces every process. */
int tracer_attach(struct agent *agent, struct error *err);
int tracer_restrict(const struct jail_plan *plan, struct error *err);
void tracer_serve(struct agent *agent);
void tracer_overhear(struct tracer *tracer, struct message *to_init);
void tracer_resume(const struct trapped_call *call, int refusal);
bool tracer_still_waits(const struct trapped_call *call);

/* In passages.c. */
int passages_open(struct agent *agent, struct error *err);
size_t passages_watch(const struct agent *agent, struct pollfds *list);
void passages_work(struct agent *agent, const struct pollfd *watched);

/* Whether a connect call can go on at once. If not, the host is asked, and then it is released. */
bool passages_admit(struct agent *agent, const struct sighting *seen);
void passages_take_probe(struct agent *agent, struct message *answer);
void passages_take_lookup(struct agent *agent, struct message *answer);
void passages_dial(struct agent *agent, struct message *request);
void passages_forget(struct agent *agent);

/* In terminal.c. The second is a tunnel's interceptor. */
void terminal_signal(struct agent *agent, uint32_t command, int number);
bool terminal_take_keys(void *agent, struct tunnel_stream *stream, const struct buf *keys);

/*
 * In rehearsal.c. A child plays the agent by calling `converse`, for a sandbox that is made up. It
 * is gone on return, and the share is parked.
 */
typedef int agent_part(struct agent *agent, struct error *err);
int rehearsal_run(struct agent *agent, agent_part *converse, struct error *err);

/* In limits.c. The first makes a machine's cgroup, and the third is called by init. */
int limits_open(struct agent *agent, struct error *err);
int limits_prepare(struct agent *agent, struct error *err);
int limits_enter(const struct agent *agent, struct error *err);
void limits_report(struct agent *agent);
