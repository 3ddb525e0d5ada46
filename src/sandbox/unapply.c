/* Covers, in a snapshot, the paths that its sandbox has applied since. The journals have them. */
#include <stdlib.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "sandbox/snapshots.h"
#include "workspace/capture.h"
#include "workspace/journal.h"
#include "workspace/sqlite_files.h"
#include "workspace/table.h"

struct coverer {
    struct sandbox then;
    struct table pins; /* the sandbox's, as they are now */
    struct stack view; /* the cover, and below it the snapshot */
    int host;
};

static void coverer_free(struct coverer *coverer)
{
    sandbox_close(&coverer->then);
    table_close(&coverer->pins);
    stack_close(&coverer->view);
    fd_close(&coverer->host);
}

static int cover(const struct coverer *coverer, const char *path, struct entry old, int backup)
{
    AUTO_FREE char *parent_path = path_parent(path);
    AUTO_FD parent = layers_raise_dir(&coverer->view, coverer->host, parent_path, 0);
    AUTO_CONTENT content = CONTENT_INIT;
    const char *name = path_name(path);

    TRY(parent);
    if (old.type == ENTRY_DIR)
        return mkdirat(parent, name, 0700) < 0 ? -1 : fchmodat(parent, name, old.mode, 0);
    if (!entry_has_content(&old))
        return overlay_make_whiteout(parent, name);
    TRY(content_open_stored(backup, &old, &content));
    return content_create(&content, parent, name, &old, false);
}

/*
 * What was applied becomes the base, so that the next apply takes it back. Not after a sync: it may
 * then hold the host's own edits, and those are never taken back.
 */
static int cover_apply(const struct coverer *coverer, const struct journal *journal, bool synced,
                       struct table_draft *pins, struct error *err)
{
    AUTO_TABLE before = TABLE_INIT;

    TRY(table_open(journal->dir, JOURNAL_BEFORE, &before, err));
    for (size_t i = 0; i < before.count; i++) {
        const char *path = table_path(&before, i);
        const struct entry *applied = synced ? NULL : table_find(&coverer->pins, path);
        struct entry old = before.records[i].entry;
        bool shows_through = !coverer->then.copy && !stack_decides(&coverer->view, path);

        if (shows_through && cover(coverer, path, old, before.data) < 0)
            return FAIL_ERRNO(err, "cannot bring back %s", path);
        old.flags &= ENTRY_HASHED;
        if (applied || shows_through)
            table_draft_add(pins, path, applied ? applied : &old);
    }
    return 0;
}

/* A database that was merged by row is in no backup, and the snapshot has its own copy. */
static int cover_databases(const struct coverer *coverer, const struct journal *journal,
                           struct table_draft *pins, struct error *err)
{
    AUTO_TABLE applied = TABLE_INIT;

    TRY(table_open(journal->dir, UNDO_BASE, &applied, err));
    for (size_t i = 0; i < applied.count; i++) {
        const char *path = table_path(&applied, i);
        const struct entry *pin = table_find(&coverer->pins, path);

        if (pin && sqlite_file_is_stored(coverer->pins.data, pin) &&
            stack_has(&coverer->view, path))
            table_draft_add(pins, path, pin);
    }
    return 0;
}

static int begin(struct coverer *coverer, const struct sandbox *sandbox,
                 const struct layers *layers, char **layer, struct error *err)
{
    AUTO_FREE char *snapshot = text_copy(*layer);
    AUTO_FD base = dir_open_beneath(sandbox->dir, SANDBOX_BASE);
    AUTO_STRV paths = {0};

    TRY(sandbox_read_copy(sandbox, layers->dir, snapshot, &coverer->then, err));
    TRY(table_open(base, BASE_PINS, &coverer->pins, err));
    AUTO_FD dir = layers_make(layers, snapshot, layer, err);
    TRY(dir);
    TRY(snapshot_begin_own_layer(coverer->then.dir, dir, err));
    strv_printf(&paths, "%s/" STATE_LAYERS "/%s/" LAYER_WORKSPACE, layers->state->path, *layer);
    TRY(layers_paths(layers->state, snapshot, LAYER_WORKSPACE, &paths, err));
    coverer->host = dir_open(sandbox->workspace);
    return stack_open(&paths, &coverer->view) < 0 ? FAIL_ERRNO(err, "cannot open the snapshot") : 0;
}

int snapshot_unapply(const struct sandbox *sandbox, const struct layers *layers, char **layer,
                     struct table_draft *pins, struct error *err)
{
    AUTO(coverer_free) struct coverer coverer = {SANDBOX_INIT, TABLE_INIT, .host = -1};
    AUTO_FD applies = dir_open_beneath(sandbox->state->dir, STATE_APPLIES);
    AUTO_JOURNAL journal = JOURNAL_INIT;
    AUTO_STRV names = {0};
    int64_t taken = layers_time(*layer);
    bool any_synced = false;
    struct error ignored;

    /* The names are times of equal length. The first apply of a path has what the snapshot saw. */
    dir_list(applies, SIZE_MAX, &names);
    strv_sort(&names);
    STRV_EACH (name, &names) {
        if (strtoll(name, NULL, 16) < taken ||
            journal_load(applies, name, &journal, &ignored) < 0 ||
            journal.sandbox_created != sandbox->created ||
            !text_equal(journal.sandbox, sandbox->name))
            continue;
        if (coverer.view.count == 0)
            TRY(begin(&coverer, sandbox, layers, layer, err));
        bool synced =
            journal.sandbox_epoch != coverer.then.epoch || sandbox->epoch != coverer.then.epoch;
        if (synced && !any_synced)
            say("%1$s has been synced since it was applied, so what it applied counts as the "
                "host's; `berm undo %1$s` takes that back",
                sandbox->name);
        any_synced |= synced;
        TRY(cover_apply(&coverer, &journal, synced, pins, err));
        if (!synced)
            TRY(cover_databases(&coverer, &journal, pins, err));
    }
    return coverer.view.count > 0 ? layers_flush(layers, *layer, err) : 0;
}
