/*
 * The distribution's own PostgreSQL server, in a jail that has the system, one data directory and
 * its base. It has no network, and its sockets are reached through the jail's root.
 */
#pragma once

#include "jail/jail.h"
#include "postgres/sql.h"
#include "sandbox/control.h"
#include "sandbox/databases.h"

#define POSTMASTER_ADMIN "berm_admin"
#define POSTMASTER_DATA "/berm/data"
#define POSTMASTER_OLDEST 15

struct postmaster {
    struct jail_plan plan;
    struct jail jail;
    char *programs; /* their directory */
    char *dbname;
    unsigned major;
    bool is_branch, running;
    int sockets, log;
};

#define POSTMASTER_INIT                                                                            \
    {                                                                                              \
        .jail = JAIL_INIT, .sockets = -1, .log = -1                                                \
    }
#define AUTO_POSTMASTER AUTO(postmaster_close) struct postmaster

/* The directory with the programs of that major version, or unless `exact` of the next higher. */
int postmaster_find_programs(unsigned *major, bool exact, char **programs, struct error *err);

/* Builds the jail around `data`: that of a branch, or with NULL that of the base itself. */
int postmaster_open(struct postmaster *server, const struct database *database, const char *data,
                    struct error *err);

/* `settings` are NAME=VALUE. Only the role `guest`, if not NULL, can come through the door. */
int postmaster_launch(struct postmaster *server, const char *const *settings, const char *guest,
                      struct error *err);
int postmaster_await(struct postmaster *server, struct error *err);

/* Whatever the database's owner has set for it has no effect on this session. */
int postmaster_connect(const struct postmaster *server, const char *dbname, const char *role,
                       PGconn **connection, struct error *err);

/* Runs one of PostgreSQL's programs inside, as the administrator. Any status but 0 is a failure. */
int postmaster_run(const struct postmaster *server, const char *const *argv, struct errand errand,
                   struct error *err);

/* Gives it a client's socket. */
int postmaster_admit(const struct postmaster *server, int client);

/* Shuts it down in good order. Closing kills it. */
int postmaster_stop(struct postmaster *server, struct error *err);
void postmaster_close(struct postmaster *server);
