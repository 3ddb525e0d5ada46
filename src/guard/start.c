/* Makes a server's sandbox, and starts the server in it. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "guard/fetch.h"
#include "guard/guard.h"
#include "guard/package.h"
#include "policy/secret.h"
#include "sandbox/announce.h"
#include "sandbox/control.h"
#include "sandbox/doorman.h"
#include "sandbox/images.h"
#include "sandbox/record.h"
#include "tiers/script.h"
#include "workspace/repo.h"

#define NAMES_TRIED 1000

static int add(const struct guard *guard, struct policy_layer *flags, enum key_id id,
               const char *value, struct error *err)
{
    struct policy_places places = {guard->state->home, guard->server->dir};

    return policy_layer_add(flags, id, value, "mcp guard", &places, err);
}

/* The gateway puts it in. A secret of that name which the policy has says where it comes from. */
static int add_credential(const struct guard *guard, struct policy_layer *flags, const char *host,
                          const char *header, const char *variable, struct error *err)
{
    AUTO_FREE char *prefix = text_format("%s=", variable);
    AUTO_JSON *mapping = NULL;

    STRV_EACH (entry, policy_list(&guard->project.policy, KEY_SECRETS))
        if (text_starts(entry, prefix))
            mapping = json_loads(entry + strlen(prefix), 0, NULL);
    mapping = mapping ? mapping : json_object();
    json_object_update_new(
        mapping, json_pack("{s[s]so}", "hosts", host, "header", json_report_text(header)));
    AUTO_FREE char *text = json_dumps(mapping, 0);
    AUTO_FREE char *entry = text_format("%s%s", prefix, text);
    return add(guard, flags, KEY_SECRETS, entry, err);
}

/* A remote server's stand-in is a program like any other, so it reads hostile bytes in a jail. */
static int plan_remote(const struct guard *guard, struct policy_layer *flags,
                       struct package *package, struct error *err)
{
    const struct mcp_server *server = guard->server;
    AUTO_FREE char *helper = NULL;
    AUTO_URL url = {0};

    TRY(url_parse(server->url, "", &url, err));
    TRY(process_find_helper("berm-remote", &helper, err));
    struct authority_text host = host_format(&url.host, url.port);
    strv_add_owned(&package->argv, path_resolve(helper));
    strv_add(&package->shown, package->argv.items[0]);
    AUTO_FREE char *place = text_format("%s://%s%s", url.scheme, host.text, url.path);
    package->record = json_pack("{ssso}", "kind", "remote", "name", json_report_text(place));
    TRY(add(guard, flags, KEY_ALLOW, host.text, err));
    /* With a secret, its host takes no POST unasked unless a rule names the method. */
    AUTO_FREE char *rule = text_format("GET,POST,DELETE %s %s", host.text, url.path);
    if (server->token || server->headers.count > 0)
        TRY(add(guard, flags, KEY_ALLOW, rule, err));
    if (server->token)
        TRY(add_credential(guard, flags, host.text, "Authorization", server->token, err));
    STRV_EACH (header, &server->headers) {
        AUTO_FREE char *name = text_slice(header, strcspn(header, "="));

        TRY(add_credential(guard, flags, host.text, name, header + strlen(name) + 1, err));
    }
    return 0;
}

static int plan_local(const struct guard *guard, struct policy_layer *flags,
                      struct package *package, struct error *err)
{
    const struct policy *policy = &guard->project.policy;
    AUTO_FREE char *home = text_format("mcp-%s", guard->server->name);
    AUTO_STRV command = {0};

    if (!policy->settings[KEY_HOME].origin && policy_number(policy, KEY_PROFILE) != PROFILE_STRICT)
        TRY(add(guard, flags, KEY_HOME, home, err));
    if (policy_word(policy, KEY_IMAGE)) {
        AUTO_IMAGE image = {0};

        TRY(image_find(guard->state, policy_word(policy, KEY_IMAGE), &image, err));
        strv_add_words(&package->argv, strv_words(&guard->server->command));
        package->record = json_pack(
            "{ssssss}", "kind", "image", "name", policy_word(policy, KEY_IMAGE), "checksum",
            text_starts(image.digest ?: "", "sha256:") ? image.digest + strlen("sha256:")
                                                       : image.layer);
        return 0;
    }
    TRY(fetch_command(guard->state, guard->server, &guard->project, &command, err));
    TRY(package_examine(guard->state, &command, guard->server->dir, package, err));
    if (!json_object_get(package->record, "checksum"))
        say("%s fetches what it runs, so only the tools of %s are pinned; install it to pin its files too",
            path_name(command.items[0]), guard->server->name);
    else if (json_object_size(json_object_get(package->record, "files")) == 0)
        say("its command names no file, so only the tools of %s are pinned", guard->server->name);
    /* That is how a launch finds the toolchains to show. */
    AUTO_FREE char *search_path =
        package->bin ? text_format("%s:%s", package->bin, getenv("PATH") ?: SYSTEM_PATH) : NULL;
    return search_path && setenv("PATH", search_path, 1) < 0 ? FAIL_ERRNO(err, "cannot set PATH")
                                                             : 0;
}

static int load_policy(struct guard *guard, const char *named, const struct policy_layer *flags,
                       struct error *err)
{
    strv_free(&guard->project.policy_files);
    return project_load_guarded_policy(&guard->project, guard->state, &guard->server->policy, named,
                                       flags, err);
}

static int check_link(const char *top, const char *path, struct error *err)
{
    AUTO_FREE char *real_top = path_resolve(top);
    AUTO_FREE char *real = path_resolve(path);

    if (!path_below(path, top) || path_below(real, real_top))
        return 0;
    error_set(err, 0, "%s leads out of %s through a link, which a repository could choose", path,
              top);
    return HINT(err, "if you mean it, name %s", real);
}

/* A launch distrusts the links of its own workspace, and a server's is another. */
static int check_links(const struct guard *guard, struct error *err)
{
    const struct mcp_server *server = guard->server;
    AUTO_FREE char *home = path_resolve(guard->state->home);
    AUTO_FREE char *top = repo_find_top(server->dir) ?: text_copy(server->dir);

    if (path_below(home, top) || path_below(guard->state->home, top))
        return 0;
    for (enum key_id id = 0; id < KEY_COUNT; id++)
        if (policy_keys[id].type == TYPE_PATHS)
            STRV_EACH (path, policy_list(&guard->project.policy, id))
                TRY(check_link(top, path, err));
    return server->workspace ? check_link(top, server->workspace, err) : 0;
}

static int plan(struct guard *guard, const char *named, struct policy_layer *flags,
                struct package *package, struct error *err)
{
    const struct mcp_server *server = guard->server;
    struct project *project = &guard->project;
    AUTO_FREE char *den = NULL;

    if (!server->workspace)
        TRY(fetch_find_den(guard->state, server->name, &den, err));
    AUTO_FREE char *files = den ? path_join(den, "files") : text_copy(server->workspace);
    TRY(project_find(project, files, err));
    TRY(project_check_workspace(project, guard->state, true, err));
    TRY(load_policy(guard, named, flags, err));
    TRY(check_links(guard, err));
    TRY(script_refuse_commands(&project->policy, "`mcp guard`", err));
    TRY((server->url ? plan_remote : plan_local)(guard, flags, package, err));
    STRV_EACH (path, &package->shown)
        if (!path_below(path, project->workspace))
            TRY(add(guard, flags, KEY_READ, path, err));
    STRV_EACH (path, &package->hidden) {
        AUTO_FREE char *pattern = glob_quote(path);

        if (!path_below(path, project->workspace) &&
            !strv_has(policy_list(&project->policy, KEY_READ), path))
            TRY(add(guard, flags, KEY_HIDE, pattern, err));
    }
    TRY(load_policy(guard, named, flags, err));
    project_report_policy(project);
    TRY(tool_rules_load(&project->policy, &guard->rules, err));
    return ledger_open(&guard->ledger, getenv(DOORMAN_LEDGER), &guard->rules,
                       policy_number(&project->policy, KEY_CALLS), err);
}

static int make_sandbox(struct guard *guard, struct error *err)
{
    for (unsigned number = 1;; number++) {
        AUTO_FREE char *name = number == 1 ? text_format("mcp-%s", guard->server->name)
                                           : text_format("mcp-%s-%u", guard->server->name, number);

        if (sandbox_create(guard->state, name, guard->project.workspace, &guard->sandbox, err) == 0)
            break;
        if (err->code != EEXIST || number == NAMES_TRIED)
            return -1;
    }
    guard->sandbox.named = false;
    return 0;
}

/* There is no supervisor yet to record this. */
static void record_refusal(struct guard *guard, const struct error *refusal)
{
    struct sandbox *sandbox = &guard->sandbox;
    AUTO_FREE char *log = record_path(sandbox);
    AUTO_JSON *event = json_pack("{sssssoss}", "event", "alert", "detector", "pin", "text",
                                 json_report_text(refusal->text), "response", "notify");

    record_done(guard->state, log, json_incref(event));
    announce(sandbox, &guard->project.policy, "an MCP server is withheld", refusal->text, event);
    if (sandbox_retire(sandbox, &(struct error){0}) == 0)
        sandbox_erase(sandbox, SIZE_MAX);
}

static int open_pipe(int *ours, int *theirs, bool we_write, struct error *err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "cannot make a pipe");
    *ours = ends[we_write];
    *theirs = ends[!we_write];
    return fcntl(*ours, F_SETFL, O_NONBLOCK) < 0 ? FAIL_ERRNO(err, "cannot make a pipe") : 0;
}

static int spawn(struct guard *guard, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE message = {0};

    strv_add_words(&request.argv, strv_words(&guard->sandbox.command));
    strv_add_words(&request.env, strv_words(&guard->session.env));
    /* Arguments are logged, and its query may be a secret. */
    if (guard->server->url)
        strv_printf(&request.env, RPC_URL_VARIABLE "=%s", guard->server->url);
    request.dir = text_copy(guard->session.dir);
    TRY(open_pipe(&guard->inner.out, &request.stdio[0], true, err));
    TRY(open_pipe(&guard->inner.in, &request.stdio[1], false, err));
    TRY(open_pipe(&guard->complaints, &request.stdio[2], false, err));
    spawn_request_encode(&request, &message);
    TRY(message_send(guard->session.control, &message, err));
    return control_await(guard->session.control, MSG_STARTED, 0, &message, err);
}

static bool needs_own_dir(const struct guard *guard, const char *grant, const char *argument)
{
    const char *word = argument[0] == '-' ? (strchr(argument, '=') ?: "=") + 1 : argument;
    const char *dir = guard->server->dir;
    AUTO_FREE char *path = path_absolute(dir, word);

    return *word && *word != '/' && path_below(path, grant) && file_exists(AT_FDCWD, path) &&
           (path_below(grant, dir) || path_below(dir, grant));
}

/* An argument that is a relative path must mean what it would without the guard. */
static const char *choose_dir(const struct guard *guard)
{
    static const enum key_id keys[] = {KEY_READ, KEY_WRITE};
    const struct project *project = &guard->project;

    for (size_t i = 0; i < COUNT(keys); i++)
        STRV_EACH (grant, policy_list(&project->policy, keys[i]))
            STRV_EACH (argument, &guard->sandbox.command)
                if (needs_own_dir(guard, grant, argument))
                    return guard->server->dir;
    return path_below(guard->server->dir, project->workspace) ? guard->server->dir
                                                              : project->workspace;
}

int guard_start(struct guard *guard, const char *named, struct policy_layer *flags,
                struct error *err)
{
    const struct project *project = &guard->project;
    AUTO_PACKAGE package = {0};

    TRY(plan(guard, named, flags, &package, err));
    TRY(make_sandbox(guard, err));
    if (offers_check_package(guard, package.record, err) < 0) {
        record_refusal(guard, err);
        return -1;
    }
    strv_add_words(&guard->sandbox.command, strv_words(&package.argv));
    struct launch launch = {.sandbox = &guard->sandbox,
                            .project = project,
                            .dir = choose_dir(guard),
                            .fresh = true,
                            .temporary = !guard->server->workspace};
    TRY(launch_start(&launch, &guard->session, err));
    fd_close(&guard->sandbox.lock);
    return spawn(guard, err);
}

static void side_free(struct side *side)
{
    fd_close(&side->in);
    fd_close(&side->out);
    rpc_reader_free(&side->reader);
    buf_free(&side->queue);
}

void guard_free(struct guard *guard)
{
    FOR_EACH (held, &guard->held)
        held_free(held);
    free(guard->held.items);
    json_decref(guard->open);
    json_decref(guard->offered);
    json_decref(guard->used);
    side_free(&guard->client);
    side_free(&guard->inner);
    fd_close(&guard->complaints);
    ledger_close(&guard->ledger);
    tool_rules_free(&guard->rules);
    session_close(&guard->session);
    sandbox_close(&guard->sandbox);
    project_free(&guard->project);
}
