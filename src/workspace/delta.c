#include "workspace/delta.h"

#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/dir.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "workspace/content.h"

struct copier {
    struct delta *delta;
    int top; /* where the paths start */
    struct buf path;
    json_t *first_names; /* by inode, of the files that have several */
    struct error *err;
};

struct level {
    struct level *parent;
    const char *name;
    const struct stack *from;
    int to;     /* -1 until something needs it */
    bool whole; /* the earlier copy has no part in it */
    unsigned depth;
};

static int need_dir(struct level *level)
{
    if (level->to < 0 && level->parent && need_dir(level->parent) >= 0)
        level->to = dir_make(level->parent->to, level->name, 0700);
    return level->to;
}

/* Whether a directory is opaque is decided for the copy, and not taken from one of its sources. */
static int copy_attributes(int from, int to)
{
    char names[1 << 16];
    char value[1 << 16];
    ssize_t len = flistxattr(from, names, sizeof(names));

    for (const char *name = names; name < names + len; name += strlen(name) + 1) {
        ssize_t size = text_starts(name, "user.") && !text_equal(name, OVERLAY_OPAQUE)
                           ? fgetxattr(from, name, value, sizeof(value))
                           : -1;

        if (size >= 0)
            TRY(fsetxattr(to, name, value, (size_t)size, 0));
    }
    return 0;
}

static int copy_status(const struct stat *st, int dir, const char *name)
{
    if (st->st_uid != geteuid() || st->st_gid != getegid())
        TRY(fchownat(dir, name, st->st_uid, st->st_gid, AT_SYMLINK_NOFOLLOW));
    if (!S_ISLNK(st->st_mode))
        TRY(fchmodat(dir, name, st->st_mode & 07777, 0));
    return utimensat(dir, name, (struct timespec[]){st->st_atim, st->st_mtim}, AT_SYMLINK_NOFOLLOW);
}

static int copy_content(const struct delta *delta, int from, int to, const char *name, off_t size)
{
    AUTO_FD source = file_open_regular(from, name);
    AUTO_FD copy = source < 0 ? -1 : file_open_beneath(to, name, O_WRONLY | O_CREAT | O_EXCL, 0600);

    TRY(copy);
    /* A write through a mapping sets the file's times only if the page was clean. */
    if (delta->now)
        sync_file_range(source, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
    TRY(file_copy_range(source, 0, copy, 0, (uint64_t)size));
    return copy_attributes(source, copy);
}

/* Returns the path at which the same file has been copied already, or else notes this one. */
static char *find_first_name(const struct copier *copier, ino_t inode)
{
    AUTO_FREE char *key = text_format("%llx", (unsigned long long)inode);
    char *first = json_stored_text(copier->first_names, key);

    if (!first)
        json_object_set_new(copier->first_names, key, json_store_text(copier->path.data));
    return first;
}

static int copy_file(struct copier *copier, int from, int to, const char *name,
                     const struct stat *st)
{
    const struct delta *delta = copier->delta;

    if (stack_is_whiteout(st))
        return overlay_make_whiteout(to, name);
    AUTO_FREE char *first =
        !delta->link && st->st_nlink > 1 ? find_first_name(copier, st->st_ino) : NULL;
    if ((delta->link && linkat(from, name, to, name, 0) == 0) ||
        (first && linkat(copier->top, first, to, name, 0) == 0))
        return 0;
    TRY(S_ISREG(st->st_mode)   ? copy_content(delta, from, to, name, st->st_size)
        : S_ISLNK(st->st_mode) ? file_copy(from, name, to, name)
                               : mknodat(to, name, st->st_mode & S_IFMT, 0));
    return copy_status(st, to, name);
}

static int fail(const struct copier *copier)
{
    return FAIL_ERRNO(copier->err, "cannot copy %.300s", buf_text(&copier->path));
}

static int check_depth(const struct copier *copier, const struct level *level)
{
    if (level->depth > DIR_DEPTH_MAX)
        return FAIL(copier->err, "%.200s... is nested more than %d deep", copier->path.data,
                    DIR_DEPTH_MAX);
    return 0;
}

static int copy_entry(struct copier *copier, struct level *level, const char *name);

static int copy_entries(struct copier *copier, struct level *level, bool changed)
{
    AUTO_STRV names = {0};

    TRY(check_depth(copier, level));
    if (changed && !level->whole)
        table_list(copier->delta->earlier, copier->path.data, &names);
    if (stack_list(level->from, &names) < 0)
        return fail(copier);
    STRV_EACH (name, &names) {
        size_t len = path_push(&copier->path, name);

        TRY(copy_entry(copier, level, name));
        buf_set_len(&copier->path, len);
    }
    return 0;
}

/* Notes what is at the current path, and returns what the earlier copy had there. */
static const struct entry *note(struct copier *copier, const struct level *level,
                                const struct entry *entry)
{
    struct delta *delta = copier->delta;

    delta->newest = GREATER(delta->newest, entry->changed);
    if (delta->now)
        table_draft_add(delta->now, copier->path.data, entry);
    return level->whole ? NULL : table_find(delta->earlier, copier->path.data);
}

static int copy_dir(struct copier *copier, struct level *parent, const char *name,
                    const struct stack *from, const struct stat *st)
{
    struct entry entry = entry_from_stat(st);

    entry.flags = from->opaque ? ENTRY_OPAQUE : 0;
    const struct entry *before = note(copier, parent, &entry);
    bool whole = !before || before->type != ENTRY_DIR || entry.flags & ~before->flags;
    bool changed = whole || !entry_untouched(before, &entry);
    struct level level = {parent, name, from, -1, whole, parent->depth + 1};
    int result = changed && parent->from && need_dir(&level) < 0
                     ? fail(copier)
                     : copy_entries(copier, &level, changed);
    AUTO_FD copy = level.to;

    if (result < 0 || copy < 0)
        return result;
    bool hides = parent->from && from->opaque && whole && !(parent->whole && parent->from->opaque);
    if ((hides && overlay_make_opaque(copy) < 0) ||
        (parent->from && copy_attributes(from->items[0].dir, copy) < 0) ||
        copy_status(st, parent->to, name) < 0)
        return fail(copier);
    return 0;
}

static int copy_entry(struct copier *copier, struct level *level, const char *name)
{
    AUTO_STACK below = {0};
    struct stat st;
    const struct stack_dir *found = stack_find(level->from, name, &st);

    if (!found)
        return errno != ENOENT || need_dir(level) < 0 || overlay_make_whiteout(level->to, name) < 0
                   ? fail(copier)
                   : 0;
    if (S_ISDIR(st.st_mode)) {
        if (stack_enter(level->from, name, &below) < 0 || below.count == 0)
            return fail(copier);
        return copy_dir(copier, level, name, &below, &st);
    }
    struct entry entry = entry_from_stat(&st);
    const struct entry *before = note(copier, level, &entry);
    if ((before && entry_untouched(before, &entry)) ||
        (stack_is_whiteout(&st) && level->whole && level->from->opaque))
        return 0;
    copier->delta->files++;
    return need_dir(level) < 0 || copy_file(copier, found->dir, level->to, name, &st) < 0
               ? fail(copier)
               : 0;
}

int delta_make(struct delta *delta, const struct stack *from, int to, const char *name,
               struct error *err)
{
    AUTO_JSON *names = json_object();
    struct copier copier = {.delta = delta, .top = to, .first_names = names, .err = err};
    struct level outside = {.to = to, .whole = !delta->earlier};
    struct stat st;

    if (from->count == 0)
        return 0;
    path_push(&copier.path, name);
    int result = fstat(from->items[0].dir, &st) < 0 ? fail(&copier)
                                                    : copy_dir(&copier, &outside, name, from, &st);
    buf_free(&copier.path);
    return result;
}

/* What one side has under a name. Its mode is 0 if that is nothing. */
struct found {
    int dir;
    struct stat st;
};

struct sides_found {
    struct found before, after, onto;
};

static int find(const struct stack *side, const char *name, struct found *found)
{
    const struct stack_dir *holder = stack_find(side, name, &found->st);

    if (!holder && errno != ENOENT)
        return -1;
    if (holder && !stack_is_whiteout(&found->st))
        found->dir = holder->dir;
    else
        *found = (struct found){.dir = -1};
    return 0;
}

static bool same_status(const struct stat *a, const struct stat *b)
{
    return a->st_mode == b->st_mode && a->st_uid == b->st_uid && a->st_gid == b->st_gid;
}

/* Returns 1, 0 or -1. Size and time do not tell: archives give all their files one time. */
static int same_file(const struct found *a, const struct found *b, const char *name)
{
    struct entry first = entry_from_stat(&a->st);
    struct entry second = entry_from_stat(&b->st);

    if (!same_status(&a->st, &b->st) || first.size != second.size)
        return 0;
    if (first.size == 0 || (a->st.st_dev == b->st.st_dev && a->st.st_ino == b->st.st_ino))
        return 1;
    TRY(content_hash_at(a->dir, name, &first));
    TRY(content_hash_at(b->dir, name, &second));
    return content_same_hash(&first, &second);
}

static int carry_removal(struct copier *copier, struct level *level, const char *name)
{
    copier->delta->files++;
    if (need_dir(level) < 0 || dir_remove(level->to, name) < 0 ||
        overlay_make_whiteout(level->to, name) < 0)
        return fail(copier);
    return 0;
}

static int carry_file(struct copier *copier, struct level *level, const char *name,
                      const struct sides_found *found)
{
    const struct found *after = &found->after;
    mode_t there = found->onto.st.st_mode;
    int same = same_file(&found->before, after, name);

    /* The other side may have made the same change. */
    if (same == 0 && found->onto.st.st_ino != found->before.st.st_ino)
        same = same_file(&found->onto, after, name);
    if (same != 0)
        return same < 0 ? fail(copier) : 0;
    if (!after->st.st_mode)
        return S_ISDIR(there) ? 0 : carry_removal(copier, level, name);
    copier->delta->files++;
    if (need_dir(level) < 0 || copy_file(copier, after->dir, level->to, name, &after->st) < 0)
        return fail(copier);
    return 0;
}

static int carry_entry(struct copier *copier, struct level *level, const struct delta_sides *sides,
                       const char *name);

static int carry_entries(struct copier *copier, struct level *level,
                         const struct delta_sides *sides)
{
    AUTO_STRV names = {0};

    TRY(check_depth(copier, level));
    if (stack_list(&sides->before, &names) < 0 || stack_list(&sides->after, &names) < 0)
        return fail(copier);
    STRV_EACH (name, &names) {
        size_t len = path_push(&copier->path, name);

        TRY(carry_entry(copier, level, sides, name));
        buf_set_len(&copier->path, len);
    }
    return 0;
}

/* Whether nothing shows in `onto` once `copy`, which may be -1, lies on it. */
static bool leaves_nothing(int copy, const struct stack *onto)
{
    AUTO_FREE struct stack_dir *dirs = memory_zeroed(onto->count + 1, sizeof(*dirs));

    dirs[0].dir = copy;
    memcpy(dirs + 1, onto->items, onto->count * sizeof(*dirs));
    return stack_is_empty(copy < 0 ? onto : &(struct stack){dirs, onto->count + 1});
}

/* An overlay shows the mode of a directory's top layer, so one that is only passed keeps its own.
 */
static int finish_dir(const struct level *parent, const char *name, int copy,
                      const struct stack *model)
{
    struct stat st;

    TRY(fstat(model->items[0].dir, &st));
    TRY(copy_attributes(model->items[0].dir, copy));
    return copy_status(&st, parent->to, name);
}

static int carry_dir(struct copier *copier, struct level *parent, const struct delta_sides *above,
                     const char *name, const struct sides_found *found)
{
    const struct stat *before = &found->before.st;
    const struct stat *after = &found->after.st;
    const struct stat *onto = &found->onto.st;
    bool removed = !after->st_mode;
    bool there = S_ISDIR(onto->st_mode);
    AUTO_SIDES sides = {0};

    if (stack_enter(&above->before, name, &sides.before) < 0 ||
        stack_enter(&above->after, name, &sides.after) < 0 ||
        stack_enter(&above->onto, name, &sides.onto) < 0 || (!removed && sides.after.count == 0) ||
        (there && sides.onto.count == 0))
        return fail(copier);
    if (stack_is_same(&sides.before, &sides.after) || (removed && !there))
        return 0;
    if (removed && stack_is_same(&sides.before, &sides.onto))
        return carry_removal(copier, parent, name);
    bool wanted = !removed && !same_status(before, after) && !same_status(onto, after) &&
                  (there || !S_ISDIR(before->st_mode));
    struct level level = {parent, name, .to = -1, .depth = parent->depth + 1};
    int result =
        wanted && need_dir(&level) < 0 ? fail(copier) : carry_entries(copier, &level, &sides);
    AUTO_FD copy = level.to;

    TRY(result);
    copier->delta->files += wanted && onto->st_mode;
    if (removed && leaves_nothing(copy, &sides.onto))
        return carry_removal(copier, parent, name);
    if (copy >= 0 &&
        finish_dir(parent, name, copy, wanted || !there ? &sides.after : &sides.onto) < 0)
        return fail(copier);
    return 0;
}

static int carry_entry(struct copier *copier, struct level *level, const struct delta_sides *sides,
                       const char *name)
{
    struct sides_found found;

    if (find(&sides->before, name, &found.before) < 0 ||
        find(&sides->after, name, &found.after) < 0 || find(&sides->onto, name, &found.onto) < 0)
        return fail(copier);
    mode_t mode = found.after.st.st_mode ? found.after.st.st_mode : found.before.st.st_mode;
    return S_ISDIR(mode) ? carry_dir(copier, level, sides, name, &found)
                         : carry_file(copier, level, name, &found);
}

int delta_carry(struct delta *delta, const struct delta_sides *sides, int to, const char *name,
                struct error *err)
{
    AUTO_JSON *names = json_object();
    struct copier copier = {.delta = delta, .top = to, .first_names = names, .err = err};
    struct level outside = {.to = to};
    struct level top = {&outside, name, .to = -1, .depth = 1};

    path_push(&copier.path, name);
    int result = carry_entries(&copier, &top, sides);
    fd_close(&top.to);
    buf_free(&copier.path);
    return result;
}

void delta_sides_close(struct delta_sides *sides)
{
    stack_close(&sides->before);
    stack_close(&sides->after);
    stack_close(&sides->onto);
}
