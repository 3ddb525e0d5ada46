/* Access tokens that are signed JWTs (RFC 7515, 7519 and 9068). Nothing here does I/O. */
#pragma once

#include "base/json.h"

#define TOKEN_LEN_MAX 16384
#define TOKEN_LEEWAY_SECONDS 30

struct token {
    const struct token_algorithm *algorithm;
    json_t *header, *claims;
    struct buf signed_part, signature;
};

#define AUTO_TOKEN AUTO(token_free) struct token

/* No error quotes the token, or has a character that would need escaping in a header. */
int token_parse(const char *text, struct token *token, struct error *err);

/* Whether a key of the set (RFC 7517) signed it. A key that the token itself offers is ignored. */
bool token_is_signed(const struct token *token, const json_t *keyset);

/* How many keys of the set could sign one. */
size_t token_count_keys(const json_t *keyset);

/* Checks its issuer, audience and times, and that it has a subject. */
int token_check_claims(const struct token *token, const char *issuer, const char *audience,
                       int64_t now, struct error *err);

const char *token_subject(const struct token *token);
bool token_has_scope(const struct token *token, const char *scope);
void token_free(struct token *token);
