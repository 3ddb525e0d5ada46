/*
 * Keeps out of a cassette the credentials that berm does not hold: those that a client brings, or a
 * server hands out. Each is learned where credentials go, and from then on masked wherever it is.
 * Masks are stars, so that no length changes.
 */
#pragma once

#include "base/json.h"

/* Of a body that is searched for tokens. */
#define SCRUB_DOCUMENT_MAX 65536

struct scrubber {
    struct strv known; /* the oldest are forgotten */
    size_t longest;
    struct strv placeholders, stand_ins;
};

/* Returns what stands for a secret's placeholder in every cassette, and is as long. */
const char *scrub_add_placeholder(struct scrubber *scrubber, const char *name,
                                  const char *placeholder);

/* Learns from a header, and returns its line for the cassette. */
char *scrub_header(struct scrubber *scrubber, const char *name, const char *value);

/* Masks the credentials in a URL, or in a header that has one, in place. */
void scrub_url(struct scrubber *scrubber, char *url);

/* Learns from a whole body of JSON or a form, such as OAuth's, and masks them in place. */
void scrub_document(struct scrubber *scrubber, const char *type, struct buf *body);

void scrub_mask(const struct scrubber *scrubber, char *bytes, size_t len);
void scrub_free(struct scrubber *scrubber);
