/* What happens to a served sandbox once it is there. founding.c makes them. */
#include "server/tenancy.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "sandbox/control.h"
#include "sandbox/record.h"
#include "sandbox/upkeep.h"
#include "server/ledger.h"
#include "server/moving.h"

#define ANSWER_SECONDS 90
#define ERASE_TRIES 10

static int enter(struct ledger ledger, const char *id, uint64_t most, const char *whose,
                 const char *what, struct error *err)
{
    if (ledger_add(ledger, id, most, err) == 0)
        return 0;
    return err->code != EDQUOT ? -1
                               : HTTP_FAIL(err, 429, "%s has reached its limit of %llu %s", whose,
                                           (unsigned long long)LESSER(most, LEDGER_MAX), what);
}

static void leave_running(const struct state *state, const char *key, const char *id)
{
    ledger_remove((struct ledger){state, key, LEDGER_RUNNING}, id);
    ledger_remove((struct ledger){state, NULL, LEDGER_RUNNING}, id);
}

int tenancy_admit(const struct terms *terms, const char *id, bool stored, struct error *err)
{
    const struct state *state = terms->server->state;
    const struct api_key *key = &terms->key;

    if (stored)
        return enter((struct ledger){state, key->id, LEDGER_STORED}, id, key->stored, "this key",
                     "paused sandboxes and snapshots", err);
    TRY(enter((struct ledger){state, key->id, LEDGER_RUNNING}, id, key->sandboxes, "this key",
              "running sandboxes", err));
    if (enter((struct ledger){state, NULL, LEDGER_RUNNING}, id, terms->server->sandboxes_max,
              "the server", "running sandboxes", err) == 0)
        return 0;
    leave_running(state, key->id, id);
    return -1;
}

/* One that has stopped needs no telling. */
static int tell(const struct sandbox *sandbox, enum message_type type, const char *text,
                uint64_t number, struct error *err)
{
    AUTO_MESSAGE request = {.type = type};
    AUTO_MESSAGE answer = {0};
    bool ends = type == MSG_END || type == MSG_STOP;

    if (!sandbox_is_running(sandbox))
        return 0;
    if (text)
        message_put_text(&request, text);
    message_put_number(&request, number);
    AUTO_FD channel = control_connect(sandbox, err);
    if (channel >= 0 && message_send(channel, &request, err) == 0 &&
        control_await(channel, ends ? MSG_ENDED : MSG_DONE, ANSWER_SECONDS, &answer, err) == 0)
        return 0;
    return answer.type != MSG_FAILED && control_has_ended(sandbox) ? 0 : -1;
}

int tenancy_start(const struct terms *terms, const struct lease *lease, int lock, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    TRY(sandbox_open(terms->server->state, lease->id, &sandbox, err));
    if (sandbox_is_running(&sandbox))
        return 0;
    TRY(terms_check_tier(terms, sandbox.tier, err));
    int status = terms_run(terms, lease, lock,
                           WORDS("exec", lease->id, "--quiet", "--detach", "--", "true"), err);
    /* An image need not have that program. */
    return status == 0 || status == 126 || status == 127 ? 0 : -1;
}

void tenancy_note_boot(struct lease *lease)
{
    free(lease->boot);
    lease->boot = upkeep_boot_id();
}

int tenancy_check_free(const struct server *server, const struct lease *lease, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    TRY(sandbox_open(server->state, lease->id, &sandbox, err));
    if (text_equal(sandbox_state_name(&sandbox), "paused"))
        return HTTP_FAIL(err, 409, "sandbox %s is held by the operator", lease->id);
    return 0;
}

void tenancy_mend(const struct server *server, const struct lease *lease)
{
    struct ledger stored = {server->state, lease->key, LEDGER_STORED};
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    struct error ignored;

    if (lease->paused || lease->phase == LEASE_SNAPSHOT) {
        ledger_add(stored, lease->id, UINT64_MAX, &ignored);
        leave_running(server->state, lease->key, lease->id);
    } else {
        ledger_add((struct ledger){server->state, lease->key, LEDGER_RUNNING}, lease->id,
                   UINT64_MAX, &ignored);
        ledger_add((struct ledger){server->state, NULL, LEDGER_RUNNING}, lease->id, UINT64_MAX,
                   &ignored);
        ledger_remove(stored, lease->id);
    }
    if (lease->paused && sandbox_open(server->state, lease->id, &sandbox, &ignored) == 0)
        tell(&sandbox, MSG_PAUSE, NULL, true, &ignored);
}

int tenancy_pause(const struct server *server, struct lease *lease, bool stops, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_TERMS terms = {0};

    TRY(terms_read(server, lease->key, &terms, err));
    TRY(sandbox_open(server->state, lease->id, &sandbox, err));
    TRY(tenancy_check_free(server, lease, err));
    TRY(tenancy_admit(&terms, lease->id, true, err));
    lease->paused = true;
    lease->ends = clock_wall();
    lease->auto_resume &= !stops;
    if (lease_save(server, lease, true, err) < 0) {
        ledger_remove((struct ledger){server->state, lease->key, LEDGER_STORED}, lease->id);
        return -1;
    }
    TRY(tell(&sandbox, stops ? MSG_STOP : MSG_PAUSE, NULL, true, err));
    leave_running(server->state, lease->key, lease->id);
    return upkeep_flush(&sandbox, 0) < 0 ? FAIL_ERRNO(err, "cannot write it to disk") : 0;
}

static int wake(const struct terms *terms, struct lease *lease, int lock, int64_t timeout,
                bool reboots, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    TRY(sandbox_open(terms->server->state, lease->id, &sandbox, err));
    TRY(tell(&sandbox, reboots ? MSG_END : MSG_PAUSE, NULL, false, err));
    if (reboots)
        control_has_ended(&sandbox);
    TRY(tenancy_start(terms, lease, lock, err));
    tenancy_note_boot(lease);
    lease->paused = false;
    lease->started = clock_wall();
    lease->ends =
        lease->started + LESSER(timeout / NS_PER_MS, (int64_t)terms->key.lifetime) * NS_PER_MS;
    return lease_save(terms->server, lease, true, err);
}

int tenancy_resume(const struct server *server, struct lease *lease, int lock, int64_t timeout,
                   bool reboots, struct error *err)
{
    AUTO_TERMS terms = {0};

    TRY(terms_read(server, lease->key, &terms, err));
    TRY(tenancy_admit(&terms, lease->id, false, err));
    int result = wake(&terms, lease, lock, timeout, reboots, err);
    lease->paused = result < 0;
    tenancy_mend(server, lease);
    return result;
}

int tenancy_narrow(const struct server *server, const struct lease *lease, bool durable,
                   struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    TRY(sandbox_open(server->state, lease->id, &sandbox, err));
    TRY(tell(&sandbox, MSG_NARROW, lease->narrowing ? lease->narrowing : "", 0, err));
    return lease_save(server, lease, durable, err);
}

/* As `berm discard`, but the layers are left to the warden: finding them reads every sandbox. */
static int discard(const struct state *state, const char *id, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    if (sandbox_open(state, id, &sandbox, err) < 0)
        return err->code == ENOENT ? 0 : -1;
    sandbox_lock(&sandbox, LOCK_REVIEW, true);
    TRY(tell(&sandbox, MSG_END, NULL, 0, err));
    if (!file_exists(AT_FDCWD, sandbox.path))
        return 0;
    TRY(sandbox_retire(&sandbox, err));
    AUTO_FREE char *log = sandbox.workspace ? record_path(&sandbox) : NULL;
    if (log)
        record_done(state, log, json_pack("{ss}", "event", "discard"));
    /* The supervisor may still put its last file there, until the directory itself has gone. */
    for (int tries = 0; tries < ERASE_TRIES; tries++)
        if (sandbox_erase(&sandbox, SIZE_MAX) == 0 || (errno != ENOTEMPTY && errno != ENOENT))
            break;
    return 0;
}

int tenancy_end(const struct server *server, struct lease *lease, struct error *err)
{
    const struct state *state = server->state;
    AUTO_FREE char *path = text_format(STATE_LEASES "/%s", lease->id);
    AUTO_FREE char *link =
        lease->name ? text_format(LEASE_NAMES "/%s.%s", lease->key, lease->name) : NULL;
    AUTO_BUF named = {0};

    lease->phase = LEASE_ENDING;
    /* On a full disk this fails, and going on is the cure. */
    lease_save(server, lease, false, err);
    if (lease->pool)
        ledger_remove((struct ledger){state, lease->key, lease->pool}, lease->id);
    if (link && file_read_link(state->dir, link, &named) == 0 &&
        text_equal(buf_text(&named), lease->id))
        unlinkat(state->dir, link, 0);
    TRY(discard(state, lease->id, err));
    leave_running(state, lease->key, lease->id);
    ledger_remove((struct ledger){state, lease->key, LEDGER_STORED}, lease->id);
    if (unlinkat(state->dir, path, 0) < 0 && errno != ENOENT)
        return FAIL_ERRNO(err, "cannot remove %s", path);
    return 0;
}

int tenancy_kill(const struct server *server, const struct lease *lease, struct error *err)
{
    AUTO_LEASE_LOCK lock = lease_lock(server, lease->id, true, err);
    AUTO_LEASE now = {0};

    TRY(lock);
    TRY(lease_read(server, lease->id, &now, err));
    TRY(moving_end(server, &now, err));
    server_count(server, COUNTER_KILLED);
    return 0;
}
