#include <unistd.h>

#include "server/lease.h"

const struct route e2b_routes[] = {{0}};

bool ports_are_addressed(const struct server *server, const struct http *http)
{
    return !server && !http;
}

int ports_serve(struct call *call, struct error *err)
{
    return call ? HTTP_FAIL(err, 501, "pending") : 0;
}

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
