#include "workspace/difference.h"

#include <limits.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "workspace/ignore.h"
#include "workspace/links.h"

struct finder {
    const struct branch *branch;
    bool (*wanted)(const char *path, bool is_dir);
    struct changes *changes;
    struct link_targets linked_before, linked_after;
    struct ignore ignore;
    struct buf path;
    struct error *err;
};

struct level {
    const struct stack *before, *after;
    int host;
    size_t ignored_len;
    unsigned depth;
    bool unwanted; /* it was entered only for what links lead to */
};

static const struct branch no_branch = {.host = -1};

static int read_side(const struct finder *finder, const struct stack *side, const char *name,
                     const struct entry *host, struct entry *entry, int *layer)
{
    struct stat st;
    const struct stack_dir *found = stack_find(side, name, &st);

    if (!found && errno != ENOENT)
        return -1;
    *entry = found ? entry_from_stat(&st) : side->opaque ? (struct entry){0} : *host;
    *layer = found ? found->layer : finder->branch->host;
    if (entry->type == ENTRY_SPECIAL)
        *entry = (struct entry){.type = ENTRY_ABSENT};
    return 0;
}

static bool is_kept_out(const struct branch *branch, const char *path, bool is_dir)
{
    return branch->secrecy && secrecy_withholds(branch->secrecy, path, is_dir);
}

static bool is_linked(const struct link_targets *targets, const char *path)
{
    return targets->unknown || strv_search(&targets->paths, path);
}

static bool links_reach(const struct link_targets *targets, const char *path)
{
    return is_linked(targets, path) || strv_search(&targets->dirs, path);
}

static int find_in_dir(struct finder *finder, const struct level *level);

static int descend(struct finder *finder, const struct level *parent, const char *name,
                   const struct change *found, bool unwanted)
{
    AUTO_STACK before = {0};
    AUTO_STACK after = {0};
    AUTO_FD host = found->host.type == ENTRY_DIR ? dir_open_beneath(parent->host, name) : -1;

    if (parent->depth >= DIR_DEPTH_MAX || finder->path.len + NAME_MAX + 2 > PATH_MAX) {
        strv_printf(&finder->changes->skipped, "%.200s is nested too deeply to be compared",
                    finder->path.data);
        return 0;
    }
    if (stack_enter(parent->before, name, &before) < 0 ||
        stack_enter(parent->after, name, &after) < 0)
        return FAIL_ERRNO(finder->err, "cannot read %s", finder->path.data);
    return find_in_dir(finder, &(struct level){&before, &after, host, found->ignored_len,
                                               parent->depth + 1, unwanted});
}

static int find_at(struct finder *finder, const struct level *level, const char *name)
{
    const struct branch *branch = finder->branch;
    struct change found = {.path = finder->path.data, .ignored_len = level->ignored_len};
    struct entry *before = &found.before.entry;

    if (entry_read(level->host, name, &found.host) < 0 ||
        is_kept_out(branch, found.path, found.host.type == ENTRY_DIR))
        found.host = (struct entry){.type = ENTRY_ABSENT};
    if (read_side(finder, level->before, name, &found.host, before, &found.earlier_layer) < 0 ||
        read_side(finder, level->after, name, &found.host, &found.after, &found.layer) < 0)
        return FAIL_ERRNO(finder->err, "cannot examine %s", found.path);
    bool is_dir = before->type == ENTRY_DIR || found.after.type == ENTRY_DIR;
    bool unwanted = level->unwanted || (finder->wanted ? !finder->wanted(found.path, is_dir)
                                                       : text_equal(name, ".git"));
    if (unwanted && !links_reach(&finder->linked_before, found.path) &&
        !links_reach(&finder->linked_after, found.path))
        return 0;
    /* It has not been shown before, however long it has been there. */
    if (unwanted && entry_has_content(before) && !is_linked(&finder->linked_before, found.path) &&
        strv_search(&finder->linked_after.paths, found.path))
        *before = (struct entry){.type = ENTRY_ABSENT};
    if (!found.ignored_len && ignore_matches(&finder->ignore, found.path, is_dir))
        found.ignored_len = finder->path.len;
    int same = entry_untouched(before, &found.after)
                   ? 1
                   : change_same(branch, &found, SIDE_BEFORE, SIDE_AFTER);
    if (same < 0)
        return FAIL_ERRNO(finder->err, "cannot compare %s", found.path);
    if (!same && (entry_has_content(before) || entry_has_content(&found.after))) {
        struct change *change = APPEND(finder->changes);

        *change = found;
        change->path = text_copy(found.path);
        change->changed = change->selected = true;
    }
    return is_dir ? descend(finder, level, name, &found, unwanted) : 0;
}

static int find_in_dir(struct finder *finder, const struct level *level)
{
    AUTO_STRV names = {0};

    if (level->host >= 0 && level->before->opaque != level->after->opaque)
        dir_list(level->host, SIZE_MAX, &names);
    if (stack_list(level->before, &names) < 0 || stack_list(level->after, &names) < 0)
        return FAIL_ERRNO(finder->err, "cannot list %s", buf_text(&finder->path));
    struct ignore_mark mark = ignore_enter(&finder->ignore, level->ignored_len ? -1 : level->host,
                                           buf_text(&finder->path));
    STRV_EACH (name, &names) {
        size_t len = path_push(&finder->path, name);

        TRY(find_at(finder, level, name));
        buf_set_len(&finder->path, len);
    }
    ignore_leave(&finder->ignore, mark);
    return 0;
}

int difference_find(struct difference *difference, const struct branch *branch,
                    bool (*wanted)(const char *path, bool is_dir), struct error *err)
{
    struct finder finder = {branch ? branch : &no_branch, wanted, &difference->changes, .err = err};

    if (branch)
        ignore_begin(&finder.ignore, &branch->repo, &branch->git.ignore);
    if (wanted) {
        links_follow(&difference->before, wanted, &finder.linked_before);
        links_follow(&difference->after, wanted, &finder.linked_after);
    }
    int result = find_in_dir(
        &finder, &(struct level){&difference->before, &difference->after, finder.branch->host});
    link_targets_free(&finder.linked_before);
    link_targets_free(&finder.linked_after);
    ignore_free(&finder.ignore);
    buf_free(&finder.path);
    TRY(result);
    return changes_finish(finder.branch, &difference->changes, err);
}

void difference_free(struct difference *difference)
{
    changes_free(&difference->changes);
    stack_close(&difference->before);
    stack_close(&difference->after);
}
