/* Reads the response of a sandbox or a worker, and trusts none of it. */
#pragma once

#include "http/http.h"

/* Its body gathers in `body`, which the caller empties as it goes. */
struct reply {
    int status; /* 0 until the head is whole; of interim responses only 101 shows */
    struct fields fields;
    struct buf body; /* after a 101: what followed the head */
    bool complete;

    llhttp_t parser;
    struct buf name, value;
    size_t framing; /* bytes since the last that were of the body */
    bool is_for_head;
};

#define AUTO_REPLY AUTO(reply_free) struct reply

void reply_open(struct reply *reply, bool is_for_head);

/* A `len` of 0 is the end of the connection. False if the response is malformed or cut. */
bool reply_feed(struct reply *reply, const char *bytes, size_t len);
void reply_free(struct reply *reply);
