#include "cli/report.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "review/marks.h"
#include "sandbox/environment.h"
#include "workspace/patch.h"

#define IGNORED_NAMES_MAX 5
#define MARKS_MAX 20 /* notes for one file */
#define STAT_BAR_MAX 40

static const char *colour_of(const char *line, bool in_hunk)
{
    if (line[0] == '#')
        return "\033[1;33m";
    if (line[0] == '@')
        return "\033[36m";
    if (!in_hunk)
        return "\033[1m";
    return line[0] == '+' ? "\033[32m" : line[0] == '-' ? "\033[31m" : "";
}

static void put_patch(const struct rendering *how, const struct buf *text)
{
    bool in_hunk = false;

    if (!how->terminal) {
        fwrite(buf_text(text), 1, text->len, how->out);
        return;
    }
    for (size_t at = 0; at < text->len;) {
        const char *line = text->data + at;
        const char *end = memchr(line, '\n', text->len - at);
        size_t len = end ? (size_t)(end - line) : text->len - at;
        AUTO_BUF safe = {0};

        in_hunk = line[0] == '@' || (in_hunk && strchr(" +-\\", line[0]));
        /* A return that ends its line hides nothing, and Windows files have one on each. */
        text_escape(&safe, line, len - (len > 0 && line[len - 1] == '\r'), "\t");
        const char *colour = how->colour ? colour_of(line, in_hunk) : "";
        fprintf(how->out, "%s%s%s\n", colour, buf_text(&safe), *colour ? "\033[m" : "");
        at += len + 1;
    }
}

void report_note(const struct rendering *how, const char *format, ...)
{
    AUTO_BUF raw = {0};
    AUTO_BUF line = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&raw, format, args);
    va_end(args);
    buf_add_text(&line, "# ");
    text_escape(&line, raw.data, raw.len, "");
    buf_add_char(&line, '\n');
    put_patch(how, &line);
}

static void put_commits(const struct review *review, const struct rendering *how)
{
    FOR_EACH (incoming, &review->arrivals) {
        FOR_EACH (commit, &incoming->commits) {
            report_note(how, "commit %.12s%s%s by %s: %s", commit->id,
                        *incoming->prefix ? " in " : "", incoming->prefix, commit->author,
                        commit->subject);
            /* The patch shows the files as they are now, and history can hold something else. */
            STRV_EACH (path, &commit->paths) {
                const struct change *change = changes_find(&review->changes, path);

                if (!change || !change->changed)
                    report_note(how, "  it also touches %s, which has no change to show below",
                                path);
            }
        }
        if (incoming->went_back)
            report_note(
                how, "HEAD went back to %.12s; apply takes the files, and leaves the host's HEAD",
                incoming->tip);
        STRV_EACH (path, &incoming->protected_paths)
            report_note(
                how, "%s: PROTECTED, and changed by a commit; that needs --protected or --branch",
                path);
    }
    STRV_EACH (line, &review->arrivals.stranded)
        report_note(how, "%s", line);
}

static void put_ignored(const struct review *review, const struct rendering *how)
{
    AUTO_STRV roots = {0};
    size_t count = 0;
    bool more = false;

    FOR_EACH (change, &review->changes) {
        if (!change->selected || !change->ignored_len || !change_is_listed(change))
            continue;
        AUTO_FREE char *root = text_slice(
            change->path, change->ignored_len + (change->path[change->ignored_len] == '/'));
        count++;
        if (roots.count < IGNORED_NAMES_MAX)
            strv_add_once(&roots, root);
        more |= !strv_has(&roots, root);
    }
    AUTO_FREE char *names = strv_join(&roots, ", ");
    if (count > 0)
        report_note(how, "%zu ignored file%s (%s%s); --ignored shows or applies them", count,
                    text_plural(count), names, more ? ", ..." : "");
}

static void put_notes(const struct review *review, const struct rendering *how)
{
    if (how->commits)
        put_commits(review, how);
    STRV_EACH (line, &review->changes.skipped)
        report_note(how, "%s", line);
    if (!how->ignored)
        put_ignored(review, how);
    if (!how->commits || review->home.changes.count == 0)
        return;
    report_note(how,
                "instructions, hooks or settings changed in the HOME %s%s:", review->sandbox->home,
                review->sandbox->origin ? "" : ", where later runs obey them");
    FOR_EACH (change, &review->home.changes)
        report_note(how, "  %s ~/%s", change_kind(change), change->path);
}

bool report_shows(const struct change *change, const struct rendering *how)
{
    return change->selected && change_is_listed(change) && (how->ignored || !change->ignored_len);
}

/* The gravest come first, so that a heap of trifles cannot push them out. */
static void put_marks(const struct review *review, const struct change *change,
                      const struct rendering *how)
{
    struct findings marks = marks_of(review, change);
    size_t shown = 0;

    for (int severity = SEVERITY_HIGH; severity >= SEVERITY_LOW; severity--)
        FOR_EACH (finding, &marks) {
            if ((int)finding->severity != severity || shown++ >= MARKS_MAX)
                continue;
            AUTO_FREE char *line = finding_describe(finding);
            report_note(how, "FINDING %s", line);
        }
    if (shown > MARKS_MAX)
        report_note(how, "and %zu more findings in that file, which --json lists",
                    shown - MARKS_MAX);
}

int report_one_patch(const struct review *review, struct change *change,
                     const struct rendering *how, struct error *err)
{
    AUTO(patch_free) struct patch patch = {0};

    TRY(patch_make(&review->branch, change, how->terminal, &patch, err));
    put_marks(review, change, how);
    put_patch(how, &patch.text);
    return 0;
}

int report_home(const struct difference *home, bool as_notes, const struct rendering *how,
                struct error *err)
{
    FOR_EACH (change, &home->changes) {
        AUTO(patch_free) struct patch patch = {0};

        TRY(patch_make(&(struct branch){.host = -1}, change, as_notes || how->terminal, &patch,
                       err));
        if (as_notes)
            patch_comment_out(&patch, 0);
        put_patch(how, &patch.text);
    }
    return 0;
}

int report_patch(struct review *review, const struct rendering *how, struct error *err)
{
    report_databases(review, how, false);
    put_notes(review, how);
    if (how->commits)
        TRY(report_home(&review->home, true, how, err));
    FOR_EACH (change, &review->changes)
        if (report_shows(change, how))
            TRY(report_one_patch(review, change, how, err));
    return 0;
}

char *report_line(const struct change *change)
{
    const struct entry *entry =
        change->after.type == ENTRY_ABSENT ? &change->before.entry : &change->after;
    struct buf line = {0};

    buf_printf(&line, "%c ", change_kind(change)[0] - 'a' + 'A');
    if (change->partner) {
        text_quote_path(&line, "", change->partner->path);
        buf_add_text(&line, " -> ");
    }
    text_quote_path(&line, "", change->path);
    buf_printf(&line, "%s%s%s%s", entry->type == ENTRY_DIR ? "/" : "",
               change->protected ? "  [protected]" : "",
               change->install_script ? "  [install script]" : "",
               change->ignored_len ? "  [ignored]" : "");
    return buf_take(&line);
}

static void put_bar(const struct rendering *how, size_t count, size_t total, char mark,
                    const char *colour)
{
    size_t width = total <= STAT_BAR_MAX ? count : (count * STAT_BAR_MAX + total - 1) / total;

    fputs(how->colour && width ? colour : "", how->out);
    for (size_t i = 0; i < width; i++)
        fputc(mark, how->out);
    fputs(how->colour && width ? "\033[m" : "", how->out);
}

int report_stat(struct review *review, const struct rendering *how, struct error *err)
{
    size_t files = 0;
    size_t added = 0;
    size_t removed = 0;

    report_databases(review, how, true);
    put_notes(review, how);
    FOR_EACH (change, &review->changes)
        put_marks(review, change, how);
    FOR_EACH (change, &review->changes) {
        AUTO(patch_free) struct patch patch = {0};

        if (!report_shows(change, how))
            continue;
        TRY(patch_make(&review->branch, change, true, &patch, err));
        AUTO_FREE char *line = report_line(change);
        size_t total = patch.added + patch.removed;
        if (patch.binary)
            fprintf(how->out, " %-50s |   Bin", line);
        else
            fprintf(how->out, " %-50s | %5zu%s", line, total, total ? " " : "");
        put_bar(how, patch.added, total, '+', "\033[32m");
        put_bar(how, patch.removed, total, '-', "\033[31m");
        fputc('\n', how->out);
        files++;
        added += patch.added;
        removed += patch.removed;
    }
    if (files > 0)
        fprintf(how->out, " %zu file%s changed, %zu insertion%s(+), %zu deletion%s(-)\n", files,
                text_plural(files), added, text_plural(added), removed, text_plural(removed));
    return 0;
}

int report_select(const struct invocation *call, struct review *review, struct error *err)
{
    const char *workspace = review->sandbox->workspace;
    const char *here = path_below(call->project.cwd, workspace) ? call->project.cwd : workspace;
    AUTO_STRV paths = {0};

    STRV_EACH (typed, &call->rest) {
        AUTO_FREE char *absolute = path_absolute(here, typed);
        const char *path = path_below(absolute, workspace);

        if (!path || !*typed)
            return FAIL(err, "\"%s\" is not in the workspace %s", typed, workspace);
        strv_add(&paths, path);
        /* As in git, a wildcard without a slash reaches any depth. */
        if (!strchr(typed, '/') && strpbrk(typed, "*?[")) {
            AUTO_FREE char *dir = path_parent(path);

            free(paths.items[paths.count - 1]);
            paths.items[paths.count - 1] = text_format("%s%s**/%s", dir, *dir ? "/" : "", typed);
        }
    }
    return review_select(review, &paths, err);
}

int report_use_safe_path(const struct sandbox *sandbox, struct error *err)
{
    AUTO_FREE char *path = environment_safe_path(sandbox->state, sandbox->workspace);
    return setenv("PATH", path, 1) < 0 ? FAIL_ERRNO(err, "cannot set PATH") : 0;
}
