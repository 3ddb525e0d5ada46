#include "cli/mcp_serve.h"

int main(int argc, char **argv)
{
    static const struct implementation own[] = {{"mcp serve", mcp_serve_command}};

    (void)argc;
    return cli_main(argv, own, COUNT(own));
}
