#include "assess/wrap.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

#define BEARER "Bearer "
#define TOKEN_VARIABLE "MCP_BEARER_TOKEN"

static bool is_client(const struct wrapping *wrapping, enum client_id client)
{
    return wrapping->config->file->client == client;
}

static const char *env_key(const struct wrapping *wrapping)
{
    return is_client(wrapping, CLIENT_OPENCODE) ? "environment" : "env";
}

static const char *headers_key(const struct wrapping *wrapping)
{
    return is_client(wrapping, CLIENT_CODEX) ? "http_headers" : "headers";
}

/* Takes `value`. NULL removes the key. */
static void change(struct wrapping *wrapping, const char *key, json_t *value)
{
    json_t *old = json_object_get(wrapping->server->entry, key);

    if (old || value)
        json_object_set(json_object_get(wrapping->memo, "old"), key, old ? old : json_null());
    if (value)
        json_object_set_new(wrapping->entry, key, value);
    else
        json_object_del(wrapping->entry, key);
}

static void set_command(struct wrapping *wrapping, const struct strv *argv)
{
    json_t *words = json_report_list(argv);

    if (is_client(wrapping, CLIENT_OPENCODE)) {
        change(wrapping, "command", words);
        return;
    }
    change(wrapping, "command", json_incref(json_array_get(words, 0)));
    json_array_remove(words, 0);
    change(wrapping, "args", words);
}

/* What a word names on this host, once the client has expanded it. NULL if that is unknown. */
static char *path_meant(const struct wrapping *wrapping, const char *word)
{
    const struct client_server *server = wrapping->server;
    const char *project =
        wrapping->config->file->in_project ? wrapping->workspace : server->project;
    const char *dir = server->cwd && *server->cwd == '/' ? server->cwd
                      : server->cwd                      ? NULL
                                                         : project;
    const char *const references[][2] = {
        {"~", wrapping->home},
        {"${HOME}", wrapping->home},
        {"${env:HOME}", wrapping->home},
        {"${userHome}", wrapping->home},
        {"${workspaceFolder}", wrapping->workspace},
    };

    for (size_t i = 0; i < COUNT(references); i++)
        if (path_below(word, references[i][0]))
            return path_absolute(references[i][1], path_below(word, references[i][0]));
    if (*word == '/' || (*word && dir))
        return path_absolute(dir ? dir : "/", word);
    return text_equal(word, ".") ? text_copy(wrapping->workspace) : NULL;
}

static void grant_paths(struct wrapping *wrapping, struct strv *argv)
{
    struct client_package package =
        client_package(wrapping->server->command, &wrapping->server->args);
    AUTO_FREE char *spec = package.spec;
    AUTO_STRV granted = {0};

    STRV_EACH (arg, &wrapping->server->args) {
        const char *word = *arg == '-' && strchr(arg, '=') ? strchr(arg, '=') + 1 : arg;
        AUTO_FREE char *path = text_equal(word, spec) ? NULL : path_meant(wrapping, word);

        if (!path || !file_exists(AT_FDCWD, path) || strv_has(&granted, word))
            continue;
        if (path_below(wrapping->home, path)) {
            strv_printf(&wrapping->notes, "%s is not shown, since it holds your whole home: --read",
                        word);
            continue;
        }
        AUTO_FREE char *real = path_resolve(path);
        if (wrapping->config->file->in_project && !path_below(real, wrapping->workspace)) {
            strv_printf(&wrapping->notes,
                        "%s is not shown, since it is outside the workspace: --read", word);
            continue;
        }
        strv_add(&granted, word);
        strv_add_words(argv, WORDS("--read", word));
        strv_printf(
            &wrapping->notes,
            "it can read %s, with any secrets there; to change it: --workspace for a branch, or --write",
            word);
    }
    if (text_equal(package.ecosystem, "docker"))
        strv_add(&wrapping->notes,
                 "it runs a container, whose engine a guarded server cannot reach");
    else if (spec && !text_equal(path_name(wrapping->server->command), "npx"))
        strv_printf(&wrapping->notes, "it fetches itself, and needs its registry: --allow @%s",
                    text_equal(package.ecosystem, "golang") ? "go" : package.ecosystem);
}

/* The client gives an entry's variables to the guard, which runs on the host. */
static bool steers_guard(const struct wrapping *wrapping, const char *name)
{
    for (const char *const *start = WORDS("LD_", "BERM_", "XDG_", "OPENSSL_", "GCONV_"); *start;
         start++)
        if (text_starts(name, *start))
            return true;
    return text_equal(name, "HOME") ||
           (text_equal(name, "PATH") && wrapping->config->file->in_project);
}

static const char *wrap_local(struct wrapping *wrapping, struct strv *argv)
{
    const struct client_server *server = wrapping->server;
    const char *verb = server->args.count ? server->args.items[0] : NULL;

    if (text_equal(path_name(server->command), "berm") && text_equal(verb, "mcp"))
        return "it is berm itself";
    strv_add(&wrapping->notes, "it has no network; for each host that it calls: --allow HOST");
    STRV_EACH (entry, &server->env) {
        AUTO_FREE char *name = text_slice(entry, strcspn(entry, "="));

        if (!text_is_name(name + strspn(name, "_"), "_", 128))
            return "a name in its environment is not one that berm can pass on";
        strv_add_words(argv, WORDS("--env", name));
        if (client_name_is_secret(name))
            strv_printf(
                &wrapping->notes,
                "it sees %s; to keep the value outside, put --secret %s@HOST for that --env", name,
                name);
    }
    if (json_object_get(server->entry, "envFile"))
        strv_add(&wrapping->notes, "for each variable of its envFile: --env NAME");
    grant_paths(wrapping, argv);
    strv_add(argv, "--");
    /* Some clients take a whole line as the command. */
    if (!verb && *server->command != '/' && strchr(server->command, ' ')) {
        if (strpbrk(server->command, "\"'\\$|&;<>"))
            return "its command is a line for a shell; split it into command and args";
        strv_split(argv, server->command, " ");
    } else {
        strv_add(argv, server->command);
    }
    strv_add_words(argv, strv_words(&server->args));
    return NULL;
}

static json_t *copy_or(const struct wrapping *wrapping, const char *key, json_t *(*empty)(void))
{
    json_t *value = json_object_get(wrapping->entry, key);

    return value ? json_deep_copy(value) : empty();
}

/* A value moves as it is, since clients expand the same references in both places. */
static void move_headers(struct wrapping *wrapping, struct strv *argv)
{
    AUTO_JSON *env = copy_or(wrapping, env_key(wrapping), json_object);
    const char *name;
    json_t *value;

    json_object_foreach (json_object_get(wrapping->server->entry, headers_key(wrapping)), name,
                         value) {
        const char *text = json_is_string(value) ? json_string_value(value) : "";
        bool is_token = strcasecmp(name, "Authorization") == 0 && text_starts(text, BEARER);
        AUTO_FREE char *variable =
            is_token ? text_copy(TOKEN_VARIABLE) : text_format("MCP_HEADER_%s", name);

        for (char *c = variable; *c; c++)
            *c = isalnum((unsigned char)*c) ? (char)toupper(*c) : '_';
        strv_add(argv, is_token ? "--token" : "--header");
        strv_add_owned(argv, is_token ? text_copy(variable) : text_format("%s=%s", name, variable));
        json_object_set_new(env, variable, json_string(text + (is_token ? strlen(BEARER) : 0)));
        json_object_set_new(json_object_get(wrapping->memo, "moved"), variable, json_string(name));
    }
    if (json_object_size(env))
        change(wrapping, env_key(wrapping), json_incref(env));
}

/* Codex names variables of its own environment, and gives a command only those in env_vars. */
static void pass_variables(struct wrapping *wrapping, struct strv *argv)
{
    AUTO_JSON *passed = copy_or(wrapping, "env_vars", json_array);
    json_t *value = json_object_get(wrapping->server->entry, "bearer_token_env_var");
    const char *name;

    if (json_is_string(value)) {
        strv_add_words(argv, WORDS("--token", json_string_value(value)));
        json_array_append(passed, value);
    }
    json_object_foreach (json_object_get(wrapping->server->entry, "env_http_headers"), name, value)
        if (json_is_string(value)) {
            strv_add(argv, "--header");
            strv_printf(argv, "%s=%s", name, json_string_value(value));
            json_array_append(passed, value);
        }
    if (json_array_size(passed))
        change(wrapping, "env_vars", json_incref(passed));
}

static const char *wrap_remote(struct wrapping *wrapping, struct strv *argv)
{
    const struct client_server *server = wrapping->server;
    const char *type = json_string_value(json_object_get(server->entry, "type"));

    if (server->signs_in)
        return "it signs in through the client, which the guard cannot do for it";
    if (text_equal(type, "sse") || text_equal(type, "ws") || text_starts(server->url, "ws") ||
        text_ends(server->url, "/sse"))
        return "the guard speaks Streamable HTTP, and this server another transport";
    if (client_server_authenticates(&(struct client_server){.url = server->url}))
        return "its URL holds a credential, which a command line would show; move it to a header";
    if (!client_server_authenticates(server))
        strv_add(&wrapping->notes,
                 "if it signs you in with OAuth, the guard needs a token instead: --token VAR");
    strv_add_words(argv, WORDS("--url", server->url));
    move_headers(wrapping, argv);
    pass_variables(wrapping, argv);
    for (const char *const *key = WORDS("url", "httpUrl", headers_key(wrapping), "env_http_headers",
                                        "bearer_token_env_var", "oauth");
         *key; key++)
        change(wrapping, *key, NULL);
    if (type)
        change(wrapping, "type",
               json_string(is_client(wrapping, CLIENT_OPENCODE) ? "local" : "stdio"));
    return NULL;
}

/* Clients strip these, and the guard would then miss the user's policy and pins. */
static void keep_places(struct wrapping *wrapping)
{
    static const char *const usual[][2] = {{"BERM_HOME", ".local/state/berm"},
                                           {"XDG_CONFIG_HOME", ".config"},
                                           {"XDG_STATE_HOME", ".local/state"},
                                           {"XDG_DATA_HOME", ".local/share"}};

    for (size_t i = 0; i < COUNT(usual); i++) {
        const char *name = usual[i][0];
        const char *value = getenv(name);

        if (!value || *value != '/' || text_equal(path_below(value, wrapping->home), usual[i][1]))
            continue;
        if (wrapping->config->file->in_project) {
            strv_printf(&wrapping->notes, "the guard needs your %s, which a client may not pass on",
                        name);
            continue;
        }
        json_t *env = copy_or(wrapping, env_key(wrapping), json_object);
        json_object_set_new(env, name, json_report_text(value));
        change(wrapping, env_key(wrapping), env);
        json_array_append_new(json_object_get(wrapping->memo, "added"), json_string(name));
    }
}

static void drop_places(struct wrapping *wrapping, const json_t *old)
{
    const json_t *added = json_object_get(wrapping->memo, "added");
    AUTO_JSON *env = copy_or(wrapping, env_key(wrapping), json_object);

    if (json_array_size(added) == 0)
        return;
    for (size_t i = 0; i < json_array_size(added); i++)
        json_object_del(env, json_string_value(json_array_get(added, i)) ?: "");
    if (json_object_size(env) || json_is_object(json_object_get(old, env_key(wrapping))))
        json_object_set(wrapping->entry, env_key(wrapping), env);
    else
        json_object_del(wrapping->entry, env_key(wrapping));
}

const char *wrap_entry(struct wrapping *wrapping)
{
    AUTO_STRV argv = {0};

    wrapping->memo = json_pack("{s{}s{}s[]}", "old", "moved", "added");
    STRV_EACH (entry, &wrapping->server->env) {
        AUTO_FREE char *name = text_slice(entry, strcspn(entry, "="));

        if (steers_guard(wrapping, name))
            return "one of its variables would steer berm itself; wrap it by hand, with --env NAME=VALUE";
    }
    strv_add_words(&argv, WORDS(wrapping->berm, "mcp", "guard", "--name", wrapping->name));
    const char *reason = (wrapping->server->command ? wrap_local : wrap_remote)(wrapping, &argv);
    if (reason)
        return reason;
    set_command(wrapping, &argv);
    keep_places(wrapping);
    return NULL;
}

/* The URL and the headers' values come from the entry as it is now, with any later edits. */
static void unwrap_remote(struct wrapping *wrapping, json_t *old)
{
    AUTO_JSON *env = copy_or(wrapping, env_key(wrapping), json_object);
    const char *key;
    json_t *value;

    json_object_foreach (old, key, value)
        if (json_is_null(value))
            json_object_del(wrapping->entry, key);
        else
            json_object_set_new(wrapping->entry, key, json_deep_copy(value));
    json_object_set_new(wrapping->entry, json_object_get(old, "httpUrl") ? "httpUrl" : "url",
                        json_string(wrapping->server->url));
    json_object_foreach (json_object_get(wrapping->memo, "moved"), key, value) {
        const char *text = json_string_value(json_object_get(env, key));

        if (text)
            json_object_set_new(
                json_object_get(wrapping->entry, headers_key(wrapping)), json_string_value(value),
                json_sprintf("%s%s", text_equal(key, TOKEN_VARIABLE) ? BEARER : "", text));
        json_object_del(env, key);
    }
    if (json_object_size(env))
        json_object_set(wrapping->entry, env_key(wrapping), env);
}

const char *unwrap_entry(struct wrapping *wrapping)
{
    const struct client_server *server = wrapping->server;
    AUTO_JSON *old = json_deep_copy(json_object_get(wrapping->memo, "old"));
    AUTO_STRV argv = {0};

    drop_places(wrapping, old);
    if (!server->command) {
        if (!server->url || !(json_object_get(old, "url") || json_object_get(old, "httpUrl")))
            return "there is no record here of what it was before";
        unwrap_remote(wrapping, old);
        return NULL;
    }
    strv_add(&argv, server->command);
    strv_add_words(&argv, strv_words(&server->args));
    set_command(wrapping, &argv);
    if (!server->args.count && !json_is_array(json_object_get(old, "args")))
        json_object_del(wrapping->entry, "args");
    return NULL;
}
