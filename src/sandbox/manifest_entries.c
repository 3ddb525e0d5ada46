#include "sandbox/manifest_entries.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/cache.h"
#include "sandbox/uplink.h"
#include "workspace/content.h"

#define HASH_SIZE (ENTRIES_HASH_LEN / 2)
#define CACHED_FROM MIB

void entries_set(json_t *section, const char *key, char *value)
{
    AUTO_JSON *name = json_store_text(key);

    json_object_set_new(section, json_string_value(name), json_report_text(value));
    free(value);
}

char *entries_hash_text(const char *text)
{
    AUTO_CONTENT content = CONTENT_INIT;
    struct entry entry = {0};

    buf_add_text(&content.bytes, text);
    content.size = content.bytes.len;
    content_hash(&content, &entry);
    AUTO_FREE char *digits = hex_encode(entry.hash, HASH_SIZE);
    return text_format(ENTRIES_HASH_MARK "%s", digits);
}

char *entries_describe_file(const struct state *state, int root, const char *path,
                            const char *absolute)
{
    int64_t asked = clock_wall();
    AUTO_FD dir = dir_open_parent(root, path);
    AUTO_STRV answer = {0};
    AUTO_STRV files = {0};
    struct entry entry;

    if ((dir < 0 && errno == EACCES) || entry_read(dir, path_name(path), &entry) < 0)
        return text_copy("unreadable");
    if (!entry_has_content(&entry))
        return text_copy(entry.type == ENTRY_ABSENT ? "deleted" : entry_type_name(&entry));
    bool cached = absolute && entry.size >= CACHED_FROM;
    if (cached && cache_get(state, absolute, CACHE_CHECKSUM, "manifest", &answer) && answer.count)
        return text_copy(answer.items[0]);
    if (content_hash_at(dir, path_name(path), &entry) < 0)
        return text_copy("unreadable");
    AUTO_FREE char *digits = hex_encode(entry.hash, HASH_SIZE);
    strv_printf(&answer, "%s %s",
                entry.type == ENTRY_LINK ? "link"
                : entry.mode & S_IXUSR   ? "executable"
                                         : "file",
                digits);
    if (cached) {
        strv_add(&files, absolute);
        cache_put(state, absolute, CACHE_CHECKSUM, "manifest", asked, &files, &answer);
    }
    return text_copy(answer.items[0]);
}

static bool is_in_name(char c)
{
    return isalnum((unsigned char)c) || (c && strchr("._-", c));
}

/* The length of `dir`, if a path starts with it at `at`. */
static size_t match_dir(const char *text, const char *at, const char *dir)
{
    if (strlen(dir) < 2 || !text_starts(at, dir) || (at > text && is_in_name(at[-1])))
        return 0;
    return is_in_name(at[strlen(dir)]) ? 0 : strlen(dir);
}

static size_t match_placeholder(const char *at)
{
    size_t len = strlen(PLACEHOLDER_PREFIX);

    return text_starts(at, PLACEHOLDER_PREFIX) &&
                   strspn(at + len, "0123456789abcdef") >= PLACEHOLDER_DIGITS
               ? len + PLACEHOLDER_DIGITS
               : 0;
}

char *entries_normalise(const struct sandbox *sandbox, const char *text)
{
    struct buf out = {0};

    for (const char *at = text; *at;) {
        size_t workspace = match_dir(text, at, sandbox->workspace);
        size_t home = match_dir(text, at, sandbox->state->home);
        size_t placeholder = match_placeholder(at);

        if (workspace || home || placeholder)
            buf_add_text(&out, workspace ? "$WORKSPACE" : home ? "~" : "(placeholder)");
        else
            buf_add_char(&out, *at);
        at += workspace ?: home ?: placeholder ?: 1;
    }
    return buf_take(&out);
}

const char *entries_variable(const struct session *session, const char *name)
{
    STRV_EACH (entry, &session->env)
        if (text_starts(entry, name) && entry[strlen(name)] == '=')
            return entry + strlen(name) + 1;
    return NULL;
}
