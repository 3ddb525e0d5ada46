/* The branches of databases. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "postgres/blocks.h"
#include "sandbox/databases.h"
#include "sandbox/stewards.h"

char *offshoot_path(const struct sandbox *sandbox, const char *name)
{
    return text_format("%s/" SANDBOX_DATABASES "/%s", sandbox->path, name);
}

char *offshoot_stored_path(const struct state *state, const char *layer, const char *name)
{
    return text_format("%s/" STATE_LAYERS "/%s/" LAYER_DATABASES "/%s", state->path, layer, name);
}

/* By its path, since a sandbox that is only listed holds no descriptor. */
static char *base_of(const char *branch)
{
    AUTO_FREE char *reference = path_join(branch, DATABASE_BASE);

    return layers_read_reference(AT_FDCWD, reference);
}

/* Sockets, FIFOs and a sandbox's links are left out. */
static enum walk_step copy_entry(const struct walk_entry *entry, void *context)
{
    int to = *(int *)context;

    if (S_ISDIR(entry->st.st_mode))
        return mkdirat(to, entry->path, 0700) < 0 ? WALK_FAIL : WALK_ON;
    if (!S_ISREG(entry->st.st_mode) && !text_equal(entry->path, DATABASE_BASE))
        return WALK_ON;
    return file_copy(entry->dir, entry->name, to, entry->path) < 0 ? WALK_FAIL : WALK_ON;
}

int offshoot_copy(int from, int dir, const char *name, struct error *err)
{
    AUTO_FD to = mkdirat(dir, name, 0700) < 0 ? -1 : dir_open_beneath(dir, name);

    if (from < 0 || to < 0 || dir_walk(from, copy_entry, &to) != 0)
        return FAIL_ERRNO(err, "cannot copy the branch of a database");
    return 0;
}

int offshoot_make(const struct database *database, int dir, const char *name, struct error *err)
{
    AUTO_FREE char *path = path_join(database->path, DATABASE_DATA);
    AUTO_FREE char *aside = text_format(".%s", name);
    AUTO_FD base = dir_open(path);
    AUTO_FD branch = base < 0 || dir_remove(dir, aside) < 0 ? -1 : dir_make(dir, aside, 0700);

    if (branch < 0 || symlinkat(database->layer, branch, DATABASE_BASE) < 0 ||
        file_create(branch, DATABASE_UNCHANGED, "", 0, 0600) < 0)
        return FAIL_ERRNO(err, "cannot make a branch of %s", database->name);
    AUTO_FD data = text_equal(database->engine, DATABASE_POSTGRES)
                       ? dir_make(branch, DATABASE_DATA, 0700)
                       : -1;
    TRY(data >= 0 ? blocks_branch(base, data, err)
                  : offshoot_copy(base, branch, DATABASE_DATA, err));
    return renameat(dir, aside, dir, name) < 0
               ? FAIL_ERRNO(err, "cannot make a branch of %s", database->name)
               : 0;
}

int offshoot_capture(const struct sandbox *sandbox, const char *name, int layer, struct error *err)
{
    AUTO_FREE char *path = path_join(SANDBOX_DATABASES, name);
    AUTO_FD branch = dir_open_beneath(sandbox->dir, path);
    AUTO_FD to = dir_make(layer, LAYER_DATABASES, 0700);
    AUTO_FD frozen = -1;

    if (branch < 0 || to < 0)
        return FAIL_ERRNO(err, "cannot open the branch of %s", name);
    TRY(stewards_hold_still(sandbox, name, branch, &frozen, err));
    return offshoot_copy(branch, to, name, err);
}

void offshoots_list(int dir, const char *layer, struct strv *names)
{
    AUTO_FREE char *path = path_join(layer, LAYER_DATABASES);
    AUTO_FD all = dir == AT_FDCWD ? dir_open(path) : dir_open_beneath(dir, path);
    AUTO_STRV found = {0};

    if (all >= 0)
        dir_list(all, SIZE_MAX, &found);
    STRV_EACH (name, &found)
        if (name[0] != '.')
            strv_add(names, name);
    strv_sort(names);
}

int offshoots_capture(const struct sandbox *sandbox, int layer, struct error *err)
{
    AUTO_STRV names = {0};

    offshoots_list(sandbox->dir, SANDBOX_LAYER, &names);
    STRV_EACH (name, &names)
        TRY(offshoot_capture(sandbox, name, layer, err));
    return 0;
}

int offshoots_copy(int from_layer, int to_layer, struct error *err)
{
    AUTO_STRV names = {0};

    offshoots_list(from_layer, "", &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *path = path_join(LAYER_DATABASES, name);
        AUTO_FD from = dir_open_beneath(from_layer, path);
        AUTO_FD to = dir_make(to_layer, LAYER_DATABASES, 0700);

        TRY(offshoot_copy(from, to, name, err));
    }
    return 0;
}

/* After a rewind the branch may be of another base, and then that merge says nothing about it. */
char *offshoot_merged(const struct sandbox *sandbox, const char *name)
{
    AUTO_FREE char *reference = text_format("%s/" SANDBOX_MERGED "/%s", sandbox->path, name);
    AUTO_FREE char *layer = layers_read_reference(AT_FDCWD, reference);

    if (!layer)
        return NULL;
    AUTO_FREE char *own = offshoot_path(sandbox, name);
    AUTO_FREE char *other = offshoot_stored_path(sandbox->state, layer, name);
    AUTO_FREE char *own_base = base_of(own);
    AUTO_FREE char *other_base = base_of(other);
    return !own_base || text_equal(own_base, other_base) ? TAKE(layer) : NULL;
}

int offshoot_set_merged(const struct sandbox *sandbox, const char *name, const char *layer,
                        struct error *err)
{
    AUTO_FD dir = dir_make(sandbox->dir, SANDBOX_MERGED, 0700);

    if (dir < 0 || fsync(sandbox->dir) < 0 ||
        (!layer && unlinkat(dir, name, 0) < 0 && errno != ENOENT))
        return FAIL_ERRNO(err, "cannot write in %s", sandbox->path);
    return layer ? layers_set_reference(dir, name, layer, true, err) : 0;
}

bool offshoot_is_unchanged(const struct sandbox *sandbox, const char *name)
{
    AUTO_FREE char *branch = offshoot_path(sandbox, name);
    AUTO_FREE char *path = path_join(branch, DATABASE_UNCHANGED);
    AUTO_FREE char *merged = offshoot_merged(sandbox, name);
    AUTO_BUF since = {0};

    return file_read(AT_FDCWD, path, 256, &since) == 0 &&
           text_equal(buf_text(&since), merged ? merged : "");
}

void offshoot_mark(const struct sandbox *sandbox, const char *name, bool unchanged)
{
    AUTO_FREE char *path = offshoot_path(sandbox, name);
    AUTO_FREE char *merged = offshoot_merged(sandbox, name);
    AUTO_FD branch = dir_open(path);

    if (unchanged)
        file_replace(branch, DATABASE_UNCHANGED, merged ? merged : "", merged ? strlen(merged) : 0,
                     false);
    else
        unlinkat(branch, DATABASE_UNCHANGED, 0);
}

bool offshoots_are_unchanged(const struct sandbox *sandbox)
{
    AUTO_FREE char *layer = path_join(sandbox->path, SANDBOX_LAYER);
    AUTO_STRV names = {0};

    offshoots_list(AT_FDCWD, layer, &names);
    STRV_EACH (name, &names)
        if (!offshoot_is_unchanged(sandbox, name))
            return false;
    return true;
}
