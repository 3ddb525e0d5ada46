#include "assess/rubric.h"

#include <stdlib.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/alerts.h"

#define EACH_ALLOWED(rule, exposure) FOR_EACH (rule, &(exposure)->egress.lists[LIST_ALLOW])

static const struct setting *setting_of(const struct exposure *exposure, enum key_id id)
{
    return &exposure->project->policy.settings[id];
}

static void check_jail(const struct exposure *exposure, struct strv *faults)
{
    if (!exposure->has_jail)
        strv_add(faults, "user namespaces do not work");
}

static void check_landlock(const struct exposure *exposure, struct strv *faults)
{
    if (!exposure->has_landlock)
        strv_add(faults, "this kernel has none that berm can use");
}

static void check_kernel(const struct exposure *exposure, struct strv *faults)
{
    if (exposure->shares_kernel)
        strv_add(faults, "no stronger boundary than the jail is in force");
}

static void check_nesting(const struct exposure *exposure, struct strv *faults)
{
    if (setting_of(exposure, KEY_NESTING)->number == NESTING_ALLOWED)
        strv_add(faults, "nesting");
}

static void check_reads(const struct exposure *exposure, struct strv *faults)
{
    AUTO_FREE char *home = path_resolve(exposure->state->home);

    STRV_EACH (path, &setting_of(exposure, KEY_READ)->list)
        for (const char *const *name =
                 WORDS(".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker", ".netrc", ".npmrc",
                       ".git-credentials", ".config/gh", ".config/gcloud");
             *name; name++) {
            AUTO_FREE char *store = path_join(home, *name), *real = path_resolve(path);

            if (path_below(store, real) || path_below(real, store))
                strv_add_once(faults, path);
        }
}

static void check_wildcards(const struct exposure *exposure, struct strv *faults)
{
    EACH_ALLOWED(rule, exposure)
    if (!rule->preset && rule->target != TARGET_HOST && !rule->host.is_address)
        strv_add(faults, rule->text);
}

static void check_private(const struct exposure *exposure, struct strv *faults)
{
    EACH_ALLOWED(rule, exposure)
    if (!rule->preset &&
        (rule->private || host_is_loopback(&rule->host) || rule->host.is_address ||
         rule->target == TARGET_RANGE || egress_find_pin(&exposure->egress, &rule->host)))
        strv_add(faults, rule->text);
}

static void check_upload(const struct exposure *exposure, struct strv *faults)
{
    if (egress_is_open(&exposure->egress) && !setting_of(exposure, KEY_UPLOAD)->number)
        strv_add(faults, "limits.upload is not set");
}

static void check_variables(const struct exposure *exposure, struct strv *faults)
{
    exposure_plain_secrets(exposure->project->policy.settings, faults);
}

static void check_cgroup(const struct exposure *exposure, struct strv *faults)
{
    if (!exposure->has_cgroup)
        strv_add(faults, "only a watchdog holds them");
}

static void check_writes(const struct exposure *exposure, struct strv *faults)
{
    EACH_ALLOWED(rule, exposure)
    if (!rule->preset && !rule_names_method(rule))
        strv_add(faults, rule->text);
}

static void check_alerts(const struct exposure *exposure, struct strv *faults)
{
    if (alert_setting_of(&setting_of(exposure, KEY_ALERTS)->list, DETECTOR_BLOCKED).response <
        RESPONSE_PAUSE)
        strv_add(faults, "the run goes on");
}

static void check_commands(const struct exposure *exposure, struct strv *faults)
{
    if (!setting_of(exposure, KEY_COMMANDS_ASK)->list.count &&
        !setting_of(exposure, KEY_COMMANDS_DENY)->list.count)
        strv_add(faults, "there is no rule on commands");
}

/* Adds the clients' servers, of those that would start in this workspace, that are `faulty`. */
static void find_servers(const struct exposure *exposure,
                         bool (*faulty)(const struct client_server *), struct strv *faults)
{
    FOR_EACH (config, &exposure->configs)
        FOR_EACH (server, &config->servers)
            if (!server->disabled && faulty(server) &&
                (!server->project || path_below(server->project, exposure->project->workspace)))
                strv_printf(faults, "%s (%s)", server->name, clients[config->file->client].title);
}

static bool is_unguarded(const struct client_server *server)
{
    return !server->guarded && !(server->command && text_equal(path_name(server->command), "berm"));
}

static bool is_floating(const struct client_server *server)
{
    struct client_package package = client_package(server->command, &server->args);

    free(package.spec);
    return package.pinning == PINNING_FLOATING;
}

static bool is_anonymous(const struct client_server *server)
{
    return server->url && !client_server_authenticates(server);
}

static void check_guarded(const struct exposure *exposure, struct strv *faults)
{
    find_servers(exposure, is_unguarded, faults);
    FOR_EACH (config, &exposure->configs)
        if (config->problem && config->file->holds & HOLDS_SERVERS)
            strv_printf(faults, "%s: %s", config->path, config->problem);
}

static void check_pinned(const struct exposure *exposure, struct strv *faults)
{
    find_servers(exposure, is_floating, faults);
    FOR_EACH (server, &exposure->servers) {
        const struct strv *argv = &server->command;

        if (argv->count &&
            is_floating(&(struct client_server){.command = argv->items[0],
                                                .args = {argv->items + 1, argv->count - 1}}))
            strv_printf(faults, "mcp.%s", server->name);
    }
}

static void check_authenticated(const struct exposure *exposure, struct strv *faults)
{
    find_servers(exposure, is_anonymous, faults);
    FOR_EACH (server, &exposure->servers)
        if (!server->token &&
            is_anonymous(&(struct client_server){.url = server->url, .headers = server->headers}))
            strv_printf(faults, "mcp.%s", server->name);
}

static void check_tools(const struct exposure *exposure, struct strv *faults)
{
    FOR_EACH (server, &exposure->servers)
        if (!server->policy.settings[KEY_TOOLS_ALLOW].origin)
            strv_printf(faults, "mcp.%s", server->name);
}

const struct criterion rubric[] = {
    {"boundary", "jail", 6, "the jail works on this host", "see `berm doctor`", check_jail},
    {"boundary", "landlock", 2, "Landlock backs the mounts", "see `berm doctor`", check_landlock},
    {"boundary", "kernel", 8, "the code cannot call the host's kernel",
     "use `--tier gvisor`; `berm doctor` says how to get it", check_kernel},
    {"boundary", "doors", 4, "there is no device, host socket or nesting",
     "remove `devices`, `sockets` and `nesting`", check_nesting,
     .shuns = {KEY_DEVICES, KEY_SOCKETS}},
    {"files", "writes", 6, "every write to the host is reviewed", "remove `filesystem.write`",
     .shuns = {KEY_WRITE}},
    {"files", "reads", 5, "no read grant covers a store of credentials, such as ~/.ssh",
     "narrow `filesystem.read`", check_reads},
    {"files", "home", 2, "nothing in the home lasts to the next run", "remove `home`",
     .shuns = {KEY_HOME}},
    {"network", "hosts", 7, "no rule allows a wildcard or a range",
     "name each host; `berm policy suggest` lists them", check_wildcards},
    {"network", "private", 4, "no rule allows an address, or a private, pinned or loopback name",
     "remove those rules", check_private},
    {"network", "upload", 4, "uploads are limited, or there is no network", "add `--upload 100M`",
     check_upload},
    {"secrets", "variables", 7, "no variable that is named like a secret enters with its value",
     "replace its `--env` by `--secret VAR@HOST`", check_variables},
    {"secrets", "ssh", 3, "no SSH key is offered", "remove `ssh.keys`", .shuns = {KEY_SSH_KEYS}},
    {"limits", "resources", 2, "memory, processes and disk are limited",
     "add `--memory 4G --processes 1024 --disk 10G`",
     .needs = {KEY_MEMORY, KEY_PROCESSES, KEY_DISK}},
    {"limits", "cgroup", 3, "a cgroup can hold memory and processes", "see `berm doctor`",
     check_cgroup},
    {"limits", "cpus", 2, "CPU use is limited", "add `--cpus 2`", .needs = {KEY_CPUS}},
    {"limits", "time", 3, "a run has a time limit", "add `--time 8h`", .needs = {KEY_TIME}},
    {"approvals", "methods", 6, "each allow rule names its methods, so no write passes unnamed",
     "start those rules with `GET,HEAD`, and put writes in `network.ask`", check_writes},
    {"approvals", "commands", 3, "some commands need approval or are refused",
     "add `--ask-command 'git push *'`", check_commands},
    {"approvals", "alerts", 2, "a burst of blocked requests pauses or kills the run",
     "add `--alert blocked=pause`", check_alerts},
    {"audit", "level", 3, "file access is recorded", "add `--audit files`", .needs = {KEY_LEVEL}},
    {"audit", "sinks", 3, "the log is copied elsewhere", "add `--sink syslog`",
     .needs = {KEY_SINKS}},
    {"mcp", "guarded", 5, "the clients' servers are all guarded", "run `berm mcp install`",
     check_guarded},
    {"mcp", "pinned", 3, "each server's package has one version or digest",
     "name the version, as in `NAME@1.2.3`", check_pinned},
    {"mcp", "authenticated", 2, "each remote server has a credential",
     "give each a token or OAuth settings", check_authenticated},
    {"mcp", "tools", 2, "each declared server has a list of allowed tools",
     "give each a `tools.allow`", check_tools},
    {"mcp", "gate", 3, "the scanner gates each run", "add `--scan high`", .needs = {KEY_SCAN_GATE}},
    {0},
};

bool criterion_check(const struct criterion *criterion, const struct exposure *exposure,
                     struct strv *faults)
{
    if (criterion->check)
        criterion->check(exposure, faults);
    for (size_t i = 0; i < COUNT(criterion->needs); i++) {
        enum key_id needed = criterion->needs[i], shunned = criterion->shuns[i];
        const struct setting *setting = setting_of(exposure, needed);

        if (needed && !setting->number && !setting->list.count)
            strv_printf(faults, "%s is %s", policy_keys[needed].name,
                        policy_keys[needed].choices ? policy_keys[needed].choices[0] : "not set");
        if (shunned)
            strv_merge(faults, &setting_of(exposure, shunned)->list);
    }
    return faults->count == 0;
}

char rubric_grade(unsigned score)
{
    return "FFFFFFDCBAA"[score / 10];
}
