/* Walks a sandbox's layers beside the host's tree and the base, and lists what differs. */
#include <limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/dir.h"
#include "base/doubt.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "workspace/changes.h"
#include "workspace/ignore.h"

#define INSTALL_FILE_MAX (4 * MIB)

/* Of a git directory, only configuration and hooks are looked at, and never parsed. */
enum git_place {
    GIT_OUTSIDE,
    GIT_DIRECTORY,
    GIT_CONTAINER,
    GIT_HOOKS,
    GIT_INERT
};

/* One directory on the way down. */
struct level {
    const struct stack *layers;
    int host; /* -1 where it has no directory */
    struct base_dir base;
    enum git_place git;
    size_t ignored_len;
    unsigned depth;
    bool opaque, hidden, protected;
    bool bare; /* it has the looks of a repository, so git would obey its "config" */
};

struct scanner {
    struct branch *branch;
    struct changes *changes;
    struct ignore ignore;
    struct buf path;
    struct error *err;
};

static bool was_copied_up(const struct level *level, const struct change *change)
{
    if (change->after.type != ENTRY_FILE || change->host.type != ENTRY_ABSENT ||
        !level->base.changed)
        return false;
    AUTO_FD file = file_open_regular(change->layer, change->path);
    return file >= 0 &&
           doubt_note((int)fgetxattr(file, "user.overlay.origin", NULL, 0), "a layer") >= 0;
}

static enum git_place git_place_of(const struct level *level, const char *name)
{
    AUTO_FREE char *head = level->git == GIT_CONTAINER ? path_join(name, "HEAD") : NULL;
    AUTO_FD host = head ? file_open_beneath(level->host, head, O_PATH, 0) : -1;

    switch (level->git) {
    case GIT_OUTSIDE:
        return strcasecmp(name, ".git") == 0 ? GIT_DIRECTORY : GIT_OUTSIDE;
    case GIT_CONTAINER:
        return host >= 0 || stack_touches(level->layers, head) ? GIT_DIRECTORY : GIT_CONTAINER;
    case GIT_DIRECTORY:
        if (words_have(WORDS("modules", "worktrees"), name))
            return GIT_CONTAINER;
        return words_have(WORDS("config", "config.worktree", "hooks"), name) ? GIT_HOOKS
                                                                             : GIT_INERT;
    default:
        return text_ends(name, ".sample") ? GIT_INERT : GIT_HOOKS;
    }
}

/* A version that a higher layer covers counts too, which costs no more than a needless look. */
static enum walk_step find_changed_ref(const struct walk_entry *entry, void *host)
{
    AUTO_BUF ours = {0};
    AUTO_BUF theirs = {0};

    if (entry->depth == 0 &&
        !words_have(WORDS("HEAD", "refs", "packed-refs", "reftable"), entry->name))
        return WALK_SKIP;
    if (S_ISDIR(entry->st.st_mode) || text_ends(entry->name, ".lock"))
        return WALK_ON;
    file_read_beneath(entry->dir, entry->name, 64 * MIB, &ours);
    file_read_beneath(*(int *)host, entry->path, 64 * MIB, &theirs);
    return buf_equal(&ours, &theirs) ? WALK_ON : WALK_FAIL;
}

bool changes_touch_refs(const struct stack *layers, int host)
{
    FOR_EACH (item, layers)
        if (dir_walk(item->dir, find_changed_ref, &host) != 0)
            return true;
    return false;
}

static void skip(struct scanner *scanner, const struct level *level, const char *why)
{
    if (!level->ignored_len && scanner->changes->skipped.count < 100)
        strv_printf(&scanner->changes->skipped, "%.200s %s", scanner->path.data, why);
}

static int read_sides(struct scanner *scanner, const struct level *level, const char *name,
                      struct change *change)
{
    struct stat st;

    TRY(entry_read(level->host, name, &change->host));
    const struct stack_dir *found = stack_find(level->layers, name, &st);
    if (!found)
        return errno == ENOENT ? 0 : -1;
    change->layer = found->layer;
    change->after = entry_from_stat(&st);
    if (change->after.type != ENTRY_SPECIAL)
        return 0;
    if (!stack_is_whiteout(&st) && level->git == GIT_OUTSIDE)
        skip(scanner, level, "is a FIFO or a socket, which does not cross");
    change->after = (struct entry){.type = ENTRY_ABSENT};
    return 0;
}

static int find_before(struct scanner *scanner, const struct level *level, struct change *change)
{
    const struct branch *branch = scanner->branch;
    struct entry *before = &change->before.entry;

    if (change->scrubbed) {
        *before = (struct entry){.type = ENTRY_FILE, .mode = change->after.mode};
        if (change_hash(branch, change, SIDE_BEFORE) < 0)
            *before = (struct entry){.type = ENTRY_ABSENT};
    } else if (!change->hidden &&
               !base_find(&branch->base, &level->base, change->path, &change->host,
                          was_copied_up(level, change), &change->before)) {
        scanner->changes->guessed |= !change->ignored_len && !change->in_git_dir;
    }
    if (before->type == ENTRY_SPECIAL)
        *before = (struct entry){.type = ENTRY_ABSENT};
    /* With no base to go by, being the same as the host's file is no change. */
    int same = change_same(branch, change, before->type == ENTRY_UNKNOWN ? SIDE_HOST : SIDE_BEFORE,
                           SIDE_AFTER);
    change->changed = same == 0;
    return same;
}

/* The settings may have crossed earlier, when nothing made their directory a repository. */
static bool completes_repo(int host, const char *name)
{
    if (strcasecmp(name, "HEAD") != 0 || file_exists(host, name))
        return false;
    for (const char *const *setting = PROTECTION_REPO_SETTINGS; *setting; setting++)
        if (file_exists(host, *setting))
            return true;
    return false;
}

static void judge_danger(const struct branch *branch, const struct level *level, const char *name,
                         struct change *change)
{
    AUTO_CONTENT before = CONTENT_INIT;
    AUTO_CONTENT after = CONTENT_INIT;

    change->protected = level->protected || change->hidden ||
                        protection_covers(&branch->protection, change->path) ||
                        (level->bare && protection_is_repo_setting(name)) ||
                        completes_repo(level->host, name);
    if (!change->changed)
        return;
    if (change->after.type == ENTRY_LINK && !change->protected) {
        /* The hash ties this judgement to the target that is applied. */
        change->protected =
            change_open(branch, change, SIDE_AFTER, &after) < 0 ||
            content_hash(&after, &change->after) < 0 ||
            protection_covers_link(&branch->protection, change->path, buf_text(&after.bytes));
    }
    if (change->after.type == ENTRY_FILE && !change->ignored_len && protection_may_install(name)) {
        change->install_script = change_open(branch, change, SIDE_BEFORE, &before) < 0 ||
                                 change_open(branch, change, SIDE_AFTER, &after) < 0 ||
                                 content_load(&before, INSTALL_FILE_MAX) < 0 ||
                                 content_load(&after, INSTALL_FILE_MAX) < 0 ||
                                 protection_changes_install(name, &before.bytes, &after.bytes);
    }
}

static int scan_dir(struct scanner *scanner, const struct level *level);

static int open_if_dir(int dir, const char *name, const struct entry *entry, int *opened)
{
    *opened = entry->type == ENTRY_DIR ? dir_open_beneath(dir, name) : -1;
    /* A running program may just have removed it. */
    return *opened < 0 && entry->type == ENTRY_DIR && errno != ENOENT && errno != ENOTDIR ? -1 : 0;
}

static bool looks_like_repo(const struct stack *layers, int host)
{
    return stack_touches(layers, "HEAD") || file_exists(host, "HEAD");
}

static bool is_in_setting(const struct stack *layers, int host, const char *path, unsigned depth)
{
    size_t len = strcspn(path, "/");
    AUTO_FREE char *name = text_slice(path, len);
    AUTO_STACK below = {0};

    if (protection_is_repo_setting(name) && looks_like_repo(layers, host))
        return true;
    if (!path[len] || (layers->count == 0 && host < 0))
        return false;
    AUTO_FD child = dir_open_beneath(host, name);
    return depth >= DIR_DEPTH_MAX || stack_enter(layers, name, &below) < 0 ||
           is_in_setting(&below, child, path + len + 1, depth + 1);
}

bool changes_is_repo_setting(const struct branch *branch, const char *path)
{
    return is_in_setting(&branch->layers, branch->host, path, 0);
}

static void protect_nested_repo(struct branch *branch, const char *path)
{
    AUTO_FREE char *top = path_join(branch->repo.top, path);
    AUTO_GIT_SETTINGS git = {0};
    AUTO_REPO repo = {0};

    repo_open(top, &repo);
    git_settings_read(&repo, branch->home, &git);
    protection_add_repo(&branch->protection, &repo, &git);
}

static int descend(struct scanner *scanner, const struct level *parent, const char *name,
                   size_t index, enum git_place git)
{
    struct changes *changes = scanner->changes;
    struct change *change = &changes->items[index];
    AUTO_STACK layers = {0};
    AUTO_FD host = -1;

    if (parent->depth >= DIR_DEPTH_MAX || scanner->path.len + NAME_MAX + 2 > PATH_MAX) {
        skip(scanner, parent, "is nested too deeply to be reviewed");
        changes->unreachable = true;
        change->changed = false;
        return 0;
    }
    if (stack_enter(parent->layers, name, &layers) < 0)
        return FAIL_ERRNO(scanner->err, "cannot read %s in the sandbox", change->path);
    /* What the user cannot enter on the host, the sandbox could not see. */
    if (open_if_dir(parent->host, name, &change->host, &host) < 0 && errno != EACCES)
        return FAIL_ERRNO(scanner->err, "cannot read %s on the host", change->path);
    if (!change->ignored_len && file_exists(host, ".git"))
        protect_nested_repo(scanner->branch, change->path);
    change->opaque = parent->opaque || layers.count == 0 || layers.opaque;
    struct level level = {
        .layers = &layers,
        .host = host,
        .base =
            base_enter(&scanner->branch->base, &parent->base, change->path, &change->before, host),
        .git = git,
        .ignored_len = change->ignored_len,
        .depth = parent->depth + 1,
        .opaque = change->opaque,
        .hidden = change->hidden,
        .protected = change->protected,
        .bare = looks_like_repo(&layers, host),
    };
    if (git == GIT_DIRECTORY && !level.ignored_len && changes_touch_refs(&layers, host))
        strv_add(&changes->changed_refs, change->path);
    TRY(scan_dir(scanner, &level));

    change = &changes->items[index];
    bool replaces_file =
        entry_has_content(&change->before.entry) || entry_has_content(&change->after);
    /* The base may remember paths below it that neither side has any more. */
    bool has_entries = false;
    for (size_t i = index + 1; i < changes->count && !has_entries; i++)
        has_entries = changes->items[i].after.type != ENTRY_ABSENT ||
                      changes->items[i].before.entry.type != ENTRY_ABSENT;
    change->implied =
        !replaces_file && (has_entries || change->in_git_dir ||
                           (layers.count > 0 ? !stack_is_empty(&layers) : !dir_is_empty(host, "")));
    return 0;
}

static int scan_entry(struct scanner *scanner, const struct level *level, const char *name)
{
    const struct branch *branch = scanner->branch;
    enum git_place git = git_place_of(level, name);
    struct change found = {.path = scanner->path.data, .in_git_dir = git != GIT_OUTSIDE};

    if (git == GIT_INERT)
        return 0;
    if (read_sides(scanner, level, name, &found) < 0)
        return FAIL_ERRNO(scanner->err, "cannot examine %s", found.path);
    bool is_dir = (found.after.type == ENTRY_ABSENT ? found.host : found.after).type == ENTRY_DIR;
    if (git == GIT_DIRECTORY && found.host.type == ENTRY_DIR && found.after.type != ENTRY_DIR) {
        skip(scanner, level, "was removed; a repository's own data is never removed by apply");
        return 0;
    }
    if (level->git != GIT_OUTSIDE && git != GIT_HOOKS && !is_dir)
        return 0;
    found.scrubbed = strv_has(&branch->secrecy->scrubbed, found.path);
    found.hidden =
        level->hidden || found.scrubbed || secrecy_covers(branch->secrecy, found.path, is_dir);
    if (found.hidden && found.after.type == ENTRY_ABSENT)
        return 0;
    found.ignored_len = level->ignored_len;
    if (!found.ignored_len && !found.in_git_dir && !found.hidden &&
        ignore_matches(&scanner->ignore, found.path, is_dir))
        found.ignored_len = scanner->path.len;

    size_t index = scanner->changes->count;
    struct change *change = APPEND(scanner->changes);
    *change = found;
    change->path = text_copy(found.path);
    if (find_before(scanner, level, change) < 0)
        return FAIL_ERRNO(scanner->err, "cannot compare %s", change->path);
    judge_danger(branch, level, name, change);
    if (change->after.type == ENTRY_DIR || change->before.entry.type == ENTRY_DIR ||
        change->host.type == ENTRY_DIR)
        return descend(scanner, level, name, index, git);
    return 0;
}

static int scan_dir(struct scanner *scanner, const struct level *level)
{
    AUTO_STRV names = {0};

    if (stack_list(level->layers, &names) < 0 ||
        (level->opaque && level->host >= 0 && dir_list(level->host, SIZE_MAX, &names) < 0))
        return FAIL_ERRNO(scanner->err, "cannot list %s", buf_text(&scanner->path));
    /*
     * A pinned path was in the layer once, so if it is not there now, it has been deleted. The
     * overlay leaves no whiteout for a file that it has not noticed the host getting from an apply.
     */
    base_list(&scanner->branch->base, buf_text(&scanner->path), !level->opaque, &names);
    strv_sort(&names);

    struct ignore_mark mark = ignore_enter(&scanner->ignore, level->ignored_len ? -1 : level->host,
                                           buf_text(&scanner->path));
    STRV_EACH (name, &names) {
        size_t parent_len = path_push(&scanner->path, name);

        TRY(scan_entry(scanner, level, name));
        buf_set_len(&scanner->path, parent_len);
    }
    ignore_leave(&scanner->ignore, mark);
    return 0;
}

static int scan_once(struct branch *branch, struct changes *changes, struct error *err)
{
    struct scanner scanner = {.branch = branch, .changes = changes, .err = err};
    const struct entry *pinned = table_find(&branch->base.pins, "");
    struct base_entry top = {pinned ? *pinned : (struct entry){.type = ENTRY_DIR},
                             pinned ? FROM_PINS : FROM_HOST};
    struct level level = {
        .layers = &branch->layers,
        .host = branch->host,
        .base = base_enter(&branch->base, NULL, "", &top, branch->host),
        .opaque = branch->copy,
        .bare = looks_like_repo(&branch->layers, branch->host),
    };

    changes_free(changes);
    ignore_begin(&scanner.ignore, &branch->repo, &branch->git.ignore);
    int result = scan_dir(&scanner, &level);
    ignore_free(&scanner.ignore);
    buf_free(&scanner.path);
    return result;
}

int changes_scan(struct branch *branch, struct changes *changes, struct error *err)
{
    TRY(scan_once(branch, changes, err));
    if (changes->guessed && !branch->base.manifest.map) {
        TRY(capture_all(&branch->base.capture, false, err));
        TRY(base_open(&branch->base, err));
        TRY(scan_once(branch, changes, err));
    }
    return changes_finish(branch, changes, err);
}
