/*
 * berm-bridge is process 1 of the jail around a guest. To the supervisor it is an init. It turns
 * descriptors into streams of a tunnel and back, so it is the one program that reads what a guest
 * sends, and it does that inside the jail. No descriptor of the host's reaches the guest.
 *
 *     supervisor ── relay.c ───┐             ┌─ runsc.c     gVisor, as a child
 *     gateway ──── network.c ──┴─ tunnel ────┴─ hosted.c    a machine, and the files that it mounts
 */
#pragma once

#include "tunnel/outbox.h"
#include "tunnel/place.h"
#include "tunnel/setup.h"

struct bridge;

/* What runs the guest. */
struct runtime {
    /* Starts it, or goes on from BRIDGE_SAVED, and fills in the tunnel's descriptors and `ended`.
     */
    int (*start)(struct bridge *bridge, struct error *err);
    int (*halt)(struct bridge *bridge, bool halted, struct error *err);

    /* Writes a parked guest to BRIDGE_SAVING. It runs on afterwards. */
    int (*save)(struct bridge *bridge, struct error *err);
    void (*refresh)(struct bridge *bridge);

    /* When `ended` is readable. Fails with the reason if it has. */
    int (*check)(struct bridge *bridge, struct error *err);

    /* On return, the guest can change no file. */
    void (*end)(struct bridge *bridge);
};

extern const struct runtime runsc_runtime, hosted_runtime;

struct bridge {
    struct bridge_setup setup;
    const struct runtime *runtime;
    int ended;
    struct tunnel tunnel;
    struct outbox to_supervisor;
    bool ready, halted, cleared;
    bool is_busy;                 /* it may have a process */
    bool is_asked;                /* for something, since the last ping */
    uint32_t saving;              /* the client that waits for that, or 0 */
    bool saved;                   /* but for the guest's answer that it goes on */
    int64_t ping_due, answer_due; /* INT64_MAX while nothing is asked of the guest */
    int64_t end_due;              /* INT64_MAX until it is to end */
    struct {
        struct message *items;
        size_t count;
    } exits; /* which wait for their commands' output to be passed on */

    struct {
        struct published {
            int listener;
            uint16_t port;
        } * items;
        size_t count;
    } published;
    int lookups[GUEST_LOOKUPS];
};

/* In relay.c. A failure of any of these ends the sandbox. */
void relay_greet(struct bridge *bridge);
int relay_from_supervisor(struct bridge *bridge, struct message *message, struct error *err);
int relay_from_guest(struct bridge *bridge, struct message *message, struct error *err);
void relay_pass_exits(struct bridge *bridge);

/* Does what has come due. Fails once the guest has left a question unanswered for too long. */
int relay_keep_time(struct bridge *bridge, int64_t now, struct error *err);

/* In stubs.c. Stops or continues all of a gVisor that is on its ptrace platform. */
int stubs_halt(bool halted);

/* In network.c. */
int network_publish(struct bridge *bridge, struct error *err);
size_t network_watch(const struct bridge *bridge, struct pollfds *list);
void network_work(struct bridge *bridge, const struct pollfd *watched);
int network_serve(struct bridge *bridge, struct message *request, struct error *err);
