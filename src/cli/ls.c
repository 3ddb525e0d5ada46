#include <string.h>

#include "base/json.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "sandbox/snapshots.h"
#include "sandbox/upkeep.h"

static json_t *iso_time(int64_t nanoseconds)
{
    time_t seconds = nanoseconds / NS_PER_SECOND;
    char text[32];
    struct tm fields;

    strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&seconds, &fields));
    return json_string(text);
}

static json_t *describe(const struct sandbox *sandbox)
{
    bool counted = sandbox->standing != STANDING_UNSETTLED && sandbox->standing != STANDING_DAMAGED;
    json_t *object = json_pack(
        "{sssssososososososb}", "name", sandbox->name, "state", sandbox_state_name(sandbox),
        "command", json_report_list(&sandbox->command), "created", iso_time(sandbox->created),
        "started", iso_time(sandbox->started), "exit_status",
        counted && sandbox->exit_status >= 0 ? json_integer(sandbox->exit_status) : json_null(),
        "files", counted ? json_integer((json_int_t)sandbox->files) : json_null(), "commits",
        counted ? json_integer((json_int_t)sandbox->commits) : json_null(), "unsynced",
        upkeep_may_have_lost_data(sandbox));

    AUTO_SNAPSHOTS snapshots = {0};
    AUTO_SANDBOX opened = SANDBOX_INIT;
    if (sandbox_has_snapshots(sandbox) &&
        sandbox_open(sandbox->state, sandbox->name, &opened, &(struct error){0}) == 0)
        snapshots_list(&opened, &snapshots);
    json_object_update_new(object, json_pack("{sbsososIso}", "lasting", sandbox->lasting, "image",
                                             json_report_text(sandbox->image), "home",
                                             json_report_text(sandbox->home), "snapshots",
                                             (json_int_t)snapshots.count, "origin",
                                             json_report_text(sandbox->origin)));
    json_object_set_new(object, "tier", json_report_text(sandbox->tier));
    json_report_path(object, "workspace", sandbox->workspace);
    return object;
}

static void print_row(const struct sandbox *sandbox, int name_width)
{
    const char *workspace = sandbox->workspace ? sandbox->workspace : "?";
    const char *in_home = path_below(workspace, sandbox->state->home);
    AUTO_FREE char *place = in_home ? path_join("~", in_home) : text_copy(workspace);
    AUTO_FREE char *command = strv_join(&sandbox->command, " ");
    AUTO_BUF changes = {0};

    if (sandbox->standing == STANDING_PENDING)
        buf_printf(&changes, "%zu file%s", sandbox->files, text_plural(sandbox->files));
    if (sandbox->standing == STANDING_PENDING && sandbox->commits > 0)
        buf_printf(&changes, ", %zu commit%s", sandbox->commits, text_plural(sandbox->commits));
    print_line("%-*s  %-8s %-19s %-15s %-24s %.40s", name_width, sandbox->name,
               sandbox_state_name(sandbox), changes.len ? changes.data : "-",
               sandbox->started ? units_age(sandbox->started).text : "?", place, command);
}

int ls_command(struct invocation *call, struct error *err)
{
    AUTO_SANDBOXES all = {0};
    AUTO_JSON *list = json_array();
    int name_width = (int)strlen("NAME");
    size_t shown = 0;

    TRY(cli_open(call, err));
    TRY(cli_recover(call, err));
    TRY(sandboxes_list(&call->state, cli_has(call, "workspace") ? call->project.workspace : NULL,
                       &all, err));
    FOR_EACH (sandbox, &all)
        name_width = GREATER(name_width, (int)strlen(sandbox->name));
    FOR_EACH (sandbox, &all) {
        if (!cli_has(call, "all") && text_equal(sandbox_state_name(sandbox), "applied") &&
            !sandbox_is_kept(sandbox))
            continue;
        if (cli_has(call, "json")) {
            json_array_append_new(list, describe(sandbox));
            continue;
        }
        if (shown++ == 0)
            print_line("%-*s  %-8s %-19s %-15s %-24s %s", name_width, "NAME", "STATE", "CHANGES",
                       "STARTED", "WORKSPACE", "COMMAND");
        print_row(sandbox, name_width);
    }
    if (cli_has(call, "json"))
        json_print(list);
    else if (shown == 0)
        say("no sandbox is running or has changes left");
    FOR_EACH (sandbox, &all)
        upkeep_warn_of_loss(sandbox);
    return 0;
}
