/*
 * One supervisor runs each sandbox. It owns the jail and the limits, and stands between clients and
 * init. It has no terminal, so it goes on watching while a client is suspended.
 *
 *     berm run ── supervisor ── init ── the command
 *      (owner)      ├─ gateway
 *                   ├─ stewards
 *                   └─ chores
 *
 * The sandbox ends with its owner's command, when its owner says so or goes away, or at a limit. A
 * lasting one has no owner. Any other client can join either, and run a command beside the rest.
 */
#pragma once

#include "sandbox/chore.h"
#include "sandbox/gate.h"
#include "sandbox/oversight.h"
#include "sandbox/stewards.h"
#include "sandbox/watchdog.h"
#include "tiers/tier.h"
#include "wire/protocol.h"
#include "workspace/capture.h"

struct supervision {
    struct layout *layout;
    struct uplink *uplink;
    struct stewards *stewards;
    const struct tier *tier;
    struct tier_launch terms;
    struct capture capture;
    int listener;   /* the control socket */
    bool temporary; /* discard the sandbox when it ends, unless it is killed or has snapshots */
    bool lasting, keep_base; /* as in struct launch */
    const struct strv *env;
};

/* Runs in a child of its own, to the end. `owner` is its end of a socket pair. */
void supervisor_run(const struct supervision *supervision, int owner);

/* The rest is shared only between supervisor.c, which waits, requests.c and reports.c, which
 * answer, calls.c, lasting.c and oversight.h. */

#define SUPERVISOR_CLIENTS 256
#define SUPERVISOR_PATIENCE 5 /* seconds */
#define SUPERVISOR_FLUSH_PERIOD (30 * NS_PER_SECOND)

enum {
    CHORE_CAPTURE,
    CHORE_DISK,
    CHORE_FLUSH,
    CHORE_SEARCH,
    CHORE_SHIP,
    CHORE_COUNT
};

struct client {
    int channel;
    uint32_t id;
    unsigned freezes; /* undone if it goes away */
    bool joined;
    bool starting, running; /* its command, which gets SIGHUP if it goes away */
    bool detached;          /* unless this is so */
    struct message *held;   /* its MSG_SPAWN, while another client has the sandbox frozen */
};

struct life {
    bool vacant; /* of a lasting sandbox: no process is left but init */
    bool asleep;
    int64_t used;          /* when it last had a process or a guest */
    uint32_t last_started; /* the id of that command */
};

/* A rename that waits for init to move a directory up. */
struct held_rename {
    uint64_t trap;
    struct strv dirs;
    size_t asked; /* how many of them init has been asked about */
};

struct supervisor {
    const struct supervision *task;
    struct sandbox *sandbox;
    struct jail jail;
    struct watchdog watchdog;
    struct gate gate;
    struct oversight oversight;
    struct witness witness;
    int listener;
    struct client clients[SUPERVISOR_CLIENTS]; /* the first is the owner */
    size_t client_count;                       /* none beyond is in use */
    uint32_t last_id;
    struct life life;
    struct {
        struct held_rename *items;
        size_t count;
    } renames;
    struct chore chores[CHORE_COUNT];
    int64_t capture_due, flush_due, flushed_to;
    int64_t end_due; /* INT64_MAX until it is to end */
    bool paused, shown_paused, killed;
    bool home_matters; /* it has changes to a named home that `diff` is to show */
    bool frozen;       /* because it is paused, or by the watchdog */
    bool halted;       /* a guest's runtime, for the same reasons */
    bool emptied;      /* no process is left but init */
    bool init_lost;
    char *last_words; /* why, or NULL */
};

/* Each of these handles what is waiting on one descriptor. */
void supervisor_serve_client(struct supervisor *supervisor, struct client *client);
void supervisor_serve_init(struct supervisor *supervisor);

void supervisor_add_client(struct supervisor *supervisor, int channel);
void supervisor_send_to_init(struct supervisor *supervisor, const struct message *message);
void supervisor_tell_init(struct supervisor *supervisor, enum message_type type, uint64_t number);

/* Holds LOCK_PAUSED while it is paused, which is how `ls` knows. */
void supervisor_show_pause(struct supervisor *supervisor);

/* Ends every connection now, and every process as soon as the caller returns. */
void supervisor_kill(struct supervisor *supervisor);

/* Sends a notice to the owner, or else to the guests. */
void supervisor_tell_users(struct supervisor *supervisor, enum message_type type,
                           const struct error *notice);

/* Passes the watchdog's notices on to them. */
void supervisor_pass_notices(struct supervisor *supervisor);

static inline bool supervisor_has_guest(const struct supervisor *supervisor)
{
    return supervisor->task->tier->kind == TIER_KIND_GUEST;
}

/* In calls.c: those that seccomp holds here, and those that a guest's agent holds. */
void calls_serve_trap(struct supervisor *supervisor);
void calls_serve_sighting(struct supervisor *supervisor, struct message *message);
void calls_resume(struct supervisor *supervisor, uint64_t id, int refusal, bool approved);
void calls_advance_renames(struct supervisor *supervisor, struct message *hoisted);

/* In tools.c. An empty `refusal` lets the call go on. */
void tools_note(struct supervisor *supervisor, struct client *client, struct message *request);
void tools_tell(struct supervisor *supervisor, uint32_t ticket, const char *refusal);

/* In lasting.c. The last does what has come due, and returns when there is more to do. */
void lasting_join(struct supervisor *supervisor, struct client *client, struct message *request);
void lasting_stop(struct supervisor *supervisor, struct client *client, struct message *request);
void lasting_wake(struct supervisor *supervisor, uint32_t id);
void lasting_note_vacant(struct supervisor *supervisor, struct message *report);
int64_t lasting_work(struct supervisor *supervisor, int64_t now);
