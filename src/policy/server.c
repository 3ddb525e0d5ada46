#include "policy/server.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/url.h"

const char *const mcp_server_keys[] = {"command",   "url", "token", "headers",
                                       "workspace", "dir", NULL};

int mcp_server_check_name(const char *name, struct error *err)
{
    if (text_is_name(name, "-_.", SERVER_NAME_MAX))
        return 0;
    return FAIL(err, "\"%.60s\" is not a server's name: that has up to %d letters, digits and -_.",
                name, SERVER_NAME_MAX);
}

int mcp_server_check(const struct mcp_server *server, struct error *err)
{
    AUTO_URL url = {0};

    if ((server->command.count > 0) == (server->url != NULL))
        return FAIL(err, "a server has either a command or a URL");
    if (!server->url)
        return server->token || server->headers.count > 0
                   ? FAIL(err, "a token and headers are for a URL; a command takes secrets")
                   : 0;
    TRY(url_parse(server->url, "", &url, err));
    if (!words_have(WORDS("http", "https"), url.scheme))
        return FAIL(err, "a server's URL starts with https:// or http://");
    if (url.user)
        return FAIL(err, "a password in the URL would enter the sandbox; use a header");
    /* These may be the secrets themselves, so they are not quoted. */
    if (server->token && !text_is_name(server->token, "_", 128))
        return FAIL(err, "a token is given by the name of its variable, and never by its value");
    STRV_EACH (header, &server->headers)
        if (!strchr(header, '=') || !text_is_name(strchr(header, '=') + 1, "_", 128))
            return FAIL(err, "a header is given by its name and that of a variable: X-Key=API_KEY");
    return 0;
}

static int read_text(json_t *mapping, const char *key, char **text, struct error *err)
{
    json_t *value = json_object_get(mapping, key);

    text_replace(text, json_string_value(value));
    return value && json_string_length(value) == 0 ? FAIL(err, "%s takes one value", key) : 0;
}

static void expand(char **path, const char *home, const char *dir)
{
    bool in_home = text_starts(*path, "~/");
    AUTO_FREE char *given = *path;

    *path = path_absolute(in_home ? home : dir, given + (in_home ? 2 : 0));
}

static int read_way(json_t *mapping, const struct policy_places *places, struct mcp_server *server,
                    struct error *err)
{
    json_t *command = json_object_get(mapping, "command");
    json_t *headers = json_object_get(mapping, "headers");
    const char *name;
    json_t *value;
    size_t index;

    json_array_foreach (command, index, value)
        if (json_is_string(value))
            strv_add(&server->command, json_string_value(value));
    if (command && server->command.count != GREATER(json_array_size(command), 1))
        return FAIL(err, "command takes a list of words, since no shell runs it: [npx, -y, NAME]");
    if (headers && !json_is_object(headers))
        return FAIL(err, "headers takes a mapping of names to variables: {X-Key: API_KEY}");
    json_object_foreach (headers, name, value)
        strv_printf(&server->headers, "%s=%s", name,
                    json_is_string(value) ? json_string_value(value) : "");
    TRY(read_text(mapping, "url", &server->url, err));
    TRY(read_text(mapping, "token", &server->token, err));
    TRY(read_text(mapping, "workspace", &server->workspace, err));
    TRY(read_text(mapping, "dir", &server->dir, err));
    if (!server->dir)
        server->dir = text_copy(".");
    expand(&server->dir, places->home, places->dir ? places->dir : "/");
    if (server->workspace)
        expand(&server->workspace, places->home, server->dir);
    for (size_t i = 0; i < server->command.count; i++)
        if (text_starts(server->command.items[i], "~/"))
            expand(&server->command.items[i], places->home, server->dir);
    return mcp_server_check(server, err);
}

static int read_policy(json_t *mapping, const char *home, struct mcp_server *server,
                       struct error *err)
{
    AUTO_JSON *rest = json_copy(mapping);
    AUTO_FREE char *origin = text_format("mcp.%s", server->name);

    if (json_object_get(rest, "mcp"))
        return FAIL(err, "a server cannot have servers of its own");
    for (const char *const *key = mcp_server_keys; *key; key++)
        json_object_del(rest, *key);
    return policy_layer_read(&server->policy, origin, rest,
                             &(struct policy_places){home, server->dir}, err);
}

int mcp_server_parse(const char *entry, const struct policy_places *places,
                     struct mcp_server *server, struct error *err)
{
    AUTO_JSON *mapping = strchr(entry, '=') ? json_loads(strchr(entry, '=') + 1, 0, NULL) : NULL;

    server->name = text_slice(entry, strcspn(entry, "="));
    TRY(mcp_server_check_name(server->name, err));
    if (!json_is_object(mapping))
        return FAIL(err, "%s takes a mapping: {command: [WORDS]} or {url: URL}", server->name);
    if (json_object_get(mapping, "args"))
        return FAIL(err, "%s: the arguments go into command: [npx, -y, NAME]", server->name);
    if (read_way(mapping, places, server, err) < 0)
        return WRAP(err, "%s", server->name);
    return read_policy(mapping, places->home, server, err);
}

int mcp_server_spell(const char *entry, const struct policy_places *places, char **spelt,
                     struct error *err)
{
    AUTO_MCP_SERVER server = {0};

    TRY(mcp_server_parse(entry, places, &server, err));
    AUTO_JSON *mapping = json_loads(strchr(entry, '=') + 1, 0, NULL);
    json_object_set_new(mapping, "dir", json_report_text(server.dir));
    AUTO_FREE char *text = json_dumps(mapping, 0);
    *spelt = text_format("%s=%s", server.name, text);
    return 0;
}

void mcp_server_free(struct mcp_server *server)
{
    free(server->name);
    free(server->url);
    free(server->token);
    free(server->workspace);
    free(server->dir);
    strv_free(&server->command);
    strv_free(&server->headers);
    policy_layer_free(&server->policy);
    *server = (struct mcp_server){0};
}
