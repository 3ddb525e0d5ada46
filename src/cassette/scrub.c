#include "cassette/scrub.h"

#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/text.h"
#include "policy/secret.h"
#include "policy/url.h"

#define KNOWN_MAX 128
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ "
#define MASK "********"

/* Plain words and shorter values are masked where they are found, but are too common to be sought
 * elsewhere. */
#define TOKEN_MIN 8
#define COOKIE_MIN 16

/* In lower case, and without "_" and "-". */
static const char *const token_names[] = {"accesstoken",     "refreshtoken",    "idtoken",
                                          "clientsecret",    "clientassertion", "assertion",
                                          "subjecttoken",    "sessiontoken",    "authtoken",
                                          "secretaccesskey", "codeverifier",    "devicecode",
                                          "apikey",          "rawkey",          "privatetoken",
                                          "password",        "passwd",          "privatekey",
                                          "token",           "secret",          NULL};
static const char *const signature_names[] = {
    "sig", "signature", "xamzsignature", "xamzsecuritytoken", "xgoogsignature", "jwt", NULL};

static bool is_among(const char *const *names, const char *name, size_t len)
{
    char folded[32] = "";
    size_t used = 0;

    for (size_t i = 0; i < len && used + 1 < sizeof(folded); i++)
        if (name[i] != '_' && name[i] != '-')
            folded[used++] = (char)(name[i] | ' ');
    return words_have(names, folded);
}

static void remember(struct scrubber *scrubber, const char *spelling)
{
    struct strv *known = &scrubber->known;

    strv_add_once(known, spelling);
    scrubber->longest = GREATER(scrubber->longest, strlen(spelling));
    if (known->count > KNOWN_MAX) {
        free(known->items[0]);
        memmove(known->items, known->items + 1, known->count-- * sizeof(char *));
    }
}

static bool is_a_word(const char *value)
{
    return strlen(value) < COOKIE_MIN && !value[strspn(value, LETTERS)];
}

static void learn(struct scrubber *scrubber, const char *value, size_t least)
{
    AUTO_BUF in_url = {0};
    AUTO_BUF in_json = {0};

    if (strlen(value) < least || strlen(value) > SECRET_VALUE_MAX || !value[strspn(value, "*")] ||
        is_a_word(value) || strv_has(&scrubber->placeholders, value))
        return;
    url_encode(&in_url, value, "");
    for (const char *c = value; *c; c++)
        buf_printf(&in_json, "%s%c", strchr("\"\\/", *c) ? "\\" : "", *c);
    remember(scrubber, value);
    remember(scrubber, buf_text(&in_url));
    remember(scrubber, buf_text(&in_json));
}

const char *scrub_add_placeholder(struct scrubber *scrubber, const char *name,
                                  const char *placeholder)
{
    AUTO_FREE char *start = text_format("berm_secret_%zu_%s", scrubber->stand_ins.count + 1, name);
    char *stand_in = text_copy(placeholder);

    for (size_t i = 0; stand_in[i]; i++)
        stand_in[i] =
            (char)(i < strlen(start) && start[i] > ' ' && !strchr("\"\\", start[i]) ? start[i]
                                                                                    : '_');
    strv_add(&scrubber->placeholders, placeholder);
    strv_add_owned(&scrubber->stand_ins, stand_in);
    scrubber->longest = GREATER(scrubber->longest, strlen(placeholder));
    return stand_in;
}

static bool holds_credentials(const char *name)
{
    static const char *const endings[] = {"authorization", "auth",      "key",        "token",
                                          "secret",        "password",  "credential", "credentials",
                                          "jwt",           "signature", "assertion"};

    if (strcasestr(name, "idempotency") || strcasestr(name, "surrogate") ||
        strcasestr(name, "cache"))
        return false;
    for (size_t i = 0; i < COUNT(endings); i++)
        if (strlen(name) >= strlen(endings[i]) &&
            strcasecmp(name + strlen(name) - strlen(endings[i]), endings[i]) == 0)
            return true;
    return false;
}

static void learn_from_credentials(struct scrubber *scrubber, const char *value)
{
    const char *last = strrchr(value, ' ') ? strrchr(value, ' ') + 1 : value;
    AUTO_BUF pair = {0};

    learn(scrubber, last, TOKEN_MIN);
    if (strncasecmp(value, "Basic ", 6) == 0 && base64_decode(last, &pair) &&
        strchr(buf_text(&pair), ':')) {
        char *colon = strchr(pair.data, ':');

        /* Some services take their key in the user's place. */
        *colon = '\0';
        learn(scrubber, colon[1] ? colon + 1 : pair.data, TOKEN_MIN);
    }
}

/* A cookie keeps its name and attributes, so that a client takes it in a replay too. */
static void add_cookies(struct scrubber *scrubber, const char *value, bool only_first,
                        struct buf *line)
{
    AUTO_STRV pieces = {0};

    strv_split(&pieces, value, ";");
    for (size_t i = 0; i < pieces.count; i++) {
        const char *piece = pieces.items[i];
        const char *content = strchr(piece, '=') ? strchr(piece, '=') + 1 : piece;
        bool masked = (i == 0 || !only_first) && *content;

        if (masked)
            learn(scrubber, content, COOKIE_MIN);
        buf_printf(line, "%s%.*s%s", i ? ";" : "", (int)(content - piece), piece,
                   masked ? MASK : content);
    }
}

char *scrub_header(struct scrubber *scrubber, const char *name, const char *value)
{
    struct buf line = {0};

    buf_printf(&line, "%s: ", name);
    if (strcasecmp(name, "cookie") == 0 || strcasecmp(name, "set-cookie") == 0) {
        add_cookies(scrubber, value, strcasecmp(name, "set-cookie") == 0, &line);
    } else if (holds_credentials(name)) {
        learn_from_credentials(scrubber, value);
        buf_add_text(&line, MASK);
    } else {
        buf_add_text(&line, value);
        scrub_url(scrubber, line.data);
    }
    return buf_take(&line);
}

static void scrub_parameters(struct scrubber *scrubber, char *at, bool is_form)
{
    /* "code" and "key" are credentials only in OAuth's company, or when they are long. */
    bool is_oauth = strstr(at, "grant_type=") || strstr(at, "state=");

    while (*at) {
        size_t name_len = strcspn(at, is_form ? "=&#" : "=&#?");
        char *value = at + name_len + (at[name_len] == '=');
        /* A header such as Link has several URLs. */
        size_t len = at[name_len] == '?' ? 0 : strcspn(value, is_form ? "&\r\n" : "&#> ");

        if (is_among(token_names, at, name_len) || is_among(signature_names, at, name_len) ||
            (is_oauth && is_among(WORDS("code"), at, name_len)) ||
            (len >= COOKIE_MIN && is_among(WORDS("key"), at, name_len))) {
            AUTO_FREE char *decoded = url_decode(value, len, true);

            learn(scrubber, decoded ? decoded : "", TOKEN_MIN);
            memset(value, '*', len);
        }
        at = value + len + (value[len] != '\0');
    }
}

void scrub_url(struct scrubber *scrubber, char *url)
{
    char *authority = strstr(url, "://") ? strstr(url, "://") + strlen("://") : NULL;
    char *end = authority ? memrchr(authority, '@', strcspn(authority, "/?#> ")) : NULL;

    if (end)
        memset(authority, '*', (size_t)(end - authority));
    char *query = strpbrk(url, "?#");
    if (query)
        scrub_parameters(scrubber, query + 1, false);
}

static void mask_member(struct buf *body, const char *key)
{
    AUTO_FREE char *quoted = text_format("\"%s\"", key);

    for (char *at = body->data; (at = strstr(at, quoted));) {
        at += strlen(quoted);
        size_t gap = strspn(at, ": \t\r\n");
        if (!memchr(at, ':', gap) || at[gap] != '"')
            continue;
        for (at += gap + 1; *at && *at != '"'; *at++ = '*')
            if (*at == '\\' && at[1])
                *at++ = '*';
    }
}

/* Tokens are at the top, or in an envelope. What lies deeper is content, such as a model's. */
static void learn_from_json(struct scrubber *scrubber, json_t *object, unsigned depth,
                            struct strv *keys)
{
    const char *key;
    json_t *value;

    for (size_t i = 0; depth < 2 && i < json_array_size(object); i++)
        learn_from_json(scrubber, json_array_get(object, i), depth + 1, keys);
    json_object_foreach (object, key, value) {
        if (json_is_string(value) &&
            (is_among(token_names, key, strlen(key)) ||
             (text_equal(key, "code") && json_object_get(object, "grant_type")))) {
            learn(scrubber, json_string_value(value), TOKEN_MIN);
            if (!strv_has(&scrubber->placeholders, json_string_value(value)))
                strv_add_once(keys, key);
        } else if (depth < 2) {
            learn_from_json(scrubber, value, depth + 1, keys);
        }
    }
}

void scrub_document(struct scrubber *scrubber, const char *type, struct buf *body)
{
    AUTO_STRV keys = {0};

    if (body->len == 0 || body->len > SCRUB_DOCUMENT_MAX)
        return;
    AUTO_JSON *document = json_loadb(body->data, body->len, 0, NULL);
    if (document)
        learn_from_json(scrubber, document, 0, &keys);
    else if ((type && strcasestr(type, "x-www-form-urlencoded")) ||
             text_starts(body->data, "access_token="))
        scrub_parameters(scrubber, body->data, true);
    STRV_EACH (key, &keys)
        mask_member(body, key);
}

static void overwrite(char *bytes, size_t len, const char *sought, const char *with)
{
    size_t size = strlen(sought);

    for (char *at = bytes; (at = memmem(at, len - (size_t)(at - bytes), sought, size)); at += size)
        if (with)
            memcpy(at, with, size);
        else
            memset(at, '*', size);
}

void scrub_mask(const struct scrubber *scrubber, char *bytes, size_t len)
{
    for (size_t i = 0; len > 0 && i < scrubber->placeholders.count; i++)
        overwrite(bytes, len, scrubber->placeholders.items[i], scrubber->stand_ins.items[i]);
    for (size_t i = 0; len > 0 && i < scrubber->known.count; i++)
        overwrite(bytes, len, scrubber->known.items[i], NULL);
}

void scrub_free(struct scrubber *scrubber)
{
    strv_free(&scrubber->known);
    strv_free(&scrubber->placeholders);
    strv_free(&scrubber->stand_ins);
}
