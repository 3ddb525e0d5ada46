#include "workspace/transition.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

/* Up to this many files are synced one by one. For more, syncing the file system once is faster. */
#define SYNC_SINGLY_MAX 64

struct step *transition_add(struct transition *transition, const char *path,
                            const struct entry *from, const struct entry *to, int source)
{
    struct step step = {.path = text_copy(path), .from = *from, .to = *to, .source = source};

    *APPEND(transition) = step;
    return &transition->items[transition->count - 1];
}

void transition_conflict(struct transition *transition, const char *path, const char *why)
{
    strv_printf(&transition->conflicts, "%s: %s", path, why);
}

int transition_look(int root, const char *path, struct entry *entry)
{
    AUTO_FD dir = dir_open_parent(root, path);

    if (dir < 0 && errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
        return -1;
    return entry_read(dir, path_name(path), entry);
}

static int compare_steps(const void *a, const void *b)
{
    return strcmp(((const struct step *)a)->path, ((const struct step *)b)->path);
}

/* Looks among the first `count` steps, which are sorted. */
static struct step *find_step(const struct transition *transition, size_t count, const char *path)
{
    struct step key = {.path = (char *)path};

    return count ? bsearch(&key, transition->items, count, sizeof(key), compare_steps) : NULL;
}

const struct step *transition_find(const struct transition *transition, const char *path)
{
    return find_step(transition, transition->count, path);
}

static int add_parents(struct transition *transition, int root, struct error *err)
{
    static const struct entry new_dir = {.type = ENTRY_DIR, .mode = 0777};
    AUTO_STRV parents = {0};
    size_t count = transition->count;

    FOR_EACH (step, transition) {
        const char *slash = step->to.type == ENTRY_ABSENT ? NULL : step->path;

        while (slash && (slash = strchr(slash, '/')))
            strv_add_owned(&parents, text_slice(step->path, (size_t)(slash++ - step->path)));
    }
    strv_sort(&parents);
    STRV_EACH (parent, &parents) {
        struct step *step = find_step(transition, count, parent);
        struct entry now;

        if (transition_look(root, parent, &now) < 0)
            return FAIL_ERRNO(err, "cannot examine %s", parent);
        if (step && step->to.type == ENTRY_ABSENT)
            step->to = new_dir;
        else if (step ? step->to.type != ENTRY_DIR
                      : now.type != ENTRY_DIR && now.type != ENTRY_ABSENT)
            transition_conflict(transition, parent,
                                "a directory is needed here, and a file is in the way");
        else if (!step && now.type == ENTRY_ABSENT)
            transition_add(transition, parent, &now, &new_dir, -1);
    }
    return 0;
}

static bool will_be_empty(const struct transition *transition, int root, const char *path)
{
    AUTO_FD dir = dir_open_beneath(root, path);
    AUTO_STRV names = {0};

    if (dir < 0 || dir_list(dir, SIZE_MAX, &names) < 0)
        return false;
    STRV_EACH (name, &names) {
        AUTO_FREE char *child = path_join(path, name);
        const struct step *step = transition_find(transition, child);

        if (!step || step->to.type != ENTRY_ABSENT)
            return false;
    }
    return true;
}

int transition_complete(struct transition *transition, int root, struct error *err)
{
    size_t kept = 0;

    memory_sort(transition->items, transition->count, sizeof(struct step), compare_steps);
    TRY(add_parents(transition, root, err));
    memory_sort(transition->items, transition->count, sizeof(struct step), compare_steps);
    for (size_t i = transition->count; i-- > 0;) {
        struct step *step = &transition->items[i];

        if (step->from.type != ENTRY_DIR || step->to.type == ENTRY_DIR ||
            will_be_empty(transition, root, step->path))
            continue;
        if (step->to.type != ENTRY_ABSENT)
            transition_conflict(
                transition, step->path,
                "a file would replace this directory, which has files that must stay");
        step->to = step->from;
    }
    FOR_EACH (step, transition) {
        if (step->from.type == step->to.type && !entry_has_content(&step->to)) {
            free(step->path);
            buf_free(&step->bytes);
        } else {
            transition->items[kept++] = *step;
        }
    }
    transition->count = kept;
    return 0;
}

int step_open(const struct step *step, struct content *content)
{
    if (step->in_memory) {
        content_set_bytes(content, &step->bytes);
        return 0;
    }
    if (step->to.flags & ENTRY_STORED)
        return content_open_stored(step->source, &step->to, content);
    return content_open(step->source, step->path, &step->to, content);
}

static char *staged_name(const char *token, size_t index)
{
    return text_format(".berm-%s-%zu", token, index);
}

/* The deepest directory above the step's path that exists now, which is on the same file system. */
static int open_staging_dir(int root, struct step *step)
{
    AUTO_FREE char *path = path_parent(step->path);
    int dir;

    while ((dir = dir_open_beneath(root, path)) < 0 && *path &&
           (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)) {
        AUTO_FREE char *parent = path_parent(path);

        text_replace(&path, parent);
    }
    step->staged_len = strlen(path);
    return dir;
}

static int sync_dirs(const struct transition *transition, int root, struct error *err)
{
    AUTO_STRV dirs = {0};
    dev_t synced = 0;

    FOR_EACH (step, transition)
        strv_add_owned(&dirs, path_parent(step->path));
    strv_add(&dirs, "");
    strv_sort(&dirs);
    STRV_EACH (path, &dirs) {
        AUTO_FD dir = dir_open_beneath(root, path);
        struct stat st;

        if (dir < 0 || fd_stat(dir, &st) < 0 || st.st_dev == synced)
            continue;
        if (transition->count > SYNC_SINGLY_MAX)
            synced = st.st_dev;
        if ((synced ? syncfs(dir) : fsync(dir)) < 0 && errno != EINVAL)
            return FAIL_ERRNO(err, "cannot write the workspace to disk");
    }
    return 0;
}

int transition_stage(struct transition *transition, int root, const char *token, bool careful,
                     struct error *err)
{
    bool singly = transition->count <= SYNC_SINGLY_MAX;

    FOR_EACH (step, transition) {
        if (!entry_has_content(&step->to))
            continue;
        AUTO_FREE char *name = staged_name(token, (size_t)(step - transition->items));
        AUTO_CONTENT content = CONTENT_INIT;
        AUTO_FD dir = open_staging_dir(root, step);

        if (dir < 0 || step_open(step, &content) < 0 ||
            content_create(&content, dir, name, &step->to, careful && singly) < 0)
            return errno == ESTALE ? FAIL(err, "%s changed while it was being copied", step->path)
                                   : FAIL_ERRNO(err, "cannot write %s", step->path);
        file_follow_owner(dir, name);
    }
    return careful && !singly ? sync_dirs(transition, root, err) : 0;
}

/* Looks at the file that is about to go, and fails with ESTALE unless it is the expected one. */
static int check_old(int dir, const char *name, const struct step *step, struct stat *st)
{
    TRY(fstatat(dir, name, st, AT_SYMLINK_NOFOLLOW));
    struct entry now = entry_from_stat(st);
    /* Replacing another link to the same file changes its time and not its content. */
    if (entry_untouched(&step->from, &now) || content_matches(&step->from, dir, name, &now) > 0)
        return 0;
    errno = ESTALE;
    return -1;
}

static bool is_still(int dir, const char *name, const struct stat *checked)
{
    struct stat st;

    return fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && st.st_ino == checked->st_ino &&
           st.st_size == checked->st_size &&
           clock_from_timespec(st.st_mtim) == clock_from_timespec(checked->st_mtim);
}

/*
 * An editor can save between the check and the rename. So the old file is moved aside and not
 * overwritten, looked at once more, and put back if it is another one.
 */
static int take_out(int dir, const char *name, const char *aside, const struct step *step)
{
    bool replace = entry_has_content(&step->to);
    struct stat checked;

    TRY(check_old(dir, name, step, &checked));
    if (renameat2(dir, name, dir, aside, replace ? RENAME_EXCHANGE : 0) < 0)
        return errno == EINVAL ? renameat(dir, aside, dir, name) : -1;
    if (is_still(dir, aside, &checked))
        return unlinkat(dir, aside, 0);
    renameat(dir, aside, dir, name);
    errno = ESTALE;
    return -1;
}

static int put_new(int root, int dir, const char *staged, const struct step *step, bool careful)
{
    AUTO_FREE char *staging_path = text_slice(step->path, step->staged_len);
    AUTO_FD staging = dir_open_beneath(root, staging_path);
    const char *name = path_name(step->path);

    TRY(staging);
    if (renameat2(staging, staged, dir, name, careful ? RENAME_NOREPLACE : 0) == 0)
        return 0;
    /* NFS has no such flag. */
    return errno == EINVAL && !file_exists(dir, name) ? renameat(staging, staged, dir, name) : -1;
}

static int remove_old(int dir, const char *aside, const struct step *step, bool careful)
{
    const char *name = path_name(step->path);

    if (step->from.type == ENTRY_DIR) {
        /* A file that has just been saved there keeps its directory. */
        bool kept = unlinkat(dir, name, AT_REMOVEDIR) < 0;
        return kept && !((errno == ENOTEMPTY || errno == EBUSY) && step->to.type == ENTRY_ABSENT)
                   ? -1
                   : 0;
    }
    return careful ? take_out(dir, name, aside, step) : unlinkat(dir, name, 0);
}

static int add_new(int root, int dir, const char *staged, const struct step *step, bool careful)
{
    const char *name = path_name(step->path);

    if (step->to.type == ENTRY_DIR) {
        if (mkdirat(dir, name, step->to.mode | 0700) < 0)
            return errno == EEXIST && !careful ? 0 : -1;
        file_follow_owner(dir, name);
        return 0;
    }
    if (!entry_has_content(&step->from))
        return put_new(root, dir, staged, step, careful);
    return careful ? take_out(dir, name, staged, step) : renameat(dir, staged, dir, name);
}

static int do_step(const struct transition *transition, size_t index, bool removing, int root,
                   const char *token, bool careful, struct error *err)
{
    const struct step *step = &transition->items[index];
    bool replaced = entry_has_content(&step->from) && entry_has_content(&step->to);

    if (removing ? step->from.type == ENTRY_ABSENT || replaced : step->to.type == ENTRY_ABSENT)
        return 0;
    AUTO_FREE char *staged = staged_name(token, index);
    AUTO_FD dir = dir_open_parent(root, step->path);
    if (dir >= 0 && (removing ? remove_old(dir, staged, step, careful)
                              : add_new(root, dir, staged, step, careful)) == 0)
        return 0;
    if (errno == ESTALE || errno == EEXIST || errno == ENOENT)
        return FAIL(err, "%s was changed by another program at that very moment", step->path);
    return FAIL_ERRNO(err, "cannot %s %s", removing ? "remove" : "write", step->path);
}

int transition_commit(const struct transition *transition, int root, const char *token,
                      bool careful, struct error *err)
{
    /* Children sort after their directory: they go before it, and come after it. */
    for (size_t i = transition->count; i-- > 0;)
        TRY(do_step(transition, i, true, root, token, careful, err));
    for (size_t i = 0; i < transition->count; i++)
        TRY(do_step(transition, i, false, root, token, careful, err));
    /* A directory had to be writable while it was being filled. */
    for (size_t i = transition->count; i-- > 0;) {
        const struct step *step = &transition->items[i];
        bool closed = step->to.type == ENTRY_DIR && (step->to.mode & 0700) == 0500;
        AUTO_FD dir = closed ? dir_open_beneath(root, step->path) : -1;

        if (dir >= 0)
            fchmod(dir, step->to.mode);
    }
    return careful ? sync_dirs(transition, root, err) : 0;
}

int transition_run(struct transition *transition, int root, struct error *err)
{
    AUTO_FREE char *token = text_format("%llx", (unsigned long long)clock_wall());
    AUTO_STRV paths = {0};

    if (transition_stage(transition, root, token, false, err) == 0 &&
        transition_commit(transition, root, token, false, err) == 0)
        return 0;
    FOR_EACH (step, transition)
        strv_add(&paths, step->path);
    transition_sweep(root, &paths, token);
    return -1;
}

void transition_sweep(int root, const struct strv *paths, const char *token)
{
    AUTO_FREE char *prefix = text_format(".berm-%s-", token);
    AUTO_STRV dirs = {0};

    strv_add(&dirs, "");
    STRV_EACH (path, paths)
        for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
            strv_add_owned(&dirs, text_slice(path, (size_t)(slash - path)));
    strv_sort(&dirs);
    STRV_EACH (path, &dirs) {
        AUTO_FD dir = dir_open_beneath(root, path);
        AUTO_STRV names = {0};

        dir_list(dir, SIZE_MAX, &names);
        STRV_EACH (name, &names)
            if (text_starts(name, prefix))
                unlinkat(dir, name, 0);
    }
}

void transition_free(struct transition *transition)
{
    FOR_EACH (step, transition) {
        free(step->path);
        buf_free(&step->bytes);
    }
    free(transition->items);
    strv_free(&transition->conflicts);
    *transition = (struct transition){0};
}
