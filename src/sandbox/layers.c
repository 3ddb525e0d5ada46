#include "sandbox/layers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/dir.h"
#include "base/doubt.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "sandbox/databases.h"
#include "sandbox/upkeep.h"
#include "workspace/delta.h"

static const char *const holders[] = {
    STATE_SANDBOXES "/*/" SANDBOX_LAYER "/" LAYER_PARENT,
    STATE_SANDBOXES "/*/" SANDBOX_LAYER "/" SANDBOX_COPIED,
    STATE_SANDBOXES "/*/" SANDBOX_IMAGE,
    STATE_SANDBOXES "/*/" SANDBOX_HOME,
    STATE_SANDBOXES "/*/" SANDBOX_PUBLISHED,
    STATE_SANDBOXES "/*/" SANDBOX_SNAPSHOTS "/*",
    STATE_SANDBOXES "/*/" SANDBOX_DATABASES "/*/" DATABASE_BASE,
    STATE_SANDBOXES "/*/" SANDBOX_MERGED "/*",
    STATE_APPLIES "/*/" DATABASE_JOBS "/*/" DATABASE_BEFORE,
    STATE_APPLIES "/*/" DATABASE_JOBS "/*/" DATABASE_AFTER,
    STATE_DATABASES "/*",
    STATE_SPARES "/*/*/" DATABASE_BASE,
    STATE_IMAGES "/*",
    STATE_HOMES "/*/*/*",
};

int layers_open(const struct state *state, struct layers *layers, struct error *err)
{
    layers->state = state;
    TRY(layers->dir = state_subdir(state, STATE_LAYERS, err));
    return flock(layers->dir, LOCK_SH) < 0 ? FAIL_ERRNO(err, "cannot lock the layers") : 0;
}

void layers_close(struct layers *layers)
{
    fd_close(&layers->dir);
}

int layers_make(const struct layers *layers, const char *parent, char **id, struct error *err)
{
    free(*id);
    *id = text_format("%016llx-%x", (unsigned long long)clock_wall(), getpid());
    AUTO_FD dir = mkdirat(layers->dir, *id, 0700) < 0 ? -1 : dir_open_beneath(layers->dir, *id);
    if (dir < 0 || (parent && symlinkat(parent, dir, LAYER_PARENT) < 0))
        return FAIL_ERRNO(err, "cannot make a layer in %s", layers->state->path);
    return fd_take(&dir);
}

int64_t layers_time(const char *id)
{
    return strtoll(id, NULL, 16);
}

int layers_flush(const struct layers *layers, const char *id, struct error *err)
{
    AUTO_FD dir = dir_open_beneath(layers->dir, id);

    if (dir < 0 || upkeep_flush_tree(dir) < 0 || fsync(layers->dir) < 0)
        return FAIL_ERRNO(err, "cannot write a layer to disk");
    return 0;
}

char *layers_read_reference(int dir, const char *path)
{
    AUTO_BUF id = {0};

    return file_read_link(dir, path, &id) < 0 ? NULL : buf_take(&id);
}

int layers_set_reference(int dir, const char *name, const char *id, bool durable, struct error *err)
{
    AUTO_FREE char *temporary = text_format(".new-%d", getpid());
    int result = symlinkat(id, dir, name);

    if (result < 0 && errno == EEXIST) {
        unlinkat(dir, temporary, 0);
        result = symlinkat(id, dir, temporary) < 0 ? -1 : renameat(dir, temporary, dir, name);
    }
    if (result < 0 || (durable && fsync(dir) < 0))
        return FAIL_ERRNO(err, "cannot write %s", name);
    return 0;
}

int layers_chain(const struct state *state, const char *top, struct strv *ids, struct error *err)
{
    AUTO_FREE char *id = top ? text_copy(top) : NULL;

    for (size_t depth = 0; id; depth++) {
        AUTO_FREE char *dir = path_join(STATE_LAYERS, id);
        AUTO_FREE char *reference = path_join(dir, LAYER_PARENT);

        if (depth == LAYERS_MAX)
            return FAIL(err, "there are more than %d layers on one another", LAYERS_MAX);
        char *parent = layers_read_reference(state->dir, reference);
        if (!parent && (errno != ENOENT || !file_exists(state->dir, dir)))
            return FAIL_ERRNO(err, "cannot read the layer %s/%s", state->path, dir);
        strv_add_owned(ids, id);
        id = parent;
    }
    return 0;
}

int layers_paths(const struct state *state, const char *top, const char *part, struct strv *paths,
                 struct error *err)
{
    AUTO_STRV ids = {0};

    TRY(layers_chain(state, top, &ids, err));
    STRV_EACH (id, &ids) {
        AUTO_FREE char *relative = text_format(STATE_LAYERS "/%s/%s", id, part);

        if (!dir_is_empty(state->dir, relative))
            strv_add_owned(paths, path_join(state->path, relative));
    }
    return 0;
}

int layers_stack(const struct state *state, const char *top, const char *part, struct stack *stack,
                 struct error *err)
{
    AUTO_STRV paths = {0};

    TRY(layers_paths(state, top, part, &paths, err));
    return stack_open(&paths, stack) < 0 ? FAIL_ERRNO(err, "cannot open the layer %s", top) : 0;
}

int layers_raise_dir(const struct stack *stack, int host, const char *path, mode_t added)
{
    int existing = dir_open_beneath(stack->items[0].dir, path);
    struct stat st = {.st_mode = 0755};
    AUTO_STACK below = {0};

    if (existing >= 0 || errno != ENOENT)
        return existing;
    AUTO_FREE char *parent_path = path_parent(path);
    AUTO_FD parent = layers_raise_dir(stack, host, parent_path, added);
    AUTO_FD on_host = dir_open_beneath(host, path);
    TRY(parent);
    TRY(stack_enter(stack, path, &below));
    fd_stat(below.count > 0 ? below.items[0].dir : on_host, &st);
    TRY(mkdirat(parent, path_name(path), 0700));
    TRY(fchmodat(parent, path_name(path), (st.st_mode & 01777) | added, 0));
    return dir_open_beneath(parent, path_name(path));
}

struct merge {
    const struct state *state;
    const char *top;
    int to;
};

static int merge_chain(void *context, struct error *err)
{
    const struct merge *merge = context;

    TRY(state_override_modes(merge->state, err));
    for (const char *const *part = LAYER_PARTS; *part; part++) {
        AUTO_STACK stack = {0};

        TRY(layers_stack(merge->state, merge->top, *part, &stack, err));
        TRY(delta_make(&(struct delta){.link = true}, &stack, merge->to, *part, err));
    }
    return 0;
}

int layers_shorten(const struct layers *layers, char **top, size_t limit, struct error *err)
{
    AUTO_STRV ids = {0};

    TRY(layers_chain(layers->state, *top, &ids, err));
    if (ids.count < limit)
        return 0;
    AUTO_FD dir = layers_make(layers, NULL, top, err);
    TRY(dir);
    if (process_in_child(merge_chain, &(struct merge){layers->state, strv_words(&ids)[0], dir},
                         err) < 0)
        return WRAP(err, "cannot merge %zu layers", ids.count);
    return layers_flush(layers, *top, err) < 0 ? -1 : 1;
}

static enum walk_step find_reference(const struct walk_entry *entry, void *tops)
{
    bool is_dir = S_ISDIR(entry->st.st_mode);

    for (size_t i = 0; i < COUNT(holders); i++) {
        if (!glob_match(holders[i], entry->path, is_dir ? GLOB_LEADS_TO : 0))
            continue;
        char *id = is_dir ? NULL : layers_read_reference(entry->dir, entry->name);
        if (id)
            strv_add_owned(tops, id);
        return is_dir || id || errno == ENOENT || errno == EINVAL ? WALK_ON : WALK_FAIL;
    }
    return WALK_SKIP;
}

static int compare_to_id(const void *id, const void *item)
{
    return strcmp(id, *(char *const *)item);
}

static void add_bases(const struct layers *layers, const char *id, struct strv *reached)
{
    AUTO_STRV names = {0};

    offshoots_list(layers->dir, id, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *reference =
            text_format("%s/" LAYER_DATABASES "/%s/" DATABASE_BASE, id, name);
        char *base = layers_read_reference(layers->dir, reference);

        if (base)
            strv_add_owned(reached, base);
    }
}

/* `all` is sorted. */
static int mark(const struct layers *layers, const struct strv *all, bool *used, struct error *err)
{
    AUTO_FD top = dir_open_beneath(layers->state->dir, "");
    AUTO_STRV reached = {0};

    if (dir_walk(top, find_reference, &reached) != 0)
        return FAIL(err, "no layer was removed, because parts of %s cannot be read",
                    layers->state->path);
    /* The list grows by their parents. */
    for (size_t i = 0; i < reached.count; i++) {
        char **found =
            bsearch(reached.items[i], all->items, all->count, sizeof(char *), compare_to_id);

        if (!found || used[found - all->items])
            continue;
        used[found - all->items] = true;
        add_bases(layers, *found, &reached);
        AUTO_FREE char *reference = path_join(*found, LAYER_PARENT);
        char *parent = layers_read_reference(layers->dir, reference);
        if (parent)
            strv_add_owned(&reached, parent);
        else if (errno != ENOENT)
            return FAIL_ERRNO(err, "no layer was removed, because %s cannot be read", reference);
    }
    return 0;
}

int layers_collect(const struct state *state, bool wait, bool dry_run, struct layer_count *count,
                   struct error *err)
{
    AUTO_LAYERS layers = {state, dir_open_beneath(state->dir, STATE_LAYERS)};
    AUTO_STRV all = {0};
    AUTO_STRV doomed = {0};

    if (layers.dir < 0 || flock(layers.dir, wait ? LOCK_EX : LOCK_EX | LOCK_NB) < 0 ||
        dir_list(layers.dir, SIZE_MAX, &all) < 0 || all.count == 0)
        return 0;
    strv_sort(&all);
    AUTO_FREE bool *used = memory_zeroed(all.count, sizeof(bool));
    TRY(mark(&layers, &all, used, err));
    TRY(doubt_check(err));
    /* An image's layers are found again by their names, so none may stay half removed under its
     * own.
     */
    for (size_t i = 0; i < all.count; i++) {
        AUTO_FREE char *aside =
            text_format("%s%s", all.items[i][0] == '.' ? "" : ".", all.items[i]);

        *(used[i] ? &count->kept : &count->removed) += 1;
        if (used[i] || dry_run)
            continue;
        renameat(layers.dir, all.items[i], layers.dir, aside);
        strv_add(&doomed, aside);
    }
    flock(layers.dir, LOCK_UN);
    STRV_EACH (name, &doomed)
        if (state_remove(state, layers.dir, name) < 0 && errno != ENOTEMPTY)
            return FAIL_ERRNO(err, "cannot remove all of %s/" STATE_LAYERS "/%s", state->path,
                              name);
    return 0;
}

void layers_collect_if_free(const struct state *state)
{
    layers_collect(state, false, false, &(struct layer_count){0}, &(struct error){0});
}
