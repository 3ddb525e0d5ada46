/* Turns the present of a sandbox into a layer that never changes. */
#include <stdio.h>
#include <stdlib.h>

#include "base/dir.h"
#include "base/doubt.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "sandbox/control.h"
#include "sandbox/databases.h"
#include "sandbox/memory.h"
#include "sandbox/snapshots.h"
#include "sandbox/upkeep.h"
#include "workspace/capture.h"
#include "workspace/delta.h"

/* In a copy of a running sandbox's own layer: what that had. */
#define COPY_TABLE "original"

#define FREEZE_SECONDS 30

static enum walk_step link_entry(const struct walk_entry *entry, void *to)
{
    if (S_ISDIR(entry->st.st_mode))
        return mkdirat(*(int *)to, entry->path, 0700) < 0 ? WALK_FAIL : WALK_ON;
    return linkat(entry->dir, entry->name, *(int *)to, entry->path, 0) < 0 ? WALK_FAIL : WALK_ON;
}

static int link_if_there(int from, int to, const char *name)
{
    return linkat(from, name, to, name, 0) < 0 && errno != ENOENT ? -1 : 0;
}

/* Tables are replaced and never rewritten, and their data only grows. */
static int link_base(int from, int to)
{
    AUTO_FD data = table_open_data(from, BASE_PINS);

    TRY(data);
    TRY(link_if_there(from, to, BASE_PINS));
    TRY(link_if_there(from, to, BASE_PINS ".data"));
    TRY(link_if_there(from, to, BASE_INDEX));
    /* It is written last, so without it the rest may be under way. */
    if (!file_exists(from, BASE_MANIFEST))
        return 0;
    TRY(link_if_there(from, to, BASE_MANIFEST ".data"));
    TRY(link_if_there(from, to, BASE_MANIFEST));
    AUTO_FD git = dir_open_beneath(from, BASE_GIT);
    AUTO_FD copy = git < 0 ? -1 : dir_make(to, BASE_GIT, 0700);
    return git >= 0 && (copy < 0 || dir_walk(git, link_entry, &copy) != 0) ? -1 : 0;
}

int snapshot_share_base(int from, int to, struct error *err)
{
    AUTO_FD base = dir_make(from, SANDBOX_BASE, 0700);
    AUTO_FD copy = dir_remove(to, SANDBOX_BASE) < 0 ? -1 : dir_make(to, SANDBOX_BASE, 0700);

    if (base < 0 || copy < 0 || link_base(base, copy) < 0)
        return FAIL_ERRNO(err, "cannot keep the base");
    return 0;
}

static int keep_record(const struct sandbox *sandbox, int layer, struct error *err)
{
    unlinkat(layer, SANDBOX_FILE, 0);
    if (linkat(sandbox->dir, SANDBOX_FILE, layer, SANDBOX_FILE, 0) < 0)
        return FAIL_ERRNO(err, "cannot keep " SANDBOX_FILE);
    return snapshot_share_base(sandbox->dir, layer, err);
}

int snapshot_begin_own_layer(int model, int own, struct error *err)
{
    struct stat st = {.st_mode = 0755};

    file_stat(model, LAYER_WORKSPACE, &st, AT_SYMLINK_NOFOLLOW);
    if (mkdirat(own, LAYER_WORKSPACE, 0700) < 0 ||
        fchmodat(own, LAYER_WORKSPACE, (st.st_mode & 0777) | 0700, 0) < 0)
        return FAIL_ERRNO(err, "cannot make a layer");
    return 0;
}

/* Until the file system's clock moves on, a new change would have the time of the last one. */
static void outwait(int64_t newest)
{
    struct timespec now;

    for (int tries = 0; tries < 40 && clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0 &&
                        clock_from_timespec(now) <= newest;
         tries++)
        usleep(500);
}

static int copy_parts(const struct sandbox *sandbox, struct delta *delta, int to, struct error *err)
{
    for (const char *const *part = LAYER_PARTS; *part; part++) {
        AUTO_STACK own = {0};

        TRY(sandbox_open_own(sandbox, *part, &own, err));
        TRY(delta_make(delta, &own, to, *part, err));
    }
    if (delta->now)
        outwait(delta->newest);
    return 0;
}

/* It stays frozen for as long as the descriptor is open. */
static int freeze(const struct sandbox *sandbox, struct error *err)
{
    AUTO_MESSAGE done = {0};
    AUTO_FD control = control_connect(sandbox, err);

    TRY(control);
    TRY(message_send_number(control, MSG_FREEZE, 0, true, err));
    TRY(control_await(control, MSG_DONE, FREEZE_SECONDS, &done, err));
    return fd_take(&control);
}

/* `own` is the sandbox's own layer. A private copy hides all that is below it, and is copied whole.
 */
static int copy(const struct sandbox *sandbox, const struct layers *layers, int own, char **layer,
                struct error *err)
{
    AUTO_FREE char *earlier = layers_read_reference(own, SANDBOX_COPIED);
    AUTO_FREE char *parent =
        earlier ? text_copy(earlier) : layers_read_reference(own, LAYER_PARENT);
    AUTO_FD earlier_dir = earlier ? dir_open_beneath(layers->dir, earlier) : -1;
    AUTO_TABLE before = TABLE_INIT;
    AUTO_DRAFT now = {0};
    struct delta delta = {.earlier = earlier ? &before : NULL, .now = sandbox->copy ? NULL : &now};

    if (earlier)
        TRY(table_open(earlier_dir, COPY_TABLE, &before, err));
    if (earlier && !before.map)
        return FAIL(err, "the layer %s is damaged", earlier);
    TRY(layers_shorten(layers, &parent, SNAPSHOTS_CHAIN_MAX, err));
    AUTO_FD dir = layers_make(layers, parent, layer, err);
    TRY(dir);
    AUTO_FD frozen = sandbox_is_running(sandbox) ? freeze(sandbox, err) : -1;
    if (frozen < 0 && !control_has_ended(sandbox))
        return WRAP(err, "cannot freeze it");
    /* First, since a guest then writes out what it has cached. */
    if (!sandbox->files_only)
        TRY(frozen >= 0 ? memory_capture(sandbox, frozen, dir, err) : memory_share(own, dir, err));
    TRY(copy_parts(sandbox, &delta, dir, err));
    TRY(offshoots_capture(sandbox, dir, err));
    fd_close(&frozen);
    TRY(keep_record(sandbox, dir, err));
    if (delta.now)
        TRY(table_draft_write(&now, dir, COPY_TABLE, false, err));
    TRY(doubt_check(err));
    TRY(layers_flush(layers, *layer, err));
    if (delta.now)
        TRY(layers_set_reference(own, SANDBOX_COPIED, *layer, earlier, err));
    unlinkat(earlier_dir, COPY_TABLE, 0);
    return 0;
}

/* It is not mounted, so it can be laid on another chain that shows the same. */
static int shorten_below(const struct layers *layers, int own, char **parent, struct error *err)
{
    *parent = layers_read_reference(own, LAYER_PARENT);
    int shortened = layers_shorten(layers, parent, SNAPSHOTS_CHAIN_MAX, err);

    TRY(doubt_check(err));
    return shortened <= 0 ? shortened : layers_set_reference(own, LAYER_PARENT, *parent, true, err);
}

/* The new own layer is made under the name that the old one is to have, and they trade places. */
static int push(const struct sandbox *sandbox, const struct layers *layers, int own, char **layer,
                struct error *err)
{
    AUTO_FD next = layers_make(layers, NULL, layer, err);

    TRY(next);
    TRY(layers_set_reference(next, LAYER_PARENT, *layer, false, err));
    TRY(snapshot_begin_own_layer(own, next, err));
    TRY(keep_record(sandbox, own, err));
    TRY(offshoots_capture(sandbox, next, err));
    TRY(memory_share(own, next, err));
    TRY(doubt_check(err));
    if (upkeep_flush_tree(own) < 0 || upkeep_flush_tree(next) < 0 ||
        renameat2(sandbox->dir, SANDBOX_LAYER, layers->dir, *layer, RENAME_EXCHANGE) < 0)
        return FAIL_ERRNO(err, "cannot push a layer");
    unlinkat(own, SANDBOX_COPIED, 0);
    return 0;
}

/* The chain need not grow for a snapshot of nothing new. */
static int mark(const struct sandbox *sandbox, const struct layers *layers, int own,
                const char *parent, char **layer, struct error *err)
{
    AUTO_FD dir = layers_make(layers, parent, layer, err);

    TRY(dir);
    TRY(snapshot_begin_own_layer(own, dir, err));
    TRY(keep_record(sandbox, dir, err));
    TRY(offshoots_capture(sandbox, dir, err));
    if (!sandbox->files_only)
        TRY(memory_share(own, dir, err));
    return layers_flush(layers, *layer, err);
}

int snapshot_capture(struct sandbox *sandbox, const struct layers *layers, char **layer,
                     struct error *err)
{
    AUTO_FD own = dir_open_beneath(sandbox->dir, SANDBOX_LAYER);
    AUTO_FREE char *parent = NULL;

    if (own < 0)
        return FAIL_ERRNO(err, "cannot open the layer of %s", sandbox->name);
    if (sandbox->copy || sandbox_is_running(sandbox))
        return copy(sandbox, layers, own, layer, err);
    TRY(shorten_below(layers, own, &parent, err));
    for (const char *const *part = LAYER_PARTS; *part; part++)
        if (!dir_is_empty(own, *part))
            return push(sandbox, layers, own, layer, err);
    return mark(sandbox, layers, own, parent, layer, err);
}
