#include "sandbox/project.h"

#include <stdlib.h>
#include <sys/sysinfo.h>

#include "base/file.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "limits/usage.h"
#include "sandbox/agent.h"
#include "workspace/repo.h"

const struct project_kind project_kinds[] = {
    {"package.json", "Node.js", "NODE_ENV", "@npm"},
    {"pyproject.toml", "Python", "PYTHONPATH", "@pypi"},
    {"requirements.txt", "Python", "PYTHONPATH", "@pypi"},
    {"Cargo.toml", "Rust", "RUST_LOG", "@crates"},
    {"go.mod", "Go", "GOFLAGS", "@go"},
    {"pom.xml", "Java", "MAVEN_OPTS", "@maven"},
    {"build.gradle", "Java", "GRADLE_OPTS", "@maven"},
    {"Gemfile", "Ruby", "RAILS_ENV"},
    {"meson.build", "C or C++", "CC"},
    {"CMakeLists.txt", "C or C++", "CC"},
    {"Makefile", "make", "MAKEFLAGS"},
    {0},
};

int project_find(struct project *project, const char *chosen, struct error *err)
{
    struct stat st;

    project->cwd = getcwd(NULL, 0);
    if (!project->cwd)
        return FAIL_ERRNO(err, "cannot tell the current directory");
    if (!chosen) {
        project->workspace = repo_find_top(project->cwd);
        if (!project->workspace)
            project->workspace = text_copy(project->cwd);
        return 0;
    }
    project->workspace = realpath(chosen, NULL);
    if (!project->workspace || stat(project->workspace, &st) < 0)
        return FAIL_ERRNO(err, "--workspace %s", chosen);
    return S_ISDIR(st.st_mode) ? 0 : FAIL(err, "--workspace %s: not a directory", chosen);
}

int project_check_workspace(const struct project *project, const struct state *state, bool chosen,
                            struct error *err)
{
    AUTO_FREE char *home = path_resolve(state->home);
    AUTO_FREE char *config = path_resolve(state->config_dir);
    AUTO_FREE char *quoted = text_shell_word(project->workspace);

    if (path_below(project->workspace, state->path) || path_below(project->workspace, config))
        return FAIL(err, "%s belongs to berm itself, and cannot be a workspace",
                    project->workspace);
    if (chosen || !path_below(home, project->workspace))
        return 0;
    error_set(err, 0, "the workspace would be %s, which shows %s to the sandbox",
              project->workspace,
              text_equal(project->workspace, "/") ? "every file" : "your whole home directory");
    return HINT(err, "change to a project's directory, or if you mean it: --workspace %s", quoted);
}

static int read_layer(const char *path, const char *name, const struct policy_places *places,
                      struct buf *content, struct policy_layer *layer, struct error *err)
{
    if (file_read(AT_FDCWD, path, POLICY_FILE_MAX, content) == 0)
        return policy_layer_parse(layer, name, content, places, err);
    if (errno == EFBIG)
        return FAIL(err, "%s is larger than %s, the limit for a policy", name,
                    units_format(UNIT_BYTES, POLICY_FILE_MAX).text);
    if (errno == EINVAL)
        return FAIL(err, "%s is not a regular file", name);
    /* A link to a policy that has gone is not the same as having none. */
    if (errno == ENOENT && file_exists(AT_FDCWD, path))
        return FAIL(err, "%s is a link to a file that does not exist", name);
    if (errno == ENOTDIR)
        errno = ENOENT;
    return FAIL_ERRNO(err, "cannot read %s", name);
}

int project_read_file(const struct project *project, const struct state *state, struct buf *content,
                      struct policy_layer *layer, struct error *err)
{
    AUTO_FREE char *path = path_join(project->workspace, POLICY_WORKSPACE_FILE);
    struct policy_places places = {state->home, project->workspace};

    return read_layer(path, POLICY_WORKSPACE_FILE, &places, content, layer, err);
}

static int load_file(struct project *project, const struct state *state, const char *name,
                     bool optional, struct policy_layer *layer, struct error *err)
{
    AUTO_FREE char *path = path_absolute(project->cwd, name);
    struct policy_places places = {state->home, project->workspace};
    AUTO_BUF content = {0};

    if (read_layer(path, name, &places, &content, layer, err) < 0)
        return optional && err->code == ENOENT ? 0 : -1;
    strv_add(&project->policy_files, path);
    return 0;
}

static int load_workspace_file(struct project *project, const struct state *state,
                               struct policy_layers *layers, struct error *err)
{
    AUTO_FREE char *misnamed = path_join(project->workspace, "berm.yml");
    AUTO_BUF content = {0};

    if (project_read_file(project, state, &content, &layers->workspace, err) == 0) {
        layers->workspace_trusted = state_trusts(state, project->workspace, &content);
        return 0;
    }
    if (err->code != ENOENT)
        return -1;
    if (file_exists(AT_FDCWD, misnamed))
        return FAIL(err, "berm.yml is not read; rename it to " POLICY_WORKSPACE_FILE);
    return 0;
}

static void measure_host(const struct state *state, struct policy_layers *layers)
{
    struct sysinfo host = {0};

    sysinfo(&host);
    layers->host_memory = host.totalram * host.mem_unit;
    layers->free_disk = usage_free_disk(state->dir);
}

int project_load_served_policy(struct project *project, const struct state *state, const char *path,
                               const struct policy_layer *flags, struct error *err)
{
    static const char *const defaults[KEY_COUNT] = {
        [KEY_CACHES] = "false",   [KEY_CPUS] = "2",   [KEY_MEMORY] = "512M",
        [KEY_PROCESSES] = "1024", [KEY_DISK] = "10G", [KEY_DESKTOP] = "never"};
    AUTO(policy_layers_free) struct policy_layers layers = {.flags = flags};

    measure_host(state, &layers);
    TRY(load_file(project, state, POLICY_CEILING, true, &layers.ceiling, err));
    TRY(load_file(project, state, path, false, &layers.named, err));
    /* The strict profile has its own, and none of them is looser. */
    bool strict = layers.named.settings[KEY_PROFILE].number == PROFILE_STRICT;
    for (enum key_id id = 0; id < KEY_COUNT && !strict; id++)
        if (defaults[id])
            TRY(policy_layer_add(&layers.user, id, defaults[id], "berm serve", NULL, err));
    policy_merge(&layers, &project->policy);
    return 0;
}

static bool holds_for_servers(enum key_id id)
{
    const struct key *key = &policy_keys[id];

    if (id == KEY_ASK || id == KEY_UNLISTED || id == KEY_CACHES || id == KEY_NESTING)
        return false;
    return !key_is_grant(key) || key->type == TYPE_URLS || key->type == TYPE_SUPPRESSIONS ||
           id == KEY_HOSTS || id == KEY_CA || id == KEY_SCAN_RULES || id == KEY_TOOLS_ALLOW;
}

int project_load_guarded_policy(struct project *project, const struct state *state,
                                const struct policy_layer *declared, const char *named,
                                const struct policy_layer *flags, struct error *err)
{
    AUTO(policy_layers_free)
    struct policy_layers layers = {.flags = flags, .workspace_trusted = true};
    AUTO_FREE char *user = path_join(state->config_dir, "policy.yaml");

    measure_host(state, &layers);
    TRY(load_file(project, state, POLICY_CEILING, true, &layers.ceiling, err));
    TRY(load_file(project, state, user, true, &layers.user, err));
    if (named)
        TRY(load_file(project, state, named, false, &layers.named, err));
    for (enum key_id id = 0; id < KEY_COUNT; id++)
        if (!holds_for_servers(id))
            free(TAKE(layers.user.settings[id].origin));
    /* Lists add up, and a server's own is meant to be all that it may do. */
    if (declared && declared->settings[KEY_TOOLS_ALLOW].origin)
        free(TAKE(layers.user.settings[KEY_TOOLS_ALLOW].origin));
    TRY(policy_layer_add(&layers.user, KEY_CACHES, "false", "mcp guard", NULL, err));
    layers.workspace = declared ? *declared : (struct policy_layer){0};
    policy_merge(&layers, &project->policy);
    layers.workspace = (struct policy_layer){0};
    if (project->policy.settings[KEY_MCP].list.count > 0)
        return FAIL(err, "%s: a server cannot have servers of its own",
                    project->policy.settings[KEY_MCP].origin);
    return 0;
}

int project_check_not_served(const struct state *state, const char *sandbox, const char *verb,
                             struct error *err)
{
    AUTO_FREE char *lease = path_join(STATE_LEASES, sandbox);

    if (getenv(SERVED_VARIABLE) || !file_exists(state->dir, lease))
        return 0;
    return FAIL(err, "%s belongs to a client of `berm serve`, which alone can %s it", sandbox,
                verb);
}

/* Any layer can name a preset, and yet its values lie under them all. */
static int add_preset(struct project *project, const struct state *state,
                      struct policy_layers *layers, struct error *err)
{
    struct policy *policy = &project->policy;

    if (project->command && !policy->settings[KEY_PRESET].origin &&
        policy_number(policy, KEY_PROFILE) == PROFILE_DEV &&
        agent_is_known(state, project->command)) {
        TRY(policy_layer_add(&layers->preset, KEY_PRESET, path_name(project->command),
                             "the command's name", NULL, err));
        policy_merge(layers, policy);
    }
    if (!policy_word(policy, KEY_PRESET) || text_equal(policy_word(policy, KEY_PRESET), AGENT_NONE))
        return 0;
    TRY(agent_load(project, state, &layers->preset, err));
    policy_merge(layers, policy);
    return 0;
}

int project_load_policy(struct project *project, const struct state *state, const char *named,
                        const struct policy_layer *flags, struct error *err)
{
    AUTO(policy_layers_free) struct policy_layers layers = {.flags = flags};
    AUTO_FREE char *user = path_join(state->config_dir, "policy.yaml");
    const char *served = getenv(SERVED_VARIABLE);

    if (served)
        return project_load_served_policy(project, state, served, flags, err);
    measure_host(state, &layers);
    TRY(load_file(project, state, POLICY_CEILING, true, &layers.ceiling, err));
    TRY(load_file(project, state, user, true, &layers.user, err));
    TRY(load_workspace_file(project, state, &layers, err));
    if (named)
        TRY(load_file(project, state, named, false, &layers.named, err));
    policy_merge(&layers, &project->policy);
    return add_preset(project, state, &layers, err);
}

void project_report_policy(const struct project *project)
{
    if (project->agent)
        agent_announce(project);
    STRV_EACH (line, &project->policy.in_vain)
        say("%s", line);
    if (project->policy.wants_trust)
        say_more("read " POLICY_WORKSPACE_FILE ", and if you agree with it: berm trust");
}

void project_free(struct project *project)
{
    free(TAKE(project->cwd));
    free(TAKE(project->workspace));
    json_decref(TAKE(project->agent));
    strv_free(&project->policy_files);
    policy_free(&project->policy);
}
