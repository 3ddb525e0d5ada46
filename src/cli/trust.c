#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"

int trust_command(struct invocation *call, struct error *err)
{
    const struct project *project = &call->project;
    bool revoke = cli_has(call, "revoke");
    AUTO(policy_layers_free) struct policy_layers layers = {0};
    AUTO_BUF content = {0};
    AUTO_STRV settings = {0};

    TRY(cli_open(call, err));
    /* The bytes that are listed are the bytes that are trusted: the file is read once. */
    if (!revoke && project_read_file(project, &call->state, &content, &layers.workspace, err) < 0)
        return err->code == ENOENT ? HINT(err, "`berm init` writes one") : -1;
    TRY(state_set_trust(&call->state, project->workspace, revoke ? NULL : &content, err));
    for (enum key_id id = 0; id < KEY_COUNT; id++) {
        const struct setting *setting = &layers.workspace.settings[id];
        AUTO_FREE char *items = strv_join(&setting->list, ", ");

        if (setting->origin)
            strv_printf(&settings, "%s: %s", policy_keys[id].name,
                        key_is_list(&policy_keys[id])
                            ? items
                            : policy_format_number(id, setting->number).text);
    }
    if (cli_has(call, "json")) {
        AUTO_JSON *report =
            json_pack("{sbso}", "trusted", !revoke, "settings", json_report_list(&settings));

        json_report_path(report, "workspace", project->workspace);
        json_print(report);
        return 0;
    }
    say("%s/" POLICY_WORKSPACE_FILE " is %s", project->workspace,
        revoke ? "no longer trusted" : "trusted until it changes");
    STRV_EACH (line, &settings)
        say_more("%s", line);
    return 0;
}
