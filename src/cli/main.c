#include "cli/implementations.h"

int main(int argc, char **argv)
{
    static const struct implementation own[] = {
        {"run", run_command},
        {"ls", ls_command},
        {"discard", discard_command},
        {"create", create_command},
        {"exec", exec_command},
        {"cp", cp_command},
        {"stop", stop_command},
        {"snapshot", snapshot_command},
        {"snapshots", snapshots_command},
        {"rewind", rewind_command},
        {"fork", fork_command},
        {"image save", image_save_command},
        {"init", init_command},
        {"trust", trust_command},
        {"policy show", policy_show_command},
        {"policy check", policy_check_command},
        {"policy suggest", policy_suggest_command},
        {"log", log_command},
        {"why", why_command},
        {"watch", watch_command},
        {"approvals", approvals_command},
        {"approve", approve_command},
        {"deny", deny_command},
        {"kill", kill_command},
        {"pause", pause_command},
        {"resume", resume_command},
        {"allow", allow_command},
        {"revoke", revoke_command},
        {"policy schema", policy_schema_command},
        {"mcp guard", mcp_guard_command},
        {"mcp install", mcp_install_command},
        {"bom", bom_command},
        {"score", score_command},
        {"gc", gc_command},
        {"doctor", doctor_command},
        {"complete", complete_command},
    };

    (void)argc;
    return cli_main(argv, own, COUNT(own));
}
