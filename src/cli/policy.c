#include "cli/implementations.h"

int policy_show_command(struct invocation *call, struct error *err)
{
    TRY(cli_open(call, err));
    TRY(cli_load_policy(call, false, err));
    AUTO_JSON *report = policy_to_json(&call->project.policy);
    if (cli_has(call, "json"))
        json_print(report);
    else
        policy_print(&call->project.policy);
    project_report_policy(&call->project);
    return 0;
}

int policy_schema_command(struct invocation *call, struct error *err)
{
    AUTO_JSON *schema = policy_schema();

    (void)call;
    (void)err;
    json_print(schema);
    return 0;
}
