#include "cli/invocation.h"

#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "policy/host.h"

#define LISTED_MAX 10

const char *cli_value(const struct invocation *call, const char *flag)
{
    const char *value = NULL;

    FOR_EACH (given, &call->flags)
        if (text_equal(given->name, flag))
            value = given->value;
    return value;
}

bool cli_has(const struct invocation *call, const char *flag)
{
    return cli_value(call, flag) != NULL;
}

void cli_values(const struct invocation *call, const char *flag, struct strv *values)
{
    FOR_EACH (given, &call->flags)
        if (text_equal(given->name, flag))
            strv_add(values, given->value);
}

int cli_need_names(struct invocation *call, size_t count, struct error *err)
{
    if (call->names.count >= count)
        return 0;
    error_set(err, 0, "usage: berm %s %s", call->command->name, call->command->operands);
    return cli_usage_error(call, err);
}

int cli_open(struct invocation *call, struct error *err)
{
    TRY(state_open(&call->state, err));
    return project_find(&call->project, cli_value(call, "workspace"), err);
}

static int add_flag(const struct invocation *call, enum key_id id, const char *value,
                    struct policy_layer *layer, struct error *err)
{
    struct policy_places places = {call->state.home, call->project.cwd};
    AUTO_FREE char *origin = text_format("--%s", policy_keys[id].flag);
    /* A pattern is relative to the workspace, but one completed by the shell is relative to here.
     */
    bool also_here =
        policy_keys[id].type == TYPE_GLOBS && strchr(value, '/') && !strchr("/~", value[0]);
    AUTO_FREE char *absolute = also_here ? path_absolute(call->project.cwd, value) : NULL;
    const char *inside = absolute ? path_below(absolute, call->project.workspace) : NULL;
    AUTO_FREE char *from_here = inside && *inside ? text_format("./%s", inside) : NULL;

    if (id == KEY_ENV_PASS && strchr(value, '='))
        id = KEY_ENV_SET;
    if (from_here && policy_layer_add(layer, id, from_here, origin, &places, err) < 0)
        return WRAP(err, "%s", origin);
    if (also_here && text_starts(value, "../"))
        value = from_here ? from_here : absolute;
    return policy_layer_add(layer, id, value, origin, &places, err) < 0 ? WRAP(err, "%s", origin)
                                                                        : 0;
}

static int add_host_port(const char *value, struct policy_layer *layer, struct error *err)
{
    uint16_t port = 0;

    if (host_parse_port(value, strlen(value), &port, err) < 0)
        return WRAP(err, "--host-port");
    AUTO_FREE char *rule = text_format("localhost:%u", port);
    return policy_layer_add(layer, KEY_ALLOW, rule, "--host-port", NULL, err);
}

int cli_read_policy_flags(struct invocation *call, struct policy_layer *layer, struct error *err)
{
    FOR_EACH (given, &call->flags)
        if (text_equal(given->name, "host-port") && add_host_port(given->value, layer, err) < 0)
            return cli_usage_error(call, err);
    FOR_EACH (given, &call->flags)
        for (enum key_id id = 0; id < KEY_COUNT && call->command->takes_policy; id++)
            if (text_equal(policy_keys[id].flag, given->name) &&
                add_flag(call, id, given->value, layer, err) < 0)
                return cli_usage_error(call, err);
    return 0;
}

int cli_load_policy(struct invocation *call, bool strict, struct error *err)
{
    AUTO_LAYER layer = {0};

    if (strict && !cli_has(call, "profile"))
        TRY(policy_layer_add(&layer, KEY_PROFILE, "strict", "its earlier run", NULL, err));
    TRY(cli_read_policy_flags(call, &layer, err));
    call->project.command = call->command->takes_command ? strv_words(&call->rest)[0] : NULL;
    call->project.replays = cli_has(call, "replay") && !cli_has(call, "resume");
    call->project.quiet = cli_has(call, "quiet");
    return project_load_policy(&call->project, &call->state, cli_value(call, "policy"), &layer,
                               err);
}

static int no_such_sandbox(const struct invocation *call, const char *name, struct error *err)
{
    AUTO_SANDBOXES all = {0};
    AUTO_STRV names = {0};

    sandboxes_list(&call->state, NULL, &all, err);
    FOR_EACH (sandbox, &all)
        strv_add(&names, sandbox->name);
    const char *closest = text_closest(name, strv_words(&names));
    error_set(err, 0, "there is no sandbox named %s", name);
    if (call->command->takes_paths && file_exists(AT_FDCWD, name))
        return HINT(err, "paths go after two dashes: berm %s -- %s", call->command->name, name);
    return closest ? HINT(err, "did you mean %s?", closest) : HINT(err, "`berm ls` lists them");
}

int cli_choose(struct invocation *call, const char *name, bool sole, struct sandbox *sandbox,
               struct error *err)
{
    AUTO_SANDBOXES all = {0};
    AUTO_STRV pending = {0};
    const char *newest = NULL;

    if (name)
        return sandbox_open(&call->state, name, sandbox, err) == 0 ? 0
               : err->code == ENOENT || err->code == 0 ? no_such_sandbox(call, name, err)
                                                       : -1;
    TRY(sandboxes_list(&call->state, call->project.workspace, &all, err));
    FOR_EACH (listed, &all) {
        if (!sandbox_is_pending(listed))
            continue;
        AUTO_FREE char *command = strv_join(&listed->command, " ");
        strv_printf(&pending, "%-16s %s, %s: %.50s", listed->name, sandbox_state_name(listed),
                    units_age(listed->started).text, command);
        newest = newest ? newest : listed->name;
    }
    if (sole && pending.count > 1) {
        strv_merge(&call->details, &pending);
        error_set(err, 0, "%zu sandboxes of this workspace are pending", pending.count);
        return HINT(err, "name one: berm %s NAME", call->command->name);
    }
    if (all.count > 0)
        return sandbox_open(&call->state, newest ? newest : all.items[0].name, sandbox, err);
    error_set(err, 0, "nothing is pending in %s", call->project.workspace);
    err->code = ENOENT;
    return -1;
}

int cli_run_helper(const char *const *args, struct error *err)
{
    AUTO_STRV argv = {0};
    char *helper = NULL;
    pid_t pid;

    TRY(process_find_helper("berm-review", &helper, err));
    strv_add_owned(&argv, helper);
    strv_add_words(&argv, args);
    TRY(process_start(
        &(struct program){.argv = strv_words(&argv), .stdio = {-1, STDERR_FILENO, STDERR_FILENO}},
        &pid, err));
    return process_wait(pid);
}

int cli_recover(const struct invocation *call, struct error *err)
{
    int status =
        file_exists(call->state.dir, STATE_UNFINISHED) ? cli_run_helper(WORDS("recover"), err) : 0;

    return status > 0 ? FAIL(err, "that must be mended before berm goes on") : status;
}

void cli_say_some(const struct strv *lines)
{
    for (size_t i = 0; i < LESSER(lines->count, LISTED_MAX); i++)
        say_more("  %s", lines->items[i]);
    if (lines->count > LISTED_MAX)
        say_more("  and %zu more", lines->count - LISTED_MAX);
}
