/*
 * What the server knows of a sandbox that it made: whose it is, and for how long. A lease's id is
 * the sandbox's name, of lower-case letters and digits. Format 1, in served/:
 *
 *   leases/ID        this struct. It is written before its sandbox is made, and removed after that.
 *   ledgers/NAME/    what counts against a quota, and the warm pools; see ledger.h
 *   names/KEY.NAME   a link to the id of a snapshot that has a name
 *   locks            a byte for each lease, held by whoever changes it
 */
#pragma once

#include "sandbox/launch.h"
#include "server/server.h"

#define LEASE_ID_LEN 20
#define LEASE_NAMES STATE_SERVED "/names"

/* The warden ends one in either of the first two whose lock is free, since its maker has died. */
enum lease_phase {
    LEASE_MAKING,
    LEASE_ENDING,
    LEASE_WARM,
    LEASE_HELD,     /* a client's sandbox, running or paused */
    LEASE_SNAPSHOT, /* a fork that never runs, for others to be forked from */
};

struct lease {
    char *id;
    char *key; /* its owner's id */
    char *template;
    int64_t started, ends;
    json_t *metadata, *env; /* objects of strings */
    char *envd_token;       /* for commands and files */
    char *traffic_token;    /* for its other ports, or NULL if they are public */
    bool paused;

    enum lease_phase phase;
    char *boot;      /* the kernel's boot id when it was last started */
    int64_t timeout; /* as it was asked for at first */
    bool auto_pause, auto_resume;
    bool pause_stops;           /* an automatic pause keeps only its files */
    json_t *network;            /* as the client gave it */
    char *narrowing;            /* the same, as egress_narrow takes it */
    char *pool;                 /* the one that it is in, came from or could have, or NULL */
    char *origin, *name;        /* of a snapshot: its sandbox, and NAME:TAG or NULL */
    int64_t cpus, memory, disk; /* its limits: thousandths, and bytes */

    char *claim;  /* on its record in a cluster's store, or NULL; see moving_record.h */
    bool settled; /* since it last ran, it has been stored or found unfit for that */
    bool drained; /* it is paused only in order to move, so its time runs on */
};

#define AUTO_LEASE AUTO(lease_free) struct lease

/* Fails with 404 unless it is there and the caller's. */
int lease_open(const struct call *call, const char *id, struct lease *lease, struct error *err);

/* For E2B's routes, to which a dead one is not there either. */
int lease_open_live(const struct call *call, const char *id, struct lease *lease,
                    struct error *err);

/*
 * Whether it has ended by another hand than the server's, such as a limit's or the operator's. It
 * never starts again, but its changes can be reviewed until its time-out. A reboot kills none.
 */
bool lease_is_dead(const struct server *server, const struct lease *lease);

/* As lease_open whoever owns it, for a caller that checks a token of the lease instead. */
int lease_read(const struct server *server, const char *id, struct lease *lease, struct error *err);

/* Adds the ids of a key's, or with NULL those of all. Warm ones that nobody has are left out. */
void leases_list(const struct server *server, const char *key, struct strv *ids);

void lease_free(struct lease *lease);

/* The rest is for the warden and E2B's routes. A quota that is used up fails with 429. */

/* Reads one in any phase. One that is not there leaves ENOENT in `err`. */
int lease_load(const struct server *server, const char *id, struct lease *lease, struct error *err);
int lease_save(const struct server *server, const struct lease *lease, bool durable,
               struct error *err);
void lease_copy(const struct lease *from, struct lease *to);

json_t *lease_to_json(const struct lease *lease);

/* With no object, this empties it. */
void lease_from_json(const json_t *object, struct lease *lease);

bool lease_is_id(const char *text);

/* Fails with 404. */
int lease_not_found(const char *id, struct error *err);

/* Whether it was drained, and its time has run out since. */
bool lease_is_overdue(const struct lease *lease);

/* Adds the id of every one, in any phase. */
void leases_list_all(const struct server *server, struct strv *ids);

/* Random lower-case letters and digits. */
char *lease_random_word(size_t len);

/* Returns a descriptor that holds the lock. Without `wait`, one that is taken leaves EAGAIN. */
int lease_lock(const struct server *server, const char *id, bool wait, struct error *err);
void lease_unlock(int *lock);

#define AUTO_LEASE_LOCK AUTO(lease_unlock) int

/* lease_lock and then lease_open_live. */
int lease_open_locked(const struct call *call, const char *id, struct lease *lease,
                      struct error *err);
