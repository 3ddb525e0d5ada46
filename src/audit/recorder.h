/*
 * Writes a run's events to its log, so that no flood from inside can fill the disk or push out
 * other events. Repeats are counted. Each kind of event has room of its own, and when that is used
 * up, a reserve is left for the first few events about each program, host or call.
 */
#pragma once

#include "audit/log.h"
#include "audit/tally.h"

#define RECORDER_KINDS 28

struct recorder {
    struct log log;
    const struct strv *secrets; /* masked, wherever they come from */
    struct buf pending;
    int64_t window_end; /* when the counts are written, or 0 if there are none */

    struct tally_table seen; /* gives a place in `repeats`, counting from 1 */
    struct {
        struct repeat {
            char *fields; /* NULL until the next would be left out */
            size_t kind, count;
        } * items;
        size_t count;
    } repeats;
    struct tally_table keys; /* the same places, by the keys that callers gave */
    uint64_t last_place;     /* of the event that was noted last, or 0 */

    struct tally_table subjects;
    struct room {
        uint64_t used, reserve_used, left_out;
        int64_t refilled;
    } rooms[RECORDER_KINDS];
    int64_t overflow_due;
};

void recorder_note(struct recorder *recorder, json_t *event);

/* Whether one more allowed event of that name would be written whole, however long it is. */
bool recorder_has_room(struct recorder *recorder, const char *name);

/*
 * For what comes so often that making its event is most of the cost. The first gives the event that
 * was noted last a key, which must imply all of its fields. The second counts one more of it, and
 * returns false if the event has to be noted after all.
 */
void recorder_name_last(struct recorder *recorder, const void *key, size_t len);
bool recorder_count_again(struct recorder *recorder, const void *key, size_t len);

/* Writes what is pending. If it cannot, that is kept for the next time. */
int recorder_flush(struct recorder *recorder, bool durable, struct error *err);

/* Makes the counts pending, if it is time or the run is ending. */
void recorder_settle(struct recorder *recorder, bool ending);

void recorder_free(struct recorder *recorder);
