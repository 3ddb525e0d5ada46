#include "cli/implementations.h"

int main(int argc, char **argv)
{
    static const struct implementation own[] = {
        {"diff", diff_command},
        {"apply", apply_command},
        {"undo", undo_command},
        {"sync", sync_command},
        {"open", open_command},
        {"compare", compare_command},
        {"home ls", home_ls_command},
        {"home diff", home_diff_command},
        {"home rewind", home_rewind_command},
        {"home rm", home_rm_command},
        {"mcp pin", mcp_pin_command},
        {"after-run", after_run_command},
        {"before-continue", before_continue_command},
        {"recover", recover_command},
    };

    (void)argc;
    return cli_main(argv, own, COUNT(own));
}
