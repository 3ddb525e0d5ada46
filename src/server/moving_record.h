/*
 * What is in a cluster's store. Format 1, below its prefix:
 *
 *   identity               a random word, which tells this store from any other
 *   records/ID             this struct, of a sandbox or a snapshot, with a checksum
 *   files/ID/PARCEL/N      its files; see store/parcel.h
 *   keys/KEY/ID            empty, for listings
 *   names/KEY/NAME/TAG     the id of a snapshot, which may have been deleted since
 *
 * A sandbox is with the worker whose lease has the record's claim. That worker marks the record as
 * busy before the sandbox runs, and any other may put its own claim on one that is not. Both are
 * conditional writes, so one of them fails.
 *
 * These fail with 404 if there is no record, 409 if it has changed, and 503 if the store is at
 * fault.
 */
#pragma once

#include "server/terms.h"
#include "store/s3.h"

struct store {
    struct s3 s3;
    char *identity; /* with which each claim begins */
};

struct record {
    struct lease lease;
    bool busy;
    char *worker;  /* the tag of the one that wrote it, for messages */
    json_t *files; /* see moving_files.c; NULL before they are first stored */
    char *etag;    /* as it was read, and the condition of a write; or NULL */
};

#define AUTO_RECORD AUTO(record_free) struct record

/* Also makes sure that the store obeys conditions. */
int records_open(struct store *store, const char *url, struct error *err);

int record_read(const struct server *server, const char *id, struct record *record,
                struct error *err);
int record_write(const struct server *server, const struct record *record, struct error *err);

/* Gives its lease a claim that no other has. */
void record_stake_claim(const struct server *server, struct record *record);

/* The first write, after which it is listed. */
int record_begin(const struct server *server, const struct record *record, struct error *err);

/* Removes it and its files, unless somebody has changed it. */
int record_erase(const struct server *server, struct record *record, struct error *err);
void record_free(struct record *record);

int records_list(const struct server *server, const char *key, struct strv *ids, struct error *err);

/* Add and remove the names of the objects that hold its files. */
int record_list_files(const struct server *server, const char *id, struct strv *names,
                      struct error *err);
int record_remove_files(const struct server *server, const char *id, const struct strv *names,
                        struct error *err);

/* `name` is NAME:TAG. `etag` may be NULL. */
int record_read_name(const struct server *server, const char *key, const char *name, char **id,
                     char **etag, struct error *err);

/* Gives the snapshot its name. `*earlier` is the id of the one that had it, or NULL. */
int record_take_name(const struct server *server, const struct lease *snapshot, char **earlier,
                     struct error *err);

/* In moving_files.c. The caller holds the lease's lock. */

/* Stores the files of a paused sandbox or a snapshot. One that cannot move fails with 501. */
int record_send_files(const struct server *server, struct record *record, struct error *err);

/* Makes the lease's sandbox, stopped, under this worker's terms and with the stored files. */
int record_fetch_files(const struct terms *terms, const struct record *record, int lock,
                       struct error *err);
