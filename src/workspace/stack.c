#include "workspace/stack.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"

/*
 * A walk holds a descriptor for each layer at each depth. The limit is raised only for a deep one,
 * since commands inherit it, and well before any call fails, since that would leave a doubt.
 */
static int open_dir(int parent, const char *name)
{
    int dir = dir_open_beneath(parent, name);

    if (dir >= 0 && dir >= sysconf(_SC_OPEN_MAX) / 2)
        fd_raise_limit();
    return dir;
}

int stack_open(const struct strv *layers, struct stack *stack)
{
    STRV_EACH (path, layers) {
        int dir = dir_open(path);

        TRY(dir);
        *APPEND(stack) = (struct stack_dir){dir, dir};
    }
    return 0;
}

static int enter_name(const struct stack *parent, const char *name, struct stack *child)
{
    child->opaque = parent->opaque;
    FOR_EACH (above, parent) {
        int dir = open_dir(above->dir, name);

        if (dir < 0 && errno == ENOENT)
            continue;
        if (dir < 0 && errno != ENOTDIR && errno != ELOOP)
            return -1;
        if (dir >= 0)
            *APPEND(child) = (struct stack_dir){dir, above->layer};
        if (dir < 0 || (*name && overlay_dir_is_opaque(dir))) {
            child->opaque = true;
            break;
        }
    }
    return 0;
}

int stack_enter(const struct stack *parent, const char *path, struct stack *child)
{
    const char *slash = strchr(path, '/');
    AUTO_STACK between = {0};

    if (!slash)
        return enter_name(parent, path, child);
    AUTO_FREE char *first = text_slice(path, (size_t)(slash - path));
    TRY(enter_name(parent, first, &between));
    return stack_enter(&between, slash + 1, child);
}

const struct stack_dir *stack_find(const struct stack *stack, const char *name, struct stat *st)
{
    errno = ENOENT;
    FOR_EACH (item, stack) {
        if (file_stat(item->dir, name, st, AT_SYMLINK_NOFOLLOW) == 0)
            return item;
        if (errno != ENOENT)
            break;
    }
    return NULL;
}

static bool look(const struct stack *stack, const char *path, struct stat *st)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_STACK dir = {0};

    return stack_enter(stack, parent, &dir) == 0 && stack_find(&dir, path_name(path), st);
}

bool stack_touches(const struct stack *stack, const char *path)
{
    struct stat st;

    return look(stack, path, &st);
}

bool stack_decides(const struct stack *stack, const char *path)
{
    AUTO_STACK below = {0};

    return stack_enter(stack, path, &below) < 0 || below.count > 0 || below.opaque;
}

bool stack_has(const struct stack *stack, const char *path)
{
    struct stat st;

    return look(stack, path, &st) && !stack_is_whiteout(&st);
}

int stack_list(const struct stack *stack, struct strv *names)
{
    /* A running program may just have removed it. */
    FOR_EACH (item, stack)
        if (dir_list(item->dir, SIZE_MAX, names) < 0 && errno != ENOENT)
            return -1;
    strv_sort(names);
    return 0;
}

bool stack_is_empty(const struct stack *stack)
{
    AUTO_STRV names = {0};
    struct stat st;

    stack_list(stack, &names);
    STRV_EACH (name, &names)
        if (stack_find(stack, name, &st) && !stack_is_whiteout(&st))
            return false;
    return true;
}

bool stack_is_same(const struct stack *a, const struct stack *b)
{
    if (a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (!fd_same_file(a->items[i].dir, b->items[i].dir))
            return false;
    return true;
}

void stack_paths(const struct stack *stack, struct strv *paths)
{
    FOR_EACH (item, stack) {
        AUTO_BUF path = {0};

        file_read_link(AT_FDCWD, fd_name(item->dir).text, &path);
        strv_add(paths, buf_text(&path));
    }
}

void stack_close(struct stack *stack)
{
    FOR_EACH (item, stack)
        fd_close(&item->dir);
    free(stack->items);
    *stack = (struct stack){0};
}
