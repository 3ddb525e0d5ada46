/* Reads server-sent events, of which MCP uses the data and the id. */
#pragma once

#include "base/buf.h"

/* It starts zeroed. */
struct events {
    struct buf line, data;
    struct buf id; /* the last that was given */
    bool after_return;
};

/* `data` may be changed, but not kept. */
typedef void event_taker(struct buf *data, void *context);

/* False if an event is larger than RPC_MESSAGE_MAX. */
bool events_feed(struct events *events, const char *bytes, size_t len, event_taker *take,
                 void *context);
void events_free(struct events *events);
