#include "review/undo.h"

#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/dir.h"
#include "base/doubt.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "review/merger.h"
#include "review/review.h"
#include "review/sqlite_files.h"
#include "sandbox/databases.h"

#define TURN_PATIENCE (120 * NS_PER_SECOND)

/* A git that outlives a killed berm keeps the turn, so that no rollback starts under it. */
static void share_turn_with_children(int turn)
{
    fcntl(turn, F_SETFD, 0);
}

int undo_mark_unfinished(const struct state *state, int turn, const struct journal *journal,
                         struct error *err)
{
    AUTO_FD applies = dir_open_beneath(state->dir, STATE_APPLIES);

    share_turn_with_children(turn);
    if (fsync(applies) < 0 ||
        file_replace(state->dir, STATE_UNFINISHED, journal->name, strlen(journal->name), true) < 0)
        return FAIL_ERRNO(err, "cannot write the journal");
    return 0;
}

int undo_mark_finished(const struct state *state, struct error *err)
{
    if (unlinkat(state->dir, STATE_UNFINISHED, 0) < 0 || fsync(state->dir) < 0)
        return FAIL_ERRNO(err, "cannot close the journal");
    return 0;
}

/* Returns what undo_reinstate does. */
static int go_back(const struct state *state, const struct journal *journal,
                   struct transition *back, int workspace, struct error *err)
{
    AUTO_FD applies = dir_open_beneath(state->dir, STATE_APPLIES);

    TRY(journal_revert(journal, back, workspace, err));
    int pending = undo_reinstate(state, journal, err);
    TRY(pending);
    TRY(doubt_check(err));
    /* In this order, a crash leaves either a journal to go through again, or none. */
    if ((unlinkat(journal->dir, JOURNAL_FILE, 0) < 0 && errno != ENOENT) || fsync(journal->dir) < 0)
        return FAIL_ERRNO(err, "cannot close the journal");
    TRY(undo_mark_finished(state, err));
    dir_remove(applies, journal->name);
    return pending;
}

int undo_roll_back(const struct state *state, const struct journal *journal, struct error *err)
{
    AUTO_TRANSITION back = {0};
    AUTO_FD backup = -1;
    AUTO_FD workspace = dir_open(journal->workspace);
    AUTO_MERGER merger = MERGER_INIT;

    if (workspace < 0 && errno != ENOENT)
        return FAIL_ERRNO(err, "cannot open %s", journal->workspace);
    doubt_forget();
    merger_open(&merger, state, journal);
    TRY(merger_prepare(&merger, true, err));
    TRY(merger_commit(&merger, err));
    if (workspace < 0)
        return undo_mark_finished(state, err);
    TRY(journal_plan_revert(journal, workspace, true, &back, &backup, err));
    STRV_EACH (conflict, &back.conflicts)
        say("left as it is: %s", conflict);
    return go_back(state, journal, &back, workspace, err) < 0 ? -1 : 0;
}

static int recover_in_turn(const struct state *state, int turn, struct error *err)
{
    AUTO_FD applies = dir_open_beneath(state->dir, STATE_APPLIES);
    AUTO_JOURNAL journal = JOURNAL_INIT;
    AUTO_MERGER merger = MERGER_INIT;
    AUTO_BUF name = {0};

    if (file_read_beneath(state->dir, STATE_UNFINISHED, 256, &name) < 0)
        return errno == ENOENT ? 0
                               : FAIL_ERRNO(err, "cannot read %s/" STATE_UNFINISHED, state->path);
    share_turn_with_children(turn);
    int loaded = journal_load(applies, buf_text(&name), &journal, err);
    if (loaded < 0 && err->code == ENOENT)
        return undo_mark_finished(state, err);
    /* Databases are the last to be applied and the first to be taken back. */
    if (loaded == 0)
        merger_open(&merger, state, &journal);
    int merged = loaded < 0 || doubt_check(err) < 0 ? -1 : merger_has_merged(&merger, err);
    if (merged > 0) {
        say("an apply or undo of %s was interrupted; all of that apply is in place",
            journal.sandbox);
        return undo_mark_finished(state, err);
    }
    if (merged < 0 || undo_roll_back(state, &journal, err) < 0) {
        error_wrap(err, "an interrupted apply cannot be rolled back");
        if (merger.jobs)
            error_hint(err, "if that source is gone for good, remove " DATABASE_JOBS
                            "/ from the backup");
        return HINT(err, "mend that and run berm again; the backup is in %s/" STATE_APPLIES "/%s",
                    state->path, buf_text(&name));
    }
    say("an apply or undo of %s was interrupted; %s is as it was before that apply",
        journal.sandbox, journal.workspace);
    return 0;
}

int undo_take_turn(const struct state *state, bool holding_a_sandbox, struct error *err)
{
    AUTO_FD lock = file_open_beneath(state->dir, "applies.lock", O_RDWR | O_CREAT, 0600);
    int64_t deadline = clock_steady() + TURN_PATIENCE;

    while (lock < 0 || flock(lock, holding_a_sandbox ? LOCK_EX | LOCK_NB : LOCK_EX) < 0) {
        if (errno != EWOULDBLOCK)
            return FAIL_ERRNO(err, "cannot lock %s", state->path);
        if (clock_steady() > deadline)
            return FAIL(err, "another apply or undo is taking long; try again when it is done");
        usleep(10000);
    }
    if (holding_a_sandbox && file_exists(state->dir, STATE_UNFINISHED))
        return FAIL(err, "another apply was interrupted just now; try again");
    TRY(recover_in_turn(state, lock, err));
    return fd_take(&lock);
}

int undo_recover(const struct state *state, struct error *err)
{
    if (!file_exists(state->dir, STATE_UNFINISHED))
        return doubt_check(err);
    AUTO_FD turn = undo_take_turn(state, false, err);
    return turn < 0 ? -1 : 0;
}

static int find_last(const struct state *state, const char *workspace, const char *name,
                     struct journal *journal, struct error *err)
{
    AUTO_FD applies = dir_open_beneath(state->dir, STATE_APPLIES);
    AUTO_STRV names = {0};

    /* The names are times of equal length. */
    dir_list(applies, SIZE_MAX, &names);
    strv_sort(&names);
    for (size_t i = names.count; i-- > 0;)
        if (journal_load(applies, names.items[i], journal, err) == 0 &&
            (name ? text_equal(journal->sandbox, name) : text_equal(journal->workspace, workspace)))
            return 0;
    TRY(doubt_check(err));
    return FAIL(err, "there is no apply %s %s to undo", name ? "of" : "in",
                name ? name : workspace);
}

int undo_last(const struct state *state, const char *workspace, const char *name,
              struct undoing *undoing, struct error *err)
{
    AUTO_FD turn = undo_take_turn(state, false, err);
    AUTO_JOURNAL journal = JOURNAL_INIT;
    AUTO_TRANSITION back = {0};
    AUTO_FD backup = -1;

    TRY(turn);
    TRY(find_last(state, workspace, name, &journal, err));
    AUTO_FD dir = dir_open(journal.workspace);
    if (dir < 0)
        return FAIL_ERRNO(err, "cannot open %s", journal.workspace);
    undoing->sandbox = text_copy(journal.sandbox);
    TRY(journal_plan_revert(&journal, dir, false, &back, &backup, err));
    sqlite_files_check_undo(dir, &back);
    strv_add_words(&undoing->conflicts, strv_words(&back.conflicts));
    if (back.conflicts.count > 0)
        return FAIL(err, "undoing %s would overwrite later work, so nothing was changed",
                    journal.sandbox);
    FOR_EACH (step, &back)
        undoing->files += entry_has_content(&step->from) || entry_has_content(&step->to);
    undoing->refs = journal.moves.count;
    AUTO_MERGER merger = MERGER_INIT;
    merger_open(&merger, state, &journal);
    undoing->databases = merger.jobs;
    if (merger_prepare(&merger, true, err) < 0)
        return WRAP(err, "%s cannot be undone, so nothing was changed", journal.sandbox);
    TRY(doubt_check(err));
    TRY(undo_mark_unfinished(state, turn, &journal, err));
    if (merger_commit(&merger, err) < 0)
        return HINT(err, "the next berm command will say whether it was undone");
    int pending = go_back(state, &journal, &back, dir, err);
    if (pending < 0)
        return HINT(err, "the next berm command will finish the undo");
    undoing->pending = pending;
    return 0;
}
