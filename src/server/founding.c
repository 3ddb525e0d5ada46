/* How a served sandbox comes to be: new, from a warm pool, or as a fork. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "server/ledger.h"
#include "server/moving.h"
#include "server/tenancy.h"

#define TOKEN_LEN 48

/* The label of the snapshot that forks are made from. */
#define MARK "served"

static int run(const struct terms *terms, const struct lease *lease, int lock,
               const char *const *words, struct error *err)
{
    return terms_run(terms, lease, lock, words, err) == 0 ? 0 : -1;
}

/* Gives it a new id, and returns its lock. */
static int begin(const struct terms *terms, struct lease *lease, struct error *err)
{
    const char *tag = terms->server->tag ? terms->server->tag : "";
    AUTO_FREE char *rest = lease_random_word(LEASE_ID_LEN - strlen(tag));

    free(lease->id);
    lease->id = text_format("%s%s", tag, rest);
    lease->phase = LEASE_MAKING;
    free(TAKE(lease->claim));
    text_replace(&lease->key, terms->key.id);
    AUTO_FD lock = lease_lock(terms->server, lease->id, true, err);
    TRY(lock);
    TRY(lease_save(terms->server, lease, false, err));
    return fd_take(&lock);
}

static int abandon(const struct terms *terms, struct lease *lease)
{
    lease->phase = LEASE_ENDING;
    moving_end(terms->server, lease, &(struct error){0});
    return -1;
}

/* Its time and its tokens are its own, whatever it was made from. */
static void hand_over(const struct terms *terms, struct lease *lease)
{
    const struct policy *policy = &terms->project.policy;

    lease->phase = LEASE_HELD;
    tenancy_note_boot(lease);
    lease->started = clock_wall();
    lease->ends = lease->started + lease->timeout;
    lease->cpus = (int64_t)policy_number(policy, KEY_CPUS);
    lease->memory = (int64_t)policy_number(policy, KEY_MEMORY);
    lease->disk = (int64_t)policy_number(policy, KEY_DISK);
    free(lease->envd_token);
    free(lease->traffic_token);
    lease->envd_token = lease_random_word(TOKEN_LEN);
    lease->traffic_token = json_is_false(json_object_get(lease->network, "allowPublicTraffic"))
                               ? lease_random_word(TOKEN_LEN)
                               : NULL;
}

static int make(const struct terms *terms, const struct lease *lease, int lock,
                const struct strv *flags, struct error *err)
{
    AUTO_STRV words = {0};

    strv_add_words(&words, WORDS("create", lease->id, "--quiet"));
    strv_add_words(&words, strv_words(flags));
    return run(terms, lease, lock, strv_words(&words), err);
}

int tenancy_warm(const struct terms *terms, const char *template, const char *pool,
                 struct error *err)
{
    const struct server *server = terms->server;
    AUTO_LEASE lease = {.template = text_copy(template)};
    AUTO_STRV flags = {0};

    TRY(terms_spell(terms, template, &flags, &lease.pool, err));
    errno = ESTALE;
    if (!text_equal(lease.pool, pool))
        return FAIL_ERRNO(err, "the key's policy or the image has changed");
    AUTO_LEASE_LOCK lock = begin(terms, &lease, err);
    TRY(lock);
    if (make(terms, &lease, lock, &flags, err) < 0)
        return abandon(terms, &lease);
    lease.phase = LEASE_WARM;
    lease.ends = clock_wall() + TENANCY_WARM_TIME;
    if (lease_save(server, &lease, false, err) < 0 ||
        ledger_add((struct ledger){server->state, lease.key, pool}, lease.id, UINT64_MAX, err) < 0)
        return abandon(terms, &lease);
    return 0;
}

/* Returns 1 if it has become the client's, and 0 if another is to be tried. */
static int claim(const struct terms *terms, const char *id, struct lease *lease, struct error *err)
{
    const struct server *server = terms->server;
    struct ledger pool = {server->state, terms->key.id, lease->pool};
    AUTO_LEASE_LOCK lock = lease_lock(server, id, false, err);
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    if (lock < 0 || !ledger_has(pool, id) || sandbox_open(server->state, id, &sandbox, err) < 0 ||
        !text_equal(sandbox_state_name(&sandbox), "running"))
        return 0;
    TRY(tenancy_admit(terms, id, false, err));
    ledger_remove(pool, id);
    text_replace(&lease->id, id);
    text_replace(&lease->key, terms->key.id);
    hand_over(terms, lease);
    if ((lease->narrowing ? tenancy_narrow(server, lease, false, err)
                          : lease_save(server, lease, false, err)) < 0)
        return abandon(terms, lease);
    server_count(server, COUNTER_FROM_POOL);
    return 1;
}

static int create(const struct terms *terms, struct lease *lease, struct error *err)
{
    AUTO_STRV flags = {0};
    AUTO_STRV warm = {0};

    TRY(terms_spell(terms, lease->template, &flags, &lease->pool, err));
    if (lease->pool)
        ledger_list((struct ledger){terms->server->state, terms->key.id, lease->pool}, &warm);
    STRV_EACH (id, &warm) {
        int claimed = claim(terms, id, lease, err);

        if (claimed != 0)
            return claimed;
    }
    AUTO_LEASE_LOCK lock = begin(terms, lease, err);
    TRY(lock);
    if (tenancy_admit(terms, lease->id, false, err) < 0 ||
        make(terms, lease, lock, &flags, err) < 0)
        return abandon(terms, lease);
    hand_over(terms, lease);
    return lease_save(terms->server, lease, false, err) < 0 ? abandon(terms, lease) : 0;
}

int tenancy_create(const struct terms *terms, struct lease *lease, struct error *err)
{
    TRY(create(terms, lease, err));
    server_count(terms->server, COUNTER_CREATED);
    return 0;
}

int tenancy_mark(const struct terms *terms, const struct lease *lease, int lock, bool keep,
                 struct error *err)
{
    AUTO_FREE char *path =
        text_format(STATE_SANDBOXES "/%s/" SANDBOX_SNAPSHOTS "/" MARK, lease->id);

    if (file_exists(terms->server->state->dir, path))
        TRY(run(terms, lease, lock, WORDS("snapshot", lease->id, MARK, "--delete", "-q"), err));
    return keep ? run(terms, lease, lock, WORDS("snapshot", lease->id, MARK, "-q"), err) : 0;
}

int tenancy_fork(const struct terms *terms, const struct lease *from, struct lease *lease,
                 struct error *err)
{
    free(TAKE(lease->pool));
    AUTO_LEASE_LOCK lock = begin(terms, lease, err);
    TRY(lock);
    if (tenancy_admit(terms, lease->id, false, err) < 0 ||
        run(terms, lease, lock, WORDS("fork", from->id, lease->id, "--at", MARK, "-q"), err) < 0 ||
        tenancy_start(terms, lease, lock, err) < 0)
        return abandon(terms, lease);
    hand_over(terms, lease);
    if (lease_save(terms->server, lease, false, err) < 0)
        return abandon(terms, lease);
    server_count(terms->server, COUNTER_CREATED);
    return 0;
}

int tenancy_snapshot(const struct terms *terms, const struct lease *from, struct lease *lease,
                     struct error *err)
{
    AUTO_LEASE_LOCK lock = begin(terms, lease, err);

    TRY(lock);
    if (tenancy_admit(terms, lease->id, true, err) < 0 ||
        run(terms, lease, lock, WORDS("fork", from->id, lease->id, "-q"), err) < 0 ||
        tenancy_mark(terms, lease, lock, true, err) < 0)
        return abandon(terms, lease);
    hand_over(terms, lease);
    lease->phase = LEASE_SNAPSHOT;
    text_replace(&lease->origin, from->id);
    json_object_update(lease->env, from->env);
    if (lease_save(terms->server, lease, true, err) < 0 ||
        moving_store(terms->server, lease, err) < 0)
        return abandon(terms, lease);
    return 0;
}
