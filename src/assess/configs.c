#include "assess/configs.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"

#define MASK "***"
#define TOKEN_LEN_MIN 20
#define LINKS_MAX 40

/* One link at a time, since the user's own may lead to one that somebody else made. */
static char *resolve_own_links(const char *given, const struct strv *foreign)
{
    char *path = path_absolute("/", given);

    for (size_t end = 0, followed = 0; path[end] && followed < LINKS_MAX;) {
        end += 1 + strcspn(path + end + 1, "/");
        AUTO_FREE char *prefix = text_slice(path, end), *parent = path_parent(prefix);
        AUTO_BUF target = {0};

        if (path_below_any(parent, foreign))
            break;
        if (file_read_link(AT_FDCWD, prefix, &target) < 0)
            continue;
        buf_add_text(&target, path + end);
        free(path);
        path = path_absolute(parent, buf_text(&target));
        end = 0;
        followed++;
    }
    return path;
}

char *configs_locate(const struct state *state, const char *workspace,
                     const struct client_file *file)
{
    AUTO_FREE char *home = path_resolve(state->home);
    AUTO_FREE char *path = client_file_path(file, home, workspace);
    AUTO_STRV foreign = {0};

    state_written(state, &foreign);
    if (!path_below(home, workspace))
        strv_add(&foreign, workspace);
    if (file->in_project && !text_equal(home, workspace))
        return TAKE(path);
    return resolve_own_links(path, &foreign);
}

int configs_open(const char *path, int flags)
{
    AUTO_FD root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);

    return file_open_beneath(root, path + 1, flags | O_RDONLY | O_NONBLOCK, 0);
}

static int read_text(const char *path, struct buf *text, struct stat *st, struct error *err)
{
    AUTO_FD fd = configs_open(path, 0);

    if (fd < 0 && errno == ELOOP)
        return FAIL(err, "it is behind a link, which a repository or a sandbox may have made");
    if (fd < 0 || fstat(fd, st) < 0)
        return FAIL_ERRNO(err, "cannot open it");
    if (!S_ISREG(st->st_mode))
        return FAIL(err, "it is not a regular file");
    if (fd_read_all(fd, DOCUMENT_SIZE_MAX, text) == 0)
        return 0;
    return errno == EFBIG ? FAIL(err, "it is larger than %zuM", DOCUMENT_SIZE_MAX >> 20)
                          : FAIL_ERRNO(err, "cannot read it");
}

static int read_config(struct config *config, struct error *err)
{
    AUTO_BUF text = {0};
    struct stat st;

    TRY(read_text(config->path, &text, &st, err));
    TRY(document_read(&config->document, document_format_of(config->file->path), buf_text(&text),
                      text.len, err));
    return client_servers_list(&config->servers, &config->document, err);
}

void configs_read(const struct state *state, const char *workspace, struct configs *configs)
{
    AUTO_STRV seen = {0};

    for (const struct client_file *file = client_files; file->path; file++) {
        AUTO_FREE char *path = file->holds & (HOLDS_SERVERS | HOLDS_SETTINGS)
                                   ? configs_locate(state, workspace, file)
                                   : NULL;
        struct error err;

        if (!path || strv_has(&seen, path) || !file_exists(AT_FDCWD, path))
            continue;
        strv_add(&seen, path);
        struct config *config = APPEND(configs);
        config->file = file;
        config->path = TAKE(path);
        if (read_config(config, &err) < 0) {
            config->problem = text_copy(err.text);
            document_free(&config->document);
        }
        if (config->problem || !(file->holds & HOLDS_SERVERS))
            client_servers_free(&config->servers);
    }
}

void configs_free(struct configs *configs)
{
    FOR_EACH (config, configs) {
        free(config->path);
        free(config->problem);
        document_free(&config->document);
        client_servers_free(&config->servers);
    }
    free(configs->items);
    *configs = (struct configs){0};
}

int config_write(const struct config *config, const struct buf *text, struct error *err)
{
    AUTO_FREE char *parent = path_parent(config->path);
    AUTO_FREE char *name = text_format(".%s.berm-%d", path_name(config->path), getpid());
    AUTO_FD dir = configs_open(parent, O_DIRECTORY);
    AUTO_FD fd = dir < 0 ? -1 : file_open_beneath(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    AUTO_BUF now = {0};
    struct stat st;

    if (fd < 0)
        return FAIL_ERRNO(err, "cannot write in %s", parent);
    int result = fd_write_all(fd, buf_text(text), text->len) < 0 || fsync(fd) < 0
                     ? FAIL_ERRNO(err, "cannot write it")
                     : read_text(config->path, &now, &st, err);
    /* A running client rewrites its settings at any time, such as while the user reads the diff. */
    if (result == 0 && !buf_equal(&now, &config->document.text))
        result = FAIL(err, "it has changed since it was read, and is left alone; try again");
    if (result == 0 && (fchown(fd, st.st_uid, st.st_gid) < 0 || fchmod(fd, st.st_mode & 0777) < 0 ||
                        renameat(dir, name, dir, path_name(config->path)) < 0))
        result = FAIL_ERRNO(err, "cannot replace it with the same owner and mode");
    if (result < 0)
        unlinkat(dir, name, 0);
    else
        fsync(dir);
    return result;
}

/* A long run of letters and digits, as most tokens are and few names. */
static void mask_tokens(struct buf *out, const char *text)
{
    while (*text) {
        size_t len = 0, digits = 0;

        for (; isalnum((unsigned char)text[len]) || text[len] == '_' || text[len] == '-'; len++)
            digits += isdigit((unsigned char)text[len]) ? 1 : 0;
        if (len >= TOKEN_LEN_MIN && digits >= 3)
            buf_add_text(out, MASK);
        else
            buf_add(out, text, len = GREATER(len, 1));
        text += len;
    }
}

char *config_mask(const char *before, const char *word)
{
    const char *scheme_end = strstr(word, "://");
    AUTO_BUF plain = {0}, out = {0};

    if (before && *before == '-' && *word != '-' && !strchr(before, '=') &&
        client_name_is_secret(before))
        return text_copy(MASK);
    for (const char *at = word; *at;) {
        size_t len = strcspn(at, "=:?\" ");
        AUTO_FREE char *name = text_slice(at, len);

        buf_add(&plain, at, len + (at[len] ? 1 : 0));
        at += len;
        if (at == scheme_end) {
            const char *host = memrchr(at, '@', 3 + strcspn(at + 3, "/ "));

            buf_add_text(&plain, host ? "//" MASK : "//");
            at = host ? host : at + 3;
        } else if (*at && ((*at == '?' && scheme_end) || client_name_is_secret(name))) {
            buf_add_text(&plain, MASK);
            break;
        } else if (*at) {
            at++;
        }
    }
    mask_tokens(&out, buf_text(&plain));
    return buf_take(&out);
}
