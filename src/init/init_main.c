#include "base/file.h"
#include "init/init.h"

int main(int argc, char **argv)
{
    /* Anywhere else, kill(-1) would reach all of the user's processes. */
    if (getpid() != 1) {
        static const char complaint[] = "berm-init runs only as the first process of a jail\n";

        fd_write_all(STDERR_FILENO, complaint, sizeof(complaint) - 1);
        return 2;
    }
    return init_serve(argc > 1 ? argv[1] : NULL);
}
