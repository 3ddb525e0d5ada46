/*
 * A tier is the kind of boundary around a command. Each has the same jail around it, and puts an
 * init at the far end of the jail's channel.
 *
 *     process    init ── the command
 *     gvisor     bridge ── runsc ── agent ── init ── the command
 *     microvm    bridge ~~ QEMU ── kernel ── agent ── init ── the command
 *     wasm, js   init ── the runtime ── the module or script
 */
#pragma once

#include "jail/jail.h"
#include "policy/policy.h"
#include "wire/protocol.h"

/* What a tier is told of one launch. */
struct tier_launch {
    const struct policy *policy;
    struct jail_plan *plan;
    const char *state;     /* the state directory */
    const char *workspace; /* inside as on the host */
    char *saving;          /* a directory for a guest to be saved in, or NULL */
    char *saved;           /* one that it was saved in, to go on from; or NULL */
    struct script *script; /* for a TIER_KIND_SCRIPT; see script.h */
};

enum tier_kind {
    TIER_KIND_JAIL,   /* the jail is the whole boundary */
    TIER_KIND_GUEST,  /* commands run on a kernel of their own, which reports what they do */
    TIER_KIND_SCRIPT, /* there are no commands, only a module or a script and its arguments */
};

/* Each operation but `start` may be NULL. */
struct tier {
    enum tier_kind kind;

    /* Whether it works here. `*found` says with what. The hints of a failure say how to get it. */
    int (*probe)(const char *state, char **found, struct error *err);

    /* Why it cannot enforce that key as the policy has it, or NULL if it can. */
    const char *(*objection)(const struct policy *policy, enum key_id id);

    /* What the host is to hold of a limit: more where a runtime needs room, 0 if it holds none. */
    uint64_t (*host_limit)(enum key_id id, uint64_t limit);

    /* Adds to the finished plan. It runs in the launcher, and may take long if it says why. */
    int (*prepare)(const struct tier_launch *launch, struct error *err);

    /* All that must be the same for a saved guest to go on. */
    char *(*describe)(const struct tier_launch *launch);

    /* Turns what the user asked to run into what init is to start. It runs in the supervisor. */
    int (*rewrite)(const struct tier_launch *launch, struct spawn_request *request,
                   struct error *err);

    /* On return, `jail->channel` takes the requests of wire/protocol.h. jail_end undoes it. */
    int (*start)(const struct tier_launch *launch, const struct jail_cgroup *cgroup,
                 struct jail *jail, struct error *err);
};

extern const struct tier *const tiers[TIER_STRONGEST];
extern const struct tier process_tier, gvisor_tier, microvm_tier, wasm_tier, js_tier;

const char *tier_name(const struct tier *tier);

/* The caller adds a last hint, on how `who` is told to share the host's kernel. */
int tier_find_strongest(const char *state, const char *who, const struct tier **tier,
                        struct error *err);

/* Whether `name`, which may be NULL, is that of a TIER_KIND_GUEST. */
bool tier_names_guest(const char *name);

/*
 * Finds the tier that the policy asks for, if that can enforce it. It never takes a weaker one.
 * What has run in a guest, as `earlier` says, leaves that only for a --tier.
 */
int tier_select(const char *state, const struct policy *policy, const char *earlier,
                const struct tier **tier, struct error *err);

/* The `start` of a tier whose first process is init itself. */
int tier_start_jail(const struct tier_launch *launch, const struct jail_cgroup *cgroup,
                    struct jail *jail, struct error *err);
