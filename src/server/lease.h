/*
 * What the server knows of a sandbox that it made: whose it is, and for how long. A lease's id is
 * the sandbox's name, of lower-case letters and digits.
 */
#pragma once

#include "sandbox/launch.h"
#include "server/server.h"

struct lease {
    char *id;
    char *key; /* its owner's id */
    char *template;
    int64_t started, ends;
    json_t *metadata, *env; /* objects of strings */
    char *envd_token;       /* for commands and files */
    char *traffic_token;    /* for its other ports, or NULL if they are public */
    bool paused;
};

#define AUTO_LEASE AUTO(lease_free) struct lease

/* Fails with 404 unless it is there and the caller's. */
int lease_open(const struct call *call, const char *id, struct lease *lease, struct error *err);

/* The same whoever owns it, for a caller that checks a token of the lease instead. */
int lease_read(const struct server *server, const char *id, struct lease *lease, struct error *err);

/* Adds the ids of a key's, or with NULL those of all. Warm ones that nobody has are left out. */
void leases_list(const struct server *server, const char *key, struct strv *ids);

/*
 * Becomes a guest of its sandbox, with the lease's variables in `session->env`. It starts that if
 * it has stopped, and resumes it if it is paused and may be woken by traffic. Else it fails with
 * 502.
 */
int lease_join(const struct server *server, const struct lease *lease, struct session *session,
               struct error *err);

/* Ends its sandbox, and removes both. */
int lease_kill(const struct server *server, const struct lease *lease, struct error *err);

/* Runs berm for a key: without the settings and the variables of the user who runs the server. It
 * returns as process_capture does. */
int lease_run_berm(const struct server *server, const char *key, const char *const *words,
                   struct buf *output, struct error *err);

void lease_free(struct lease *lease);
