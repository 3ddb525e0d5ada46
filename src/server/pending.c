#include "server/lease.h"

const struct route console_routes[] = {{0}};

bool ports_are_addressed(const struct server *server, const struct http *http)
{
    return !server && !http;
}

int ports_serve(struct call *call, struct error *err)
{
    return call ? HTTP_FAIL(err, 501, "pending") : 0;
}
