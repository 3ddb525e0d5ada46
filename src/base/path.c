#include "base/path.h"

#include <stdlib.h>
#include <string.h>

#include "base/doubt.h"
#include "base/text.h"

size_t path_push(struct buf *path, const char *name)
{
    size_t before = path->len;

    if (before > 0 && path->data[before - 1] != '/' && *name)
        buf_add_char(path, '/');
    buf_add_text(path, name);
    return before;
}

char *path_join(const char *dir, const char *name)
{
    struct buf path = {0};

    buf_add_text(&path, dir);
    path_push(&path, name);
    return buf_take(&path);
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

char *path_parent(const char *path)
{
    size_t len = (size_t)(path_name(path) - path);

    return text_slice(path, len > 1 ? len - 1 : len);
}

const char *path_below(const char *path, const char *dir)
{
    size_t len = strlen(dir);

    if (strncmp(path, dir, len) != 0)
        return NULL;
    if (len == 0 || dir[len - 1] == '/' || path[len] == '\0')
        return path + len;
    return path[len] == '/' ? path + len + 1 : NULL;
}

bool path_below_any(const char *path, const struct strv *dirs)
{
    STRV_EACH (dir, dirs)
        if (path_below(path, dir))
            return true;
    return false;
}

char *path_absolute(const char *dir, const char *path)
{
    AUTO_STRV parts = {0};
    struct buf out = {0};

    if (path[0] != '/')
        strv_split(&parts, dir, "/");
    strv_split(&parts, path, "/");
    buf_add_char(&out, '/');
    STRV_EACH (part, &parts) {
        if (text_equal(part, "..")) {
            size_t len = (size_t)(path_name(out.data) - out.data);

            buf_set_len(&out, len > 1 ? len - 1 : len);
        } else if (!text_equal(part, ".")) {
            path_push(&out, part);
        }
    }
    return buf_take(&out);
}

bool path_is_plain(const char *path)
{
    for (;;) {
        size_t len = strcspn(path, "/");

        if (len <= 2 && strspn(path, ".") >= len)
            return false;
        if (path[len] == '\0')
            return true;
        path += len + 1;
    }
}

char *path_real(const char *path)
{
    char *real = realpath(path, NULL);

    doubt_note(real ? 0 : -1, path);
    return real;
}

char *path_resolve(const char *path)
{
    char *real = path_real(path);

    if (real)
        return real;
    AUTO_FREE char *parent = path_parent(path);
    if (text_equal(parent, path))
        return text_copy(path);
    AUTO_FREE char *real_parent = path_resolve(parent);
    return path_join(real_parent, path_name(path));
}
