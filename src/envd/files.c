/* The unary calls of filesystem.Filesystem. As in E2B, root does the work and the user owns the
 * result. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "envd/connect.h"

#define LISTED_MAX 100000
#define METADATA_MAX 4096

int files_resolve(const struct request *request, const char *path, char **resolved,
                  struct error *err)
{
    if (strlen(path) >= PATH_MAX)
        return HTTP_FAIL(err, 400, "the path is too long");
    if (path[0] == '~' && path[1] && path[1] != '/')
        return HTTP_FAIL(err, 400, "cannot expand another user's home in '%s'", path);
    *resolved =
        path_absolute(request->user.home, path[0] == '~' ? path + 1 + strspn(path + 1, "/") : path);
    return 0;
}

int files_fail(const char *action, const char *path, struct error *err)
{
    int cause = errno;

    if (cause == ENOENT)
        return HTTP_FAIL(err, 404, "path '%s' does not exist", path);
    error_set(err, cause, "cannot %s '%s'", action, path);
    err->code = cause == ENOSPC || cause == EDQUOT ? 507 : 500;
    return -1;
}

int files_make_dirs(const struct request *request, const char *path, struct error *err)
{
    struct stat st;

    for (size_t len = 0; path[len];) {
        len += 1 + strcspn(path + len + 1, "/");
        AUTO_FREE char *dir = text_slice(path, len);

        if (mkdir(dir, 0755) == 0) {
            if (lchown(dir, request->user.uid, request->user.gid) < 0)
                return files_fail("give away", dir, err);
            continue;
        }
        int cause = errno;
        if (stat(dir, &st) < 0)
            return errno = cause, files_fail("create", dir, err);
        if (!S_ISDIR(st.st_mode))
            return FAIL(err, "path is a file: %s", dir);
    }
    return 0;
}

json_t *files_metadata(const char *path)
{
    char names[XATTR_LIST_MAX], value[METADATA_MAX];
    ssize_t len = listxattr(path, names, sizeof(names));
    json_t *metadata = NULL;

    for (const char *name = names; name - names < len; name += strlen(name) + 1) {
        ssize_t got =
            text_starts(name, METADATA_PREFIX) ? getxattr(path, name, value, sizeof(value)) : -1;

        if (got < 0)
            continue;
        metadata = metadata ?: json_object();
        json_object_set_new(metadata, name + strlen(METADATA_PREFIX),
                            json_stringn(value, (size_t)got));
    }
    return metadata;
}

/* As Go spells a mode. */
static json_t *spell_mode(mode_t mode)
{
    AUTO_BUF text = {0};

    buf_printf(&text, "%s%s%s%s%s",
               S_ISDIR(mode)    ? "d"
               : S_ISLNK(mode)  ? "L"
               : S_ISFIFO(mode) ? "p"
               : S_ISSOCK(mode) ? "S"
               : S_ISREG(mode)  ? ""
                                : "D",
               mode & S_ISUID ? "u" : "", mode & S_ISGID ? "g" : "", S_ISCHR(mode) ? "c" : "",
               mode & S_ISVTX ? "t" : "");
    if (text.len == 0)
        buf_add_char(&text, '-');
    for (unsigned i = 0; i < 9; i++)
        buf_add(&text, mode & (0400U >> i) ? &"rwx"[i % 3] : "-", 1);
    return json_string(buf_text(&text));
}

/* A link has the type and the mode of what it leads to, and neither if that is missing. */
json_t *files_describe(const char *path)
{
    struct stat st, target;

    if (lstat(path, &st) < 0)
        return NULL;
    AUTO_FREE char *real = S_ISLNK(st.st_mode) ? realpath(path, NULL) : NULL;
    target = st;
    if (S_ISLNK(st.st_mode) && stat(path, &target) < 0)
        target.st_mode = 0;
    AUTO_FREE char *size = text_format("%lld", (long long)st.st_size);
    return json_pack("{so ss so ss si so so so ss so* so*}", "name",
                     json_report_text(path[1] ? path_name(path) : path), "type",
                     S_ISDIR(target.st_mode)   ? "FILE_TYPE_DIRECTORY"
                     : S_ISREG(target.st_mode) ? "FILE_TYPE_FILE"
                                               : "FILE_TYPE_UNSPECIFIED",
                     "path", json_report_text(path), "size", size, "mode",
                     (int)(target.st_mode & 0777), "permissions", spell_mode(st.st_mode), "owner",
                     account_name(false, st.st_uid), "group", account_name(true, st.st_gid),
                     "modifiedTime", units_iso_time(clock_from_timespec(st.st_mtim)).text,
                     "symlinkTarget", S_ISLNK(st.st_mode) ? json_report_text(real ?: path) : NULL,
                     "metadata", files_metadata(path));
}

static int answer_entry(struct request *request, const char *path, struct error *err)
{
    json_t *entry = files_describe(path);

    if (!entry)
        return files_fail("examine", path, err);
    json_object_set_new(request->output, "entry", entry);
    return 0;
}

static int take_path(const struct request *request, const char *field, char **path,
                     struct error *err)
{
    return files_resolve(request, connect_text(request->input, field), path, err);
}

int files_stat_call(struct request *request, struct error *err)
{
    AUTO_FREE char *path = NULL;

    TRY(take_path(request, "path", &path, err));
    return answer_entry(request, path, err);
}

int files_make_dir_call(struct request *request, struct error *err)
{
    AUTO_FREE char *path = NULL;
    struct stat st;

    TRY(take_path(request, "path", &path, err));
    if (stat(path, &st) == 0)
        return S_ISDIR(st.st_mode)
                   ? HTTP_FAIL(err, 409, "directory already exists: %s", path)
                   : HTTP_FAIL(err, 400, "path already exists but it is not a directory: %s", path);
    TRY(files_make_dirs(request, path, err));
    return answer_entry(request, path, err);
}

int files_move_call(struct request *request, struct error *err)
{
    AUTO_FREE char *from = NULL;
    AUTO_FREE char *to = NULL;

    TRY(take_path(request, "source", &from, err));
    TRY(take_path(request, "destination", &to, err));
    AUTO_FREE char *parent = path_parent(to);
    TRY(files_make_dirs(request, parent, err));
    if (rename(from, to) < 0)
        return files_fail("move", from, err);
    return answer_entry(request, to, err);
}

int files_remove_call(struct request *request, struct error *err)
{
    AUTO_FREE char *path = NULL;

    TRY(take_path(request, "path", &path, err));
    if (!path[1])
        return HTTP_FAIL(err, 400, "the root cannot be removed");
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FD dir = dir_open(parent);
    if (dir < 0 ? errno != ENOENT : dir_remove(dir, path_name(path)) < 0)
        return files_fail("remove", path, err);
    return 0;
}

/* In order of name, each directory before what it holds. Links are not entered. */
static int list(const char *path, int64_t depth, json_t *entries, struct error *err)
{
    AUTO_FD dir = dir_open(path);
    AUTO_STRV names = {0};
    struct stat st;

    if ((dir < 0 || dir_list(dir, LISTED_MAX, &names) < 0) && errno != E2BIG)
        return errno == ENOENT ? 0 : files_fail("list", path, err);
    if (names.count + json_array_size(entries) >= LISTED_MAX)
        return HTTP_FAIL(err, 413, "a listing must have fewer than %d entries", LISTED_MAX);
    strv_sort(&names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *inner = path_join(path, name);

        json_array_append_new(entries, files_describe(inner));
        if (depth > 1 && lstat(inner, &st) == 0 && S_ISDIR(st.st_mode))
            TRY(list(inner, depth - 1, entries, err));
    }
    return 0;
}

int files_list_call(struct request *request, struct error *err)
{
    int64_t depth = connect_number(request->input, "depth");
    AUTO_JSON *entries = json_array();
    AUTO_FREE char *path = NULL;
    struct stat st;

    TRY(take_path(request, "path", &path, err));
    if (stat(path, &st) < 0)
        return files_fail("list", path, err);
    if (!S_ISDIR(st.st_mode))
        return HTTP_FAIL(err, 400, "path is not a directory: %s", path);
    json_object_set(request->output, "entries", entries);
    return list(path, LESSER(depth, DIR_DEPTH_MAX), entries, err);
}
