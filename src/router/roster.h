/*
 * What a router knows of the workers, in memory that its processes share. All of it can be learnt
 * again, and none of it is trusted for more than where to ask first.
 */
#pragma once

#include "router/discovery.h"
#include "server/worker.h"

#define ROSTER_MAX 1024
#define ROSTER_MOVES 65536

/* For so long after a worker was lost, a sandbox that nobody has may have been that one's. */
#define ROSTER_DOUBT (600 * NS_PER_SECOND)

struct worker {
    _Atomic bool is_used; /* the next two do not change while it is */
    struct endpoint endpoint;
    char name[INET6_ADDRSTRLEN + sizeof("[]:65535")];

    _Atomic bool is_listed; /* one that drains is not, and still has sandboxes */
    _Atomic bool is_up, has_store;
    _Atomic int stage;
    _Atomic uint64_t tag; /* its bytes; 0 until it has answered */
    _Atomic int64_t heard;
    _Atomic int64_t sandboxes, room;
    _Atomic int64_t making; /* for this router, just now */
};

struct roster {
    struct worker items[ROSTER_MAX];
    _Atomic size_t count;
    _Atomic int64_t doubts_until;
    _Atomic uint64_t moves[ROSTER_MOVES]; /* a cache: part of an id's hash, and its worker */
};

struct crew {
    struct worker **items;
    size_t count;
};

#define AUTO_CREW AUTO(crew_free) struct crew

struct roster *roster_make(struct error *err);

/* Of an id or a tag. */
uint64_t roster_tag(const char *text);

/* Where a sandbox was last found, or else the worker that made it. NULL if neither is known. */
struct worker *roster_home(struct roster *roster, const char *id);
void roster_note_move(struct roster *roster, const char *id, const struct worker *worker);

/* One that has missed a beat or two may only be busy. */
bool worker_may_answer(const struct worker *worker);

/* Whether sandboxes are out of reach if it does not answer. */
bool worker_is_missed(const struct worker *worker);

/* Whether it has been silent too long to be waited for. */
bool worker_is_lost(const struct worker *worker);

/* Adds all that may answer. */
void roster_gather(struct roster *roster, struct crew *crew);

/* Adds those that take new sandboxes, the least loaded first. */
void roster_rank(struct roster *roster, struct crew *crew);
void crew_free(struct crew *crew);
