#include "image/tree.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/overlay.h"
#include "base/path.h"
#include "base/text.h"

static int fail_with(int code)
{
    errno = code;
    return -1;
}

void place_forget_below(struct place *place)
{
    FOR_EACH (dir, &place->below)
        fd_close(dir);
    free(TAKE(place->below.items));
    place->below.count = 0;
}

void place_close(struct place *place)
{
    place_forget_below(place);
    fd_close(&place->own);
    buf_free(&place->path);
    place->depth = 0;
}

int tree_open(const struct strv *layers, struct place *root)
{
    STRV_EACH (path, layers)
        TRY(*APPEND(&root->below) = dir_open(path));
    return 0;
}

/* Devices are never unpacked, so each character device is a whiteout. */
static int unless_whiteout(int dir, const struct stat *st)
{
    return S_ISCHR(st->st_mode) ? fail_with(ENOENT) : dir;
}

int place_find_below(const struct place *place, const char *name, struct stat *st)
{
    FOR_EACH (dir, &place->below) {
        if (fstatat(*dir, name, st, AT_SYMLINK_NOFOLLOW) == 0)
            return unless_whiteout(*dir, st);
        if (errno != ENOENT)
            return -1;
    }
    return fail_with(ENOENT);
}

int place_look_up(const struct place *place, const char *name, struct stat *st)
{
    if (place->own >= 0 && fstatat(place->own, name, st, AT_SYMLINK_NOFOLLOW) == 0)
        return unless_whiteout(place->own, st);
    return place->own >= 0 && errno != ENOENT ? -1 : place_find_below(place, name, st);
}

static int go_to_root(const struct place *root, struct place *place)
{
    place_close(place);
    if (root->own >= 0)
        TRY(place->own = fd_copy(root->own));
    FOR_EACH (dir, &root->below)
        TRY(*APPEND(&place->below) = fd_copy(*dir));
    return 0;
}

/* Opens one layer's part of a directory, if it has one. Returns whether lower ones show through. */
static int open_part(int parent, const char *name, int *part)
{
    *part = dir_open_beneath(parent, name);
    if (*part >= 0)
        return !overlay_dir_is_opaque(*part);
    return errno == ENOENT ? 1 : errno == ENOTDIR || errno == ELOOP ? 0 : -1;
}

static int go_down(struct place *place, const char *name)
{
    AUTO_PLACE child = {.depth = place->depth + 1, .own = -1};
    int shows = place->own < 0 ? 1 : open_part(place->own, name, &child.own);

    for (size_t i = 0; shows > 0 && i < place->below.count; i++) {
        int part;

        shows = open_part(place->below.items[i], name, &part);
        if (part >= 0)
            *APPEND(&child.below) = part;
    }
    TRY(shows);
    buf_add_text(&child.path, buf_text(&place->path));
    path_push(&child.path, name);
    if (child.depth > TREE_DEPTH_MAX || child.path.len >= PATH_MAX - NAME_MAX)
        return fail_with(ENAMETOOLONG);
    struct place parent = *place;
    *place = child;
    child = parent;
    return 0;
}

/* Takes one step. If the way goes on elsewhere, as at a link, that is added to `detour`. */
static int step(struct place *place, const char *name, tree_maker *make, void *context,
                struct buf *detour)
{
    struct stat st;

    if (!*name || text_equal(name, "."))
        return 0;
    if (text_equal(name, "..")) {
        AUTO_FREE char *parent = path_parent(buf_text(&place->path));

        buf_printf(detour, "/%s", parent);
        return 0;
    }
    int holder = place_look_up(place, name, &st);
    if (holder < 0 && (errno != ENOENT || !make))
        return -1;
    if (holder >= 0 && S_ISLNK(st.st_mode))
        return file_read_link(holder, name, detour);
    if (holder >= 0 && !S_ISDIR(st.st_mode))
        return fail_with(ENOTDIR);
    if (make && (holder < 0 || holder != place->own)) {
        AUTO_FD made = make(place, name, context);

        TRY(made);
    }
    return go_down(place, name);
}

int tree_resolve(const struct place *root, const char *path, tree_maker *make, void *context,
                 struct place *place)
{
    AUTO_FREE char *way = text_copy(path);
    unsigned links = 0;
    unsigned climbs = 0;

    TRY(go_to_root(root, place));
    for (char *rest = way; rest;) {
        const char *name = strsep(&rest, "/");
        AUTO_BUF detour = {0};

        TRY(step(place, name, make, context, &detour));
        if (detour.len == 0)
            continue;
        /* Each climb starts again from the root, so their number is bounded as well. */
        if (text_equal(name, "..") ? ++climbs > TREE_DEPTH_MAX : ++links > TREE_LINKS_MAX)
            return fail_with(ELOOP);
        if (detour.data[0] == '/')
            TRY(go_to_root(root, place));
        buf_printf(&detour, "/%s", rest ? rest : "");
        free(way);
        rest = way = buf_take(&detour);
    }
    return 0;
}

int tree_read(const struct place *root, const char *path, size_t limit, struct buf *out)
{
    AUTO_FREE char *way = path_absolute("/", path);

    for (int links = 0; links < TREE_LINKS_MAX; links++) {
        AUTO_FREE char *parent = path_parent(way);
        const char *name = path_name(way);
        AUTO_PLACE place = PLACE_INIT;
        AUTO_BUF target = {0};
        struct stat st;

        TRY(tree_resolve(root, parent, NULL, NULL, &place));
        int holder = place_look_up(&place, name, &st);
        TRY(holder);
        if (!S_ISLNK(st.st_mode))
            return file_read_beneath(holder, name, limit, out);
        TRY(file_read_link(holder, name, &target));
        free(way);
        way = path_absolute(buf_text(&place.path), buf_text(&target));
    }
    return fail_with(ELOOP);
}
