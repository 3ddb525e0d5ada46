/*
 * What a trapped call shows, read where the caller can be seen: by the supervisor in a jail, and by
 * the agent in a guest, which sends it on. Judging and recording it is the supervisor's alone.
 */
#pragma once

#include "jail/seccomp.h"
#include "jail/trap.h"
#include "policy/address.h"
#include "wire/message.h"

enum open_outcome {
    OPEN_UNKNOWN,
    OPEN_ABSENT,
    OPEN_FOUND,
    OPEN_CREATED,
    OPEN_READ_ONLY,
    OPEN_READ_ONLY_PARENT,
    OPEN_OUTCOMES
};

struct sighting {
    uint64_t id;
    pid_t pid;
    int number;
    enum trap_kind kind; /* TRAP_OTHER also for a call of another kind that shows nothing */
    int refusal;         /* the errno value that it fails with, or 0 */
    char *path;          /* what it runs or opens, or the program whose call is refused */
    struct strv words;   /* a command's arguments, or what a rename or a link would move */

    char *dir;
    pid_t parent; /* the nearest ancestor that has run a command, or 0 */
    bool readable;

    bool writes;
    enum open_outcome outcome;

    struct address address;
    uint16_t port;
    bool streams;
};

#define AUTO_SIGHTING AUTO(sighting_free) struct sighting

struct witness {
    const struct jail_plan *plan;
    int root;
    pid_t init;
    struct filter filter; /* the plan's, without traps */
    uint8_t *commands;    /* a bit for each process that has run one */
};

void sighting_take(struct witness *witness, const struct trapped_call *call,
                   struct sighting *sighting);

/* Whether the call must wait for the supervisor. If not, it ends as `refusal` says. */
bool sighting_waits(const struct sighting *sighting);

/* By the filter, as opposed to a program that is not there. */
bool sighting_is_refused(const struct sighting *sighting);

/* Whether the call would still run the same command. */
bool sighting_holds(const struct sighting *sighting, const struct trapped_call *call);

/* Opens that lead through the caller's own /proc look different from outside. */
bool sighting_can_look_at(const char *path);

void sighting_encode(const struct sighting *sighting, struct message *message);

/* The message may be hostile. */
bool sighting_decode(struct message *message, struct sighting *sighting);

void sighting_free(struct sighting *sighting);
