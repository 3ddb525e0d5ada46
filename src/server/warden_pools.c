/* Keeps warm sandboxes ready for each key and template in use. */
#include <unistd.h>

#include "base/text.h"
#include "base/text_at.h"
#include "base/units.h"
#include "server/ledger.h"
#include "server/moving.h"
#include "server/tenancy.h"
#include "server/warden.h"

/* Children that fill one pool at one time. */
#define FILLERS_MAX 2
/* The status of one whose pool nobody can ask for any more. */
#define POOL_IS_GONE 2

/* A pool that is not empty waits this long, and leaves the CPUs to the client's first command. */
#define REFILL_DELAY (30 * NS_PER_MS)
#define FAILED_POOL_PAUSE (10 * NS_PER_SECOND)

void warden_note_pool(struct warden *warden, const struct lease *lease)
{
    AUTO_FREE char *id = text_format("%s.%s", lease->key, lease->pool);
    json_t *pool = json_object_get(warden->pools, id);

    if (!pool) {
        pool = json_pack("{ssssss}", "key", lease->key, "name", lease->pool, "template",
                         lease->template);
        json_object_set_new(warden->pools, id, pool);
    }
    if (lease->started > json_stored_number(pool, "used"))
        json_object_set_new(pool, "used", json_integer(lease->started));
}

static int fill(const struct server *server, const json_t *pool, struct error *err)
{
    AUTO_TERMS terms = {0};

    TRY(terms_read(server, text_at(pool, "key"), &terms, err));
    return tenancy_warm(&terms, text_at(pool, "template"), text_at(pool, "name"), err);
}

int64_t warden_fill_pools(struct warden *warden, int64_t now)
{
    const struct server *server = warden->server;
    const char *id;
    json_t *pool;
    void *next;
    int64_t due = INT64_MAX;

    json_object_foreach_safe(warden->pools, next, id, pool)
    {
        struct ledger warm = {server->state, text_at(pool, "key"), text_at(pool, "name")};
        size_t filling = warden_count_jobs(warden, JOB_FILL, id);
        struct error err;

        if (now - json_stored_number(pool, "used") > TENANCY_WARM_TIME) {
            json_object_del(warden->pools, id);
            continue;
        }
        int64_t calm = json_stored_number(pool, "used") + REFILL_DELAY;
        if (now < calm && ledger_count(warm) > 0) {
            due = LESSER(due, calm);
            continue;
        }
        for (; filling < FILLERS_MAX && now >= json_stored_number(pool, "paused_until") &&
               ledger_count(warm) + filling < server->pool;
             filling++) {
            if (!warden_start_job(warden, JOB_FILL, id))
                continue;
            if (fill(server, pool, &err) == 0)
                _exit(0);
            server_log_error("cold", "of", id, &err);
            _exit(err.code == 401 || err.code == 404 || err.code == ESTALE ? POOL_IS_GONE : 1);
        }
    }
    return due;
}

void warden_note_filler(struct warden *warden, const char *id, int status)
{
    if (status == POOL_IS_GONE)
        json_object_del(warden->pools, id);
    else if (status != 0)
        json_object_set_new(json_object_get(warden->pools, id), "paused_until",
                            json_integer(clock_wall() + FAILED_POOL_PAUSE));
}

void warden_empty_pools(const struct server *server)
{
    AUTO_STRV ids = {0};
    struct error err;

    leases_list_all(server, &ids);
    STRV_EACH (id, &ids) {
        AUTO_LEASE_LOCK lock = lease_lock(server, id, false, &err);
        AUTO_LEASE lease = {0};

        if (lock >= 0 && lease_load(server, id, &lease, &err) == 0 && lease.phase <= LEASE_WARM &&
            moving_end(server, &lease, &err) < 0)
            server_log_error("unsettled", "of", id, &err);
    }
}
