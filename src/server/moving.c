#include "server/moving.h"

int moving_open(struct server *server, const char *url, struct error *err)
{
    (void)server;
    (void)url;
    return FAIL(err, "this build has no shared store");
}

int moving_adopt(const struct server *server, const char *id, struct error *err)
{
    (void)server;
    return HTTP_FAIL(err, 404, "sandbox \"%.64s\" is not in the store", id);
}

int moving_drain(const struct server *server, struct error *err)
{
    (void)server;
    (void)err;
    return 0;
}
