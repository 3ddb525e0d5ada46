/* The commands. Those of berm-serve, berm-mcp and berm-scan have headers of their own. */
#pragma once

#include "cli/invocation.h"

/* In berm itself, which links only what a launch needs. */
command_function run_command, ls_command, discard_command, init_command, trust_command,
    policy_show_command, policy_suggest_command, log_command, why_command, watch_command,
    approvals_command, approve_command, deny_command, kill_command, pause_command, resume_command,
    policy_check_command, allow_command, revoke_command, policy_schema_command, gc_command,
    mcp_guard_command, doctor_command, mcp_install_command, bom_command, score_command,
    create_command, exec_command, cp_command, stop_command, snapshot_command, snapshots_command,
    rewind_command, fork_command, image_save_command, complete_command;

/* In berm-review, which links libgit2. */
command_function diff_command, apply_command, undo_command, sync_command, open_command,
    after_run_command, before_continue_command, recover_command, compare_command, home_ls_command,
    home_diff_command, home_rewind_command, home_rm_command, mcp_pin_command;

/* In berm-database, which links libpq and SQLite. */
command_function db_add_command, db_refresh_command, db_warm_command, db_ls_command, db_rm_command,
    db_steward_command, db_jobs_command, db_copy_command, db_settle_command;

/* In berm-image, which links libarchive. */
command_function image_import_command, image_pull_command, image_ls_command, image_rm_command;
