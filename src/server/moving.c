/* What a worker does about the store for the sandboxes that it has. */
#include "server/moving.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/process.h"
#include "base/text.h"
#include "server/ledger.h"
#include "server/moving_record.h"
#include "server/tenancy.h"

#define DRAINERS 4
#define DRAIN_PATIENCE (30 * NS_PER_SECOND)

int moving_open(struct server *server, const char *url, struct error *err)
{
    static struct store store;

    TRY(records_open(&store, url, err));
    server->store = &store;
    return 0;
}

/* A claim on another store does not count, or a wrong --store would seem to have deleted all. */
static bool is_claimed(const struct server *server, const struct lease *lease)
{
    return server->store && lease->claim && text_starts(lease->claim, server->store->identity);
}

/* Fails with 404 or 409 unless the record is that of this very lease. */
static int read_own(const struct server *server, const struct lease *lease, struct record *record,
                    struct error *err)
{
    TRY(record_read(server, lease->id, record, err));
    if (!text_equal(record->lease.claim, lease->claim))
        return HTTP_FAIL(err, 409, "sandbox %s has moved to another worker", lease->id);
    return 0;
}

static bool says_it_left(const struct error *err)
{
    return err->code == 404 || err->code == 409;
}

bool moving_has_left(const struct server *server, const struct lease *lease)
{
    AUTO_RECORD record = {0};
    struct error err;

    if (!is_claimed(server, lease) || (!lease->paused && lease->phase != LEASE_SNAPSHOT))
        return false;
    return read_own(server, lease, &record, &err) < 0 ? says_it_left(&err)
                                                      : record.lease.phase == LEASE_ENDING;
}

/* The first record is a busy one, so nobody can take it before the lease says that it is there. */
static int enrol(const struct server *server, struct lease *lease, struct error *err)
{
    AUTO_RECORD record = {.busy = true};

    lease_copy(lease, &record.lease);
    record_stake_claim(server, &record);
    TRY(record_begin(server, &record, err));
    text_replace(&lease->claim, record.lease.claim);
    return lease_save(server, lease, true, err);
}

static int upload(const struct server *server, const struct lease *lease, struct record *record,
                  struct error *err)
{
    AUTO_STRV earlier = {0};

    TRY(record_list_files(server, lease->id, &earlier, err));
    lease_copy(lease, &record->lease);
    TRY(record_send_files(server, record, err));
    record->busy = false;
    TRY(record_write(server, record, err));
    /* What is left goes with the next ones. */
    record_remove_files(server, lease->id, &earlier, err);
    return 0;
}

int moving_store(const struct server *server, struct lease *lease, struct error *err)
{
    AUTO_RECORD record = {0};
    AUTO_FREE char *earlier = NULL;

    if (!server->store)
        return 0;
    if (!is_claimed(server, lease))
        TRY(enrol(server, lease, err));
    TRY(read_own(server, lease, &record, err));
    if (record.lease.phase == LEASE_ENDING)
        return lease_not_found(lease->id, err);
    /* It has not run since a record that is not busy was written. */
    if (record.busy)
        TRY(upload(server, lease, &record, err));
    if (lease->name && !lease->settled)
        TRY(record_take_name(server, lease, &earlier, err));
    if (earlier && !text_equal(earlier, lease->id))
        moving_delete_snapshot(server, earlier, err);
    lease->settled = true;
    return lease_save(server, lease, false, err);
}

int moving_store_or_keep(const struct server *server, struct lease *lease, struct error *err)
{
    if (moving_store(server, lease, err) == 0)
        return 0;
    if (err->code != 501)
        return WRAP(err, "%s is kept on its worker, and has yet to be stored", lease->id);
    server_log_error("unmovable", "sandbox", lease->id, err);
    lease->settled = true;
    return lease_save(server, lease, false, err);
}

int moving_pause(const struct server *server, struct lease *lease, bool stops, struct error *err)
{
    lease->settled = false;
    TRY(tenancy_pause(server, lease, stops, err));
    return moving_store_or_keep(server, lease, err);
}

int moving_drop(const struct server *server, struct lease *lease, struct error *err)
{
    free(TAKE(lease->claim));
    return tenancy_end(server, lease, err);
}

bool moving_is_owed(const struct server *server, const struct lease *lease)
{
    return server->store && (lease->paused || lease->phase == LEASE_SNAPSHOT) &&
           !(lease->settled && is_claimed(server, lease));
}

/* If it then fails to start, the warden stores it again. */
static int keep_others_off(const struct server *server, struct lease *lease, struct error *err)
{
    AUTO_RECORD record = {0};

    /* Running it now would leave the store with files that seem to be the latest. */
    if (lease->claim && !server->store)
        return HTTP_FAIL(err, 503, "sandbox %s is in a cluster's store, and this server has none",
                         lease->id);
    if (!is_claimed(server, lease))
        return 0;
    TRY(read_own(server, lease, &record, err));
    if (record.lease.phase == LEASE_ENDING)
        return lease_not_found(lease->id, err);
    lease->settled = false;
    TRY(lease_save(server, lease, false, err));
    record.busy = true;
    return record_write(server, &record, err);
}

int moving_resume(const struct server *server, struct lease *lease, int lock, int64_t timeout,
                  bool reboots, struct error *err)
{
    if (lease_is_overdue(lease))
        return lease_not_found(lease->id, err);
    TRY(keep_others_off(server, lease, err));
    if (lease->drained)
        timeout = GREATER(timeout, lease->ends - clock_wall());
    lease->drained = false;
    return tenancy_resume(server, lease, lock, timeout, reboots, err);
}

int moving_rouse(const struct server *server, struct lease *lease, int lock, struct error *err)
{
    return lease->drained ? moving_resume(server, lease, lock, 0, false, err) : 0;
}

int moving_end(const struct server *server, struct lease *lease, struct error *err)
{
    bool is_at_rest =
        lease->phase == LEASE_SNAPSHOT || (lease->phase == LEASE_HELD && lease->paused);
    AUTO_RECORD record = {0};
    struct error cause;

    if (!is_claimed(server, lease) ||
        (read_own(server, lease, &record, &cause) == 0 &&
         record_erase(server, &record, &cause) == 0) ||
        cause.code == 404 || (cause.code == 409 && !is_at_rest))
        return tenancy_end(server, lease, err);
    if (is_at_rest) {
        *err = cause;
        return -1;
    }
    /* One that runs ends on time whatever the store does. Its lease stays, for the warden. */
    server_log_error("unerased", "sandbox", lease->id, &cause);
    TRY(tenancy_end(server, lease, err));
    return lease_save(server, lease, true, err);
}

/* No quota keeps a sandbox from being saved. */
static int pause_for_drain(const struct server *server, struct lease *lease, struct error *err)
{
    int64_t ends = lease->ends;

    TRY(tenancy_check_free(server, lease, err));
    TRY(ledger_add((struct ledger){server->state, lease->key, LEDGER_STORED}, lease->id, UINT64_MAX,
                   err));
    lease->settled = false;
    TRY(tenancy_pause(server, lease, false, err));
    lease->ends = ends;
    lease->drained = true;
    return lease_save(server, lease, true, err);
}

static int drain_one(const struct server *server, const char *id, struct error *err)
{
    AUTO_LEASE_LOCK lock = lease_lock(server, id, true, err);
    AUTO_LEASE lease = {0};

    TRY(lock);
    if (lease_load(server, id, &lease, err) < 0)
        return err->code == ENOENT ? 0 : -1;
    if (lease.phase < LEASE_HELD || lease_is_dead(server, &lease))
        return lease.phase == LEASE_WARM || !lease.claim ? 0 : moving_end(server, &lease, err);
    if (lease.phase == LEASE_HELD && !lease.paused)
        TRY(pause_for_drain(server, &lease, err));
    /* Only on the store's word is a copy dropped. */
    if (moving_store(server, &lease, err) < 0 && !moving_has_left(server, &lease))
        return -1;
    return moving_drop(server, &lease, err);
}

/* Leaves in `ids` those that are worth another try. False if one has been given up. */
static bool drain_round(const struct server *server, struct strv *ids, bool is_last)
{
    AUTO_STRV round = *ids;
    bool is_whole = true;

    *ids = (struct strv){0};
    STRV_EACH (id, &round) {
        struct error err;

        if (drain_one(server, id, &err) == 0)
            continue;
        bool retries = err.code == 503 && !is_last;
        server_log_error(retries ? "unstored" : "undrained", "sandbox", id, &err);
        if (retries)
            strv_add(ids, id);
        is_whole &= retries;
    }
    return is_whole;
}

/* The worker's disk may go with it, so a passing fault of the store is waited out. */
static bool drain_share(const struct server *server, const struct strv *ids, size_t first)
{
    AUTO_STRV left = {0};

    for (size_t i = first; i < ids->count; i += DRAINERS)
        strv_add(&left, ids->items[i]);
    bool is_whole = drain_round(server, &left, false);
    int64_t deadline = clock_steady() + DRAIN_PATIENCE;
    for (unsigned seconds = 1; left.count > 0; seconds *= 2) {
        sleep(seconds);
        is_whole &= drain_round(server, &left, clock_steady() >= deadline);
    }
    return is_whole;
}

int moving_drain(const struct server *server, struct error *err)
{
    AUTO_STRV ids = {0};
    pid_t pids[DRAINERS];
    bool is_whole = true;

    if (!server->store)
        return 0;
    leases_list_all(server, &ids);
    for (size_t i = 0; i < DRAINERS; i++)
        if ((pids[i] = fork()) == 0)
            _exit(!drain_share(server, &ids, i));
    for (size_t i = 0; i < DRAINERS; i++)
        is_whole &= pids[i] < 0 ? drain_share(server, &ids, i) : process_wait(pids[i]) == 0;
    return is_whole ? 0
                    : FAIL(err, "not all sandboxes could be stored; the rest are still in %s",
                           server->state->path);
}
