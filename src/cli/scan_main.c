#include "cli/scan.h"

int main(int argc, char **argv)
{
    static const struct implementation own[] = {
        {"scan", scan_command},
        {"scan-batch", scan_batch_command},
    };

    (void)argc;
    return cli_main(argv, own, COUNT(own));
}
