/* Leases as they are stored. */
#include "server/lease.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/dir.h"
#include "base/text.h"
#include "base/text_at.h"
#include "base/units.h"
#include "sandbox/upkeep.h"
#include "server/ledger.h"
#include "server/moving.h"

#define FORMAT_VERSION 1
#define ALPHABET "abcdefghijklmnopqrstuvwxyz0123456789"

static const char *const phases[] = {"making", "ending", "warm", "held", "snapshot"};

enum member_type {
    MEMBER_TEXT,
    MEMBER_NUMBER,
    MEMBER_BOOL,
    MEMBER_OBJECT
};

#define MEMBER(name, type)                                                                         \
    {                                                                                              \
#name, offsetof(struct lease, name), MEMBER_##type                                         \
    }

static const struct member {
    const char *name;
    size_t offset;
    enum member_type type;
} members[] = {
    MEMBER(id, TEXT),          MEMBER(key, TEXT),         MEMBER(template, TEXT),
    MEMBER(started, NUMBER),   MEMBER(ends, NUMBER),      MEMBER(metadata, OBJECT),
    MEMBER(env, OBJECT),       MEMBER(envd_token, TEXT),  MEMBER(traffic_token, TEXT),
    MEMBER(paused, BOOL),      MEMBER(timeout, NUMBER),   MEMBER(auto_pause, BOOL),
    MEMBER(auto_resume, BOOL), MEMBER(pause_stops, BOOL), MEMBER(network, OBJECT),
    MEMBER(narrowing, TEXT),   MEMBER(pool, TEXT),        MEMBER(origin, TEXT),
    MEMBER(name, TEXT),        MEMBER(cpus, NUMBER),      MEMBER(memory, NUMBER),
    MEMBER(disk, NUMBER),      MEMBER(boot, TEXT),        MEMBER(claim, TEXT),
    MEMBER(settled, BOOL),     MEMBER(drained, BOOL),
};

json_t *lease_to_json(const struct lease *lease)
{
    json_t *object = json_pack("{siss}", "version", FORMAT_VERSION, "phase", phases[lease->phase]);

    for (const struct member *member = members; member < members + COUNT(members); member++) {
        const void *at = (const char *)lease + member->offset;

        json_object_set_new(object, member->name,
                            member->type == MEMBER_TEXT     ? json_store_text(*(char *const *)at)
                            : member->type == MEMBER_NUMBER ? json_integer(*(const int64_t *)at)
                            : member->type == MEMBER_BOOL   ? json_boolean(*(const bool *)at)
                            : *(json_t *const *)at          ? json_incref(*(json_t *const *)at)
                                                            : json_object());
    }
    return object;
}

void lease_from_json(const json_t *object, struct lease *lease)
{
    lease->phase = LEASE_MAKING;
    for (enum lease_phase phase = 0; phase < COUNT(phases); phase++)
        if (text_equal(text_at(object, "phase"), phases[phase]))
            lease->phase = phase;
    for (const struct member *member = members; member < members + COUNT(members); member++) {
        void *at = (char *)lease + member->offset;

        if (member->type == MEMBER_TEXT) {
            free(*(char **)at);
            *(char **)at = json_stored_text(object, member->name);
        } else if (member->type == MEMBER_OBJECT) {
            json_decref(*(json_t **)at);
            *(json_t **)at = json_incref(json_object_get(object, member->name));
        } else if (member->type == MEMBER_NUMBER) {
            *(int64_t *)at = json_stored_number(object, member->name);
        } else {
            *(bool *)at = json_is_true(json_object_get(object, member->name));
        }
    }
    /* Its time-out would have paused it, and that is done. */
    if (lease->auto_pause && lease_is_overdue(lease))
        lease->drained = false;
}

bool lease_is_overdue(const struct lease *lease)
{
    return lease->drained && clock_wall() >= lease->ends;
}

void lease_free(struct lease *lease)
{
    lease_from_json(NULL, lease);
}

void lease_copy(const struct lease *from, struct lease *to)
{
    AUTO_JSON *object = lease_to_json(from);

    lease_from_json(object, to);
}

bool lease_is_id(const char *text)
{
    return strlen(text) == LEASE_ID_LEN && strspn(text, ALPHABET) == LEASE_ID_LEN;
}

char *lease_random_word(size_t len)
{
    const size_t letters = strlen(ALPHABET);
    AUTO_BUF word = {0};

    while (word.len < len) {
        uint8_t dice[64];
        ssize_t count = getrandom(dice, sizeof(dice), 0);

        if (count < 0 && errno != EINTR)
            abort();
        for (ssize_t i = 0; i < count && word.len < len; i++)
            if (dice[i] < 256 / letters * letters)
                buf_add_char(&word, ALPHABET[dice[i] % letters]);
    }
    return buf_take(&word);
}

int lease_load(const struct server *server, const char *id, struct lease *lease, struct error *err)
{
    AUTO_FREE char *path = text_format(STATE_LEASES "/%s", id);
    AUTO_JSON *object = NULL;
    struct stat st;

    errno = ENOENT;
    if (!lease_is_id(id))
        return FAIL_ERRNO(err, "that is no sandbox's id");
    if (json_read_file(server->state->dir, path, FORMAT_VERSION, &object, err) < 0) {
        /* A power cut leaves a new file empty. That one is nobody's, and is for the warden. */
        if (fstatat(server->state->dir, path, &st, 0) < 0 || st.st_size > 0)
            return -1;
        object = json_pack("{ssss}", "id", id, "key", "");
    }
    lease_from_json(object, lease);
    return text_equal(lease->id, id) && lease->key ? 0 : FAIL(err, "%s is damaged", path);
}

int lease_save(const struct server *server, const struct lease *lease, bool durable,
               struct error *err)
{
    AUTO_FD dir = state_subdir(server->state, STATE_LEASES, err);
    AUTO_JSON *object = lease_to_json(lease);

    TRY(dir);
    return json_write_file(dir, lease->id, object, durable, err);
}

int lease_not_found(const char *id, struct error *err)
{
    return HTTP_FAIL(err, 404, "sandbox \"%.64s\" does not exist, or you have no access to it", id);
}

int lease_read(const struct server *server, const char *id, struct lease *lease, struct error *err)
{
    if (lease_load(server, id, lease, err) < 0)
        return err->code == ENOENT ? lease_not_found(id, err) : -1;
    return lease->phase == LEASE_HELD && !moving_has_left(server, lease) ? 0
                                                                         : lease_not_found(id, err);
}

int lease_open(const struct call *call, const char *id, struct lease *lease, struct error *err)
{
    TRY(lease_read(call->server, id, lease, err));
    if (text_equal(lease->key, call->key.id))
        return 0;
    lease_free(lease);
    return lease_not_found(id, err);
}

static bool should_run(const struct lease *lease)
{
    AUTO_FREE char *boot = upkeep_boot_id();

    return lease->phase == LEASE_HELD && !lease->paused && text_equal(lease->boot, boot);
}

bool lease_is_dead(const struct server *server, const struct lease *lease)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_LEASE now = {0};
    struct error err;

    if (!should_run(lease) ||
        (sandbox_open(server->state, lease->id, &sandbox, &err) == 0 ? sandbox_is_running(&sandbox)
                                                                     : err.code != ENOENT))
        return false;
    /* Without the lock, a pause may have stopped it meanwhile. */
    return lease_load(server, lease->id, &now, &err) == 0 && should_run(&now) &&
           now.started == lease->started;
}

int lease_open_live(const struct call *call, const char *id, struct lease *lease, struct error *err)
{
    TRY(lease_open(call, id, lease, err));
    return lease_is_dead(call->server, lease) ? lease_not_found(id, err) : 0;
}

int lease_open_locked(const struct call *call, const char *id, struct lease *lease,
                      struct error *err)
{
    /* A stranger must not be able to hold the lock, or to feel that it is held. */
    TRY(lease_open(call, id, lease, err));
    AUTO_FD lock = lease_lock(call->server, id, true, err);
    TRY(lock);
    TRY(lease_open_live(call, id, lease, err));
    return fd_take(&lock);
}

void leases_list_all(const struct server *server, struct strv *ids)
{
    AUTO_FD dir = dir_open_beneath(server->state->dir, STATE_LEASES);
    AUTO_STRV names = {0};

    if (dir >= 0)
        dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (name, &names)
        if (lease_is_id(name))
            strv_add(ids, name);
}

void leases_list(const struct server *server, const char *key, struct strv *ids)
{
    AUTO_STRV all = {0};

    if (!key)
        leases_list_all(server, &all);
    /* One that is being paused or resumed is in both for a while, and never in neither. */
    for (const char *const *name = WORDS(LEDGER_RUNNING, LEDGER_STORED, LEDGER_RUNNING);
         key && *name; name++)
        ledger_list((struct ledger){server->state, key, *name}, &all);
    strv_sort(&all);
    STRV_EACH (id, &all) {
        AUTO_LEASE lease = {0};

        if (lease_load(server, id, &lease, &(struct error){0}) == 0 && lease.phase == LEASE_HELD)
            strv_add(ids, id);
    }
}

int lease_lock(const struct server *server, const char *id, bool wait, struct error *err)
{
    AUTO_FD dir = state_subdir(server->state, STATE_SERVED, err);
    AUTO_FREE char *hash = state_key(id);
    struct flock range = {
        .l_type = F_WRLCK, .l_start = (off_t)(strtoull(hash, NULL, 16) >> 2), .l_len = 1};

    TRY(dir);
    AUTO_FD lock = file_open_beneath(dir, "locks", O_RDWR | O_CREAT, 0600);
    while (lock < 0 || fcntl(lock, wait ? F_OFD_SETLKW : F_OFD_SETLK, &range) < 0)
        if (lock < 0 || errno != EINTR)
            return FAIL_ERRNO(err, "cannot lock %s", id);
    return fd_take(&lock);
}

/* Closing would not do: what berm has started meanwhile may have a copy. */
void lease_unlock(int *lock)
{
    if (*lock >= 0)
        fcntl(*lock, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    fd_close(lock);
}
