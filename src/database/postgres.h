/* What the files of the PostgreSQL engine share. */
#pragma once

#include "database/engine.h"
#include "database/postmaster.h"

/* In taking.c. `facts` has "method": "backup" to copy the source's files instead of dumping it. */
int postgres_take(struct database *database, struct error *err);

/*
 * In readying.c. Turns a copy of the source, whose server is running, into a base: no credentials,
 * no superuser but berm's, a role that owns everything, and masks.
 */
int postgres_ready(struct postmaster *server, struct database *database, struct error *err);

/* In masking.c. It notes the masked columns in `facts`, as postgres/planner.h wants them. */
int postgres_mask(PGconn *connection, struct database *database, struct error *err);

/* The user's PG* variables must not lead a connection elsewhere than the base says. */
void postgres_forget_environment(void);
int postgres_connect_to_source(const struct database *database, PGconn **connection,
                               struct error *err);
