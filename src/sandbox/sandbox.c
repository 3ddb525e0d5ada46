#include "sandbox/sandbox.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/dir.h"
#include "base/doubt.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

#define FORMAT_VERSION 2
#define NAME_LEN_MAX 64

static const char *const standings[] = {"unsettled", "pending", "ignored", "applied", "damaged"};

enum field_type {
    FIELD_TEXT,
    FIELD_LIST,
    FIELD_TIME,
    FIELD_SIZE,
    FIELD_INT,
    FIELD_BOOL
};

#define FIELD(name, member, type)                                                                  \
    {                                                                                              \
        name, offsetof(struct sandbox, member), type                                               \
    }

static const struct field {
    const char *name;
    size_t offset;
    enum field_type type;
} fields[] = {
    FIELD("workspace", workspace, FIELD_TEXT),
    FIELD("git_dir", git_dir, FIELD_TEXT),
    FIELD("command", command, FIELD_LIST),
    FIELD("created", created, FIELD_TIME),
    FIELD("started", started, FIELD_TIME),
    FIELD("boot", boot, FIELD_TEXT),
    FIELD("copy", copy, FIELD_BOOL),
    FIELD("strict", strict, FIELD_BOOL),
    FIELD("tier", tier, FIELD_TEXT),
    FIELD("base_since", since, FIELD_TIME),
    FIELD("base_epoch", epoch, FIELD_TIME),
    FIELD("base_head", head, FIELD_TEXT),
    FIELD("base_branch", branch, FIELD_TEXT),
    FIELD("base_nested", nested, FIELD_LIST),
    FIELD("hidden", secrecy.hidden, FIELD_LIST),
    FIELD("hide", secrecy.patterns, FIELD_LIST),
    FIELD("revealed", secrecy.revealed, FIELD_LIST),
    FIELD("scrubbed", secrecy.scrubbed, FIELD_LIST),
    FIELD("protect", protect, FIELD_LIST),
    FIELD("marked", marked, FIELD_LIST),
    FIELD("named", named, FIELD_BOOL),
    FIELD("lasting", lasting, FIELD_BOOL),
    FIELD("snapshots_each_exec", snapshots_each_exec, FIELD_BOOL),
    FIELD("image", image, FIELD_TEXT),
    FIELD("home", home, FIELD_TEXT),
    FIELD("origin", origin, FIELD_TEXT),
    FIELD("flags", flags, FIELD_LIST),
    FIELD("cwd", cwd, FIELD_TEXT),
    FIELD("exit_status", exit_status, FIELD_INT),
    FIELD("files", files, FIELD_SIZE),
    FIELD("commits", commits, FIELD_SIZE),
};

static json_t *field_to_json(const struct field *field, const void *at)
{
    switch (field->type) {
    case FIELD_TEXT:
        return json_store_text(*(char *const *)at);
    case FIELD_LIST:
        return json_store_list(at);
    case FIELD_TIME:
        return json_integer(*(const int64_t *)at);
    case FIELD_SIZE:
        return json_integer((json_int_t) * (const size_t *)at);
    case FIELD_INT:
        return json_integer(*(const int *)at);
    default:
        return json_boolean(*(const bool *)at);
    }
}

/* With no object, this empties the field. */
static void field_from_json(const struct field *field, const json_t *object, void *at)
{
    switch (field->type) {
    case FIELD_TEXT:
        free(*(char **)at);
        *(char **)at = json_stored_text(object, field->name);
        break;
    case FIELD_LIST:
        strv_free(at);
        json_stored_list(object, field->name, at);
        break;
    case FIELD_TIME:
        *(int64_t *)at = json_stored_number(object, field->name);
        break;
    case FIELD_SIZE:
        *(size_t *)at = (size_t)json_stored_number(object, field->name);
        break;
    case FIELD_INT:
        *(int *)at = (int)json_stored_number(object, field->name);
        break;
    default:
        *(bool *)at = json_is_true(json_object_get(object, field->name));
    }
}

static void read_fields(struct sandbox *sandbox, const json_t *object)
{
    for (size_t i = 0; i < COUNT(fields); i++)
        field_from_json(&fields[i], object, (char *)sandbox + fields[i].offset);
}

int sandbox_save(struct sandbox *sandbox, bool durable, struct error *err)
{
    /* An id map is a list of [inside, outside, count], as the kernel has it. */
    AUTO_JSON *object =
        json_pack("{sisss[s]s[[iii]]s[[iii]]}", "version", FORMAT_VERSION, "standing",
                  standings[sandbox->standing], "layers", SANDBOX_LAYER, "uid_map", sandbox->uid,
                  sandbox->uid, 1, "gid_map", sandbox->gid, sandbox->gid, 1);

    for (size_t i = 0; i < COUNT(fields); i++)
        json_object_set_new(object, fields[i].name,
                            field_to_json(&fields[i], (char *)sandbox + fields[i].offset));
    if (json_write_file(sandbox->dir, SANDBOX_FILE, object, durable, err) < 0)
        return WRAP(err, "sandbox %s", sandbox->name);
    return 0;
}

static uint32_t mapped_id(const json_t *object, const char *key)
{
    return (uint32_t)json_integer_value(
        json_array_get(json_array_get(json_object_get(object, key), 0), 0));
}

int sandbox_reload(struct sandbox *sandbox, struct error *err)
{
    AUTO_JSON *object = NULL;
    struct stat st;

    sandbox->standing = STANDING_DAMAGED;
    if (fstatat(sandbox->dir, SANDBOX_FILE, &st, 0) == 0 || fstat(sandbox->dir, &st) == 0)
        sandbox->saved = clock_from_timespec(st.st_mtim);
    if (json_read_file(sandbox->dir, SANDBOX_FILE, FORMAT_VERSION, &object, err) < 0) {
        if (err->code == ENOENT)
            error_hint(err, "if its launch was cut short: berm discard %s", sandbox->name);
        return WRAP(err, "sandbox %s", sandbox->name);
    }
    read_fields(sandbox, object);
    sandbox->uid = mapped_id(object, "uid_map");
    sandbox->gid = mapped_id(object, "gid_map");
    for (enum standing i = 0; i < COUNT(standings) && sandbox->workspace; i++)
        if (text_equal(json_string_value(json_object_get(object, "standing")), standings[i]))
            sandbox->standing = i;
    if (sandbox->standing == STANDING_DAMAGED)
        return FAIL(err, "sandbox %s: " SANDBOX_FILE " is damaged", sandbox->name);
    return 0;
}

int sandbox_read_copy(const struct sandbox *sandbox, int dir, const char *path,
                      struct sandbox *copy, struct error *err)
{
    copy->state = sandbox->state;
    copy->name = text_copy(sandbox->name);
    copy->dir = dir_open_beneath(dir, path);
    if (copy->dir < 0)
        return FAIL_ERRNO(err, "cannot open a snapshot of %s", sandbox->name);
    return sandbox_reload(copy, err);
}

int sandbox_check_name(const char *name, struct error *err)
{
    if (text_is_name(name, "-_.", NAME_LEN_MAX))
        return 0;
    error_set(err, 0, "\"%.80s\" cannot be a sandbox's name", name);
    return HINT(
        err,
        "use up to %d letters, digits, \"-\", \"_\" and \".\", starting with a letter or digit",
        NAME_LEN_MAX);
}

char *sandbox_invent_name(unsigned attempt)
{
    static const char *const moods[] = {
        "amber", "bold",  "brave", "brisk", "calm", "clear", "cool",  "crisp",
        "deft",  "eager", "fair",  "fleet", "fond", "glad",  "hardy", "keen",
        "kind",  "lucid", "merry", "mild",  "neat", "plain", "proud", "quick",
        "quiet", "shy",   "sleek", "snug",  "spry", "tidy",  "warm",  "wise"};
    static const char *const animals[] = {
        "badger", "bison", "crane", "deer",  "dove",  "egret", "elk",   "finch",
        "fox",    "gecko", "hare",  "heron", "ibis",  "koala", "lark",  "lemur",
        "lynx",   "mole",  "moose", "newt",  "otter", "owl",   "panda", "quail",
        "raven",  "robin", "seal",  "stoat", "swan",  "tapir", "vole",  "wren"};
    uint16_t dice[3] = {(uint16_t)getpid(), (uint16_t)clock_steady(), (uint16_t)attempt};

    if (getrandom(dice, sizeof(dice), GRND_NONBLOCK) < 0)
        errno = 0;
    const char *mood = moods[dice[0] % COUNT(moods)];
    const char *animal = animals[dice[1] % COUNT(animals)];
    return attempt < 4 ? text_format("%s-%s", mood, animal)
                       : text_format("%s-%s-%u", mood, animal, dice[2]);
}

static int attach(const struct state *state, const char *name, struct sandbox *sandbox)
{
    AUTO_FREE char *relative = path_join(STATE_SANDBOXES, name);

    sandbox_close(sandbox);
    sandbox->state = state;
    sandbox->name = text_copy(name);
    sandbox->path = path_join(state->path, relative);
    sandbox->dir = dir_open_beneath(state->dir, relative);
    return sandbox->dir < 0 ? -1 : 0;
}

int sandbox_create(const struct state *state, const char *name, const char *workspace,
                   struct sandbox *sandbox, struct error *err)
{
    AUTO_FD all = state_subdir(state, STATE_SANDBOXES, err);

    TRY(all);
    for (unsigned attempt = 0;; attempt++) {
        AUTO_FREE char *chosen = name ? text_copy(name) : sandbox_invent_name(attempt);

        if (mkdirat(all, chosen, 0700) == 0 && attach(state, chosen, sandbox) == 0)
            break;
        if (errno != EEXIST || name)
            return FAIL_ERRNO(err, "cannot make the sandbox %s in %s", chosen, state->path);
    }
    sandbox->workspace = text_copy(workspace);
    sandbox->named = name;
    sandbox->created = clock_wall();
    sandbox->uid = geteuid();
    sandbox->gid = getegid();
    return 0;
}

int sandbox_open(const struct state *state, const char *name, struct sandbox *sandbox,
                 struct error *err)
{
    struct error ignored;

    TRY(sandbox_check_name(name, err));
    if (attach(state, name, sandbox) < 0)
        return FAIL_ERRNO(err, "cannot open the sandbox %s", name);
    sandbox_reload(sandbox, &ignored);
    return 0;
}

void sandbox_close(struct sandbox *sandbox)
{
    fd_close(&sandbox->dir);
    fd_close(&sandbox->lock);
    free(sandbox->name);
    free(sandbox->path);
    read_fields(sandbox, NULL);
    *sandbox = (struct sandbox)SANDBOX_INIT;
}

static int newest_first(const void *first, const void *second)
{
    const struct sandbox *a = first;
    const struct sandbox *b = second;

    return (a->started < b->started) - (a->started > b->started);
}

int sandboxes_list(const struct state *state, const char *workspace, struct sandboxes *list,
                   struct error *err)
{
    AUTO_FD all = state_subdir(state, STATE_SANDBOXES, err);
    AUTO_STRV names = {0};

    TRY(all);
    if (dir_list(all, SIZE_MAX, &names) < 0)
        return FAIL_ERRNO(err, "cannot list the sandboxes");
    STRV_EACH (name, &names) {
        AUTO_SANDBOX sandbox = SANDBOX_INIT;
        struct error ignored;

        if (sandbox_open(state, name, &sandbox, &ignored) < 0 ||
            (workspace && !text_equal(workspace, sandbox.workspace)))
            continue;
        /* One that is being made, or being removed, is not damaged. */
        if (!file_exists(sandbox.dir, SANDBOX_FILE) &&
            clock_wall() - sandbox.saved < 60 * NS_PER_SECOND)
            continue;
        fd_close(&sandbox.dir);
        *APPEND(list) = sandbox;
        sandbox = (struct sandbox)SANDBOX_INIT;
    }
    memory_sort(list->items, list->count, sizeof(struct sandbox), newest_first);
    return 0;
}

void sandboxes_free(struct sandboxes *list)
{
    FOR_EACH (sandbox, list)
        sandbox_close(sandbox);
    free(TAKE(list->items));
    list->count = 0;
}

static struct flock lock_range(enum sandbox_lock lock, short type)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = lock, .l_len = 1};
}

int sandbox_lock(struct sandbox *sandbox, enum sandbox_lock lock, bool wait)
{
    struct flock range = lock_range(lock, F_WRLCK);

    if (sandbox->lock < 0)
        sandbox->lock = file_open_beneath(sandbox->dir, "lock", O_RDWR | O_CREAT, 0600);
    return sandbox->lock < 0 ? -1 : fcntl(sandbox->lock, wait ? F_OFD_SETLKW : F_OFD_SETLK, &range);
}

void sandbox_unlock(struct sandbox *sandbox, enum sandbox_lock lock)
{
    struct flock range = lock_range(lock, F_UNLCK);

    fcntl(sandbox->lock, F_OFD_SETLK, &range);
}

static bool is_locked(const struct sandbox *sandbox, enum sandbox_lock lock)
{
    AUTO_FREE char *path = path_join(sandbox->path, "lock");
    AUTO_FD file = doubt_note(open(path, O_RDONLY | O_CLOEXEC), path);
    struct flock range = lock_range(lock, F_RDLCK);

    return file >= 0 && doubt_note(fcntl(file, F_OFD_GETLK, &range), path) == 0 &&
           range.l_type != F_UNLCK;
}

bool sandbox_is_running(const struct sandbox *sandbox)
{
    return is_locked(sandbox, LOCK_RUNNING);
}

bool sandbox_is_pending(const struct sandbox *sandbox)
{
    return sandbox->standing <= STANDING_PENDING || sandbox_is_running(sandbox);
}

const char *sandbox_state_name(const struct sandbox *sandbox)
{
    if (sandbox_is_running(sandbox))
        return is_locked(sandbox, LOCK_PAUSED) ? "paused" : "running";
    return sandbox->lasting ? "stopped" : standings[GREATER(sandbox->standing, STANDING_PENDING)];
}

int sandbox_retire(struct sandbox *sandbox, struct error *err)
{
    AUTO_FD trash = state_subdir(sandbox->state, STATE_TRASH, err);
    AUTO_FREE char *path = text_format("%s/" STATE_TRASH "/%s.%llx", sandbox->state->path,
                                       sandbox->name, (unsigned long long)clock_wall());

    TRY(trash);
    if (renameat(AT_FDCWD, sandbox->path, trash, path_name(path)) == 0) {
        text_replace(&sandbox->path, path);
        return 0;
    }
    /* On a full disk even the trash may have no room. */
    return sandbox_erase(sandbox, SIZE_MAX) < 0 ? FAIL_ERRNO(err, "cannot remove %s", sandbox->name)
                                                : 0;
}

int sandbox_erase(const struct sandbox *sandbox, size_t budget)
{
    AUTO_FD parent =
        dir_open_parent(sandbox->state->dir, path_below(sandbox->path, sandbox->state->path));

    TRY(parent);
    return budget == SIZE_MAX ? state_remove(sandbox->state, parent, path_name(sandbox->path))
                              : dir_remove_some(parent, path_name(sandbox->path), budget);
}
