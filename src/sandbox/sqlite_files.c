#include "sandbox/sqlite_files.h"

#include <stdio.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "workspace/base.h"
#include "workspace/sqlite_files.h"

/* Each is copied twice before the command starts. */
#define BRANCHED_BYTES_MAX (256 * MIB)
#define COPY_SECONDS 60
#define INCOMING "incoming.sqlite"

/* The bytes that SQLite locks for reading, and a writer must have to itself. */
#define SHARED_LOCK_START (GIB + 2)
#define SHARED_LOCK_SIZE 510

struct brancher {
    struct layout *layout;
    struct stack layers; /* the sandbox's own comes first */
    struct base base;
    struct table_draft pins;
    uint64_t room;
};

static void brancher_free(struct brancher *brancher)
{
    stack_close(&brancher->layers);
    base_close(&brancher->base);
    fd_close(&brancher->base.capture.dir);
    table_draft_free(&brancher->pins);
}

/*
 * Under the lock no journal is committed and no log removed. So if there is no log afterwards,
 * there was none meanwhile, and the bytes alone are the database.
 */
static bool copy_at_rest(int workspace, const char *path, const char *to)
{
    struct flock shared = {F_RDLCK, SEEK_SET, SHARED_LOCK_START, SHARED_LOCK_SIZE};
    AUTO_FD file = file_open_regular(workspace, path);

    if (file < 0 || fcntl(file, F_OFD_SETLK, &shared) < 0 || sqlite_file_has_log(workspace, path))
        return false;
    AUTO_FREE char *parent = path_parent(to);
    AUTO_FD dir = dir_open(parent);
    if (file_copy(workspace, path, dir, path_name(to)) == 0 &&
        !sqlite_file_has_log(workspace, path))
        return true;
    unlink(to);
    return false;
}

int sqlite_files_copy(const struct sandbox *sandbox, const char *path, const char *to,
                      struct error *err)
{
    AUTO_FD workspace = dir_open(sandbox->workspace);
    AUTO_FREE char *from = path_join(sandbox->workspace, path);
    AUTO_FREE char *helper = NULL;

    if (copy_at_rest(workspace, path, to))
        return 0;
    TRY(process_find_helper("berm-database", &helper, err));
    return process_capture((struct program){WORDS(helper, "db-copy", from, to), process_bare_env(),
                                            .seconds = COPY_SECONDS},
                           NULL, NULL, err) == 0
               ? 0
               : -1;
}

static int place(struct brancher *brancher, const char *path, struct entry pin, struct error *err)
{
    const struct sandbox *sandbox = brancher->layout->sandbox;
    AUTO_FREE char *incoming = path_join(sandbox->path, INCOMING);
    AUTO_FREE char *parent_path = path_parent(path);
    bool at_rest = !sqlite_file_has_log(brancher->layout->workspace, path);
    struct stat st;

    unlink(incoming);
    TRY(sqlite_files_copy(sandbox, path, incoming, err));
    AUTO_FD copy = file_open_regular(sandbox->dir, INCOMING);
    AUTO_FD data = table_open_data(brancher->base.capture.dir, BASE_PINS);
    AUTO_FD parent =
        layers_raise_dir(&brancher->layers, brancher->layout->workspace, parent_path, 0700);
    if (parent < 0 || fstat(copy, &st) < 0 || fchmod(copy, pin.mode) < 0)
        return FAIL_ERRNO(err, "cannot place its copy");
    pin.size = (uint64_t)st.st_size;
    pin.inode = at_rest ? pin.inode : 0;
    if (table_store_range(data, copy, 0, &pin) < 0 ||
        renameat(sandbox->dir, INCOMING, parent, path_name(path)) < 0)
        return FAIL_ERRNO(err, "cannot place its copy");
    pin.flags |= ENTRY_BRANCHED;
    table_draft_add(&brancher->pins, path, &pin);
    for (const char *const *suffix = SQLITE_SIDE_FILES; *suffix; suffix++) {
        AUTO_FREE char *name = text_format("%s%s", path_name(path), *suffix);

        unlinkat(parent, name, 0);
    }
    return 0;
}

/* Whether the sandbox has a copy that it never changed, and the host may have a newer one. */
static bool is_behind(const struct brancher *brancher, const char *path, const struct entry *host)
{
    const struct entry *pinned = table_find(&brancher->base.pins, path);
    AUTO_FREE char *parent_path = path_parent(path);
    AUTO_CONTENT content = CONTENT_INIT;
    AUTO_STACK parent = {0};
    struct stat st;

    if (!pinned || !(pinned->flags & ENTRY_BRANCHED) ||
        (entry_untouched(pinned, host) && !sqlite_file_has_log(brancher->layout->workspace, path)))
        return false;
    for (const char *const *suffix = SQLITE_LOGS; *suffix; suffix++) {
        AUTO_FREE char *log = text_format("%s%s", path, *suffix);

        if (stack_has(&brancher->layers, log))
            return false;
    }
    if (*parent_path && stack_enter(&brancher->layers, parent_path, &parent) < 0)
        return false;
    const struct stack_dir *found =
        stack_find(*parent_path ? &parent : &brancher->layers, path_name(path), &st);
    if (!found)
        return false;
    struct entry pin = *pinned;
    struct entry now = entry_from_stat(&st);
    return content_open_stored(brancher->base.pins.data, &pin, &content) == 0 &&
           content_hash(&content, &pin) == 0 &&
           content_matches(&pin, found->layer, path, &now) == 1;
}

/* Below a grant or a mask, the sandbox does not see its layer. */
static bool lies_in_overlay(const struct layout *layout, const char *path)
{
    AUTO_FREE char *absolute = path_join(layout->sandbox->workspace, path);
    const struct jail_mount *holder = jail_plan_holder(&layout->plan, absolute);

    return !layout_hides(layout, absolute) && holder &&
           text_equal(holder->target, layout->sandbox->workspace) &&
           !secrecy_covers(&layout->sandbox->secrecy, path, false);
}

/* Whiteouts in the sandbox's own layer would go with the first log that it makes and removes. */
static void hide_side_files(struct layout *layout, const char *path)
{
    for (const char *const *suffix = SQLITE_SIDE_FILES; *suffix; suffix++) {
        AUTO_FREE char *side = text_format("%s/%s%s", layout->sandbox->workspace, path, *suffix);

        jail_plan_mask(&layout->plan, MASK_HIDE, side);
    }
}

static int branch_one(struct brancher *brancher, const char *path, bool fresh, struct error *err)
{
    int workspace = brancher->layout->workspace;
    AUTO_FD dir = dir_open_parent(workspace, path);
    struct entry host;

    if (entry_read(dir, path_name(path), &host) < 0 || !sqlite_file_is_at(workspace, path))
        return 0;
    bool first =
        fresh || (!brancher->layout->sandbox->copy && !stack_decides(&brancher->layers, path) &&
                  !table_find(&brancher->base.pins, path));
    if (host.size > brancher->room)
        return first && sqlite_file_has_log(workspace, path)
                   ? FAIL(err, "a workspace's databases are copied only up to %s",
                          units_format(UNIT_BYTES, BRANCHED_BYTES_MAX).text)
                   : 0;
    if (!first && !is_behind(brancher, path, &host))
        return 0;
    brancher->room -= host.size;
    return place(brancher, path, host, err);
}

static enum walk_step note_entry(const struct walk_entry *entry, void *paths)
{
    sqlite_file_note(paths, entry->path);
    return WALK_ON;
}

/* A survey gives up on a workspace that needs a private copy, so that copy is searched instead. */
static void list_candidates(const struct layout *layout, bool fresh, struct strv *paths)
{
    const struct sandbox *sandbox = layout->sandbox;
    AUTO_FD copy =
        fresh && sandbox->copy ? dir_open_beneath(sandbox->dir, SANDBOX_WORKSPACE_LAYER) : -1;

    strv_merge(paths, &layout->survey->databases);
    if (copy >= 0)
        dir_walk(copy, note_entry, paths);
}

int sqlite_files_branch(struct layout *layout, bool fresh, struct error *err)
{
    AUTO(brancher_free)
    struct brancher brancher = {layout, .base = BASE_INIT, .room = BRANCHED_BYTES_MAX};
    const struct sandbox *sandbox = layout->sandbox;
    AUTO_STRV paths = {0};

    list_candidates(layout, fresh, &paths);
    if (paths.count == 0)
        return 0;
    brancher.base.capture.dir = dir_open_beneath(sandbox->dir, SANDBOX_BASE);
    TRY(table_open(brancher.base.capture.dir, BASE_PINS, &brancher.base.pins, err));
    TRY(sandbox_open_stack(sandbox, LAYER_WORKSPACE, &brancher.layers, err));
    STRV_EACH (path, &paths) {
        if (!lies_in_overlay(layout, path))
            continue;
        /* Without an uplink it is berm's own work, which leaves the base as it is. */
        if (layout->uplink && branch_one(&brancher, path, fresh, err) < 0)
            strv_printf(&layout->warnings, "%s is not branched, and may look torn inside: %s", path,
                        err->text);
        if (!sandbox->copy && stack_has(&brancher.layers, path))
            hide_side_files(layout, path);
    }
    return brancher.pins.count > 0 ? base_pin(&brancher.base, &brancher.pins, false, err) : 0;
}

void sqlite_files_unbranch(const struct sandbox *sandbox)
{
    AUTO_FD layer = dir_open_beneath(sandbox->dir, SANDBOX_WORKSPACE_LAYER);
    AUTO_STRV names = {0};

    dir_list(layer, SIZE_MAX, &names);
    STRV_EACH (name, &names)
        dir_remove(layer, name);
}
