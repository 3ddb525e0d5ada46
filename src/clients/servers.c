/* The clients' spellings do not clash, so one reader takes them all. */
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "base/text_at.h"
#include "clients/clients.h"

static char *spelt(const json_t *value)
{
    return json_is_string(value) ? text_copy(json_string_value(value))
                                 : json_dumps(value, JSON_ENCODE_ANY);
}

static void add_words(struct strv *list, const json_t *array)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);

        strv_add_owned(list, spelt(text_at(item, "name") ? json_object_get(item, "name") : item));
    }
}

static void add_pairs(struct strv *list, json_t *object, const char *before, const char *after)
{
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value) {
        AUTO_FREE char *text = spelt(value);

        strv_printf(list, "%s=%s%s%s", key, before, text, after);
    }
}

/* Takes the guard's own words off the front of `argv`, and returns the rest. */
static const char *const *see_through_guard(struct client_server *server, const char *const *argv)
{
    if (!*argv || !text_equal(path_name(argv[0]), "berm") || !text_equal(argv[1], "mcp") ||
        !text_equal(argv[2], "guard"))
        return argv;
    server->guarded = true;
    for (argv += 3; *argv && !text_equal(*argv, "--"); argv++) {
        if (argv[1] && text_equal(*argv, "--name"))
            text_replace(&server->guard_name, *++argv);
        else if (argv[1] && text_equal(*argv, "--url"))
            text_replace(&server->url, *++argv);
        else if (text_starts(*argv, "--name="))
            text_replace(&server->guard_name, strchr(*argv, '=') + 1);
        else if (text_starts(*argv, "--url="))
            text_replace(&server->url, strchr(*argv, '=') + 1);
        else
            strv_add(&server->guard_flags, *argv);
    }
    return *argv ? argv + 1 : argv;
}

static void read_entry(struct client_server *server, json_t *entry)
{
    const char *token = text_at(entry, "bearer_token_env_var");
    AUTO_STRV argv = {0};

    server->entry = json_incref(entry);
    server->disabled = json_is_false(json_object_get(entry, "enabled")) ||
                       json_is_true(json_object_get(entry, "disabled"));
    if (text_at(entry, "command"))
        strv_add(&argv, text_at(entry, "command"));
    add_words(&argv, json_object_get(entry, "command"));
    if (argv.count)
        add_words(&argv, json_object_get(entry, "args"));
    text_replace(&server->url, text_at(entry, text_at(entry, "httpUrl") ? "httpUrl" : "url"));
    text_replace(&server->cwd, text_at(entry, "cwd"));

    const char *const *words = see_through_guard(server, strv_words(&argv));
    if (*words) {
        server->command = text_copy(*words);
        strv_add_words(&server->args, words + 1);
    }
    add_pairs(&server->env, json_object_get(entry, "env"), "", "");
    add_pairs(&server->env, json_object_get(entry, "environment"), "", "");
    add_words(&server->env, json_object_get(entry, "env_vars"));
    add_pairs(&server->headers, json_object_get(entry, "headers"), "", "");
    add_pairs(&server->headers, json_object_get(entry, "http_headers"), "", "");
    add_pairs(&server->headers, json_object_get(entry, "env_http_headers"), "${", "}");
    if (token)
        strv_printf(&server->headers, "Authorization=Bearer ${%s}", token);
    for (const char *const *key = WORDS("oauth", "auth", "authProviderType", "headersHelper",
                                        "scopes", "oauth_resource");
         *key; key++)
        if (json_object_get(entry, *key) && !json_is_false(json_object_get(entry, *key)))
            server->signs_in = true;
}

static void read_table(struct client_servers *servers, const struct document *document,
                       const char *const *path, const char *project)
{
    json_t *table = document_get(document, path), *entry;
    const char *name;

    json_object_foreach (table, name, entry) {
        const json_t *command = json_object_get(entry, "command");

        if (!json_is_string(command) && !json_array_size(command) && !text_at(entry, "url") &&
            !text_at(entry, "httpUrl"))
            continue;
        struct client_server *server = APPEND(servers);
        server->name = text_copy(name);
        server->line = document_line(document, table, name);
        text_replace(&server->project, project);
        strv_add_words(&server->path, path);
        strv_add(&server->path, name);
        read_entry(server, entry);
    }
}

int client_servers_list(struct client_servers *servers, const struct document *document,
                        struct error *err)
{
    size_t before = servers->count;
    const char *project;
    json_t *settings;

    read_table(servers, document, WORDS("mcpServers"), NULL);
    read_table(servers, document, WORDS("mcp_servers"), NULL);
    read_table(servers, document, WORDS("servers"), NULL);
    read_table(servers, document, WORDS("mcp"), NULL);
    read_table(servers, document, WORDS("mcp", "servers"), NULL);
    json_object_foreach (json_object_get(document->root, "projects"), project, settings) {
        read_table(servers, document, WORDS("projects", project, "mcpServers"), project);
    }
    if (servers->count - before > CLIENT_SERVERS_MAX)
        return FAIL(err, "more than %d servers", CLIENT_SERVERS_MAX);
    return 0;
}

int client_servers_read(struct client_servers *servers, enum document_format format,
                        const char *text, size_t len, struct error *err)
{
    AUTO_DOCUMENT document = {0};

    TRY(document_read(&document, format, text, len, err));
    return client_servers_list(servers, &document, err);
}

void client_servers_free(struct client_servers *servers)
{
    FOR_EACH (server, servers) {
        free(server->name);
        free(server->project);
        free(server->command);
        free(server->cwd);
        free(server->url);
        free(server->guard_name);
        strv_free(&server->args);
        strv_free(&server->env);
        strv_free(&server->headers);
        strv_free(&server->guard_flags);
        strv_free(&server->path);
        json_decref(server->entry);
    }
    free(servers->items);
    *servers = (struct client_servers){0};
}
