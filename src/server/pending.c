#include <unistd.h>

#include "server/lease.h"

const struct route e2b_routes[] = {{0}};
const struct route console_routes[] = {{0}};

void warden_run(const struct server *server)
{
    while (server)
        pause();
}

void leases_list(const struct server *server, const char *key, struct strv *ids)
{
    (void)server;
    (void)key;
    (void)ids;
}
