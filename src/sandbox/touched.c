#include "sandbox/touched.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/layers.h"
#include "workspace/ignore.h"
#include "workspace/protect.h"

/* Beyond the first, only what the detectors count is still listed. */
#define LISTING_ROOM (16 * MIB)
#define LISTING_MAX (64 * MIB)

#define COMPARED_MAX (16 * MIB)

/* Of each write grant. The end of a run waits for this. */
#define DIRECT_ENTRIES_MAX 20000

/* An entry of a listing is one of these, a byte of marks, and a path. */
enum change {
    ADDED = 'a',
    MODIFIED = 'm',
    DELETED = 'd',
    UNKNOWN = 'u',
};

enum mark {
    IGNORED = 1,
    PROTECTED = 2,
    FRESH = 4,  /* changed during this run */
    VEILED = 8, /* in an ignored directory, which the search before the run does not enter */
    UNDONE = 16,
    NEVER_ZERO = 64,
};

#define PATH_OF(entry) ((entry) + 2)

struct search {
    const struct layout *layout;
    int64_t since;
    bool before_run;
    struct ignore ignore;
    struct protection protection;
    struct strv tracked;
    bool knows_tracked;
    struct buf path, *found;
    int64_t newest; /* within the ignored directory that is being searched */
    size_t visited; /* within the write grant */
};

/* One directory, as each side has it. A descriptor may be -1. */
struct level {
    int upper, host;
    struct stack lower;
    bool opaque, ignored;
    int64_t emptied; /* when the sandbox deleted it, if it has no upper side */
    unsigned depth;
};

/* One name, as one side has it. */
struct side {
    int dir; /* -1 if it is not there */
    struct stat st;
};

/* What follows ".git/" in `path`, or NULL. */
static const char *within_repo(const char *path)
{
    const char *inside = text_starts(path, ".git/") ? path : strstr(path, "/.git/");

    return inside ? strstr(inside, ".git/") + strlen(".git/") : NULL;
}

static bool may_be_submodules(const char *rest)
{
    return path_below(rest, "modules") != NULL;
}

/* A sandbox can put a HEAD anywhere, so a repository that the host has is never taken for bulk. */
static bool is_bulk(const struct level *parent, const char *name)
{
    AUTO_FREE char *own_head = path_join(name, "HEAD");
    struct stat st;

    return (file_exists(parent->upper, "HEAD") || file_exists(parent->host, "HEAD") ||
            stack_find(&parent->lower, "HEAD", &st)) &&
           !file_exists(parent->host, own_head);
}

/*
 * Of a repository's own data, only what could run later is worth telling. A submodule's name may
 * have any parts, so only its bulk is known not to lead on.
 */
static bool is_routine_dir(const struct level *parent, const char *path)
{
    const char *rest = within_repo(path);

    if (rest && may_be_submodules(rest))
        return words_have(WORDS("objects", "refs"), path_name(rest)) &&
               (is_bulk(parent, path_name(rest)) || text_ends(rest, "/logs/refs"));
    return rest && !text_equal(rest, "hooks");
}

static bool is_routine_file(const char *path, mode_t mode, bool is_new)
{
    const char *rest = within_repo(path);

    if (!rest || protection_is_repo_setting(rest))
        return false;
    if (text_ends(rest, ".sample"))
        return true;
    if (!may_be_submodules(rest))
        return !text_starts(rest, "hooks/");
    /* Each clone makes a "config". A submodule that is called "hooks" has nothing executable. */
    if (protection_is_repo_setting(path_name(rest)))
        return is_new && text_equal(path_name(rest), "config");
    return !strstr(rest, "/hooks/") || !(mode & S_IXUSR);
}

/* Packages come with their authors' settings for editors and CI, which nothing here obeys. */
static bool is_installed(const char *path)
{
    return strstr(path, "node_modules/") || strstr(path, "/site-packages/");
}

/* git is started only once something that exists has changed in an ignored place. */
static bool is_tracked(struct search *search, const char *path)
{
    struct error ignored;

    if (!search->knows_tracked)
        repo_tracked(search->layout->repo, NULL, &search->tracked, &ignored);
    search->knows_tracked = true;
    return strv_search(&search->tracked, path);
}

static void add_entry(struct buf *listing, enum change change, int marks, const char *path,
                      bool is_dir)
{
    buf_add(listing, (char[]){(char)change, (char)(marks | NEVER_ZERO)}, 2);
    buf_add_text(listing, path);
    buf_add_text(listing, is_dir ? "/" : "");
    buf_add_char(listing, '\0');
}

static void note(struct search *search, enum change change, int marks, int64_t when, bool is_dir)
{
    bool is_counted = change == DELETED || marks & PROTECTED;

    if (search->found->len < (is_counted ? LISTING_MAX : LISTING_ROOM))
        add_entry(search->found, change,
                  marks | (!search->before_run && when >= search->since ? FRESH : 0),
                  buf_text(&search->path), is_dir);
}

static int read_content(const struct side *side, const char *name, struct buf *out)
{
    return S_ISLNK(side->st.st_mode) ? file_read_link(side->dir, name, out)
                                     : file_read_beneath(side->dir, name, COMPARED_MAX, out);
}

/* A program can put a file's mtime back, but not its ctime. */
static bool is_same(const struct search *search, const char *name, const struct side *now,
                    const struct side *before)
{
    AUTO_BUF ours = {0};
    AUTO_BUF theirs = {0};

    if (now->st.st_mode != before->st.st_mode || now->st.st_size != before->st.st_size)
        return false;
    if (clock_from_timespec(now->st.st_mtim) == clock_from_timespec(before->st.st_mtim) &&
        clock_from_timespec(now->st.st_ctim) < search->since)
        return true;
    return (uint64_t)now->st.st_size <= COMPARED_MAX && read_content(now, name, &ours) == 0 &&
           read_content(before, name, &theirs) == 0 && buf_equal(&ours, &theirs);
}

static void search_file(struct search *search, const struct level *level, const char *name,
                        const struct side *now, const struct side *before, int64_t when)
{
    const char *path = buf_text(&search->path);
    bool ignored = (level->ignored || ignore_matches(&search->ignore, path, false)) &&
                   !(before->dir >= 0 && is_tracked(search, path));
    bool protected =
        !(ignored && is_installed(path)) && protection_covers(&search->protection, path);
    enum change change = now->dir < 0 ? DELETED : before->dir < 0 ? ADDED : MODIFIED;

    if (level->ignored && ignored && !protected)
        return;
    if (change != MODIFIED || !is_same(search, name, now, before))
        note(search, change,
             (ignored ? IGNORED : 0) | (protected ? PROTECTED : 0) | (level->ignored ? VEILED : 0),
             when, false);
}

static void search_level(struct search *search, const struct level *level);

/* An ignored directory is told of as one, apart from what is tracked or protected in it. */
static void enter(struct search *search, const struct level *parent, const char *name,
                  enum change change, int64_t when)
{
    AUTO_FD upper = change == DELETED ? -1 : dir_open_beneath(parent->upper, name);
    AUTO_FD host = parent->host < 0 ? -1 : dir_open_beneath(parent->host, name);
    bool veils = !parent->ignored && ignore_matches(&search->ignore, buf_text(&search->path), true);
    struct level level = {upper,
                          host,
                          .opaque =
                              parent->opaque || change == DELETED || overlay_dir_is_opaque(upper),
                          .ignored = parent->ignored || veils,
                          .emptied = when,
                          .depth = parent->depth + 1};

    if (veils)
        search->newest = when;
    if (parent->depth < DIR_DEPTH_MAX && !(veils && search->before_run) &&
        stack_enter(&parent->lower, name, &level.lower) == 0)
        search_level(search, &level);
    stack_close(&level.lower);
    if (veils)
        note(search, change, IGNORED, search->newest, true);
}

static struct side find_below(const struct level *level, const char *name)
{
    struct side side = {-1};
    const struct stack_dir *layer = stack_find(&level->lower, name, &side.st);

    if (layer)
        side.dir = stack_is_whiteout(&side.st) ? -1 : layer->dir;
    else if (!level->lower.opaque && level->host >= 0 &&
             fstatat(level->host, name, &side.st, AT_SYMLINK_NOFOLLOW) == 0)
        side.dir = level->host;
    return side;
}

static void search_entry(struct search *search, const struct level *level, const char *name)
{
    const struct side absent = {-1};
    struct side before = find_below(level, name);
    struct side now = absent;
    bool in_upper =
        level->upper >= 0 && fstatat(level->upper, name, &now.st, AT_SYMLINK_NOFOLLOW) == 0;
    int64_t when = in_upper ? clock_from_timespec(now.st.st_ctim) : level->emptied;

    now.dir = in_upper && !stack_is_whiteout(&now.st) ? level->upper : -1;
    bool is_dir = now.dir >= 0 && S_ISDIR(now.st.st_mode);
    bool was_dir = before.dir >= 0 && S_ISDIR(before.st.st_mode);
    /* Where a directory and a file have changed places, both are told of. */
    const struct side *file = is_dir ? &absent : &now;
    const struct side *old_file = was_dir ? &absent : &before;

    search->newest = GREATER(search->newest, when);
    if (now.dir < 0 &&
        (!(in_upper || level->opaque) ||
         secrecy_covers(&search->layout->sandbox->secrecy, buf_text(&search->path), was_dir)))
        return;
    if ((is_dir || was_dir) && !is_routine_dir(level, buf_text(&search->path)))
        enter(search, level, name, !is_dir ? DELETED : was_dir ? MODIFIED : ADDED, when);
    if ((file->dir >= 0 || old_file->dir >= 0) &&
        !is_routine_file(buf_text(&search->path), (file->dir >= 0 ? file : old_file)->st.st_mode,
                         old_file->dir < 0))
        search_file(search, level, name, file, old_file, when);
}

static void search_level(struct search *search, const struct level *level)
{
    struct ignore_mark mark =
        ignore_enter(&search->ignore, level->ignored ? -1 : level->host, buf_text(&search->path));
    AUTO_STRV names = {0};

    if (level->upper >= 0)
        dir_list(level->upper, SIZE_MAX, &names);
    if (level->opaque)
        stack_list(&level->lower, &names);
    if (level->opaque && !level->lower.opaque && level->host >= 0)
        dir_list(level->host, SIZE_MAX, &names);
    strv_sort(&names);
    STRV_EACH (name, &names) {
        size_t len = path_push(&search->path, name);

        search_entry(search, level, name);
        buf_set_len(&search->path, len);
    }
    ignore_leave(&search->ignore, mark);
}

static int search_workspace(struct search *search, int upper)
{
    const struct sandbox *sandbox = search->layout->sandbox;
    struct level top = {upper, search->layout->workspace, .opaque = sandbox->copy};
    AUTO_STRV lower = {0};
    struct error ignored;
    struct stat st;

    TRY(fstat(upper, &st));
    TRY(sandbox_lower_paths(sandbox, LAYER_WORKSPACE, &lower, &ignored));
    top.emptied = clock_from_timespec(st.st_ctim);
    int result = stack_open(&lower, &top.lower);
    if (result == 0)
        search_level(search, &top);
    stack_close(&top.lower);
    return result;
}

/* A directory counts as modified when its entries are: that is all that a deletion leaves. */
static void note_direct(struct search *search, const char *inside, const struct stat *st)
{
    int64_t when = clock_from_timespec(st->st_ctim);
    bool is_dir = S_ISDIR(st->st_mode);
    struct statx more = {0};

    if (when < search->since)
        return;
    statx(AT_FDCWD, buf_text(&search->path), AT_SYMLINK_NOFOLLOW, STATX_BTIME, &more);
    bool is_new = more.stx_mask & STATX_BTIME &&
                  more.stx_btime.tv_sec * NS_PER_SECOND + more.stx_btime.tv_nsec >= search->since;
    bool protected = !is_dir && !is_routine_file(inside, st->st_mode, is_new) &&
                     !is_installed(inside) && protection_covers(&search->protection, inside);
    note(search, is_new ? ADDED : MODIFIED, protected ? PROTECTED : 0, when, is_dir);
}

static enum walk_step visit_direct(const struct walk_entry *entry, void *context)
{
    struct search *search = context;
    const struct layout *layout = search->layout;
    size_t len = path_push(&search->path, entry->path);
    const char *path = buf_text(&search->path);
    bool is_out_of_reach = text_equal(path, layout->sandbox->workspace) ||
                           text_equal(path, layout->sandbox->state->path) ||
                           jail_plan_find_mask(&layout->plan, MASK_HIDE, path);

    if (!is_out_of_reach)
        note_direct(search, entry->path, &entry->st);
    buf_set_len(&search->path, len);
    return ++search->visited > DIRECT_ENTRIES_MAX ? WALK_STOP
           : is_out_of_reach                      ? WALK_SKIP
                                                  : WALK_ON;
}

static void search_grant(struct search *search, const char *grant)
{
    AUTO_FD root = dir_open("/");
    AUTO_FD dir = dir_open_beneath(root, grant + 1);
    struct stat st;

    buf_set_len(&search->path, 0);
    buf_add_text(&search->path, grant);
    search->visited = 0;
    if (lstat(grant, &st) < 0)
        return;
    if (S_ISDIR(st.st_mode) && (dir < 0 || dir_walk(dir, visit_direct, search) != 0 ||
                                search->visited > DIRECT_ENTRIES_MAX))
        note(search, UNKNOWN, 0, search->since, true);
    else
        note_direct(search, path_name(grant), &st);
}

/* Of a path that no longer differs. The host may have caught up instead, as after an apply. */
static void tell_of_end(int upper, const char *before, struct buf *news)
{
    AUTO_FREE char *path =
        text_slice(PATH_OF(before), strlen(PATH_OF(before)) - text_ends(before, "/"));
    bool is_direct = path[0] == '/';
    bool exists = is_direct
                      ? file_exists(AT_FDCWD, path)
                      : stack_has(&(struct stack){&(struct stack_dir){upper, upper}, 1}, path);
    enum change change = before[0] == DELETED              ? ADDED
                         : before[0] == ADDED || is_direct ? DELETED
                                                           : MODIFIED;

    if (exists == (change != DELETED))
        add_entry(news, change, before[1] | (is_direct ? 0 : UNDONE), PATH_OF(before), false);
}

/* `before` is NULL if the last search found no difference there. */
static void tell(const char *before, const char *now, struct buf *news)
{
    bool was_gone = before && before[0] == DELETED;
    bool is_gone = now[0] == DELETED;

    if (!before && (now[1] & FRESH || !(now[1] & VEILED)))
        add_entry(news, (enum change)now[0], now[1], PATH_OF(now), false);
    else if (before && was_gone != is_gone)
        add_entry(news, is_gone ? DELETED : ADDED, now[1], PATH_OF(now), false);
    else if (before && !is_gone &&
             (now[1] & ~before[1] & FRESH || (now[0] == UNKNOWN && before[0] != UNKNOWN)))
        add_entry(news, now[0] == UNKNOWN ? UNKNOWN : MODIFIED, now[1], PATH_OF(now), false);
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(PATH_OF(*(char *const *)a), PATH_OF(*(char *const *)b));
}

static void sort_entries(const struct buf *listing, struct strv *entries)
{
    strv_add_fields(entries, listing);
    memory_sort(entries->items, entries->count, sizeof(char *), compare_entries);
}

static void compare_listings(int upper, const struct buf *known, const struct buf *found,
                             struct buf *news)
{
    AUTO_STRV earlier = {0};
    AUTO_STRV later = {0};

    sort_entries(known, &earlier);
    sort_entries(found, &later);
    for (const char *const *before = strv_words(&earlier), *const *now = strv_words(&later);
         *before || *now;) {
        int order = !*before ? 1 : !*now ? -1 : compare_entries(before, now);

        if (order >= 0)
            tell(order == 0 ? *before : NULL, *now, news);
        else if (found->len < LISTING_ROOM)
            tell_of_end(upper, *before, news);
        before += order <= 0;
        now += order >= 0;
    }
}

int touched_find(const struct layout *layout, int64_t since, const struct buf *known,
                 struct buf *found, struct buf *news)
{
    struct search search = {layout, since, .before_run = !known, .found = found};
    AUTO_FD upper = dir_open_beneath(layout->sandbox->dir, SANDBOX_WORKSPACE_LAYER);

    ignore_begin(&search.ignore, layout->repo, NULL);
    protection_init(&search.protection, layout->sandbox->workspace, &layout->sandbox->protect);
    int result = search_workspace(&search, upper);
    if (known && result == 0) {
        STRV_EACH (grant, &layout->direct)
            search_grant(&search, grant);
        compare_listings(upper, known, found, news);
    }
    ignore_free(&search.ignore);
    protection_free(&search.protection);
    strv_free(&search.tracked);
    buf_free(&search.path);
    return result;
}

json_t *touched_next(const struct buf *news, size_t *offset)
{
    static const struct {
        int mark;
        const char *key;
    } marks[] = {{IGNORED, "ignored"}, {PROTECTED, "protected"}, {UNDONE, "undone"}};
    const char *entry = buf_next_field(news, offset);

    if (!entry || strlen(entry) < 3)
        return NULL;
    json_t *event = json_pack("{ssss}", "event", "file", "change",
                              entry[0] == ADDED      ? "added"
                              : entry[0] == DELETED  ? "deleted"
                              : entry[0] == MODIFIED ? "modified"
                                                     : "unknown");
    json_report_path(event, "path", PATH_OF(entry));
    for (size_t i = 0; i < COUNT(marks); i++)
        if (entry[1] & marks[i].mark)
            json_object_set_new(event, marks[i].key, json_true());
    if (*PATH_OF(entry) == '/')
        json_object_set_new(event, "direct", json_true());
    return event;
}
