#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "assess/install.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "base/text_at.h"
#include "cli/implementations.h"

struct plans {
    struct install_plan *items;
    size_t count;
};

static void plans_free(struct plans *plans)
{
    FOR_EACH (plan, plans)
        install_plan_free(plan);
    free(plans->items);
}

static int check_names(struct invocation *call, struct error *err)
{
    AUTO_STRV known = {0};

    for (size_t i = 0; i < CLIENT_COUNT; i++)
        strv_add(&known, clients[i].name);
    AUTO_FREE char *listed = strv_join(&known, ", ");
    STRV_EACH (name, &call->names)
        if (!strv_has(&known, name)) {
            error_set(err, 0, "there is no client named %s; there are %s", name, listed);
            return cli_usage_error(call, err);
        }
    return 0;
}

static void show(const struct install_plan *plan)
{
    json_t *server, *line;
    size_t i, j;

    if (plan->changed) {
        print_line("--- %s", plan->config->path);
        print_line("+++ %s", plan->config->path);
    }
    json_array_foreach (plan->servers, i, server) {
        const char *name = text_at(server, "name"), *project = text_at(server, "project");

        if (json_array_size(json_object_get(server, "diff")))
            print_line("@@ line %d: %s%s%s @@", (int)json_stored_number(server, "line"), name,
                       project ? " in " : "", project ? project : "");
        json_array_foreach (json_object_get(server, "diff"), j, line)
            print_line("%s", json_string_value(line));
        fflush(stdout);
        if (text_at(server, "reason"))
            say("%s in %s stays as it is: %s", name, plan->config->path, text_at(server, "reason"));
        if (json_array_size(json_object_get(server, "notes")))
            say("%s may need more flags after --name:", name);
        json_array_foreach (json_object_get(server, "notes"), j, line)
            say_more("%s", json_string_value(line));
    }
}

static int confirm(size_t count, struct error *err)
{
    char answer[16] = "";

    if (!isatty(STDIN_FILENO) || !isatty(STDERR_FILENO)) {
        error_set(err, 0, "nothing was changed, since there is no terminal to ask on");
        return HINT(err, "to make these changes, add --yes");
    }
    fprintf(stderr, "Change %zu server%s? [y/N] ", count, text_plural(count));
    const char *word = fgets(answer, sizeof(answer), stdin) ? text_trim(answer) : "";
    return strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0
               ? 0
               : FAIL(err, "nothing was changed");
}

/* A link on the PATH outlasts an upgrade, where the file behind it may not. */
static char *own_path(void)
{
    AUTO_FREE char *self = path_resolve("/proc/self/exe");
    AUTO_FREE char *found = process_find("berm", SYSTEM_PATH);
    AUTO_FREE char *real = found ? path_resolve(found) : NULL;

    return text_equal(real, self) ? TAKE(found) : TAKE(self);
}

static void add_problem(struct invocation *call, json_t *file, const char *problem)
{
    say("%s: %s", text_at(file, "path"), problem);
    json_object_set_new(file, "error", json_report_text(problem));
    call->status = EXIT_REFUSED;
}

/* Adds a report to `files` for each plan. Returns how many servers would change. */
static size_t make_plans(struct invocation *call, struct installer *installer,
                         const struct configs *configs, struct plans *plans, json_t *files)
{
    size_t changed = 0;

    FOR_EACH (config, configs) {
        const char *client = clients[config->file->client].name;
        struct error err;

        if (!(config->file->holds & HOLDS_SERVERS) ||
            (call->names.count && !strv_has(&call->names, client)))
            continue;
        struct install_plan *plan = APPEND(plans);
        json_t *file = json_pack("{sssbs[]}", "client", client, "written", false, "servers");
        plan->config = config;
        json_report_path(file, "path", config->path);
        json_array_append_new(files, file);
        if (config->problem || install_plan_make(installer, plan, &err) < 0) {
            add_problem(call, file, config->problem ? config->problem : err.text);
            plan->changed = 0;
            continue;
        }
        json_object_set(file, "servers", plan->servers);
        changed += plan->changed;
        if (!cli_has(call, "json") || (isatty(STDOUT_FILENO) && !cli_has(call, "yes")))
            show(plan);
    }
    return changed;
}

static void apply_plans(struct invocation *call, const struct installer *installer,
                        const struct plans *plans, const json_t *files)
{
    FOR_EACH (plan, plans) {
        json_t *file = json_array_get(files, (size_t)(plan - plans->items));
        struct error err;

        if (!plan->changed)
            continue;
        if (install_plan_apply(installer, plan, &err) < 0) {
            add_problem(call, file, err.text);
            continue;
        }
        json_object_set_new(file, "written", json_true());
        say("%s %zu server%s in %s; restart %s", installer->undo ? "restored" : "wrapped",
            plan->changed, text_plural(plan->changed), plan->config->path,
            clients[plan->config->file->client].title);
        if (plan->config->file->in_project && !installer->undo)
            say_more("whoever shares this file needs berm on their PATH");
    }
}

static int choose_servers(const struct invocation *call, const struct configs *configs,
                          struct strv *only, struct error *err)
{
    FOR_EACH (given, &call->flags) {
        if (!text_equal(given->name, "server"))
            continue;
        FOR_EACH (config, configs)
            FOR_EACH (server, &config->servers)
                if (text_equal(server->name, given->value))
                    strv_add_once(only, server->name);
        if (!strv_has(only, given->value))
            return FAIL(err, "no client has a server named %s", given->value);
    }
    return 0;
}

int mcp_install_command(struct invocation *call, struct error *err)
{
    AUTO(plans_free) struct plans plans = {0};
    AUTO_CONFIGS configs = {0};
    AUTO_STRV only = {0};
    AUTO_FREE char *berm = own_path();
    AUTO_JSON *files = json_array();

    TRY(check_names(call, err));
    TRY(cli_open(call, err));
    AUTO_FD turn = state_take_turn(&call->state, "install.lock", err);
    TRY(turn);
    configs_read(&call->state, call->project.workspace, &configs);
    TRY(choose_servers(call, &configs, &only, err));

    struct installer installer = {&call->state, call->project.workspace, berm,
                                  cli_has(call, "undo"), only};
    installer_survey(&installer, &configs);
    size_t changed = make_plans(call, &installer, &configs, &plans, files);
    bool goes_on = changed && !cli_has(call, "dry-run");
    int result = goes_on && !cli_has(call, "yes") ? confirm(changed, err) : 0;
    if (goes_on && result == 0)
        apply_plans(call, &installer, &plans, files);
    if (!changed && call->status == 0)
        say("there is no server to %s", installer.undo ? "restore" : "wrap");
    AUTO_JSON *report = json_pack("{sO}", "files", files);
    if (cli_has(call, "json"))
        json_print(report);
    json_decref(installer.names);
    return result;
}
