/* When the supervisor searches for changed files (touched.h), and what it makes of the news. */
#include <sys/mman.h>

#include "audit/event.h"
#include "base/dir.h"
#include "base/text.h"
#include "sandbox/supervisor.h"
#include "sandbox/touched.h"

/* Searching for changed files takes at most a twentieth of a CPU, and less while nothing changes.
 */
#define SEARCH_PAUSE_MIN (500 * NS_PER_MS)
#define SEARCH_PAUSE_MAX (4 * NS_PER_SECOND)
#define SEARCH_SHARE 20

static int64_t file_clock(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return clock_from_timespec(now);
}

static int read_from(int file, uint64_t offset, struct buf *out)
{
    return lseek(file, (off_t)offset, SEEK_SET) < 0 ? -1 : fd_read_all(file, GIB, out);
}

/* Answers where in the listing the news start. */
static uint64_t search_files(void *context)
{
    const struct supervisor *supervisor = context;
    const struct oversight *oversight = &supervisor->oversight;
    AUTO_BUF known = {0};
    AUTO_BUF found = {0};
    AUTO_BUF news = {0};
    struct error ignored;

    /* A directory with mode 0 must not hide what is in it. */
    state_override_modes(supervisor->sandbox->state, &ignored);
    read_from(oversight->known, 0, &known);
    if (touched_find(supervisor->task->layout, oversight->since ? oversight->since : INT64_MAX,
                     oversight->since ? &known : NULL, &found, &news) < 0 ||
        fd_write_all(oversight->listing, found.data, found.len) < 0 ||
        fd_write_all(oversight->listing, news.data, news.len) < 0)
        return UINT64_MAX;
    return found.len;
}

bool oversight_start_search(struct supervisor *supervisor)
{
    struct oversight *oversight = &supervisor->oversight;
    const struct layout *layout = supervisor->task->layout;
    const struct sandbox *sandbox = supervisor->sandbox;
    bool has_grants = oversight->since && layout->direct.count > 0;

    oversight->search_due = clock_steady() + oversight->search_pause;
    if (oversight->known < 0 && !has_grants && dir_is_empty(sandbox->dir, SANDBOX_WORKSPACE_LAYER))
        return false;
    fd_close(&oversight->listing);
    oversight->listing = memfd_create("files", MFD_CLOEXEC);
    oversight->search_began = clock_steady();
    oversight->search_due = INT64_MAX;
    const int keep[] = {sandbox->dir, sandbox->state->dir, layout->workspace, oversight->listing,
                        oversight->known};
    chore_start(&supervisor->chores[CHORE_SEARCH], search_files, supervisor, keep,
                COUNT(keep) - (oversight->known < 0));
    if (supervisor->chores[CHORE_SEARCH].pid == 0)
        oversight_finish_search(supervisor);
    return supervisor->chores[CHORE_SEARCH].pid > 0;
}

static void note_files(struct supervisor *supervisor, const struct buf *news)
{
    struct oversight *oversight = &supervisor->oversight;
    AUTO_FREE char *last_deleted = NULL;
    size_t offset = 0;

    for (json_t *event; (event = touched_next(news, &offset)); oversight_note(supervisor, event)) {
        bool is_deleted = text_equal(event_text(event, "change"), "deleted");

        if (json_object_get(event, "ignored") || json_object_get(event, "direct"))
            continue;
        oversight->deleted += is_deleted - text_equal(event_text(event, "change"), "added");
        if (is_deleted)
            text_replace(&last_deleted, event_text(event, "path"));
    }
    if (oversight->deleted <= oversight->most_deleted)
        return;
    detectors_count(&oversight->detectors, DETECTOR_DELETION,
                    (uint64_t)(oversight->deleted - oversight->most_deleted), last_deleted);
    oversight->most_deleted = oversight->deleted;
}

void oversight_finish_search(struct supervisor *supervisor)
{
    struct oversight *oversight = &supervisor->oversight;
    uint64_t news_start = chore_finish(&supervisor->chores[CHORE_SEARCH]);
    AUTO_FD file = fd_take(&oversight->listing);
    AUTO_BUF news = {0};

    if (news_start != UINT64_MAX && read_from(file, news_start, &news) == 0 &&
        ftruncate(file, (off_t)news_start) == 0) {
        fd_close(&oversight->known);
        oversight->known = fd_take(&file);
        note_files(supervisor, &news);
    }
    oversight->search_pause =
        news.len ? SEARCH_PAUSE_MIN : LESSER(oversight->search_pause * 2, SEARCH_PAUSE_MAX);
    int64_t took = LESSER(clock_steady() - oversight->search_began, 10 * NS_PER_SECOND);
    oversight->search_due = clock_steady() + GREATER(oversight->search_pause, SEARCH_SHARE * took);
}

void oversight_begin_searching(struct supervisor *supervisor)
{
    struct oversight *oversight = &supervisor->oversight;
    int64_t now = clock_steady();

    /* What earlier runs left must be known before this one can delete it. */
    if (oversight_start_search(supervisor))
        oversight_finish_search(supervisor);
    oversight->since = file_clock();
    oversight->search_pause = SEARCH_PAUSE_MIN;
    oversight->search_due = now + SEARCH_PAUSE_MIN;
}

void oversight_expect_changes(struct oversight *oversight)
{
    oversight->search_pause = LESSER(oversight->search_pause, SEARCH_PAUSE_MIN);
}
