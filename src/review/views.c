#include "review/views.h"

#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "workspace/ignore.h"

static int make_empty(const struct sandbox *sandbox, const char *path, struct error *err)
{
    AUTO_FREE char *parent_path = path_parent(path);
    AUTO_FD parent = dir_make(sandbox->dir, parent_path, 0700);
    int dir =
        dir_remove(parent, path_name(path)) < 0 ? -1 : dir_make(parent, path_name(path), 0700);

    return dir < 0 ? FAIL_ERRNO(err, "cannot make %s/%s", sandbox->path, path) : dir;
}

/*
 * The first protected component is renamed, since ".vscode/" is obeyed as a whole. So is any below
 * it that would be obeyed on its own account, such as a ".git".
 */
static char *harmless_path(const struct protection *protection, const char *path)
{
    AUTO_STRV parts = {0};
    struct buf renamed = {0};
    bool held = false;

    strv_split(&parts, path, "/");
    for (size_t i = 0; i < parts.count; i++) {
        path_push(&renamed, parts.items[i]);
        if (protection_covers(protection, renamed.data) ||
            (held ? protection_is_repo_setting(parts.items[i]) : i + 1 == parts.count)) {
            buf_add_text(&renamed, VIEW_HELD_SUFFIX);
            held = true;
        }
    }
    return buf_take(&renamed);
}

static int write_side(const struct branch *branch, struct change *change, enum side side, int view,
                      struct error *err)
{
    struct entry entry = *change_entry(change, side);
    AUTO_CONTENT content = CONTENT_INIT;

    if (!entry_has_content(&entry) || change_open(branch, change, side, &content) < 0)
        return 0;
    bool held = change->protected && (change->changed || change->hidden);
    AUTO_FREE char *path =
        held ? harmless_path(&branch->protection, change->path) : text_copy(change->path);
    AUTO_FREE char *parent_path = path_parent(path);
    AUTO_FD parent = dir_make(view, parent_path, 0700);
    entry = (struct entry){.type = held ? ENTRY_FILE : entry.type,
                           .mode = held ? 0400 : (entry.mode & 0555) | 0400};
    if (parent < 0 ||
        (content_create(&content, parent, path_name(path), &entry, false) < 0 && errno != EEXIST))
        return FAIL_ERRNO(err, "cannot copy %s", change->path);
    return 0;
}

static int copy_untouched(const struct review *review, struct ignore *ignore, int host, int view,
                          struct buf *path, unsigned depth, struct error *err)
{
    const struct branch *branch = &review->branch;
    struct ignore_mark mark = ignore_enter(ignore, host, buf_text(path));
    AUTO_STRV names = {0};

    dir_list(host, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        size_t parent_len = path_push(path, name);
        const struct change *change = changes_find(&review->changes, path->data);
        AUTO_FD child = depth < DIR_DEPTH_MAX ? dir_open_beneath(host, name) : -1;
        bool shown = (!change || (child >= 0 && !change->opaque)) && !text_equal(name, ".git") &&
                     !secrecy_withholds(branch->secrecy, path->data, child >= 0) &&
                     !ignore_matches(ignore, path->data, child >= 0);
        AUTO_FD copy = shown && child >= 0 ? dir_make(view, name, 0700) : -1;

        if (copy >= 0)
            TRY(copy_untouched(review, ignore, child, copy, path, depth + 1, err));
        else if (shown && file_copy(host, name, view, name) < 0 && errno == ENOSPC)
            return FAIL_ERRNO(err, "cannot copy %s", path->data);
        buf_set_len(path, parent_len);
    }
    ignore_leave(ignore, mark);
    return 0;
}

static enum walk_step take_write_away(const struct walk_entry *entry, void *unused)
{
    (void)unused;
    if (S_ISLNK(entry->st.st_mode) ||
        fchmodat(entry->dir, entry->name, entry->st.st_mode & 0555, 0) == 0)
        return WALK_ON;
    return WALK_FAIL;
}

int views_make_whole(struct review *review, struct error *err)
{
    const struct branch *branch = &review->branch;
    AUTO_FD view = make_empty(review->sandbox, VIEW_WHOLE, err);
    AUTO_IGNORE ignore = {0};
    AUTO_BUF path = {0};

    TRY(view);
    FOR_EACH (change, &review->changes)
        if (!change->ignored_len && (change->changed || !change->in_git_dir))
            TRY(write_side(branch, change, SIDE_AFTER, view, err));
    ignore_begin(&ignore, &branch->repo, &branch->git.ignore);
    if (!branch->copy)
        TRY(copy_untouched(review, &ignore, branch->host, view, &path, 0, err));
    if (dir_walk(view, take_write_away, NULL) < 0 || fchmod(view, 0500) < 0)
        return FAIL_ERRNO(err, "cannot make the view read-only");
    return 0;
}

int views_make_pair(struct review *review, struct error *err)
{
    AUTO_FD before = make_empty(review->sandbox, VIEW_BEFORE, err);
    AUTO_FD after = make_empty(review->sandbox, VIEW_AFTER, err);

    TRY(LESSER(before, after));
    FOR_EACH (change, &review->changes) {
        if (!change->selected || change->ignored_len)
            continue;
        TRY(write_side(&review->branch, change, SIDE_BEFORE, before, err));
        TRY(write_side(&review->branch, change, SIDE_AFTER, after, err));
    }
    return 0;
}
