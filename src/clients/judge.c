/* What can be told about a server from its entry alone. */
#include <ctype.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "clients/clients.h"

#define DIGITS "0123456789"
#define HEX DIGITS "abcdef"

/* Lists of words have a space on both sides of each. */
#define NPM_VALUED                                                                                 \
    " -c --call --registry --cache --prefix --userconfig --node-options --loglevel -w "
#define PYPI_VALUED                                                                                \
    " -p --python -w --with --with-requirements --with-editable -i --index --index-url"            \
    " --default-index --extra-index-url --directory --env-file -c --constraints --pip-args "
#define DOCKER_SWITCHES                                                                            \
    " --rm --init --interactive --tty --detach --privileged --read-only --quiet --publish-all"     \
    " --no-healthcheck --sig-proxy --oom-kill-disable "

static const struct runner {
    const char *program, *verb, *ecosystem;
    const char *naming; /* flags whose value is the package */
    const char *valued; /* others that take a value; NULL for docker, where most do */
} runners[] = {
    {"npx", NULL, "npm", " -p --package ", NPM_VALUED},
    {"pnpx", NULL, "npm", " --package ", NPM_VALUED},
    {"bunx", NULL, "npm", " -p --package ", NPM_VALUED},
    {"npm", "exec", "npm", " --package ", NPM_VALUED},
    {"npm", "x", "npm", " --package ", NPM_VALUED},
    {"bun", "x", "npm", " -p --package ", NPM_VALUED},
    {"pnpm", "dlx", "npm", " --package ", NPM_VALUED},
    {"yarn", "dlx", "npm", " -p --package ", NPM_VALUED},
    {"deno", "run", "npm", "", " -c --config "},
    {"uvx", NULL, "pypi", " --from ", PYPI_VALUED},
    {"uv", "tool", "pypi", " --from ", PYPI_VALUED},
    {"pipx", "run", "pypi", " --spec ", PYPI_VALUED},
    {"go", "run", "golang", "", " -tags -ldflags "},
    {"docker", "run", "docker", "", NULL},
    {"podman", "run", "docker", "", NULL},
    {"nerdctl", "run", "docker", "", NULL},
};

static bool listed(const char *list, const char *word, size_t len)
{
    AUTO_FREE char *spaced = text_format(" %.*s ", (int)LESSER(len, 100), word);

    return strstr(list, spaced);
}

static bool takes_value(const struct runner *runner, const char *flag)
{
    if (runner->valued)
        return listed(runner->valued, flag, strlen(flag));
    if (flag[1] == '-')
        return flag[2] && !listed(DOCKER_SWITCHES, flag, strlen(flag));
    return strlen(flag + 1 + strspn(flag + 1, "itdqP")) == 1;
}

static const char *find_spec(const struct runner *runner, const char *const *args)
{
    if (runner->verb) {
        while (*args && !text_equal(*args, runner->verb))
            args++;
        if (!*args++)
            return NULL;
        if (text_equal(runner->verb, "tool") && (!*args || !text_equal(*args++, "run")))
            return NULL;
    }
    for (; *args && **args == '-'; args++) {
        size_t len = strcspn(*args, "=");

        if (listed(runner->naming, *args, len))
            return (*args)[len] ? *args + len + 1 : args[1];
        if (!(*args)[len] && args[1] && takes_value(runner, *args))
            args++;
    }
    return *args;
}

static bool ends_in_hash(const char *spec, const char *mark, size_t digits)
{
    for (const char *at = spec; (at = strstr(at, mark)); at++)
        if (strspn(at + strlen(mark), HEX) == digits)
            return true;
    return false;
}

/* npm and Go read 1.2 as a range, so they need three numbers. */
static bool is_one_version(const char *version, int numbers)
{
    version += strspn(version, "=v");
    for (int i = 0; i < numbers; i++) {
        if ((i && *version++ != '.') || !isdigit((unsigned char)*version))
            return false;
        version += strspn(version, DIGITS);
    }
    return !strpbrk(version, "*|<>, ");
}

static enum pinning judge_spec(const struct runner *runner, const char *spec)
{
    const char *at = *spec ? strrchr(spec + 1, '@') : NULL, *equals = strstr(spec, "==");
    bool is_python = text_equal(runner->ecosystem, "pypi"), exact;

    if (!*spec || strchr("./~", *spec) || text_starts(spec, "file:") ||
        (text_equal(runner->program, "deno") && !strchr(spec, ':')) ||
        (text_equal(runner->program, "go") && !at))
        return PINNING_LOCAL;
    if (!runner->valued)
        exact = ends_in_hash(spec, "@sha256:", 64); /* a tag can be moved */
    else if (ends_in_hash(spec, "#", 40) || ends_in_hash(spec, "@", 40))
        exact = true;
    else if (is_python && equals)
        exact = is_one_version(equals, 1);
    else
        exact = at && !strstr(spec, "://") && is_one_version(at + 1, is_python ? 1 : 3);
    return exact ? PINNING_EXACT : PINNING_FLOATING;
}

static struct client_package find_package(const char *command, const char *const *args)
{
    for (const struct runner *runner = runners; runner < runners + COUNT(runners); runner++) {
        const char *spec =
            text_equal(path_name(command), runner->program) ? find_spec(runner, args) : NULL;
        enum pinning pinning = spec ? judge_spec(runner, spec) : PINNING_LOCAL;

        if (pinning != PINNING_LOCAL)
            return (struct client_package){runner->ecosystem, text_copy(spec), pinning};
    }
    return (struct client_package){0};
}

struct client_package client_package(const char *command, const struct strv *args)
{
    AUTO_STRV words = {0};

    if (!command)
        return (struct client_package){0};
    if (!strchr(command, ' ') &&
        !words_have(WORDS("sh", "bash", "zsh", "env", "cmd"), path_name(command)))
        return find_package(command, strv_words(args));

    /* Behind a shell or env, the first runner in the line counts. */
    strv_split(&words, command, " ");
    STRV_EACH (arg, args)
        strv_split(&words, arg, " \t\n;&\"'");
    for (size_t i = 0; i < LESSER(words.count, 100); i++) {
        struct client_package package = find_package(words.items[i], strv_words(&words) + i + 1);

        if (package.spec)
            return package;
    }
    return (struct client_package){0};
}

bool client_name_is_secret(const char *name)
{
    for (const char *const *part = WORDS("token", "secret", "key", "passw", "auth", "credential",
                                         "cookie", "bearer", "signature", "_pat_");
         *part; part++)
        if (strcasestr(name, *part))
            return true;
    return text_ends(name, "_PAT") || text_ends(name, "_PASS") || text_ends(name, "_DSN");
}

static bool names_a_secret(const struct strv *pairs)
{
    STRV_EACH (pair, pairs) {
        AUTO_FREE char *name = text_slice(pair, strcspn(pair, "="));

        if (client_name_is_secret(name))
            return true;
    }
    return false;
}

bool client_server_authenticates(const struct client_server *server)
{
    const char *url = server->url ? server->url : "", *host = strstr(url, "://");
    AUTO_STRV parameters = {0};

    if (host && host[3 + strcspn(host + 3, "@/?#")] == '@')
        return true;
    strv_split(&parameters, url + strcspn(url, "?"), "?&");
    return server->signs_in || names_a_secret(&server->headers) || names_a_secret(&parameters) ||
           (server->url && names_a_secret(&server->guard_flags));
}
