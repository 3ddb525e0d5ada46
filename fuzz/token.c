/*
 * Any bytes are read as a token and a key set, or refused. No refusal could break out of the header
 * that quotes it, and nothing passes for signed by a key whose private half nobody has.
 */
#include <sodium.h>
#include <string.h>

#include "base/text.h"
#include "fuzz.h"
#include "mcp/token.h"
#include "mcp/url.h"

/* Each line becomes one part of the token, so that mutations reach the JSON and not only base64. */
static void add_part(struct buf *token, const char *part)
{
    int variant = sodium_base64_VARIANT_URLSAFE_NO_PADDING;
    size_t room = sodium_base64_encoded_len(strlen(part), variant);
    char *text = sodium_bin2base64(buf_reserve(token, room), room, (const uint8_t *)part,
                                   strlen(part), variant);

    buf_set_len(token, token->len + strlen(text));
}

static void try_token(const char *text, const json_t *keys)
{
    AUTO_JSON *stranger = json_pack("{s[{ssssss}]}", "keys", "kty", "OKP", "crv", "Ed25519", "x",
                                    "WGZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmY");
    AUTO_TOKEN token = {0};
    struct error err = {0};

    if (token_parse(text, &token, &err) == 0) {
        REQUIRE(!token_is_signed(&token, stranger));
        REQUIRE(!token_is_signed(&token, keys) || token_count_keys(keys) > 0);
        REQUIRE(!token_has_scope(&token, "a") || json_object_size(token.claims) > 0);
        if (token_check_claims(&token, "i", "a", 0, &err) == 0)
            REQUIRE(*token_subject(&token) && json_object_get(token.claims, "exp"));
    }
    REQUIRE(!strpbrk(err.text, "\"\\\r\n"));
}

/* An issuer's address is quoted in that header too. */
static void try_url(const char *text)
{
    AUTO_MCP_URL url = {0};
    struct error err;

    if (mcp_url_parse(text, &url, &err) < 0)
        return;
    REQUIRE(!strpbrk(url.origin, "\"\\\r\n") && !strpbrk(url.path, "\"\\\r\n"));
    mcp_host_is_loopback(url.host);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_slice((const char *)data, size);
    AUTO_STRV lines = {0};
    AUTO_BUF token = {0};

    strv_split(&lines, text, "\n");
    AUTO_JSON *keys = lines.count > 3 ? json_loads(lines.items[3], 0, NULL) : NULL;
    for (size_t i = 0; i < LESSER(lines.count, 3); i++) {
        buf_add_text(&token, i ? "." : "");
        add_part(&token, lines.items[i]);
    }
    try_url(text);
    try_token(text, keys);
    try_token(buf_text(&token), keys);
    return 0;
}
