#include "policy/url.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/strv.h"
#include "base/text.h"

/* Each proxy in front of a server may decode once more. */
#define LOOSE_DECODINGS 3

static bool is_unreserved(int c)
{
    return c && isascii(c) && (isalnum(c) || strchr("-._~", c));
}

char *url_decode(const char *text, size_t len, bool is_query)
{
    char *decoded = text_slice(text, len);
    char *to = decoded;

    for (const char *from = decoded; *from; from++) {
        /* An escaped NUL stays escaped, or it would hide the rest. */
        int byte = hex_percent_escape(from);

        *to++ = (char)(byte > 0 ? byte : is_query && *from == '+' ? ' ' : *from);
        from += byte > 0 ? 2 : 0;
    }
    *to = '\0';
    return decoded;
}

static void add_byte(struct buf *out, int byte, bool escape)
{
    if (escape)
        buf_printf(out, "%%%02X", (unsigned)byte);
    else
        buf_add_char(out, (char)byte);
}

void url_encode(struct buf *out, const char *text, const char *keep)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        add_byte(out, *at, !is_unreserved(*at) && !strchr(keep, *at));
}

static char *decode_loosely(const char *path)
{
    char *decoded = text_copy(path);

    for (int round = 0; round < LOOSE_DECODINGS && strchr(decoded, '%'); round++) {
        AUTO_FREE char *before = decoded;

        decoded = url_decode(before, strlen(before), false);
    }
    return decoded;
}

static void read_segment(struct buf *out, const char *segment, bool decode, bool is_pattern)
{
    for (const char *at = segment; *at; at++) {
        int byte = decode ? hex_percent_escape(at) : -1;
        bool wildcard = is_pattern && *at == '*';

        at += byte >= 0 ? 2 : 0;
        byte = byte >= 0 ? byte : (unsigned char)*at;
        add_byte(out, byte, !wildcard && (byte == 0 || strchr("/%*", byte)));
    }
}

char *url_read(const char *path, enum url_reading reading, bool is_pattern)
{
    AUTO_STRV segments = {0};
    AUTO_BUF guarded = {0};
    struct buf out = {0};

    /* An escaped star in a pattern must outlast the decoding as no wildcard. */
    for (const char *at = path; *at; at++) {
        bool star =
            reading == URL_LOOSE && (hex_percent_escape(at) == '*' || (!is_pattern && *at == '*'));

        buf_add(&guarded, star ? "\1" : at, 1);
        at += star && *at == '%' ? 2 : 0;
    }
    AUTO_FREE char *text =
        reading == URL_LOOSE ? decode_loosely(buf_text(&guarded)) : buf_take(&guarded);
    strv_split(&segments, text, reading == URL_LOOSE ? "/\\" : "/");
    STRV_EACH (segment, &segments) {
        /* Servlet containers drop what follows a semicolon. */
        if (reading == URL_LOOSE)
            segment[strcspn(segment, ";")] = '\0';
        if (*segment)
            buf_add_char(&out, '/');
        read_segment(&out, segment, reading == URL_STRICT, is_pattern);
    }
    return buf_take(&out);
}

static int spell_escapes(const char *path, size_t len, struct buf *out, struct error *err)
{
    for (const char *at = path; at < path + len; at++) {
        int byte = hex_percent_escape(at);

        if (*at == '%' && byte <= 0)
            return FAIL(err, "the path has a broken escape, or an escaped NUL");
        if (byte > 0)
            add_byte(out, byte, !is_unreserved(byte));
        else
            add_byte(out, (unsigned char)*at, !isascii(*at));
        at += byte > 0 ? 2 : 0;
    }
    return 0;
}

static char *remove_dot_segments(const char *path)
{
    struct buf out = {0};

    for (const char *at = path; *at;) {
        size_t len = 1 + strcspn(at + 1, "/");
        bool up = len == 3 && text_starts(at, "/..");
        const char *last = up ? memrchr(buf_text(&out), '/', out.len) : NULL;

        if (last)
            buf_set_len(&out, (size_t)(last - out.data));
        if (!up && !(len == 2 && at[1] == '.'))
            buf_add(&out, at, len);
        else if (!at[len])
            buf_add_char(&out, '/');
        at += len;
    }
    return buf_take(&out);
}

/* Whether that ends a segment depends on whether a server drops parameters before it decodes. */
static bool hides_slash_in_parameter(const char *path)
{
    for (const char *at = path; (at = strchr(at, ';')); at += strcspn(at, "/")) {
        AUTO_FREE char *parameter = text_slice(at, strcspn(at, "/"));
        AUTO_FREE char *decoded = decode_loosely(parameter);

        if (strpbrk(decoded, "/\\"))
            return true;
    }
    return false;
}

int url_parse_target(const char *target, char **path, char **query, struct error *err)
{
    size_t len = strcspn(target, "?");
    AUTO_BUF spelled = {0};

    if (target[0] != '/')
        return FAIL(err, "the path does not start with a slash");
    if (len > URL_PATH_MAX)
        return FAIL(err, "the path is longer than %d bytes", URL_PATH_MAX);
    for (const unsigned char *at = (const unsigned char *)target; *at; at++)
        if (*at <= ' ' || *at == 0x7f || *at == '#')
            return FAIL(err, "the path has a space, a control character or a \"#\"");
    TRY(spell_escapes(target, len, &spelled, err));
    AUTO_FREE char *plain = remove_dot_segments(buf_text(&spelled));
    /* A server that resolves it as a URL would take what follows two slashes for a host. */
    size_t slashes = strspn(plain, "/");
    memmove(plain + 1, plain + slashes, strlen(plain + slashes) + 1);
    if (plain[1] == '\\' || hides_slash_in_parameter(plain))
        return FAIL(err, "the path has a slash that only some servers would see");
    AUTO_FREE char *loose = url_read(plain, URL_LOOSE, false);
    if (strstr(loose, "/./") || strstr(loose, "/../") || text_ends(loose, "/.") ||
        text_ends(loose, "/.."))
        return FAIL(err, "the path hides a \".\" or \"..\" that some servers would follow");
    *path = TAKE(plain);
    *query = target[len] ? text_copy(target + len + 1) : NULL;
    return 0;
}

static bool ends_segment(char c)
{
    return c == '\0' || c == '/';
}

/* Both start after a slash. Only the last star ever needs another try, here and below. */
static bool match_segment(const char *pattern, const char *text, bool any_case)
{
    const char *star = NULL;
    const char *retry = NULL;

    while (!ends_segment(*text)) {
        if (*pattern == '*') {
            star = ++pattern;
            retry = text;
        } else if (*pattern == *text || (any_case && strncasecmp(pattern, text, 1) == 0)) {
            pattern++;
            text++;
        } else if (star) {
            pattern = star;
            text = ++retry;
        } else {
            return false;
        }
    }
    return ends_segment(pattern[strspn(pattern, "*")]);
}

static bool is_any_depth(const char *pattern)
{
    return text_starts(pattern, "/**") && ends_segment(pattern[3]);
}

bool url_match(const char *pattern, const char *path, bool any_case)
{
    const char *star = NULL;
    const char *retry = NULL;

    while (*path) {
        if (is_any_depth(pattern)) {
            star = pattern += 3;
            retry = path;
        } else if (*pattern && match_segment(pattern + 1, path + 1, any_case)) {
            pattern = strchrnul(pattern + 1, '/');
            path = strchrnul(path + 1, '/');
        } else if (star) {
            pattern = star;
            path = retry = strchrnul(retry + 1, '/');
        } else {
            return false;
        }
    }
    while (is_any_depth(pattern))
        pattern += 3;
    return !*pattern;
}

bool url_next_parameter(const char *query, struct url_parameter *parameter)
{
    const char *at = parameter->raw ? parameter->raw + parameter->raw_len : query;

    url_parameter_free(parameter);
    if (!at || !*(at += strspn(at, "&")))
        return false;
    size_t name_len = strcspn(at, "=&");
    size_t value_at = name_len + (at[name_len] == '=');
    parameter->raw = at;
    parameter->raw_len = strcspn(at, "&");
    parameter->name = url_decode(at, name_len, true);
    parameter->value = url_decode(at + value_at, parameter->raw_len - value_at, true);
    return true;
}

void url_parameter_free(struct url_parameter *parameter)
{
    free(TAKE(parameter->name));
    free(TAKE(parameter->value));
}

int url_parse(const char *text, const char *scheme, struct url *url, struct error *err)
{
    size_t scheme_len = strcspn(text, ":/");
    bool has_scheme = text_starts(text + scheme_len, "://");
    const char *start = has_scheme ? text + scheme_len + 3 : text;
    const char *end = start + strcspn(start, "/?#");
    const char *at_sign = memrchr(start, '@', (size_t)(end - start));

    snprintf(url->scheme, sizeof(url->scheme), "%.*s",
             (int)(has_scheme ? scheme_len : strlen(scheme)), has_scheme ? text : scheme);
    for (char *c = url->scheme; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    url->port = words_have(WORDS("https", "wss"), url->scheme) ? 443
                : words_have(WORDS("http", "ws"), url->scheme) ? 80
                : text_equal(url->scheme, "ssh")               ? 22
                                                               : 0;
    if (at_sign) {
        const char *colon = memchr(start, ':', (size_t)(at_sign - start));

        url->user = url_decode(start, (size_t)((colon ? colon : at_sign) - start), false);
        url->password = colon ? url_decode(colon + 1, (size_t)(at_sign - colon - 1), false) : NULL;
        start = at_sign + 1;
    }
    AUTO_FREE char *authority = text_slice(start, (size_t)(end - start));
    if (host_parse_authority(authority, &url->host, &url->port, err) < 0)
        return strchr(end, '@') ? FAIL(err, "write / ? and # in a password as %%2F %%3F and %%23")
                                : -1;
    AUTO_FREE char *target =
        text_format("%s%.*s", *end == '/' ? "" : "/", (int)strcspn(end, "#"), end);
    return url_parse_target(target, &url->path, &url->query, err);
}

void url_free(struct url *url)
{
    free(TAKE(url->user));
    free(TAKE(url->password));
    free(TAKE(url->path));
    free(TAKE(url->query));
}
