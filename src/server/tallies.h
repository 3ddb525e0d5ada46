/* Counts in memory that all of the server's processes share. They start anew with the server. */
#pragma once

#include "server/server.h"

#define TALLY_KEYS 4096
#define TALLY_BUCKETS 8

struct tallies {
    _Atomic uint64_t counters[COUNTER_COUNT];
    _Atomic uint64_t statuses[6]; /* by their first digit */
    _Atomic uint64_t durations[TALLY_BUCKETS + 1], total_duration;
    _Atomic uint64_t connections;
    _Atomic int stage;           /* a worker's, see worker.h */
    _Atomic uint64_t keys_stamp; /* of the file of keys, when it was last read */
    _Atomic bool keys_are_broken;
    _Atomic int64_t rested[TALLY_KEYS]; /* when each key's allowance is whole again */
};

struct tallies *tallies_make(struct error *err);
void tallies_note_request(struct tallies *tallies, int status, int64_t duration);

/* A key may use a second's worth at once. */
bool tallies_admit(struct tallies *tallies, const struct api_key *key, int64_t now);

/* In Prometheus's text format. The second has only connections and requests. */
void tallies_print(const struct tallies *tallies, size_t sandboxes, struct buf *out);
void tallies_print_traffic(const struct tallies *tallies, struct buf *out);
void tallies_describe(struct buf *out, const char *name, const char *type, const char *help);
