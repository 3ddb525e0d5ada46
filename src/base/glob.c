#include "base/glob.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "base/text.h"

#define WILDCARDS "*?[\\"

static const char *next_component(const char *text)
{
    text += strcspn(text, "/");
    return *text ? text + 1 : text;
}

static bool is_any_depth(const char *pattern)
{
    return pattern[0] == '*' && pattern[1] == '*' && (pattern[2] == '/' || !pattern[2]);
}

static bool component_matches(const char *pattern, const char *path, unsigned flags)
{
    char want[PATH_MAX];
    char name[NAME_MAX + 1];
    size_t want_len = strcspn(pattern, "/");
    size_t name_len = strcspn(path, "/");

    if (strcspn(pattern, WILDCARDS) >= want_len)
        return want_len == name_len &&
               (flags & GLOB_ANY_CASE ? strncasecmp : strncmp)(pattern, path, name_len) == 0;
    if (want_len >= sizeof(want) || name_len >= sizeof(name))
        return false;
    *(char *)mempcpy(want, pattern, want_len) = '\0';
    *(char *)mempcpy(name, path, name_len) = '\0';
    return fnmatch(want, name, flags & GLOB_ANY_CASE ? FNM_CASEFOLD : 0) == 0;
}

bool glob_match(const char *pattern, const char *path, unsigned flags)
{
    /* On a mismatch, only the latest `**` ever needs to take one more component. */
    const char *retry_pattern = NULL;
    const char *retry_path = NULL;

    while (*path) {
        if (is_any_depth(pattern)) {
            pattern = next_component(pattern);
            if (!*pattern)
                return true;
            retry_pattern = pattern;
            retry_path = path;
        } else if (!*pattern && flags & GLOB_AND_BELOW) {
            return true;
        } else if (*pattern && component_matches(pattern, path, flags)) {
            pattern = next_component(pattern);
            path = next_component(path);
        } else if (retry_pattern) {
            pattern = retry_pattern;
            path = retry_path = next_component(retry_path);
        } else {
            return false;
        }
    }
    return !*pattern || flags & GLOB_LEADS_TO;
}

bool glob_match_any(const struct strv *patterns, const char *path, unsigned flags)
{
    STRV_EACH (pattern, patterns)
        if (glob_match(pattern, path, flags))
            return true;
    return false;
}

char *glob_anchor(const char *pattern)
{
    size_t len = strlen(pattern);

    while (len > 1 && pattern[len - 1] == '/')
        len--;
    if (!memchr(pattern, '/', len))
        return text_format("**/%.*s", (int)len, pattern);
    size_t skip = text_starts(pattern, "./") ? 2 : pattern[0] == '/';
    return text_slice(pattern + skip, len - skip);
}

char *glob_quote(const char *path)
{
    struct buf pattern = {0};

    for (; *path; path++) {
        if (strchr(WILDCARDS, *path))
            buf_add_char(&pattern, '\\');
        buf_add_char(&pattern, *path);
    }
    return buf_take(&pattern);
}

size_t glob_fixed_len(const char *pattern)
{
    size_t len = strcspn(pattern, WILDCARDS);

    if (!pattern[len])
        return len;
    while (len > 0 && pattern[len] != '/')
        len--;
    return len;
}
