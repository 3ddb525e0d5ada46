#include "cli/serve.h"

int main(int argc, char **argv)
{
    static const struct implementation own[] = {
        {"serve", serve_command},           {"ui", ui_command},
        {"key create", key_create_command}, {"key ls", key_ls_command},
        {"key revoke", key_revoke_command},
    };

    (void)argc;
    return cli_main(argv, own, COUNT(own));
}
