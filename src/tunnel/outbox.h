/* Messages that wait for room on a channel, for a sender that must never block on its peer. */
#pragma once

#include "wire/message.h"

struct outbox {
    struct message *items;
    size_t count;
    size_t first;      /* those before it have gone */
    struct buf framed; /* of the first */
    size_t sent;       /* of that */
    size_t bytes;      /* of all that wait */
};

/* Takes the message. */
void outbox_add(struct outbox *outbox, struct message *message);

/* Sends what there is room for. Fails only if the channel has. */
int outbox_flush(struct outbox *outbox, int channel);

void outbox_free(struct outbox *outbox);
