/*
 * Recording and replaying. An exchange comes here once the rules have cleared it, and before any
 * secret is put in. Its response is taken where it goes to the client, after the screen.
 *
 *     tape.c ─┬─ taping.c     writes it down, and lets it go to its server
 *             └─ playing.c    answers in the server's place
 */
#pragma once

#include "cassette/index.h"
#include "cassette/scrub.h"
#include "gateway/exchange.h"

struct tape {
    const struct tape_setup *setup;
    struct normal_rules rules;
    struct scrubber scrubber;
    struct cassette_index index;
    struct cassette_writer writer;
    int64_t last_id;
    size_t played, recorded, missed;
    struct strv named; /* what the user has been told of */
    bool closed;       /* after a miss or a failed write, nothing more goes out */
};

/* Without a cassette, `gateway->tape` stays NULL. This parses hostile bytes. */
int tape_open(struct gateway *gateway, struct error *err);
void tape_close(struct gateway *gateway);

bool tape_plays(const struct gateway *gateway);
bool tape_forbids_network(const struct gateway *gateway);

/* What the recorded run spoke with that host and port: 1, 2, or 0 if it sent no request there. */
int tape_http_version(const struct connection *connection, bool secure);

/* For a connection that is not HTTP: whether the recorded run had one, and whether it may go on. */
bool tape_had_other(const struct connection *connection);
bool tape_admit_other(struct connection *connection);

/* Has the request's body gathered, unless it is a stream that may wait for its answer. */
void tape_await_body(struct exchange *exchange);

/* When it is done, the exchange has a `take` or a `playback`. If it fails, that has been answered.
 */
enum progress tape_admit(struct exchange *exchange);

/* The rest is for the three files. */

/* Takes `record`. A failure has been reported. */
bool tape_write(struct gateway *gateway, json_t *record, const struct buf *body);
void tape_mask(const struct gateway *gateway, char *bytes, size_t len);
json_t *tape_describe_fields(struct gateway *gateway, const struct fields *fields);
void tape_note_fault(struct tape *tape, const char *headline, const struct strv *details);

/* Takes `request`, and writes it down. */
bool taping_begin(struct exchange *exchange, json_t *request, const struct buf *body);

/* These do nothing for an exchange that has no take. */
void taping_upload(struct exchange *exchange, size_t len);
void taping_respond(struct exchange *exchange);
void taping_download(struct exchange *exchange, size_t from);
void taping_fail(struct exchange *exchange, int status, const struct decision *decision);
void taping_leave(struct exchange *exchange);

void playing_begin(struct exchange *exchange, const struct recorded *recorded);
bool playing_advance(struct exchange *exchange);
void playing_free(struct playback *playback);
