/* Passes one request on and its response back. Each direction holds one piece at a time. */
#pragma once

#include "http/reply.h"

struct relay {
    struct http *http;      /* the client */
    struct http *far;       /* only its socket and its cipher are used */
    const char *far_name;   /* "the sandbox" */
    const struct buf *body; /* what has been read of the request's */
    bool is_whole;          /* that is all of it */
    bool keeps;             /* the far end is to stay open for another request */
    bool outlasts_client;   /* a client that has only stopped sending still gets its answer */

    /* Changes the response's fields. If it returns false, the client gets nothing. */
    bool (*screen)(const struct relay *relay, struct fields *response);

    /* Asked after each second of silence, unless it is NULL. */
    bool (*is_lost)(const struct relay *relay);
    void *context;

    bool has_taken;  /* more of the request's body has been read */
    bool was_unread; /* the far end closed in good order, without a byte of a response */
    bool is_fit;     /* the far end can take another request */
    struct reply reply;

    /* The rest is its own. */
    bool chunks, was_heard, is_withheld, is_cut;
    bool sends;         /* more of the request's body is to be read */
    struct buf pending; /* for the far end */
    size_t sent;
};

#define AUTO_RELAY AUTO(relay_free) struct relay

/* Sends `fields` as the request's, with those that frame it. They have none for one hop only. */
int relay_run(struct relay *relay, struct fields *fields, struct error *err);
void relay_free(struct relay *relay);

/* Appends the head of a request. */
void relay_write_head(const char *method, const char *target, const struct fields *fields,
                      struct buf *out);
