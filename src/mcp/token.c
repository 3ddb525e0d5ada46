#include "mcp/token.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/param_build.h>
#include <openssl/rsa.h>
#include <sodium.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

#define RSA_BITS_LEAST 2048
#define P256_LEN ((size_t)32)

/* The key's type must fit too, so a token cannot choose how a key is read. */
static const struct token_algorithm {
    const char *name, *key_type, *curve, *digest;
    int padding;
} algorithms[] = {
    {"RS256", "RSA", NULL, "SHA256", RSA_PKCS1_PADDING},
    {"PS256", "RSA", NULL, "SHA256", RSA_PKCS1_PSS_PADDING},
    {"ES256", "EC", "P-256", "SHA256"},
    {"EdDSA", "OKP", "Ed25519"},
};

static const char *member(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static bool decode(const char *text, size_t len, struct buf *out)
{
    size_t got = 0;

    if (sodium_base642bin((uint8_t *)buf_reserve(out, len + 1), len + 1, text, len, NULL, &got,
                          NULL, sodium_base64_VARIANT_URLSAFE_NO_PADDING) < 0)
        return false;
    buf_set_len(out, out->len + got);
    return true;
}

static json_t *decode_object(const char *text, const char *end)
{
    AUTO_BUF bytes = {0};
    AUTO_JSON *value = decode(text, (size_t)(end - text), &bytes)
                           ? json_loadb(bytes.data, bytes.len, JSON_REJECT_DUPLICATES, NULL)
                           : NULL;

    return json_is_object(value) ? TAKE(value) : NULL;
}

static bool is_for_access(const json_t *header)
{
    const char *type = member(header, "typ");

    if (!type)
        return !json_object_get(header, "typ");
    type += strncasecmp(type, "application/", 12) == 0 ? 12 : 0;
    return strcasecmp(type, "at+jwt") == 0 || strcasecmp(type, "jwt") == 0;
}

int token_parse(const char *text, struct token *token, struct error *err)
{
    const char *first = strchr(text, '.');
    const char *second = first ? strchr(first + 1, '.') : NULL;

    if (strlen(text) > TOKEN_LEN_MAX)
        return FAIL(err, "the token is longer than %d bytes", TOKEN_LEN_MAX);
    if (!second || !(token->header = decode_object(text, first)) ||
        !(token->claims = decode_object(first + 1, second)) ||
        !decode(second + 1, strlen(second + 1), &token->signature))
        return FAIL(err, "the token is not a signed JWT");
    buf_add(&token->signed_part, text, (size_t)(second - text));
    for (size_t i = 0; i < COUNT(algorithms); i++)
        if (text_equal(algorithms[i].name, member(token->header, "alg")))
            token->algorithm = &algorithms[i];
    if (!token->algorithm)
        return FAIL(err, "the token's algorithm is none of RS256, PS256, ES256 and EdDSA");
    if (json_object_get(token->header, "crit"))
        return FAIL(err, "the token needs an extension that this server lacks");
    return is_for_access(token->header) ? 0 : FAIL(err, "the token is not an access token");
}

static bool decode_member(const json_t *key, const char *name, struct buf *out)
{
    const char *text = member(key, name);

    return text && decode(text, strlen(text), out);
}

/* Takes `builder`. */
static EVP_PKEY *build_key(const char *type, OSSL_PARAM_BLD *builder)
{
    OSSL_PARAM *parameters = OSSL_PARAM_BLD_to_param(builder);
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, type, NULL);
    EVP_PKEY *key = NULL;

    if (parameters && context && EVP_PKEY_fromdata_init(context) == 1)
        EVP_PKEY_fromdata(context, &key, EVP_PKEY_PUBLIC_KEY, parameters);
    EVP_PKEY_CTX_free(context);
    OSSL_PARAM_free(parameters);
    OSSL_PARAM_BLD_free(builder);
    return key;
}

static BIGNUM *number_of(const char *bytes, size_t len)
{
    return BN_bin2bn((const uint8_t *)bytes, (int)len, NULL);
}

static EVP_PKEY *read_rsa(const json_t *key)
{
    AUTO_BUF n = {0};
    AUTO_BUF e = {0};
    EVP_PKEY *read = NULL;

    if (!decode_member(key, "n", &n) || !decode_member(key, "e", &e))
        return NULL;
    BIGNUM *modulus = number_of(n.data, n.len);
    BIGNUM *exponent = number_of(e.data, e.len);
    if (modulus && exponent && BN_num_bits(modulus) >= RSA_BITS_LEAST &&
        BN_num_bits(exponent) > 1) {
        OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();

        OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, modulus);
        OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, exponent);
        read = build_key("RSA", builder);
    }
    BN_free(modulus);
    BN_free(exponent);
    return read;
}

static EVP_PKEY *read_p256(const json_t *key)
{
    AUTO_BUF point = {0};

    buf_add_char(&point, POINT_CONVERSION_UNCOMPRESSED);
    if (!decode_member(key, "x", &point) || point.len != 1 + P256_LEN ||
        !decode_member(key, "y", &point))
        return NULL;
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, "P-256", 0);
    OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY, point.data, point.len);
    return build_key("EC", builder);
}

/* NULL unless it is a key for signatures of that kind. */
static EVP_PKEY *read_key(const json_t *key, const struct token_algorithm *algorithm)
{
    AUTO_BUF x = {0};

    if (!text_equal(member(key, "kty"), algorithm->key_type) ||
        !text_equal(member(key, "crv"), algorithm->curve) ||
        (member(key, "use") && !text_equal(member(key, "use"), "sig")) ||
        (member(key, "alg") && !text_equal(member(key, "alg"), algorithm->name)))
        return NULL;
    if (algorithm->digest)
        return algorithm->padding ? read_rsa(key) : read_p256(key);
    return decode_member(key, "x", &x)
               ? EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, (uint8_t *)x.data, x.len)
               : NULL;
}

/* A JWS has the two numbers side by side, and OpenSSL wants DER. */
static void encode_ecdsa(const struct buf *raw, struct buf *der)
{
    ECDSA_SIG *signature = raw->len == 2 * P256_LEN ? ECDSA_SIG_new() : NULL;
    uint8_t *bytes = NULL;
    int len = signature && ECDSA_SIG_set0(signature, number_of(raw->data, P256_LEN),
                                          number_of(raw->data + P256_LEN, P256_LEN))
                  ? i2d_ECDSA_SIG(signature, &bytes)
                  : 0;

    if (len > 0)
        buf_add(der, bytes, (size_t)len);
    OPENSSL_free(bytes);
    ECDSA_SIG_free(signature);
}

static bool verify(const struct token *token, EVP_PKEY *key)
{
    const struct token_algorithm *algorithm = token->algorithm;
    const struct buf *signature = &token->signature;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    EVP_PKEY_CTX *options = NULL;
    AUTO_BUF der = {0};

    if (text_equal(algorithm->key_type, "EC")) {
        encode_ecdsa(signature, &der);
        signature = &der;
    }
    bool holds =
        context &&
        EVP_DigestVerifyInit_ex(context, &options, algorithm->digest, NULL, NULL, key, NULL) == 1 &&
        (!algorithm->padding || EVP_PKEY_CTX_set_rsa_padding(options, algorithm->padding) > 0) &&
        (algorithm->padding != RSA_PKCS1_PSS_PADDING ||
         EVP_PKEY_CTX_set_rsa_pss_saltlen(options, RSA_PSS_SALTLEN_DIGEST) > 0) &&
        EVP_DigestVerify(context, (const uint8_t *)buf_text(signature), signature->len,
                         (const uint8_t *)token->signed_part.data, token->signed_part.len) == 1;
    EVP_MD_CTX_free(context);
    return holds;
}

bool token_is_signed(const struct token *token, const json_t *keyset)
{
    const json_t *keys = json_object_get(keyset, "keys");
    const char *wanted = member(token->header, "kid");
    bool holds = false;

    for (size_t i = 0; i < json_array_size(keys) && !holds; i++) {
        const json_t *listed = json_array_get(keys, i);
        const char *id = member(listed, "kid");
        EVP_PKEY *key =
            !wanted || !id || text_equal(id, wanted) ? read_key(listed, token->algorithm) : NULL;

        holds = key && verify(token, key);
        EVP_PKEY_free(key);
    }
    /* The connection's TLS would take these for its own. */
    ERR_clear_error();
    return holds;
}

size_t token_count_keys(const json_t *keyset)
{
    const json_t *keys = json_object_get(keyset, "keys");
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(keys); i++) {
        EVP_PKEY *key = NULL;

        for (size_t kind = 0; kind < COUNT(algorithms) && !key; kind++)
            key = read_key(json_array_get(keys, i), &algorithms[kind]);
        count += key != NULL;
        EVP_PKEY_free(key);
    }
    ERR_clear_error();
    return count;
}

/* Of a claim that is a string, or a list of them. */
static bool includes(const json_t *claim, const char *text)
{
    for (size_t i = 0; i < json_array_size(claim); i++)
        if (text_equal(json_string_value(json_array_get(claim, i)), text))
            return true;
    return text_equal(json_string_value(claim), text);
}

int token_check_claims(const struct token *token, const char *issuer, const char *audience,
                       int64_t now, struct error *err)
{
    const json_t *expiry = json_object_get(token->claims, "exp");
    const json_t *start = json_object_get(token->claims, "nbf");
    const char *subject = token_subject(token);
    double seconds = (double)now / (double)NS_PER_SECOND;

    if (!text_equal(member(token->claims, "iss"), issuer))
        return FAIL(err, "the token is from another issuer");
    if (!includes(json_object_get(token->claims, "aud"), audience))
        return FAIL(err, "the token is for another audience");
    if (!json_is_number(expiry))
        return FAIL(err, "the token has no expiry");
    if (json_number_value(expiry) + TOKEN_LEEWAY_SECONDS <= seconds)
        return FAIL(err, "the token has expired");
    if (start &&
        (!json_is_number(start) || json_number_value(start) - TOKEN_LEEWAY_SECONDS > seconds))
        return FAIL(err, "the token is not valid yet");
    if (json_object_get(token->claims, "cnf"))
        return FAIL(err, "the token is bound to a key, and this server takes only bearer tokens");
    return subject && *subject ? 0 : FAIL(err, "the token has no subject");
}

const char *token_subject(const struct token *token)
{
    return member(token->claims, "sub");
}

bool token_has_scope(const struct token *token, const char *scope)
{
    /* The second is not the standard's, but some large issuers use it. */
    for (const char *const *name = WORDS("scope", "scp"); *name; name++) {
        AUTO_STRV granted = {0};

        if (member(token->claims, *name))
            strv_split(&granted, member(token->claims, *name), " ");
        if (strv_has(&granted, scope) || includes(json_object_get(token->claims, *name), scope))
            return true;
    }
    return false;
}

void token_free(struct token *token)
{
    json_release(&token->header);
    json_release(&token->claims);
    buf_free(&token->signed_part);
    buf_free(&token->signature);
}
