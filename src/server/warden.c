/* Time-outs, revoked keys and what a crash has left; and the loop. */
#include "server/warden.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/text_at.h"
#include "base/units.h"
#include "sandbox/upkeep.h"
#include "server/ledger.h"
#include "server/moving.h"
#include "server/tenancy.h"

/* Children that end sandboxes at one time. */
#define ENDERS_MAX 8

/* After which a lease is looked at again whose lock was taken. */
#define RETRY_DELAY NS_PER_SECOND
/* The same for one that the store has yet to get, and for one that may have left. */
#define STORE_DELAY (5 * NS_PER_SECOND)
#define TEND_PERIOD (60 * NS_PER_SECOND)
#define ROUND_PERIOD NS_PER_SECOND
#define LAYERS_PERIOD (30 * NS_PER_SECOND)
#define UPKEEP_PERIOD (3600 * NS_PER_SECOND)

static void set_due(struct warden *warden, json_t *line, int64_t due)
{
    json_object_set_new(line, "due", json_integer(due));
    warden->next_due = LESSER(warden->next_due, due);
}

static bool is_timed(const struct lease *lease)
{
    return lease->phase == LEASE_WARM ||
           (lease->phase == LEASE_HELD && (!lease->paused || lease->drained));
}

/* How often the store is asked about it, or 0. */
static int64_t store_period(const struct server *server, const struct lease *lease)
{
    if (!server->store || (lease->phase == LEASE_HELD && !lease->paused))
        return 0;
    if (lease->phase <= LEASE_WARM)
        return lease->claim ? STORE_DELAY : 0;
    return moving_is_owed(server, lease) || lease_is_overdue(lease) ? STORE_DELAY : TEND_PERIOD;
}

static void note_lease(struct warden *warden, const char *id)
{
    AUTO_LEASE lease = {0};
    struct error err;

    if (lease_load(warden->server, id, &lease, &err) < 0) {
        if (err.code != ENOENT)
            server_log_error("damage", "of", id, &err);
        else if (json_object_del(warden->leases, id) == 0)
            warden->layers_due = LESSER(warden->layers_due, clock_wall() + LAYERS_PERIOD);
        return;
    }
    int64_t period = store_period(warden->server, &lease);
    json_t *line = json_pack("{sssI}", "key", lease.key, "period", (json_int_t)period);
    int64_t due = is_timed(&lease) ? lease.ends : INT64_MAX;
    if (period || lease.phase <= LEASE_ENDING)
        due = LESSER(due, clock_wall() + GREATER(period, RETRY_DELAY));
    set_due(warden, line, due);
    json_object_set_new(warden->leases, id, line);
    if (lease.phase == LEASE_HELD && lease.pool)
        warden_note_pool(warden, &lease);
}

static void note_all(struct warden *warden)
{
    AUTO_STRV ids = {0};
    const char *id;
    json_t *line;

    leases_list_all(warden->server, &ids);
    json_object_foreach (warden->leases, id, line)
        strv_add(&ids, id);
    strv_sort(&ids);
    STRV_EACH (each, &ids)
        note_lease(warden, each);
}

static void read_changes(struct warden *warden)
{
    _Alignas(struct inotify_event) char events[16384];
    ssize_t len = read(warden->changes, events, sizeof(events));

    for (ssize_t at = 0; at < len;) {
        const struct inotify_event *event = (const void *)(events + at);

        if (event->mask & IN_Q_OVERFLOW)
            note_all(warden);
        else if (event->len > 0)
            note_lease(warden, event->name);
        at += (ssize_t)(sizeof(*event) + event->len);
    }
}

size_t warden_count_jobs(const struct warden *warden, enum job_kind kind, const char *subject)
{
    size_t count = 0;

    FOR_EACH (job, &warden->jobs)
        count += job->kind == kind && (!subject || text_equal(job->subject, subject));
    return count;
}

bool warden_start_job(struct warden *warden, enum job_kind kind, const char *subject)
{
    pid_t pid = fork();

    if (pid > 0)
        *APPEND(&warden->jobs) = (struct job){pid, kind, text_copy(subject)};
    if (pid != 0)
        return false;
    fd_close(&warden->turn);
    fd_close(&warden->signals);
    fd_close(&warden->changes);
    return true;
}

static bool has_key(const struct server *server, const char *id)
{
    AUTO_API_KEY key = {0};

    /* A key that merely cannot be read just now must not cost its owner their sandboxes. */
    errno = 0;
    return *id && (api_key_read(server->state, id, &key) || errno != ENOENT);
}

/* Does what is due, which it may no longer be once the lock is held. */
static int settle(const struct server *server, const char *id, struct error *err)
{
    AUTO_LEASE_LOCK lock = lease_lock(server, id, false, err);
    AUTO_LEASE lease = {0};

    if (lock < 0 || lease_load(server, id, &lease, err) < 0)
        return err->code == EAGAIN || err->code == ENOENT ? 0 : -1;
    if (lease.phase <= LEASE_ENDING)
        return moving_end(server, &lease, err);
    if (moving_has_left(server, &lease))
        return moving_drop(server, &lease, err);
    bool revoked = !has_key(server, lease.key);
    if (!revoked && (!is_timed(&lease) || clock_wall() < lease.ends))
        return moving_is_owed(server, &lease) ? moving_store_or_keep(server, &lease, err) : 0;
    if (lease.phase != LEASE_HELD)
        return moving_end(server, &lease, err);
    if (!revoked && lease.auto_pause && !lease_is_dead(server, &lease)) {
        if (moving_pause(server, &lease, lease.pause_stops, err) == 0)
            return 0;
        /* One that the operator holds is paused once they let it go. */
        if (err->code != 429)
            return err->code == 409 ? 0 : -1;
        server_log_error("unpausable", "of", id, err);
    }
    TRY(moving_end(server, &lease, err));
    server_count(server, revoked ? COUNTER_KILLED : COUNTER_EXPIRED);
    server_log(revoked ? "revoked" : "expired", json_pack("{ss}", "sandbox", id));
    return 0;
}

static void settle_due(struct warden *warden, int64_t now)
{
    const char *id;
    json_t *line;

    if (now < warden->next_due || warden_count_jobs(warden, JOB_SETTLE, NULL) >= ENDERS_MAX)
        return;
    warden->next_due = INT64_MAX;
    json_object_foreach (warden->leases, id, line) {
        int64_t due = json_stored_number(line, "due");
        struct error err;

        if (due > now || warden_count_jobs(warden, JOB_SETTLE, NULL) >= ENDERS_MAX) {
            warden->next_due = LESSER(warden->next_due, due);
            continue;
        }
        int64_t period = json_stored_number(line, "period");
        set_due(warden, line, now + GREATER(period, RETRY_DELAY));
        if (warden_count_jobs(warden, JOB_SETTLE, id) > 0 ||
            !warden_start_job(warden, JOB_SETTLE, id))
            continue;
        if (settle(warden->server, id, &err) < 0)
            server_log_error("unsettled", "of", id, &err);
        _exit(0);
    }
}

/* This reads one file for each key that has leases. */
static void check_keys(struct warden *warden, int64_t now)
{
    AUTO_JSON *known = json_object();
    const char *id;
    json_t *line;

    json_object_foreach (warden->leases, id, line) {
        const char *key = text_at(line, "key");

        if (!json_object_get(known, key))
            json_object_set_new(known, key, json_boolean(has_key(warden->server, key)));
        if (json_is_false(json_object_get(known, key)))
            set_due(warden, line, now);
    }
}

static void mend_all(const struct server *server)
{
    AUTO_STRV ids = {0};
    struct error ignored;

    ledgers_tidy(server->state);
    leases_list_all(server, &ids);
    STRV_EACH (id, &ids) {
        AUTO_LEASE_LOCK lock = lease_lock(server, id, false, &ignored);
        AUTO_LEASE lease = {0};

        if (lock >= 0 && lease_load(server, id, &lease, &ignored) == 0 && lease.phase >= LEASE_HELD)
            tenancy_mend(server, &lease);
    }
}

static void tidy(struct warden *warden, int64_t now)
{
    bool thorough = now >= warden->upkeep_due;

    if ((!thorough && now < warden->layers_due) || warden_count_jobs(warden, JOB_TIDY, NULL) > 0)
        return;
    warden->layers_due = INT64_MAX;
    if (thorough)
        warden->upkeep_due = now + UPKEEP_PERIOD;
    if (!warden_start_job(warden, JOB_TIDY, ""))
        return;
    process_reset_signals();
    signal(SIGPIPE, SIG_IGN);
    if (thorough) {
        mend_all(warden->server);
        upkeep_collect_when_due(warden->server->state);
    }
    layers_collect_if_free(warden->server->state);
    _exit(0);
}

static void reap(struct warden *warden)
{
    for (size_t i = warden->jobs.count; i-- > 0;) {
        struct job *job = &warden->jobs.items[i];
        int status = 0;

        if (waitpid(job->pid, &status, WNOHANG) == 0)
            continue;
        if (job->kind == JOB_FILL)
            warden_note_filler(warden, job->subject, process_status(status));
        free(job->subject);
        *job = warden->jobs.items[--warden->jobs.count];
    }
}

static void keep_watch(struct warden *warden)
{
    while (!warden->ending) {
        int64_t now = clock_wall();
        struct pollfd watched[] = {{warden->signals, POLLIN, 0}, {warden->changes, POLLIN, 0}};
        struct signalfd_siginfo info;

        /* The clock may have been set back. */
        if (now >= warden->round_due || now < warden->round_due - ROUND_PERIOD) {
            warden->round_due = now + ROUND_PERIOD;
            if (warden->changes < 0)
                note_all(warden);
            check_keys(warden, now);
            tidy(warden, now);
        }
        settle_due(warden, now);
        int64_t due = warden_fill_pools(warden, now);
        due = LESSER(due, warden->round_due);
        if (warden_count_jobs(warden, JOB_SETTLE, NULL) < ENDERS_MAX)
            due = LESSER(due, warden->next_due);
        poll(watched, COUNT(watched), (int)(GREATER(due - now, 0) / NS_PER_MS + 1));
        if (watched[1].revents)
            read_changes(warden);
        if (watched[0].revents && read(warden->signals, &info, sizeof(info)) > 0) {
            warden->ending = info.ssi_signo != SIGCHLD;
            reap(warden);
        }
    }
}

static int open_watch(struct warden *warden, struct error *err)
{
    const struct state *state = warden->server->state;
    AUTO_FREE char *path = path_join(state->path, STATE_LEASES);
    AUTO_FD dir = state_subdir(state, STATE_LEASES, err);
    sigset_t signals;

    TRY(dir);
    /* That of a server which was killed may still be emptying its pools. */
    TRY(warden->turn = state_take_turn(state, STATE_SERVED "/warden", err));
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    warden->signals = signalfd(-1, &signals, SFD_CLOEXEC);
    if (warden->signals < 0)
        return FAIL_ERRNO(err, "cannot wait for signals");
    warden->changes = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    if (inotify_add_watch(warden->changes, path, IN_MOVED_TO | IN_DELETE) < 0) {
        error_set(err, errno, "every lease is read each second, since there is no inotify");
        server_log_error("slow", "of", "warden", err);
        fd_close(&warden->changes);
    }
    return 0;
}

void warden_run(const struct server *server)
{
    struct warden warden = {
        server, -1, -1, -1, json_object(), json_object(), .layers_due = INT64_MAX};
    struct error err;

    if (open_watch(&warden, &err) == 0) {
        note_all(&warden);
        keep_watch(&warden);
        FOR_EACH (job, &warden.jobs) {
            if (job->kind != JOB_TIDY)
                process_wait(job->pid);
            free(job->subject);
        }
        warden_empty_pools(server);
    } else {
        server_log_error("crash", "of", "warden", &err);
    }
    fd_close(&warden.turn);
    fd_close(&warden.signals);
    fd_close(&warden.changes);
    json_decref(warden.leases);
    json_decref(warden.pools);
    free(warden.jobs.items);
}
