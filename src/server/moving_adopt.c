/* What a worker does about the sandboxes and snapshots that only the store has. */
#include <stdlib.h>

#include "base/text.h"
#include "server/moving.h"
#include "server/moving_record.h"
#include "server/tenancy.h"

/* No warden watches a record, so whoever reads one that has had its time removes it. */
static int read_live(const struct server *server, const char *id, struct record *record,
                     struct error *err)
{
    TRY(record_read(server, id, record, err));
    if (record->lease.phase != LEASE_ENDING && (record->busy || !lease_is_overdue(&record->lease)))
        return 0;
    record_erase(server, record, err);
    return lease_not_found(id, err);
}

static int read_snapshot(const struct server *server, const char *id, struct record *record,
                         struct error *err)
{
    TRY(read_live(server, id, record, err));
    return record->lease.phase == LEASE_SNAPSHOT && !record->busy ? 0 : lease_not_found(id, err);
}

/* The claim comes last, so a worker that cannot have the files takes nothing from one that has. */
static int fill(const struct terms *terms, struct record *record, int lock, struct error *err)
{
    struct lease *lease = &record->lease;

    TRY(record_fetch_files(terms, record, lock, err));
    lease->settled = true;
    if (lease->phase == LEASE_SNAPSHOT) {
        TRY(tenancy_mark(terms, lease, lock, true, err));
    } else {
        record_stake_claim(terms->server, record);
        TRY(record_write(terms->server, record, err));
    }
    return lease_save(terms->server, lease, true, err);
}

static int take(const struct server *server, struct record *record, int lock, struct error *err)
{
    AUTO_LEASE making = {.id = text_copy(record->lease.id), .key = text_copy(record->lease.key)};
    AUTO_RECORD now = {0};
    AUTO_TERMS terms = {0};
    struct error ignored;

    if (!text_is_name(making.key, "", 64) || terms_read(server, making.key, &terms, err) < 0)
        return err->code == 401 ? lease_not_found(making.id, err) : -1;
    free(TAKE(record->lease.pool));
    TRY(lease_save(server, &making, false, err));
    if (fill(&terms, record, lock, err) == 0) {
        tenancy_mend(server, &record->lease);
        server_log("adopted", json_pack("{ssss?}", "sandbox", making.id, "from", record->worker));
        return 0;
    }
    tenancy_end(server, &making, &ignored);
    /* Files go missing when newer ones are stored. */
    if (record_read(server, making.id, &now, &ignored) == 0 && !text_equal(now.etag, record->etag))
        return HTTP_FAIL(err, 409, "another worker has just taken %s", making.id);
    return -1;
}

static int obtain(const struct server *server, const char *id, enum lease_phase phase,
                  struct error *err)
{
    AUTO_RECORD record = {0};
    AUTO_LEASE here = {0};

    if (!server->store || !lease_is_id(id))
        return lease_not_found(id, err);
    AUTO_LEASE_LOCK lock = lease_lock(server, id, true, err);
    TRY(lock);
    if (lease_load(server, id, &here, err) == 0) {
        if (here.phase >= LEASE_WARM && !moving_has_left(server, &here))
            return here.phase == phase ? 0 : lease_not_found(id, err);
        TRY(here.phase < LEASE_WARM ? moving_end(server, &here, err)
                                    : moving_drop(server, &here, err));
    } else if (err->code != ENOENT) {
        return -1;
    }
    TRY(phase == LEASE_SNAPSHOT ? read_snapshot(server, id, &record, err)
                                : read_live(server, id, &record, err));
    if (record.lease.phase != phase)
        return lease_not_found(id, err);
    if (record.busy)
        return HTTP_FAIL(err, 409, "sandbox %s is running on another worker", id);
    return take(server, &record, lock, err);
}

int moving_adopt(const struct server *server, const char *id, struct error *err)
{
    return obtain(server, id, LEASE_HELD, err);
}

int moving_copy_snapshot(const struct server *server, const char *id, struct error *err)
{
    return server->store ? obtain(server, id, LEASE_SNAPSHOT, err) : 0;
}

int moving_find_snapshot(const struct server *server, const char *key, const char *name,
                         const char *id, struct lease *lease, struct error *err)
{
    AUTO_FREE char *named = NULL;
    AUTO_RECORD record = {0};

    if (record_read_name(server, key, name, &named, NULL, err) < 0 && (err->code != 404 || !id))
        return -1;
    TRY(read_snapshot(server, named ? named : id, &record, err));
    if (!text_equal(record.lease.key, key))
        return lease_not_found(name, err);
    lease_copy(&record.lease, lease);
    return 0;
}

int moving_delete_snapshot(const struct server *server, const char *id, struct error *err)
{
    AUTO_RECORD record = {0};

    if (!server->store)
        return 0;
    if (read_snapshot(server, id, &record, err) < 0 || record_erase(server, &record, err) < 0)
        return err->code == 404 || err->code == 409 ? 0 : -1;
    return 0;
}

int moving_list(const struct server *server, const char *key, json_t *leases, struct error *err)
{
    AUTO_STRV ids = {0};

    if (server->store)
        TRY(records_list(server, key, &ids, err));
    STRV_EACH (id, &ids) {
        AUTO_RECORD record = {0};

        if (read_live(server, id, &record, err) == 0) {
            if (!record.busy && text_equal(record.lease.key, key))
                json_object_set_new(leases, id, lease_to_json(&record.lease));
        } else if (err->code != 404) {
            /* One that has arrived and cannot be read must not hide the others. */
            TRY(record.etag ? 0 : -1);
            server_log_error("damage", "of", id, err);
        }
    }
    return 0;
}
