#include "sandbox/upkeep.h"

#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/dir.h"
#include "base/doubt.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "base/units.h"
#include "machine/machine.h"
#include "sandbox/record.h"
#include "workspace/capture.h"
#include "workspace/journal.h"

#define SANDBOX_KEPT (7 * NS_PER_DAY)
#define BACKUP_KEPT (30 * NS_PER_DAY)
#define FLUSH_SINGLY_MAX 200

char *upkeep_boot_id(void)
{
    AUTO_BUF id = {0};

    if (file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", 64, &id) < 0)
        return NULL;
    return text_copy(text_trim(id.data));
}

struct flush {
    int64_t since;
    size_t count;
};

static enum walk_step flush_one(const struct walk_entry *entry, void *context)
{
    struct flush *flush = context;

    if (text_equal(entry->path, SANDBOX_BASE "/" BASE_HELD) || text_equal(entry->path, BASE_HELD))
        return WALK_SKIP;
    /* A second early, since the times of files come from a coarser clock. */
    if ((!S_ISREG(entry->st.st_mode) && !S_ISDIR(entry->st.st_mode)) ||
        clock_from_timespec(entry->st.st_ctim) < flush->since - NS_PER_SECOND)
        return WALK_ON;
    AUTO_FD fd = S_ISDIR(entry->st.st_mode) ? dir_open_beneath(entry->dir, entry->name)
                                            : file_open_regular(entry->dir, entry->name);
    return fd < 0 || ++flush->count > FLUSH_SINGLY_MAX || fsync(fd) < 0 ? WALK_FAIL : WALK_ON;
}

static enum walk_step flush_entry(const struct walk_entry *entry, void *context)
{
    if (entry->depth == 0 && S_ISDIR(entry->st.st_mode) &&
        !text_equal(entry->name, SANDBOX_LAYER) && !text_equal(entry->name, SANDBOX_BASE))
        return WALK_SKIP;
    return flush_one(entry, context);
}

int upkeep_flush(const struct sandbox *sandbox, int64_t since)
{
    AUTO_FD dir = dir_open_beneath(sandbox->dir, "");
    struct flush flush = {.since = since};

    return dir_walk(dir, flush_entry, &flush) == 0 ? fsync(dir) : syncfs(dir);
}

int upkeep_flush_tree(int dir)
{
    return dir_walk(dir, flush_one, &(struct flush){0}) == 0 ? fsync(dir) : syncfs(dir);
}

int upkeep_flush_base(const struct sandbox *sandbox)
{
    AUTO_FD record = file_open_regular(sandbox->dir, SANDBOX_FILE);
    AUTO_FD base = dir_open_beneath(sandbox->dir, SANDBOX_BASE);
    struct flush flush = {0};

    TRY(fsync(record));
    TRY(dir_walk(base, flush_one, &flush));
    TRY(fsync(base));
    return fsync(sandbox->dir);
}

int upkeep_note_synced(const struct sandbox *sandbox, bool durable)
{
    AUTO_FREE char *run = text_format("%lld", (long long)sandbox->started);

    return file_replace(sandbox->dir, "synced", run, strlen(run), durable);
}

void upkeep_flush_finally(const struct sandbox *sandbox)
{
    if (upkeep_flush(sandbox, 0) == 0)
        upkeep_note_synced(sandbox, true);
}

bool upkeep_may_have_lost_data(const struct sandbox *sandbox)
{
    AUTO_FREE char *boot = upkeep_boot_id();
    AUTO_FREE char *path = text_format("%s/synced", sandbox->path);
    AUTO_BUF run = {0};

    if (sandbox->standing == STANDING_DAMAGED) {
        AUTO_FREE char *record = text_format("%s/" SANDBOX_FILE, sandbox->path);

        /* A power cut leaves a new file empty. */
        return file_read(AT_FDCWD, record, 0, &run) == 0 || errno == ENOENT;
    }
    if (text_equal(boot, sandbox->boot))
        return false;
    file_read(AT_FDCWD, path, 64, &run);
    return strtoll(buf_text(&run), NULL, 10) != sandbox->started;
}

void upkeep_warn_of_loss(const struct sandbox *sandbox)
{
    if (upkeep_may_have_lost_data(sandbox))
        say("the machine went down before %s was synced to disk; its files may be cut short or missing",
            sandbox->name);
}

static bool is_older(int dir, const char *name, int64_t age)
{
    struct stat st;

    return fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
           clock_wall() - clock_from_timespec(st.st_mtim) >= age;
}

/* Returns how many entries of the directory `subdir` start with `prefix` and were that old. */
static size_t remove_older(const struct state *state, const char *subdir, const char *prefix,
                           int64_t age, bool dry_run)
{
    AUTO_FD dir = dir_open_beneath(state->dir, subdir);
    AUTO_STRV names = {0};
    size_t count = 0;

    dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (name, &names)
        count += text_starts(name, prefix) && is_older(dir, name, age) &&
                 (dry_run || state_remove(state, dir, name) == 0);
    return count;
}

void upkeep_remove_caches(const struct state *state, const char *prefix, int64_t age)
{
    remove_older(state, STATE_SURVEYS, prefix, age, false);
}

/* A rewind takes from these what the sandbox has applied since the snapshot. */
static bool serves_snapshots(const struct state *state, int applies, const char *name)
{
    AUTO_JOURNAL journal = JOURNAL_INIT;
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    struct error ignored;

    return journal_load(applies, name, &journal, &ignored) == 0 &&
           sandbox_open(state, journal.sandbox, &sandbox, &ignored) == 0 &&
           sandbox.created == journal.sandbox_created && sandbox_has_snapshots(&sandbox);
}

static size_t remove_backups(const struct state *state, bool dry_run)
{
    AUTO_FD dir = dir_open_beneath(state->dir, STATE_APPLIES);
    AUTO_STRV names = {0};
    size_t count = 0;

    dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (name, &names)
        count += is_older(dir, name, BACKUP_KEPT) && !serves_snapshots(state, dir, name) &&
                 (dry_run || dir_remove(dir, name) == 0);
    return count;
}

/* An image that is being pulled waits there, and is locked for as long as that takes. */
static void empty_trash(const struct state *state, bool dry_run)
{
    AUTO_FD dir = dir_open_beneath(state->dir, STATE_TRASH);
    AUTO_STRV names = {0};

    dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FD item = dir_open_beneath(dir, name);

        if (!dry_run && (item < 0 || flock(item, LOCK_EX | LOCK_NB) == 0))
            state_remove(state, dir, name);
    }
}

/* Its launch was killed before it had a record, and so before any command ran. */
static bool is_stillborn(const struct sandbox *sandbox)
{
    AUTO_FREE char *record = text_format("%s/" SANDBOX_FILE, sandbox->path);
    AUTO_FREE char *layer = text_format("%s/" SANDBOX_WORKSPACE_LAYER, sandbox->path);

    return !file_exists(AT_FDCWD, record) && !sandbox_is_running(sandbox) &&
           !sandbox_has_snapshots(sandbox) &&
           dir_is_empty(sandbox->state->dir, path_below(layer, sandbox->state->path)) &&
           !doubt_exists();
}

static bool is_due(const struct sandbox *sandbox, const struct collection *collection)
{
    /* A damaged one may hold work, or be of a later format, so only `discard` removes it. */
    if (sandbox->standing == STANDING_DAMAGED)
        return is_stillborn(sandbox);
    return !sandbox_is_pending(sandbox) && !sandbox_is_kept(sandbox) &&
           (collection->everything || clock_wall() - sandbox->saved >= SANDBOX_KEPT);
}

int upkeep_collect(const struct state *state, struct collection *collection, struct error *err)
{
    AUTO_SANDBOXES all = {0};

    TRY(sandboxes_list(state, NULL, &all, err));
    FOR_EACH (listed, &all) {
        AUTO_SANDBOX sandbox = SANDBOX_INIT;

        if (!is_due(listed, collection) || sandbox_open(state, listed->name, &sandbox, err) < 0 ||
            sandbox_lock(&sandbox, LOCK_REVIEW, false) < 0)
            continue;
        sandbox_reload(&sandbox, err);
        if (!is_due(&sandbox, collection))
            continue;
        if (!collection->dry_run)
            TRY(sandbox_retire(&sandbox, err));
        strv_add(&collection->sandboxes, sandbox.name);
    }
    /* The journal of an apply that has not finished is needed, however old it is. */
    if (!file_exists(state->dir, STATE_UNFINISHED) && !doubt_exists())
        collection->backups = remove_backups(state, collection->dry_run);
    remove_older(state, STATE_SURVEYS, "", collection->everything ? INT64_MIN : BACKUP_KEPT,
                 collection->dry_run);
    collection->logs = record_collect(state, collection->dry_run);
    if (!collection->dry_run)
        machine_collect(state->path, collection->everything);
    empty_trash(state, collection->dry_run);
    return layers_collect(state, false, collection->dry_run, &collection->layers, err);
}

void upkeep_collect_when_due(const struct state *state)
{
    struct collection collection = {0};
    struct error ignored;

    /* The version file is as old as the last collection. */
    if (is_older(state->dir, "version", NS_PER_DAY) &&
        utimensat(state->dir, "version", NULL, 0) == 0)
        upkeep_collect(state, &collection, &ignored);
    strv_free(&collection.sandboxes);
}
