#include "review/marks.h"

#include <stdlib.h>
#include <string.h>

#include "sandbox/screening.h"
#include "workspace/patch.h"

/* Of all files together. It keeps the scan of any diff to some seconds. */
#define BYTES_MAX (128 * MIB)

struct numbers {
    size_t *items;
    size_t count;
};

/* A rename adds no line, but it can make a file an agent's. */
static bool is_wanted(const struct change *change, bool ignored)
{
    return change->selected && change_is_listed(change) && change->after.type == ENTRY_FILE &&
           (ignored || !change->ignored_len) && !change->by_row && change->after.size > 0 &&
           (change->similarity != 100 || change->protected);
}

/* Protected files go first, so that no bulk of others can use up their room. */
static void gather(struct review *review, bool ignored, struct buf *batch, struct numbers *places)
{
    size_t left_out = 0;

    for (int protected = 1; protected >= 0; protected --)
        FOR_EACH (change, &review->changes) {
            AUTO_CONTENT content = CONTENT_INIT;

            if (change->protected != protected || !is_wanted(change, ignored))
                continue;
            if (batch->len > BYTES_MAX ||
                change_open(&review->branch, change, SIDE_AFTER, &content) < 0 ||
                content_load(&content, SCAN_FILE_MAX) < 0) {
                left_out++;
                continue;
            }
            batch_add(batch, &(struct piece){PIECE_FILE, change->path, content.bytes.data,
                                             content.bytes.len});
            *APPEND(places) = (size_t)(change - review->changes.items);
        }
    if (left_out > 0)
        strv_printf(&review->changes.skipped,
                    "NOT SCANNED: %zu of the files, which are too large or cannot be read",
                    left_out);
}

/* Returns false if there is no telling, and then every line counts. */
static bool list_added_lines(const struct review *review, struct change *change,
                             struct numbers *lines)
{
    AUTO(patch_free) struct patch patch = {0};
    struct error err;
    size_t number = 0;

    /* The patch of the first two is a comment. */
    if (change->in_git_dir || change->scrubbed || (change->partner && change->protected) ||
        patch_make(&review->branch, change, true, &patch, &err) < 0 || patch.binary)
        return false;
    const char *end = buf_text(&patch.text) + patch.text.len;
    for (const char *line = buf_text(&patch.text); line < end; line++) {
        if (*line == '@')
            number = strtoul(strchrnul(line, '+'), NULL, 10);
        else if (number > 0 && *line == '+')
            *APPEND(lines) = number++;
        else if (number > 0 && *line == ' ')
            number++;
        line = memchr(line, '\n', (size_t)(end - line)) ?: end;
    }
    return true;
}

/* `found` are of one change, in the order of their lines. */
static void keep_added(struct review *review, size_t place, const struct findings *found)
{
    struct numbers lines = {0};
    bool can_tell = list_added_lines(review, &review->changes.items[place], &lines);
    size_t next = 0;

    FOR_EACH (finding, found) {
        while (next < lines.count && lines.items[next] < finding->line)
            next++;
        finding->piece = place;
        if (!can_tell || (next < lines.count && lines.items[next] <= finding->end_line))
            findings_add(&review->marks, finding);
    }
    free(lines.items);
}

static int scan(struct review *review, const struct buf *batch, const struct numbers *places,
                struct error *err)
{
    AUTO_PROJECT project = {0};
    AUTO_FINDINGS found = {0};

    TRY(review_load_policy(review->sandbox, &project, err));
    TRY(screening_run(review->sandbox->state, &project.policy, batch, &found, err));
    for (size_t first = 0, end = 0; first < found.count; first = end) {
        size_t piece = found.items[first].piece;

        while (end < found.count && found.items[end].piece == piece)
            end++;
        if (piece < places->count)
            keep_added(review, places->items[piece],
                       &(struct findings){found.items + first, end - first});
    }
    findings_sort(&review->marks);
    return 0;
}

void marks_find(struct review *review, bool ignored)
{
    struct numbers places = {0};
    AUTO_BUF batch = {0};
    struct error err;

    gather(review, ignored, &batch, &places);
    if (places.count > 0 && scan(review, &batch, &places, &err) < 0)
        strv_printf(&review->changes.skipped, "NOT SCANNED: %s", err.text);
    free(places.items);
}

struct findings marks_of(const struct review *review, const struct change *change)
{
    const struct findings *marks = &review->marks;
    size_t place = (size_t)(change - review->changes.items);
    size_t first = 0;
    size_t count = 0;

    for (size_t end = marks->count; first < end;) {
        size_t middle = (first + end) / 2;

        if (marks->items[middle].piece < place)
            first = middle + 1;
        else
            end = middle;
    }
    while (first + count < marks->count && marks->items[first + count].piece == place)
        count++;
    return (struct findings){count ? marks->items + first : NULL, count};
}
