#include "sandbox/agent.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "audit/event.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "policy/url.h"
#include "sandbox/environment.h"
#include "sandbox/presets.h"

#define REMOTES_MAX 32

/* One preset on its way to a layer. */
struct making {
    const struct project *project;
    const struct state *state;
    json_t *agent;
    char *origin;
    struct policy_layer *layer;
};

bool agent_is_known(const struct state *state, const char *command)
{
    AUTO_FREE char *name = text_format("agents/%s.yaml", path_name(command));

    return presets_have(state, name);
}

static int add(const struct making *making, enum key_id id, const char *value, struct error *err)
{
    struct policy_places places = {making->state->home, making->project->workspace};

    return policy_layer_add(making->layer, id, value, making->origin, &places, err);
}

static int add_all(const struct making *making, enum key_id id, const json_t *object,
                   const char *key, struct error *err)
{
    AUTO_STRV items = {0};

    json_stored_list(object, key, &items);
    STRV_EACH (item, &items)
        TRY(add(making, id, item, err));
    return 0;
}

static const char *value_of(const char *variable)
{
    const char *value = getenv(variable);

    return value && *value ? value : NULL;
}

static bool has_secret(const struct policy *policy, const char *name)
{
    STRV_EACH (entry, policy_list(policy, KEY_SECRETS))
        if (policy_names_variable(WORDS(name), entry))
            return true;
    return false;
}

/* The user has pointed the agent at another server, which then takes the maker's place. */
static int add_address(const struct making *making, const char *variable, char **host,
                       struct error *err)
{
    AUTO_URL url = {0};

    if (url_parse(getenv(variable), "", &url, err) < 0 || !text_starts(url.scheme, "http") ||
        url.user)
        return FAIL(err, "%s is not an http or https URL without a password", variable);
    *host = text_copy(host_format(&url.host, url.port).text);
    AUTO_BUF rule = {0};
    buf_printf(&rule, "GET,HEAD,POST,WEBSOCKET %s ", *host);
    url_encode(&rule, url.path, "/%");
    buf_printf(&rule, "%s**%s", text_ends(url.path, "/") ? "" : "/",
               url.host.is_address || host_is_localhost(&url.host) ? "" : " private");
    json_object_set_new(making->agent, "address", json_report_text(getenv(variable)));
    TRY(add(making, KEY_ENV_PASS, variable, err));
    return add(making, KEY_ALLOW, rule.data, err);
}

static int add_key(const struct making *making, json_t *key, const char *source, struct error *err)
{
    AUTO_FREE char *host = NULL;

    if (value_of(event_text(key, "address"))) {
        TRY(add_address(making, event_text(key, "address"), &host, err));
    } else {
        host = text_format("%s:443", event_text(key, "host"));
        TRY(add_all(making, KEY_ALLOW, key, "allow", err));
    }
    AUTO_JSON *secret = json_pack("{sss[s]}", "env", source, "hosts", host);
    AUTO_FREE char *text = json_dumps(secret, 0);
    AUTO_FREE char *entry = text_format("%s=%s", event_text(key, "name"), text);
    json_array_append(json_object_get(making->agent, "held"), json_object_get(key, "name"));
    return add(making, KEY_SECRETS, entry, err);
}

/* The variable that a key comes from, or NULL if the run is not to have it. */
static const char *source_of(const struct project *project, const json_t *key)
{
    const char *name = event_text(key, "name");
    const char *source = value_of(name) || has_secret(&project->policy, name) ? name
                         : value_of(event_text(key, "also")) ? event_text(key, "also")
                                                             : NULL;
    size_t index;
    json_t *recorded;

    /* An agent makes other requests with another kind of key. */
    json_array_foreach (project->recorded_keys, index, recorded)
        if (text_equal(json_string_value(recorded), name))
            return source ?: name;
    return project->recorded_keys ? NULL : source;
}

static int add_keys(const struct making *making, struct error *err)
{
    const struct project *project = making->project;
    json_t *keys = json_object_get(making->agent, "keys");
    json_t *held = json_object_get(making->agent, "held");
    bool takes_all = false;
    size_t index;
    json_t *key;

    TRY(json_read_switch(making->agent, "every_key", &takes_all, err));
    json_array_foreach (keys, index, key) {
        const char *source = source_of(project, key);

        TRY(json_check_keys(key, WORDS("name", "also", "host", "address", "allow"), err));
        if (source && (takes_all || json_array_size(held) == 0))
            TRY(add_key(making, key, source, err));
    }
    /* Where a cassette does not say which it was, the agent gets a placeholder for the first. */
    key = json_array_get(keys, 0);
    return project->replays && !project->recorded_keys && key && json_array_size(held) == 0
               ? add_key(making, key, event_text(key, "name"), err)
               : 0;
}

static bool is_free(const char *port_text)
{
    AUTO_FD probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    union socket_address address;
    uint16_t port = 0;

    setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return host_parse_port(port_text, strlen(port_text), &port, &(struct error){0}) == 0 &&
           bind(probe, &address.any,
                address_to_socket(address_from_v4(INADDR_LOOPBACK), port, &address)) == 0;
}

static bool is_attended(void)
{
    return isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
}

static int add_login(const struct making *making, struct error *err)
{
    json_t *login = json_object_get(making->agent, "login");
    const char *address =
        event_text(json_array_get(json_object_get(making->agent, "keys"), 0), "address");
    AUTO_FREE char *host = NULL;

    if (login)
        TRY(json_check_keys(login, WORDS("allow", "env", "callback", "advice"), err));
    TRY(add_all(making, KEY_ENV_SET, login, "env", err));
    /* Only one run at a time can have the port, and the others most likely need no log-in. */
    if (is_attended() && is_free(event_text(login, "callback")))
        TRY(add(making, KEY_PUBLISH, event_text(login, "callback"), err));
    return value_of(address) ? add_address(making, address, &host, err)
                             : add_all(making, KEY_ALLOW, login, "allow", err);
}

/* Some of these presets ask the package manager, which need not be installed. */
static int add_registry(const struct making *making, const char *preset, struct error *err)
{
    AUTO_FREE char *search_path =
        registries_have_manager(preset)
            ? environment_safe_path(making->state, making->project->workspace)
            : NULL;
    AUTO_FREE char *program = search_path ? process_find(preset + 1, search_path) : NULL;

    return program || !search_path ? add(making, KEY_ALLOW, preset, err) : 0;
}

static int add_registries(const struct making *making, struct error *err)
{
    AUTO_STRV presets = {0};

    json_stored_list(making->agent, "registries", &presets);
    for (const struct project_kind *kind = project_kinds; kind->marker; kind++) {
        AUTO_FREE char *marker = path_join(making->project->workspace, kind->marker);

        if (kind->preset && file_exists(AT_FDCWD, marker))
            strv_add_once(&presets, kind->preset);
    }
    STRV_EACH (preset, &presets)
        TRY(add_registry(making, preset, err));
    return 0;
}

/* Over SSH a fetch cannot be told from a push, so git inside is told to fetch over HTTPS. */
static int add_remote(const struct making *making, const char *remote, struct strv *rewrites,
                      struct error *err)
{
    bool is_web = text_starts(remote, "https://");
    size_t len = strcspn(remote, ":/");
    bool is_short = remote[len] == ':' && remote[len + 1] != '/';
    AUTO_FREE char *spelt =
        is_short ? text_format("ssh://%.*s/", (int)len, remote) : text_copy(remote);
    AUTO_URL url = {0};

    if (!(is_web || text_starts(spelt, "ssh://")) || url_parse(spelt, "", &url, err) < 0 ||
        url.host.is_address || !strchr(url.host.name, '.'))
        return 0;
    AUTO_FREE char *rule =
        text_format("%s git=fetch private", host_format(&url.host, is_web ? url.port : 443).text);
    if (!is_web && policy_list(&making->project->policy, KEY_SSH_KEYS)->count == 0) {
        size_t prefix = is_short ? len : strlen("ssh://") + strcspn(remote + strlen("ssh://"), "/");

        strv_printf(rewrites, "'url.https://%s/.insteadOf'='%.*s'", url.host.name, (int)prefix + 1,
                    remote);
    }
    return add(making, KEY_ALLOW, rule, err);
}

/*
 * The host's own configuration of the clone, which no checkout and no sandbox writes. Its
 * submodules do not count, since git copies their addresses from the repository.
 */
static int add_remotes(const struct making *making, struct error *err)
{
    AUTO(repo_free) struct repo repo = {0};
    AUTO_STRV rewrites = {0};
    AUTO_STRV lines = {0};
    AUTO_BUF text = {0};
    bool in_remote = false;
    size_t count = 0;

    repo_open(making->project->workspace, &repo);
    AUTO_FREE char *path = repo.common_dir ? path_join(repo.common_dir, "config") : NULL;
    if (!path ||
        environment_check_untouched(making->state, making->project->workspace, NULL, path, err) < 0)
        return 0;
    file_read(AT_FDCWD, path, MIB, &text);
    strv_split(&lines, buf_text(&text), "\r\n");
    STRV_EACH (line, &lines) {
        AUTO_STRV words = {0};

        strv_split(&words, line, " \t=\"");
        const char *first = words.count > 0 ? words.items[0] : "";
        in_remote = first[0] == '[' ? strcasecmp(first, "[remote") == 0 : in_remote;
        if (in_remote && words.count > 1 && strcasecmp(first, "url") == 0 && !strchr(line, '\'') &&
            count++ < REMOTES_MAX)
            TRY(add_remote(making, words.items[1], &rewrites, err));
    }
    strv_sort(&rewrites);
    AUTO_FREE char *joined = strv_join(&rewrites, " ");
    AUTO_FREE char *entry = text_format("GIT_CONFIG_PARAMETERS=%s", joined);
    return rewrites.count > 0 ? add(making, KEY_ENV_SET, entry, err) : 0;
}

static int add_model(const struct making *making, struct error *err)
{
    TRY(add_keys(making, err));
    if (json_array_size(json_object_get(making->agent, "held")) == 0)
        TRY(add_login(making, err));
    return json_object_get(making->agent, "address")
               ? 0
               : add_all(making, KEY_ALLOW, making->agent, "allow", err);
}

static int make_layer(const struct making *making, struct error *err)
{
    json_t *agent = making->agent;
    struct policy_places places = {making->state->home, making->project->workspace};

    TRY(json_check_keys(agent,
                        WORDS("title", "client", "policy", "keys", "every_key", "allow",
                              "registries", "login", "settings", "fleeting"),
                        err));
    json_object_set_new(agent, "held", json_array());
    if (json_object_get(agent, "policy"))
        TRY(policy_layer_read(making->layer, making->origin, json_object_get(agent, "policy"),
                              &places, err));
    if (!making->project->checks)
        TRY(add_model(making, err));
    TRY(add_registries(making, err));
    TRY(add_remotes(making, err));
    if (making->project->checks)
        return 0;
    agent_declare_servers(making->project, making->state, making->layer);
    return is_attended() ? add(making, KEY_UNLISTED, "ask", err) : 0;
}

int agent_load(struct project *project, const struct state *state, struct policy_layer *layer,
               struct error *err)
{
    const char *name = policy_word(&project->policy, KEY_PRESET);
    AUTO_FREE char *origin = text_format("preset %s", name);
    AUTO_FREE char *path = NULL;
    AUTO_BUF text = {0};

    if (presets_read(state, "agents", name, &path, &text, err) < 0)
        return WRAP(err, "%s", origin);
    json_decref(TAKE(project->agent));
    TRY(policy_yaml_to_json(path, &text, &project->agent, err));
    return make_layer(&(struct making){project, state, project->agent, origin, layer}, err) < 0
               ? WRAP(err, "%s", origin)
               : 0;
}

static void list_reach(const struct policy *policy, struct strv *reach)
{
    STRV_EACH (text, policy_list(policy, KEY_ALLOW)) {
        AUTO_RULE rule = {0};
        bool is_rule = text[0] != '@' && rule_parse(text, &rule, &(struct error){0}) == 0;
        AUTO_FREE char *place =
            !is_rule
                ? text_copy(text)
                : text_format("%s%s%s", rule.target == TARGET_BELOW ? "*." : "", rule.host.name,
                              rule.git == GIT_KIND_FETCH ? " (git fetch)" : "");

        strv_add_once(reach, place);
    }
}

void agent_announce(const struct project *project)
{
    const struct policy *policy = &project->policy;
    const char *home =
        policy_number(policy, KEY_PROFILE) == PROFILE_STRICT ? NULL : policy_word(policy, KEY_HOME);
    const char *advice = event_text(json_object_get(project->agent, "login"), "advice");
    const char *first =
        event_text(json_array_get(json_object_get(project->agent, "keys"), 0), "name");
    AUTO_STRV reach = {0};
    AUTO_STRV held = {0};

    json_stored_list(project->agent, "held", &held);
    list_reach(policy, &reach);
    AUTO_FREE char *keys = strv_join(&held, ", ");
    AUTO_FREE char *places = strv_join(&reach, ", ");
    if (!project->quiet)
        say("preset for %s: %s%s%s%s; reaches %s%s", event_text(project->agent, "title"), keys,
            *keys ? " kept outside; " : "", home ? "lasting home " : "no lasting home", home ?: "",
            *places ? places : "nothing",
            policy_number(policy, KEY_UNLISTED) == UNLISTED_ASK
                ? "; other hosts wait in `berm watch`"
                : "");
    if (held.count == 0)
        say("%s is not set: the token of a log-in is inside the sandbox, where the agent can read it%s%s",
            *first ? first : "a key", *advice ? "; " : "", advice);
}
