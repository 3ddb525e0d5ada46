/*
 * The issuer's public keys. A file is read for each token. What comes from a URL is shared by all
 * of the server's processes, and is fetched again when it is old or a token does not fit it.
 */
#pragma once

#include "base/units.h"
#include "mcp/token.h"

/* Between two fetches, whatever tokens come. */
#define KEYSET_PAUSE (10 * NS_PER_SECOND)
#define KEYSET_FRESH (300 * NS_PER_SECOND)

/* While the issuer cannot be reached, keys are used until they are this old. */
#define KEYSET_STALE (3600 * NS_PER_SECOND)

struct keyset {
    char *source; /* a path or a URL */
    int shared;   /* a file in memory, for a URL */
};

/* Reads them once. Without a `source`, the issuer's metadata names it (RFC 8414, or OpenID's). */
int keyset_open(struct keyset *keyset, const char *issuer, const char *source, struct error *err);

/* Returns 1 if one of them signed it, 0 if none did, and -1 if they cannot be had. */
int keyset_verify(const struct keyset *keyset, const struct token *token, struct error *err);
void keyset_close(struct keyset *keyset);
