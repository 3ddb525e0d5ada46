/* Starts anew from a snapshot: in the same sandbox, which is a rewind, or in another. */
#include <stdio.h>
#include <stdlib.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "sandbox/databases.h"
#include "sandbox/memory.h"
#include "sandbox/project.h"
#include "sandbox/snapshots.h"
#include "sandbox/upkeep.h"
#include "workspace/base.h"
#include "workspace/delta.h"

/* In an own layer that a rewind has put in place: the base and the record that go with it. */
#define RESTORE "restore"

static void take_base_fields(struct sandbox *sandbox, struct sandbox *from)
{
    sandbox->since = from->since;
    sandbox->epoch = from->epoch;
    text_replace(&sandbox->head, from->head);
    text_replace(&sandbox->branch, from->branch);
    strv_free(&sandbox->nested);
    strv_merge(&sandbox->nested, &from->nested);
    strv_merge(&sandbox->marked, &from->marked);
    sandbox->standing = STANDING_UNSETTLED;
}

/* Any of this may have been done before. */
static int finish_rewind(struct sandbox *sandbox, struct error *err)
{
    AUTO_SANDBOX then = SANDBOX_INIT;

    if (!file_exists(sandbox->dir, SANDBOX_LAYER "/" RESTORE "/" SANDBOX_FILE))
        return 0;
    TRY(sandbox_read_copy(sandbox, sandbox->dir, SANDBOX_LAYER "/" RESTORE, &then, err));
    take_base_fields(sandbox, &then);
    TRY(sandbox_save(sandbox, true, err));
    if (file_exists(then.dir, SANDBOX_BASE)) {
        renameat(sandbox->dir, SANDBOX_BASE "/" BASE_HELD, then.dir, SANDBOX_BASE "/" BASE_HELD);
        if (dir_remove(sandbox->dir, SANDBOX_BASE) < 0 ||
            renameat(then.dir, SANDBOX_BASE, sandbox->dir, SANDBOX_BASE) < 0)
            return FAIL_ERRNO(err, "cannot put back the base of %s", sandbox->name);
    }
    AUTO_FD own = dir_open_beneath(sandbox->dir, SANDBOX_LAYER);
    return dir_remove(own, RESTORE) < 0 ? FAIL_ERRNO(err, "cannot finish the rewind") : 0;
}

int snapshots_lock(struct sandbox *sandbox, struct error *err)
{
    if (sandbox_lock(sandbox, LOCK_REVIEW, true) < 0)
        return FAIL_ERRNO(err, "cannot lock %s", sandbox->name);
    if (sandbox_reload(sandbox, err) < 0 || !file_exists(AT_FDCWD, sandbox->path))
        return !file_exists(AT_FDCWD, sandbox->path) || err->code == ENOENT
                   ? FAIL(err, "%s is gone, or damaged", sandbox->name)
                   : HINT(err, "its files are in %s/" SANDBOX_LAYER, sandbox->path);
    return finish_rewind(sandbox, err);
}

static int copy_back(const struct sandbox *sandbox, const char *layer, int own, struct error *err)
{
    for (const char *const *part = LAYER_PARTS; *part; part++) {
        AUTO_STACK stack = {.opaque = sandbox_is_whole_copy(sandbox, *part)};

        TRY(layers_stack(sandbox->state, layer, *part, &stack, err));
        TRY(delta_make(&(struct delta){0}, &stack, own, *part, err));
    }
    return 0;
}

/* Fills the empty `own` layer, and puts the base that goes with it into `beside`. */
static int lay_out(const struct sandbox *sandbox, const struct layers *layers, const char *snapshot,
                   int own, int beside, struct error *err)
{
    AUTO_FREE char *layer = text_copy(snapshot);
    AUTO_FD from = dir_open_beneath(layers->dir, snapshot);
    AUTO(base_close) struct base base = BASE_INIT;
    AUTO_DRAFT pins = {0};

    TRY(snapshot_unapply(sandbox, layers, &layer, &pins, err));
    TRY(snapshot_begin_own_layer(from, own, err));
    TRY(sandbox->copy ? copy_back(sandbox, layer, own, err)
                      : layers_set_reference(own, LAYER_PARENT, layer, false, err));
    TRY(snapshot_share_base(from, beside, err));
    TRY(offshoots_copy(from, own, err));
    if (!sandbox->files_only)
        TRY(memory_share(from, own, err));
    if (pins.count == 0)
        return 0;
    AUTO_FD dir = base.capture.dir = dir_open_beneath(beside, SANDBOX_BASE);
    TRY(table_open(dir, BASE_PINS, &base.pins, err));
    return base_pin(&base, &pins, false, err);
}

static int rewind_to(struct sandbox *sandbox, const char *snapshot, struct error *err)
{
    AUTO_LAYERS layers = LAYERS_INIT;
    AUTO_FREE char *id = NULL;
    AUTO_FREE char *record = path_join(snapshot, SANDBOX_FILE);

    TRY(layers_open(sandbox->state, &layers, err));
    AUTO_FD own = layers_make(&layers, NULL, &id, err);
    TRY(own);
    AUTO_FD restore = dir_make(own, RESTORE, 0700);
    if (restore < 0 || linkat(layers.dir, record, restore, SANDBOX_FILE, 0) < 0)
        return FAIL_ERRNO(err, "cannot read the snapshot");
    TRY(lay_out(sandbox, &layers, snapshot, own, restore, err));
    if (upkeep_flush_tree(own) < 0 ||
        renameat2(sandbox->dir, SANDBOX_LAYER, layers.dir, id, RENAME_EXCHANGE) < 0)
        return FAIL_ERRNO(err, "cannot change the layer");
    state_remove(sandbox->state, layers.dir, id);
    return 0;
}

int snapshot_rewind(struct sandbox *sandbox, const char *label, char **kept_as, struct error *err)
{
    AUTO_FREE char *snapshot = NULL;

    TRY(snapshot_find(sandbox, label, &snapshot, err));
    *kept_as = snapshot_next_label(sandbox, "before-rewind");
    TRY(snapshot_take(sandbox, *kept_as, err));
    if (rewind_to(sandbox, snapshot, err) < 0) {
        layers_collect_if_free(sandbox->state);
        return WRAP(err, "%s was not rewound", sandbox->name);
    }
    if (finish_rewind(sandbox, err) < 0)
        return HINT(err, "the next command on %s will finish the rewind", sandbox->name);
    return 0;
}

/* Two sandboxes cannot offer one port. */
static void drop_published(struct strv *flags)
{
    AUTO_STRV all = *flags;

    *flags = (struct strv){0};
    for (size_t i = 0; i + 1 < all.count; i += 2)
        if (!text_equal(all.items[i], "publish"))
            strv_add_words(flags, WORDS(all.items[i], all.items[i + 1]));
}

static int share_merged(const struct sandbox *sandbox, const struct sandbox *fork,
                        struct error *err)
{
    AUTO_FD dir = dir_open_beneath(sandbox->dir, SANDBOX_MERGED);
    AUTO_STRV names = {0};

    dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *layer = layers_read_reference(dir, name);

        TRY(offshoot_set_merged(fork, name, layer, err));
    }
    return 0;
}

static int write_fork(const struct sandbox *sandbox, const struct layers *layers,
                      const char *snapshot, int dir, bool lasting, struct error *err)
{
    AUTO_SANDBOX then = SANDBOX_INIT;
    AUTO_SANDBOX fork = SANDBOX_INIT;

    TRY(sandbox_read_copy(sandbox, layers->dir, snapshot, &then, err));
    TRY(sandbox_read_copy(sandbox, sandbox->dir, "", &fork, err));
    take_base_fields(&fork, &then);
    drop_published(&fork.flags);
    text_replace(&fork.origin, sandbox->name);
    fork.created = fork.started = clock_wall();
    fork.named = true;
    fork.lasting = lasting;
    fd_close(&fork.dir);
    fork.dir = fd_copy(dir);
    for (const char *const *name = WORDS(SANDBOX_IMAGE, SANDBOX_HOME, SANDBOX_POLICY); *name;
         name++)
        if (linkat(sandbox->dir, *name, dir, *name, 0) < 0 && errno != ENOENT)
            return FAIL_ERRNO(err, "cannot share the %s", *name);
    TRY(share_merged(sandbox, &fork, err));
    TRY(sandbox_save(&fork, false, err));
    return upkeep_note_synced(&fork, false) < 0 ? FAIL_ERRNO(err, "cannot write the fork") : 0;
}

/* It is put together among the layers, where a crash leaves it to be collected. */
static int fork_from(struct sandbox *sandbox, const char *label, const char *path, bool lasting,
                     struct error *err)
{
    AUTO_LAYERS layers = LAYERS_INIT;
    AUTO_FREE char *snapshot = NULL;
    AUTO_FREE char *id = NULL;

    TRY(layers_open(sandbox->state, &layers, err));
    TRY(label ? snapshot_find(sandbox, label, &snapshot, err)
              : snapshot_capture(sandbox, &layers, &snapshot, err));
    AUTO_FD dir = layers_make(&layers, NULL, &id, err);
    TRY(dir);
    AUTO_FD own = dir_make(dir, SANDBOX_LAYER, 0700);
    if (own < 0)
        return FAIL_ERRNO(err, "cannot make a layer");
    TRY(lay_out(sandbox, &layers, snapshot, own, dir, err));
    TRY(lineage_fork(sandbox, own, err));
    TRY(write_fork(sandbox, &layers, snapshot, dir, lasting, err));
    if (upkeep_flush_tree(dir) < 0 ||
        renameat2(layers.dir, id, sandbox->state->dir, path, RENAME_NOREPLACE) < 0)
        return FAIL_ERRNO(err, "cannot make %s", path_name(path));
    return fsync(layers.dir) < 0 ? FAIL_ERRNO(err, "cannot write it to disk") : 0;
}

int snapshot_fork(struct sandbox *sandbox, const char *label, const char *name, bool lasting,
                  struct error *err)
{
    AUTO_FREE char *path = path_join(STATE_SANDBOXES, name);

    TRY(project_check_not_served(sandbox->state, sandbox->name, "fork", err));
    TRY(sandbox_check_name(name, err));
    /* Only a lasting one would go on with the processes. */
    sandbox->files_only |= !lasting;
    if (file_exists(sandbox->state->dir, path))
        return FAIL(err, "there is a sandbox named %s already", name);
    if (fork_from(sandbox, label, path, lasting, err) == 0)
        return 0;
    layers_collect_if_free(sandbox->state);
    return -1;
}
