#include "workspace/ignore.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

#define RULES_FILE_MAX MIB

static void add_rule(struct ignore *ignore, char *line, size_t dir_len)
{
    size_t len = strlen(line);

    if (len > 0 && line[len - 1] == '\r')
        len--;
    while (len > 0 && line[len - 1] == ' ' && (len < 2 || line[len - 2] != '\\'))
        len--;
    bool negated = line[0] == '!';
    bool dirs_only = len > 0 && line[len - 1] == '/';
    if (line[0] == '#' || len <= (size_t)negated + dirs_only)
        return;
    line[len - dirs_only] = '\0';
    line += negated;
    *APPEND(ignore) = (struct ignore_rule){text_copy(line + (line[0] == '/')), dir_len, negated,
                                           dirs_only, !strchr(line, '/')};
}

static void add_rules(struct ignore *ignore, const char *text, size_t dir_len)
{
    AUTO_STRV lines = {0};

    strv_split(&lines, text_starts(text, "\xef\xbb\xbf") ? text + 3 : text, "\n");
    STRV_EACH (line, &lines)
        add_rule(ignore, line, dir_len);
}

void ignore_begin(struct ignore *ignore, const struct repo *repo, const struct buf *user_rules)
{
    AUTO_FREE char *path = repo->common_dir ? path_join(repo->common_dir, "info/exclude") : NULL;
    AUTO_BUF text = {0};

    if (user_rules)
        add_rules(ignore, buf_text(user_rules), 0);
    ignore->global = ignore->floor = ignore->count;
    if (path && file_read(AT_FDCWD, path, RULES_FILE_MAX, &text) == 0)
        add_rules(ignore, buf_text(&text), 0);
}

struct ignore_mark ignore_enter(struct ignore *ignore, int dir, const char *path)
{
    struct ignore_mark mark = {ignore->count, ignore->floor};
    AUTO_BUF text = {0};

    if (dir < 0)
        return mark;
    if (*path && file_exists(dir, ".git"))
        ignore->floor = ignore->count;
    if (file_read_beneath(dir, ".gitignore", RULES_FILE_MAX, &text) == 0)
        add_rules(ignore, buf_text(&text), *path ? strlen(path) + 1 : 0);
    return mark;
}

void ignore_leave(struct ignore *ignore, struct ignore_mark mark)
{
    while (ignore->count > mark.count)
        free(ignore->items[--ignore->count].pattern);
    ignore->floor = mark.floor;
}

bool ignore_matches(const struct ignore *ignore, const char *path, bool is_dir)
{
    const char *name = path_name(path);

    for (size_t i = ignore->count; i-- > 0;) {
        const struct ignore_rule *rule = &ignore->items[i];

        if ((i < ignore->floor && i >= ignore->global) || (rule->dirs_only && !is_dir))
            continue;
        if (glob_match(rule->pattern, rule->any_depth ? name : path + rule->dir_len, 0))
            return !rule->negated;
    }
    return false;
}

void ignore_free(struct ignore *ignore)
{
    ignore_leave(ignore, (struct ignore_mark){0});
    free(TAKE(ignore->items));
}
