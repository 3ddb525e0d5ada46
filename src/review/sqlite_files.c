#include "review/sqlite_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/control.h"
#include "workspace/journal.h"
#include "workspace/sqlite_files.h"

/* In the sandbox's directory. Below it are a tree for each side, and one file that is under way. */
#define SETTLED "settled"
#define WORK SETTLED "/work"
#define WORK_FILE "file"

#define IN_USE "the host has it open, or has a log beside it"
#define WAL_HEADER_SIZE 32

static const struct stack *layers_of(const struct review *review, enum side side)
{
    if (review->between.after.count == 0)
        return side == SIDE_AFTER ? &review->branch.layers : NULL;
    return side == SIDE_AFTER ? &review->between.after : &review->between.before;
}

/* The top of the layer that has a file at `path`, or -1. */
static int find_file(const struct stack *layers, const char *path, struct entry *entry)
{
    AUTO_FREE char *parent_path = path_parent(path);
    AUTO_STACK parent = {0};
    struct stat st;

    if (!layers || (*parent_path && stack_enter(layers, parent_path, &parent) < 0))
        return -1;
    const struct stack_dir *found =
        stack_find(*parent_path ? &parent : layers, path_name(path), &st);
    if (!found || !S_ISREG(st.st_mode))
        return -1;
    *entry = entry_from_stat(&st);
    return found->layer;
}

static bool has_log(const struct stack *layers, const char *path)
{
    for (const char *const *suffix = SQLITE_LOGS; *suffix; suffix++) {
        AUTO_FREE char *log = text_format("%s%s", path, *suffix);
        struct entry entry;

        if (find_file(layers, log, &entry) >= 0 && entry.size > 0)
            return true;
    }
    return false;
}

static int copy_with_logs(const struct stack *layers, const char *path, int work)
{
    for (const char *const *suffix = WORDS("", "-wal", "-journal"); *suffix; suffix++) {
        AUTO_FREE char *from = text_format("%s%s", path, *suffix);
        AUTO_FREE char *to = text_format(WORK_FILE "%s", *suffix);
        struct entry entry;
        int layer = find_file(layers, from, &entry);

        if (layer < 0 && **suffix)
            continue;
        AUTO_FD file = file_open_regular(layer, from);
        AUTO_FD copy = file_open_beneath(work, to, O_WRONLY | O_CREAT | O_EXCL, 0600);
        if (layer < 0 || file < 0 || copy < 0 || file_copy_range(file, 0, copy, 0, entry.size) < 0)
            return -1;
    }
    return 0;
}

/* A frozen sandbox's files are as a crash would leave them, which SQLite recovers from. */
static int copy_aside(const struct review *review, const struct stack *layers, const char *path,
                      struct error *err)
{
    const struct sandbox *sandbox = review->sandbox;
    AUTO_FD work = dir_remove(sandbox->dir, WORK) < 0 ? -1 : dir_make(sandbox->dir, WORK, 0700);
    AUTO_FD frozen = review->running ? control_connect(sandbox, err) : -1;

    if (frozen >= 0 && control_ask(frozen, MSG_FREEZE, MSG_DONE, NULL, err) < 0 &&
        !control_has_ended(sandbox))
        return WRAP(err, "cannot freeze %s", sandbox->name);
    if (work < 0 || copy_with_logs(layers, path, work) < 0)
        return FAIL_ERRNO(err, "cannot copy %s", path);
    return 0;
}

static int take_in_logs(struct review *review, const char *path, struct error *err)
{
    AUTO_FREE char *work = path_join(review->sandbox->path, WORK);
    AUTO_FREE char *wal = path_join(work, WORK_FILE "-wal");
    AUTO_FREE char *journal = path_join(work, WORK_FILE "-journal");
    AUTO_FREE char *helper = NULL;

    if (!file_exists(AT_FDCWD, wal) && !file_exists(AT_FDCWD, journal))
        return 0;
    TRY(process_find_helper("berm-database", &helper, err));
    int status = process_capture(
        (struct program){WORDS(helper, "db-settle", work, WORK_FILE), process_bare_env()}, NULL,
        NULL, err);
    if (status > 0)
        strv_printf(&review->changes.skipped, "%.200s counts without its log: %s", path, err->text);
    return LESSER(status, 0);
}

static int settle(struct review *review, struct change *change, enum side side, struct error *err)
{
    int sandbox = review->sandbox->dir;
    int *tree = &review->settled[side];
    struct entry *entry = change_entry(change, side);
    AUTO_FREE char *parent_path = path_parent(change->path);
    uint32_t mode = entry->mode;

    TRY(copy_aside(review, layers_of(review, side), change->path, err));
    TRY(take_in_logs(review, change->path, err));
    if (*tree < 0)
        *tree = dir_make(sandbox, side == SIDE_AFTER ? SETTLED "/after" : SETTLED "/before", 0700);
    AUTO_FD parent = *parent_path ? dir_make(*tree, parent_path, 0700) : fd_copy(*tree);
    if (parent < 0 || renameat(sandbox, WORK "/" WORK_FILE, parent, path_name(change->path)) < 0 ||
        entry_read(parent, path_name(change->path), entry) < 0 ||
        content_hash_at(*tree, change->path, entry) < 0)
        return FAIL_ERRNO(err, "cannot copy %s", change->path);
    entry->mode = mode;
    *(side == SIDE_AFTER ? &change->layer : &change->earlier_layer) = *tree;
    return 0;
}

static bool is_database(const struct branch *branch, struct change *change, enum side side)
{
    AUTO_CONTENT content = CONTENT_INIT;

    return sqlite_file_is_possible(change_entry(change, side)) &&
           change_open(branch, change, side, &content) == 0 && sqlite_file_has_header(&content);
}

static int examine(struct review *review, struct change *change, struct error *err)
{
    const struct branch *branch = &review->branch;
    struct entry in_layers;

    if (change->hidden || change->in_git_dir || !is_database(branch, change, SIDE_AFTER))
        return 0;
    change->database = (change->host.type == ENTRY_FILE || change->earlier_layer) &&
                       is_database(branch, change, SIDE_BEFORE);
    change->new_database = change->before.entry.type == ENTRY_ABSENT && !change->ignored_len;
    if (change->database && has_log(layers_of(review, SIDE_BEFORE), change->path))
        TRY(settle(review, change, SIDE_BEFORE, err));
    if (has_log(layers_of(review, SIDE_AFTER), change->path) ||
        (change->changed && (change->database || change->new_database) &&
         find_file(layers_of(review, SIDE_AFTER), change->path, &in_layers) >= 0))
        TRY(settle(review, change, SIDE_AFTER, err));
    int same = change_same(branch, change, SIDE_BEFORE, SIDE_AFTER);
    if (same < 0)
        return FAIL_ERRNO(err, "cannot compare %s", change->path);
    change->changed = !same;
    return 0;
}

/* The database that a changed file belongs to, or NULL. */
static char *find_owner(const struct review *review, const struct change *change)
{
    AUTO_FREE char *path = sqlite_file_beside(change->path);
    struct entry entry;

    if (!path || change->after.type == ENTRY_DIR || change->before.entry.type == ENTRY_DIR)
        return NULL;
    int layer = find_file(layers_of(review, SIDE_AFTER), path, &entry);
    return sqlite_file_is_at(layer, path) || sqlite_file_is_at(review->branch.host, path)
               ? TAKE(path)
               : NULL;
}

/* From one snapshot to another, the log may be all that differs. */
static void stand_in_for_owner(const struct review *review, struct change *change, char **owner)
{
    struct change found = {.ignored_len = change->ignored_len ? strlen(*owner) : 0};

    found.layer = find_file(layers_of(review, SIDE_AFTER), *owner, &found.after);
    found.earlier_layer = find_file(layers_of(review, SIDE_BEFORE), *owner, &found.before.entry);
    if (found.layer < 0 || found.earlier_layer < 0)
        return;
    found.path = TAKE(*owner);
    *change = found;
}

static int drop_side_files(struct review *review, struct error *err)
{
    struct changes *changes = &review->changes;
    AUTO_STRV known = {0};
    bool added = false;
    size_t count = 0;

    FOR_EACH (change, changes) {
        AUTO_FREE char *owner = find_owner(review, change);

        if (owner) {
            free(TAKE(change->path));
            buf_free(&change->kept);
        }
        /* They are sorted, so a database comes before the files beside it. */
        if (owner && !strv_has(&known, owner))
            stand_in_for_owner(review, change, &owner);
        added |= change->path && !owner && !change->changed && change->earlier_layer;
        if (change->path && sqlite_file_is_possible(&change->after))
            strv_add(&known, change->path);
        if (change->path)
            changes->items[count++] = *change;
    }
    changes->count = count;
    return added ? changes_finish(&review->branch, changes, err) : 0;
}

int sqlite_files_examine(struct review *review, struct error *err)
{
    sqlite_files_close(review);
    TRY(drop_side_files(review, err));
    FOR_EACH (change, &review->changes)
        TRY(examine(review, change, err));
    return 0;
}

void sqlite_files_close(struct review *review)
{
    fd_close(&review->settled[SIDE_BEFORE]);
    fd_close(&review->settled[SIDE_AFTER]);
    if (review->sandbox && review->sandbox->lock >= 0)
        dir_remove(review->sandbox->dir, SETTLED);
}

void sqlite_files_check_step(const struct review *review, const struct change *change,
                             struct transition *files)
{
    int host = review->branch.host;

    if ((sqlite_file_is_possible(&change->host) || sqlite_file_is_possible(&change->after)) &&
        (sqlite_file_is_at(host, change->path) || sqlite_file_is_at(change->layer, change->path)) &&
        sqlite_file_has_log(host, change->path))
        transition_conflict(files, change->path, IN_USE);
}

void sqlite_files_list_losses(const struct review *review, struct strv *lines)
{
    FOR_EACH (change, &review->changes)
        if (change->selected && !change->partner && !change->database &&
            is_database(&review->branch, change, SIDE_BEFORE) &&
            !is_database(&review->branch, change, SIDE_AFTER))
            strv_printf(lines, "%s: the database is %s", change->path,
                        change->after.type == ENTRY_ABSENT ? "deleted" : "overwritten");
}

void sqlite_files_check_undo(int host, struct transition *back)
{
    FOR_EACH (step, back)
        if ((sqlite_file_is_possible(&step->from) || sqlite_file_is_possible(&step->to)) &&
            sqlite_file_has_log(host, step->path))
            transition_conflict(back, step->path, IN_USE);
}

static bool read_wal_header(int root, const char *path, char header[WAL_HEADER_SIZE])
{
    AUTO_FD file = file_open_regular(root, path);

    return file >= 0 && read(file, header, WAL_HEADER_SIZE) == WAL_HEADER_SIZE;
}

/*
 * Opening the log copies it up, with the random salt in its header, and closing it leaves a
 * whiteout. Only the lowest layer that has either tells, since those above it cover that one.
 */
bool sqlite_files_took_hosts_log(const struct review *review, const char *path)
{
    const struct stack *layers = &review->branch.layers;
    AUTO_FREE char *wal = text_format("%s-wal", path);
    char own[WAL_HEADER_SIZE];
    char hosts[WAL_HEADER_SIZE];
    struct stat st;

    if (review->sandbox->copy || review->between.after.count > 0)
        return false;
    for (size_t i = layers->count; i-- > 0;) {
        AUTO_FD parent = dir_open_parent(layers->items[i].dir, wal);

        if (parent < 0 || file_stat(parent, path_name(wal), &st, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        return stack_is_whiteout(&st) || (read_wal_header(parent, path_name(wal), own) &&
                                          read_wal_header(review->branch.host, wal, hosts) &&
                                          memcmp(own, hosts, sizeof(own)) == 0);
    }
    return false;
}

int sqlite_files_hold_bases(const struct review *review, int journal, struct error *err)
{
    int base = review->branch.base.capture.dir;

    FOR_EACH (change, &review->changes)
        if (change->selected && change->database)
            return linkat(base, BASE_PINS ".data", journal, UNDO_BASE ".data", 0) < 0
                       ? FAIL_ERRNO(err, "cannot keep the base of %s", change->path)
                       : 0;
    return 0;
}

struct carried {
    struct carried_base {
        const char *path;
        struct entry entry;
        struct content content;
    } * items;
    size_t count;
};

static void carried_free(struct carried *carried)
{
    FOR_EACH (base, carried)
        content_close(&base->content);
    free(carried->items);
}

int sqlite_files_reset_base(struct review *review, struct table_draft *pins, struct error *err)
{
    struct base *base = &review->branch.base;
    AUTO(carried_free) struct carried carried = {0};

    FOR_EACH (change, &review->changes) {
        if (!change->database)
            continue;
        const struct entry *pinned = table_find(&base->pins, change->path);
        struct carried_base *kept = APPEND(&carried);
        *kept = (struct carried_base){change->path, pinned ? *pinned : change->before.entry,
                                      CONTENT_INIT};
        if (change_open(&review->branch, change, SIDE_BEFORE, &kept->content) < 0)
            return FAIL_ERRNO(err, "cannot keep the base of %s", change->path);
    }
    base_reset(base);
    AUTO_FD data = table_open_data(base->capture.dir, BASE_PINS);
    FOR_EACH (kept, &carried) {
        uint16_t branched = kept->entry.flags & ENTRY_BRANCHED;

        if (content_store(&kept->content, data, &kept->entry) < 0)
            return FAIL_ERRNO(err, "cannot keep the base of %s", kept->path);
        kept->entry.flags |= branched;
        table_draft_add(pins, kept->path, &kept->entry);
    }
    return base_pin(base, pins, true, err);
}
