/*
 * One inspected request and its response, whatever the version of HTTP. A session fills in what
 * arrives, calls exchange_advance, and sends on what is ready. What goes to the server is written
 * anew from what was judged, so the two cannot differ.
 *
 *     client ──▶ upload ──────────────────────▶ server
 *     client ◀── download ◀── screen ◀── received
 */
#pragma once

#include "gateway/connection.h"
#include "http/fields.h"

struct body {
    struct evbuffer *bytes;
    bool ended;
};

enum exchange_stage {
    EXCHANGE_ARRIVING,
    EXCHANGE_GATHERING, /* the whole body is needed, to judge or to sign it */
    EXCHANGE_HELD,      /* until it is on record, or approved */
    EXCHANGE_CLEARED,   /* it may go to the server */
    EXCHANGE_ANSWERED,  /* by the gateway; the server has no further part in it */
    EXCHANGE_BROKEN,    /* the response has begun and cannot be completed */
};

struct exchange {
    LIST_ENTRY(exchange) link;
    struct connection *connection;
    enum exchange_stage stage;

    /* The session sets these before exchange_begin, which may change them. */
    char *method, *target, *authority;
    struct fields fields;
    bool has_body;
    bool websocket;
    int64_t length; /* of the body, or -1 if it comes in chunks */
    struct body upload;

    /* And these before exchange_respond. */
    int status;
    char *phrase;
    struct fields response, trailers;
    struct body received;

    bool responded; /* the head of the response is ready to be sent */
    struct body download;

    struct request request;
    char *path, *query;
    struct meters charged;
    struct screen *screen;
    size_t gather_limit, gathered;
    int64_t gather_until; /* for the start of a body that a person is to see, or 0 */
    struct ticket ticket;
    bool asked;
    bool judges_body;

    struct take *take;         /* it is being recorded */
    struct playback *playback; /* it is answered from a cassette, and has no server */
    bool unreached;
    int64_t held_until;
    char *details; /* more lines for the answer to a failure */
};

struct exchange *exchange_new(struct connection *connection);
void exchange_free(struct exchange *exchange);

/* Judges the request's head. */
void exchange_begin(struct exchange *exchange);
void exchange_respond(struct exchange *exchange);
bool exchange_advance(struct exchange *exchange);

/* Whether so much more of the upload may leave. If not, the exchange has failed. */
bool exchange_may_send(struct exchange *exchange, size_t len);

/* Reports it, and answers with `status` if that is still possible. */
void exchange_fail(struct exchange *exchange, int status, struct decision decision);

/* The same, for the failure of connection_reach. */
void exchange_fail_to_reach(struct exchange *exchange);

bool exchange_response_has_body(const struct exchange *exchange);
struct decision exchange_decide_again(const struct exchange *exchange);
