/* A request's path and query. */
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/text.h"
#include "http/http.h"

char *http_decode(const char *text, size_t len, bool plus)
{
    AUTO_BUF out = {0};

    for (size_t at = 0; at < len; at++) {
        char byte = (char)(plus && text[at] == '+' ? ' ' : text[at]);
        int escaped = at + 2 < len ? hex_percent_escape(text + at) : -1;

        if (escaped >= 0) {
            byte = (char)escaped;
            at += 2;
        }
        if (byte == '\0')
            return NULL;
        buf_add_char(&out, byte);
    }
    return buf_take(&out);
}

void http_query_all(const struct http *http, const char *name, struct strv *values)
{
    AUTO_STRV pairs = {0};
    const char *query = strchr(http->target, '?');

    strv_split(&pairs, query ? query + 1 : "", "&");
    STRV_EACH (pair, &pairs) {
        size_t len = strcspn(pair, "=");
        const char *rest = pair + len + (pair[len] == '=');
        AUTO_FREE char *found = http_decode(pair, len, true);
        char *value = text_equal(found, name) ? http_decode(rest, strlen(rest), true) : NULL;

        if (value)
            strv_add_owned(values, value);
    }
}

char *http_query(const struct http *http, const char *name)
{
    AUTO_STRV values = {0};

    http_query_all(http, name, &values);
    return values.count > 0 ? text_copy(values.items[0]) : NULL;
}

bool http_matches(const struct http *http, const char *pattern, struct strv *words)
{
    const char *path = http->path;
    AUTO_STRV found = {0};

    for (; *pattern; pattern++) {
        size_t len = *pattern == '*' ? strcspn(path, "/") : *path == *pattern;
        char *word = *pattern == '*' && len > 0 ? http_decode(path, len, false) : NULL;

        if (len == 0 || (*pattern == '*' && !word))
            return false;
        if (word)
            strv_add_owned(&found, word);
        path += len;
    }
    if (!*path && words)
        strv_add_words(words, strv_words(&found));
    return !*path;
}
