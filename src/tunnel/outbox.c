#include "tunnel/outbox.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* An empty body takes room too. */
static size_t weight_of(const struct message *message)
{
    return sizeof(*message) + message->body.len;
}

void outbox_add(struct outbox *outbox, struct message *message)
{
    if (outbox->first > outbox->count / 2) {
        outbox->count -= outbox->first;
        memmove(outbox->items, outbox->items + outbox->first, outbox->count * sizeof(*message));
        outbox->first = 0;
    }
    outbox->bytes += weight_of(message);
    *APPEND(outbox) = *message;
    *message = (struct message){0};
}

int outbox_flush(struct outbox *outbox, int channel)
{
    while (outbox->first < outbox->count) {
        struct message *message = &outbox->items[outbox->first];

        if (outbox->framed.len == 0)
            message_frame(message, &outbox->framed);
        if (message_send_part(channel, message, &outbox->framed, &outbox->sent, MSG_DONTWAIT) < 0)
            return errno == EAGAIN ? 0 : -1;
        if (outbox->sent < outbox->framed.len)
            continue;
        outbox->bytes -= weight_of(message);
        outbox->first++;
        outbox->sent = 0;
        buf_free(&outbox->framed);
        message_free(message);
    }
    return 0;
}

void outbox_free(struct outbox *outbox)
{
    FOR_EACH (message, outbox)
        message_free(message);
    free(outbox->items);
    buf_free(&outbox->framed);
    *outbox = (struct outbox){0};
}
