#include "workspace/secrets.h"

#include <ctype.h>
#include <string.h>

#include "base/dir.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/text.h"

const char *const secrets_usual_names[] = {".env",
                                           ".env.local",
                                           ".env.development",
                                           ".env.development.local",
                                           ".env.production",
                                           ".env.production.local",
                                           ".env.staging",
                                           ".env.test.local",
                                           ".npmrc",
                                           NULL};

bool secrets_is_env_file(const char *name)
{
    static const char *const examples[] = {"example", "examples", "sample",   "template", "tmpl",
                                           "tpl",     "dist",     "defaults", "schema",   NULL};
    AUTO_STRV parts = {0};

    if (!text_equal(name, ".env") && !text_starts(name, ".env."))
        return false;
    strv_split(&parts, name, ".");
    STRV_EACH (part, &parts)
        if (words_have(examples, part))
            return false;
    return true;
}

bool secrets_is_likely(const char *name)
{
    static const char *const patterns[] = {"*.pem",
                                           "*.key",
                                           "*.p12",
                                           "*.pfx",
                                           "*.jks",
                                           "*.keystore",
                                           "id_rsa",
                                           "id_ecdsa",
                                           "id_ed25519",
                                           ".netrc",
                                           ".pgpass",
                                           ".pypirc",
                                           ".git-credentials",
                                           "credentials",
                                           "credentials.json",
                                           "service-account*.json",
                                           "secrets.y*ml",
                                           "secrets.json",
                                           "secrets.toml",
                                           "*.tfstate",
                                           "*.tfvars",
                                           "kubeconfig",
                                           ".dev.vars"};

    for (size_t i = 0; i < COUNT(patterns); i++)
        if (glob_match(patterns[i], name, 0))
            return true;
    return secrets_is_env_file(name);
}

/* Git directories nest below modules/ and worktrees/. A submodule's name can have slashes. */
static void find_git_configs(int dir, const char *path, unsigned depth, struct strv *paths)
{
    bool is_git_dir = file_exists(dir, "HEAD");
    AUTO_STRV names = {0};

    if (is_git_dir)
        strv_add_words(&names, WORDS("config", "config.worktree", "modules", "worktrees"));
    else
        dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *child_path = path_join(path, name);
        AUTO_FD child = dir_open_beneath(dir, name);

        if (child >= 0 && depth < 32)
            find_git_configs(child, child_path, depth + 1, paths);
        else if (is_git_dir && errno != ENOENT)
            strv_add(paths, child_path);
    }
}

void secrets_find_configs(const struct repo *repo, struct strv *paths)
{
    AUTO_FREE char *npmrc = path_join(repo->top, ".npmrc");
    AUTO_FREE char *dot_git = path_join(repo->top, ".git");
    const char *git_dir = repo->common_dir ? repo->common_dir : dot_git;
    AUTO_FD dir = dir_open(git_dir);

    if (file_exists(AT_FDCWD, npmrc))
        strv_add(paths, npmrc);
    if (dir >= 0)
        find_git_configs(dir, git_dir, 0, paths);
}

void secrets_find_includes(const char *path, const struct buf *text, struct strv *paths)
{
    AUTO_FREE char *dir = path_parent(path);
    AUTO_STRV lines = {0};

    strv_split(&lines, strcasestr(buf_text(text), "[include") ? text->data : "", "\n");
    STRV_EACH (line, &lines) {
        AUTO_STRV words = {0};

        strv_split(&words, line, "=\"");
        if (words.count < 2 || strcasecmp(text_trim(words.items[0]), "path") != 0)
            continue;
        const char *value = text_trim(words.items[1]);
        AUTO_FREE char *file =
            path_absolute(dir, *value || words.count < 3 ? value : words.items[2]);
        strv_add_once(paths, file);
    }
}

/* Copies a line, leaving out the "user:password@" or "token@" of each URL in it. */
static void copy_without_userinfo(const char *line, struct buf *out)
{
    for (const char *scheme_end; (scheme_end = strstr(line, "://"));) {
        const char *host = scheme_end + 3;
        const char *at = memrchr(host, '@', strcspn(host, "/ \t\"'\r\n"));
        bool is_ssh = scheme_end - line >= 3 && strncasecmp(scheme_end - 3, "ssh", 3) == 0;

        buf_add(out, line, (size_t)(host - line));
        /* With ssh, a name alone is the account, as in git@. */
        line = at && (!is_ssh || memchr(host, ':', (size_t)(at - host))) ? at + 1 : host;
    }
    buf_add_text(out, line);
}

static bool names_a_secret(const char *line)
{
    static const char *const words[] = {
        "token",  "passw",   "pass ",   "pass=", "secret", "extraheader",
        "apikey", "api-key", "api_key", "_auth", "cookie"};
    AUTO_FREE char *key = text_slice(line, strcspn(line, "=") + 1);

    for (size_t i = 0; i < COUNT(words); i++)
        if (strcasestr(key, words[i]))
            return true;
    /* A proxy needs no scheme, and so need not look like a URL. */
    return strcasestr(key, "proxy") && strchr(line, '@');
}

static bool keeps_npm_line(const char *line)
{
    const char *equals = strchr(line, '=');

    if (!equals)
        return true;
    AUTO_FREE char *copy = text_copy(line);
    copy[equals - line] = '\0';
    const char *key = text_trim(copy);
    const char *value = equals + 1 + strspn(equals + 1, " \t\"'");
    /* ${NPM_TOKEN} only says where the credential is. */
    return text_starts(value, "${") ||
           !(names_a_secret(line) || text_equal(key, "key") || text_equal(key, "otp"));
}

/* Keeps the section header that starts `line`, if any, and returns what follows it. */
static const char *pass_git_header(const char *line, bool *in_credentials, struct buf *out)
{
    const char *start = line + strspn(line, " \t\r\v\f\xef\xbb\xbf");
    const char *end = start;

    if (*start != '[')
        return line;
    for (bool quoted = false; *end && (quoted || *end != ']'); end++) {
        quoted ^= *end == '"';
        end += *end == '\\' && end[1];
    }
    AUTO_FREE char *header = text_slice(line, (size_t)(end - line) + (*end != '\0'));
    *in_credentials = strncasecmp(start + 1, "credential", strlen("credential")) == 0;
    copy_without_userinfo(header, out);
    return line + strlen(header);
}

/* In git's files, a backslash carries a line on to the next, except in a comment. */
static const char *end_of_git_line(const char *at)
{
    for (bool quoted = false; *at && *at != '\n'; at++) {
        if (!quoted && (*at == '#' || *at == ';'))
            return strchrnul(at, '\n');
        quoted ^= *at == '"';
        if (*at == '\\' && at[1])
            at += at[1] == '\r' && at[2] ? 2 : 1;
    }
    return at;
}

/* One line with its ending, which for npm may be a CR alone. */
static char *next_line(const char **text, bool is_npm)
{
    const char *start = *text;
    const char *end = is_npm ? start + strcspn(start, "\r\n") : end_of_git_line(start);

    *text = end + (text_starts(end, "\r\n") ? 2 : *end != '\0');
    return text_slice(start, (size_t)(*text - start));
}

bool secrets_scrub(const char *path, const struct buf *text, struct buf *clean)
{
    bool is_npm = text_equal(path_name(path), ".npmrc");
    bool in_credentials = false;

    for (const char *rest = buf_text(text); *rest;) {
        AUTO_FREE char *whole = next_line(&rest, is_npm);
        const char *line = whole;

        /* git takes any number of headers on a line. */
        for (const char *next;
             !is_npm && (next = pass_git_header(line, &in_credentials, clean)) != line;)
            line = next;
        /* A credential helper is often a line of shell with the password in it. */
        bool secret = is_npm ? !keeps_npm_line(line)
                             : strchr(line, '=') && (in_credentials || names_a_secret(line));

        if (!secret)
            copy_without_userinfo(line, clean);
        else if (line != whole)
            buf_add_char(clean, '\n');
    }
    return !buf_equal(text, clean);
}

int secrets_read_configs(struct strv *paths, const struct config_reading *how, struct error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        if (paths->count > SECRETS_CONFIGS_MAX)
            return FAIL(err, "%s has more than %d configuration files to check for credentials",
                        how->workspace, SECRETS_CONFIGS_MAX);
        const char *named = paths->items[i];
        AUTO_FREE char *real = path_real(named);
        const char *inside = real ? path_below(real, how->workspace) : NULL;
        AUTO_BUF text = {0};
        AUTO_BUF clean = {0};

        if (!real || (how->exempt && strv_has(how->exempt, named)) ||
            (!inside && !(how->git_dir && path_below(real, how->git_dir))))
            continue;
        if (file_read(AT_FDCWD, real, SECRETS_FILE_MAX, &text) < 0 && errno == EFBIG)
            return FAIL(err, "%s is too large to be checked for credentials", real);
        secrets_find_includes(real, &text, paths);
        bool scrubbed = secrets_scrub(named, &text, &clean);
        how->visit(&(struct config_file){real, inside, text, clean, scrubbed}, how->context);
    }
    return 0;
}

bool secrecy_covers(const struct secrecy *secrecy, const char *path, bool is_dir)
{
    if (!is_dir && secrets_is_env_file(path) && !strchr(path, '/') &&
        !strv_has(&secrecy->revealed, path))
        return true;
    return strv_search(&secrecy->hidden, path) ||
           glob_match_any(&secrecy->patterns, path, GLOB_AND_BELOW);
}

bool secrecy_withholds(const struct secrecy *secrecy, const char *path, bool is_dir)
{
    return strv_has(&secrecy->scrubbed, path) || secrecy_covers(secrecy, path, is_dir);
}
