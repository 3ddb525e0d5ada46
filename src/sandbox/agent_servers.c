/* Lets an agent inside keep the MCP servers that the user has put behind `berm mcp guard`. */
#include <stdlib.h>
#include <string.h>

#include "audit/event.h"
#include "base/file.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "clients/clients.h"
#include "sandbox/agent.h"
#include "wire/protocol.h"

/* The value that the entry itself gives to a variable, or NULL if it is to come from the
 * environment. */
static const char *own_value(const struct client_server *server, const char *name)
{
    STRV_EACH (entry, &server->env) {
        const char *value = strchr(entry, '=');

        if (value && policy_names_variable(WORDS(name), entry) && value[1] != '$' &&
            !text_starts(value + 1, "{env:"))
            return value + 1;
    }
    return NULL;
}

/* The guard inherits berm's environment, which no sandbox does. */
static json_t *variable_for(const struct client_server *server, const char *name)
{
    static unsigned count;
    const char *value = own_value(server, name);
    AUTO_FREE char *own = text_format("BERM_MCP_%u_%s", ++count, name);

    return json_report_text(value && setenv(own, value, 1) == 0 ? own : name);
}

static json_t *member(json_t *mapping, const char *key, json_t *(*make)(void))
{
    if (!json_object_get(mapping, key))
        json_object_set_new(mapping, key, make());
    return json_object_get(mapping, key);
}

static int add_secret(const struct client_server *server, const char *flag_value, json_t *mapping,
                      struct error *err)
{
    AUTO_LAYER layer = {0};

    TRY(policy_layer_add(&layer, KEY_SECRETS, flag_value, "--secret", NULL, err));
    const char *entry = layer.settings[KEY_SECRETS].list.items[0];
    AUTO_FREE char *name = text_slice(entry, strcspn(entry, "="));
    json_t *secret = json_loads(entry + strlen(name) + 1, 0, NULL);
    json_array_extend(
        json_object_get(secret, "hosts"),
        json_object_get(json_object_get(json_object_get(mapping, "secrets"), name), "hosts"));
    json_object_set_new(secret, "env", variable_for(server, name));
    return json_object_set_new(member(mapping, "secrets", json_object), name, secret);
}

/* Spells a flag of the guard's as a key of a declaration. */
static int add_flag(const struct client_server *server, const char *flag, const char *value,
                    json_t *mapping, struct error *err)
{
    AUTO_FREE char *name = text_slice(value, strcspn(value, "="));
    const char *given = strchr(value, '=') ? strchr(value, '=') + 1 : NULL;

    if (words_have(WORDS("name", "url"), flag))
        return 0;
    if (words_have(WORDS("workspace", "token"), flag))
        return json_object_set_new(
            mapping, flag, flag[0] == 't' ? variable_for(server, value) : json_report_text(value));
    if (text_equal(flag, "header") && given)
        return json_object_set_new(member(mapping, "headers", json_object), name,
                                   variable_for(server, given));
    if (text_equal(flag, "secret"))
        return add_secret(server, value, mapping, err);
    if (text_equal(flag, "env") && (given || own_value(server, name)))
        return json_object_set_new(member(mapping, "env.set", json_object), name,
                                   json_report_text(given ?: own_value(server, name)));
    if (text_equal(flag, "host-port"))
        return json_array_append_new(member(mapping, "network.allow", json_array),
                                     json_sprintf("localhost:%s", value));
    for (const struct key *key = policy_keys; key < policy_keys + KEY_COUNT; key++) {
        if (!text_equal(key->flag, flag))
            continue;
        if (key_is_mapping(key))
            return json_object_set_new(member(mapping, key->name, json_object), name,
                                       json_report_text(given));
        if (key_is_list(key) && key->type != TYPE_WORD)
            return json_array_append_new(member(mapping, key->name, json_array),
                                         json_report_text(value));
        return json_object_set_new(mapping, key->name, json_report_text(value));
    }
    return FAIL(err, "its --%s cannot be carried over; declare it under `mcp:`", flag);
}

static int declare(const struct client_server *server, const struct policy_places *places,
                   struct policy_layer *layer, struct error *err)
{
    AUTO_JSON *mapping = json_pack("{ss*}", "url", server->url);
    json_t *command = server->command ? member(mapping, "command", json_array) : NULL;

    json_array_append_new(command, json_report_text(server->command));
    STRV_EACH (word, &server->args)
        json_array_append_new(command, json_report_text(word));
    for (const char *const *word = strv_words(&server->guard_flags); *word; word++) {
        const char *spelt = *word + strspn(*word, "-");
        AUTO_FREE char *flag = text_slice(spelt, strcspn(spelt, "="));
        const char *value = strchr(spelt, '=')                        ? strchr(spelt, '=') + 1
                            : word[1] && !text_equal(flag, "nesting") ? *++word
                                                                      : "true";

        *err = (struct error){.text = "a flag is not UTF-8"};
        TRY(add_flag(server, flag, value, mapping, err));
    }
    AUTO_FREE char *text = json_dumps(mapping, 0);
    AUTO_FREE char *entry = text_format("%s=%s", server->guard_name, text);
    return policy_layer_add(layer, KEY_MCP, entry, "the agent's settings", places, err);
}

static void list_servers(json_t *settings, struct client_servers *servers)
{
    AUTO_FREE char *text = json_dumps(settings, 0);

    client_servers_read(servers, DOCUMENT_JSONC, text, strlen(text), &(struct error){0});
}

/* As it does when the workspace is a repository of dotfiles. */
static int check_outside(const struct project *project, const struct state *state, const char *file,
                         struct error *err)
{
    AUTO_FREE char *real = agent_find_own(project, state, file);
    AUTO_FREE char *home = path_resolve(state->home);

    if (real && path_below(real, project->workspace) && !path_below(home, project->workspace))
        return FAIL(err, "%s lies in the workspace, which must not choose what runs outside", real);
    return 0;
}

void agent_declare_servers(const struct project *project, const struct state *state,
                           struct policy_layer *layer)
{
    struct policy_places places = {state->home, project->workspace};
    struct error err;

    /* Those of the workspace are a repository's words, and declare nothing. */
    for (const struct client_file *file = client_files; file->path; file++) {
        AUTO_CLIENT_SERVERS servers = {0};
        AUTO_JSON *settings = NULL;

        if (file->in_project || !(file->holds & HOLDS_SERVERS) ||
            !text_equal(clients[file->client].name, event_text(project->agent, "client")) ||
            agent_read_settings(project, state, file->path, &settings, &err) < 0)
            continue;
        list_servers(settings, &servers);
        FOR_EACH (server, &servers)
            if (server->guarded && server->guard_name && !server->disabled &&
                (server->command || server->url) &&
                (!server->project || text_equal(server->project, project->workspace)) &&
                (check_outside(project, state, file->path, &err) < 0 ||
                 declare(server, &places, layer, &err) < 0))
                say("the MCP server %s is left out: %s", server->name, err.text);
    }
}

static json_t *door_to(const char *name, bool as_list)
{
    return json_pack(as_list ? "{s[s+]ss}" : "{ss+}", "command", PROTOCOL_SERVERS "/", name, "type",
                     "local");
}

void agent_wire_servers(struct layout *layout, json_t *settings, const char *key)
{
    bool as_list =
        text_equal(event_text(layout->project->agent, "client"), clients[CLIENT_OPENCODE].name);
    AUTO_CLIENT_SERVERS servers = {0};
    AUTO_STRV wired = {0};

    list_servers(settings, &servers);
    FOR_EACH (server, &servers) {
        json_t *entry = settings;

        STRV_EACH (step, &server->path)
            entry = json_object_get(entry, step);
        if (!server->guarded || !server->guard_name)
            continue;
        for (const char *const *word = WORDS("args", "env", "environment", "env_vars", "cwd");
             *word; word++)
            json_object_del(entry, *word);
        json_object_update_new(entry, door_to(server->guard_name, as_list));
        strv_add(&wired, server->guard_name);
    }
    STRV_EACH (declared, policy_list(&layout->project->policy, KEY_MCP)) {
        AUTO_FREE char *name = text_slice(declared, strcspn(declared, "="));

        if (key && !strv_has(&wired, name))
            json_object_set_new(member(settings, key, json_object), name, door_to(name, as_list));
    }
}
