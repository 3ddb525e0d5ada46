#include "review/apply.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/doubt.h"
#include "base/path.h"
#include "base/text.h"
#include "review/databases.h"
#include "review/merger.h"
#include "review/seen.h"
#include "review/sqlite_files.h"
#include "review/undo.h"
#include "sandbox/control.h"
#include "sandbox/upkeep.h"
#include "workspace/merge.h"

void apply_hold_back(struct review *review, const struct apply_options *options,
                     struct application *plan)
{
    FOR_EACH (change, &review->changes) {
        bool listed = change_is_listed(change);

        if (!change->selected)
            continue;
        change->selected = false;
        if (change->ignored_len && !options->ignored)
            plan->ignored_left += listed;
        else if (change->hidden && change->host.type != ENTRY_ABSENT && !change->implied)
            strv_add(&plan->kept_hidden, change->path);
        else if (change->protected && !options->protected && listed)
            strv_add(&plan->held, change->path);
        else
            change->selected = !change->protected || options->protected;
    }
    /* Half a rename would lose the file. */
    FOR_EACH (change, &review->changes)
        if (change->partner && !change->partner->selected)
            change->selected = false;
    sqlite_files_agree(review, options->branch);
}

/* A new directory comes with the files in it, and must not come without them. */
static void select_needed_dirs(const struct changes *changes)
{
    FOR_EACH (change, changes)
        if (change->implied && change->after.type == ENTRY_DIR)
            change->selected = false;
    for (size_t i = changes->count; i-- > 0;) {
        const struct change *change = &changes->items[i];
        AUTO_FREE char *path = change->selected && change->after.type != ENTRY_ABSENT
                                   ? path_parent(change->path)
                                   : NULL;
        struct change *parent = path ? changes_find(changes, path) : NULL;

        if (parent && parent->changed && parent->implied)
            parent->selected = true;
    }
}

static int check_reviewed(struct review *review, const struct apply_options *options,
                          struct application *plan, struct error *err)
{
    const char *name = review->sandbox->name;
    AUTO_STRV differences = {0};

    AUTO_FREE char *digest = options->review ? seen_digest(review) : NULL;
    if (!text_equal(digest, options->review)) {
        error_set(err, 0, "%s has changed since that review, so nothing was applied", name);
        return HINT(err, "review it again with `berm diff %s`", name);
    }
    if (options->unreviewed)
        return 0;
    int shown = seen_compare(review, options->whole, options->commits, &differences, err);
    TRY(shown);
    if (!shown && upkeep_may_have_lost_data(review->sandbox))
        error_set(err, 0, "the machine went down before %s was synced to disk, so look at it first",
                  name);
    else if (differences.count > 0)
        error_set(err, 0, "%s has changed since the last diff, so nothing was applied", name);
    else
        return 0;
    STRV_EACH (path, &differences)
        transition_conflict(&plan->files, path, "not as it was reviewed");
    return HINT(err, "review it again with `berm diff %s`, or pass --unreviewed", name);
}

static bool has_markers(const struct review *review, struct change *change)
{
    static const char marker[] = "<<<<<<< sandbox";
    AUTO_CONTENT content = CONTENT_INIT;

    return strv_has(&review->sandbox->marked, change->path) &&
           change_open(&review->branch, change, SIDE_AFTER, &content) == 0 &&
           content_load(&content, GIB) == 0 &&
           memmem(buf_text(&content.bytes), content.bytes.len, marker, strlen(marker));
}

static int plan_files(struct review *review, struct application *plan, struct error *err)
{
    FOR_EACH (change, &review->changes) {
        size_t before = plan->files.count;

        if (!change->selected || change->by_row)
            continue;
        if (has_markers(review, change))
            transition_conflict(&plan->files, change->path, "it still has conflict markers");
        TRY(merge_change(&review->branch, change, INTO_HOST, NULL, &plan->files, err));
        if (plan->files.count > before)
            sqlite_files_check_step(review, change, &plan->files);
        plan->merged += plan->files.count > before && plan->files.items[before].in_memory;
    }
    return transition_complete(&plan->files, review->branch.host, err);
}

/* A merge is one transaction, so no part of it can be held back. Returns whether any has `key`. */
static bool list_obstacles(const struct review *review, const char *key, struct application *plan)
{
    FOR_EACH (database, &review->databases) {
        const json_t *line;
        size_t i;

        json_array_foreach (database->selected ? proposal_list(&database->proposal, key) : NULL, i,
                            line)
            strv_printf(&plan->files.conflicts, "%s: %s",
                        json_string_value(json_object_get(database->proposal.report, "name")),
                        json_string_value(line));
    }
    return plan->files.conflicts.count > 0;
}

static int plan_databases(const struct review *review, const struct apply_options *options,
                          struct application *plan, struct error *err)
{
    const char *name = review->sandbox->name;

    if (!options->destructive && !options->branch)
        sqlite_files_list_losses(review, &plan->files.conflicts);
    if (plan->files.conflicts.count > 0) {
        error_set(err, 0, "these changes are destructive, so nothing was applied");
        return HINT(err, "if you mean them: berm apply %s --destructive", name);
    }
    if (list_obstacles(review, "refused", plan)) {
        error_set(err, 0, "these changes cannot be merged, so nothing was applied");
    } else if (!options->destructive && list_obstacles(review, "destructive", plan)) {
        error_set(err, 0, "these changes are destructive, so nothing was applied");
        error_hint(err, "if you mean them: berm apply %s --destructive", name);
    } else if (!options->protected && list_obstacles(review, "protected", plan)) {
        error_set(
            err, 0,
            "these changes are protected: they would run in the source, or change who may do what. Nothing was applied");
        error_hint(err, "read them with `berm diff %1$s`, then: berm apply %1$s --protected", name);
    } else {
        return 0;
    }
    return HINT(err, "to apply the files alone: berm apply %s --no-databases", name);
}

int apply_plan(struct review *review, const struct apply_options *options, struct application *plan,
               struct error *err)
{
    const char *name = review->sandbox->name;

    sqlite_files_agree(review, options->branch);
    select_needed_dirs(&review->changes);
    FOR_EACH (change, &review->changes)
        plan->applied +=
            change->selected && change_is_listed(change) && (options->branch || !change->by_row);
    TRY(check_reviewed(review, options, plan, err));
    TRY(plan_databases(review, options, plan, err));
    FOR_EACH (database, &review->databases)
        database->selected &= !database->file || database->file->by_row;
    plan->databases = databases_count(review, true);
    if (options->commits && review->arrivals.unreadable) {
        strv_merge(&plan->files.conflicts, &review->arrivals.stranded);
        error_set(err, 0, "the git data of %s is damaged, so nothing was applied", name);
        return HINT(err, "to take its files alone: berm apply %s --no-commits", name);
    }
    plan->commits = options->commits ? arrivals_count(&review->arrivals) : 0;
    if (options->branch)
        return apply_plan_branch(review, options, plan, err);
    if (options->commits)
        TRY(apply_plan_fast_forward(review, options, plan, err));
    TRY(plan_files(review, plan, err));
    TRY(doubt_check(err));
    if (plan->files.conflicts.count == 0)
        return 0;
    error_set(err, 0, "%zu conflict%s with the host, so nothing was applied",
              plan->files.conflicts.count, text_plural(plan->files.conflicts.count));
    error_hint(err, "to settle them in the sandbox: berm sync %s --markers", name);
    return HINT(err, "to apply other files only:     berm apply %s -- PATH...", name);
}

static int save_old_base(struct review *review, const struct journal *journal, struct error *err)
{
    AUTO_DRAFT old = {0};

    TRY(changes_pin(&review->branch, &review->changes, false, err));
    FOR_EACH (change, &review->changes)
        if (change->selected && !change->hidden)
            table_draft_add(&old, change->path, &change->before.entry);
    TRY(sqlite_files_hold_bases(review, journal->dir, err));
    return table_draft_write(&old, journal->dir, UNDO_BASE, true, err);
}

/* The sandbox's version becomes the base. Where the host has just that, its own file is the copy.
 */
static int advance_pin(const struct review *review, struct change *change, const struct step *step,
                       int data, uint64_t *budget, struct entry *pin)
{
    AUTO_CONTENT content = CONTENT_INIT;

    *pin = step && !step->in_memory && entry_has_content(&step->to) && step->source == change->layer
               ? step->to
               : change->after;
    pin->inode = 0;
    if (!entry_has_content(pin))
        return 0;
    struct entry kept = *pin;
    bool wanted = !change->ignored_len && pin->size <= LESSER(BASE_FILE_MAX, *budget);
    if ((wanted || change->database) &&
        change_open(&review->branch, change, SIDE_AFTER, &content) == 0) {
        TRY(content_store(&content, data, &kept));
        *budget -= wanted ? pin->size : 0;
        /* A running sandbox may have gone on with it, and that part is still pending. */
        if (!(pin->flags & ENTRY_HASHED) || content_same_hash(pin, &kept))
            *pin = kept;
    }
    return content_hash_at(change->layer, change->path, pin) < 0 && errno != ENOENT ? -1 : 0;
}

static int advance_base(struct review *review, const struct application *plan, struct error *err)
{
    AUTO_FD data = table_open_data(review->branch.base.capture.dir, BASE_PINS);
    AUTO_DRAFT pins = {0};
    uint64_t budget = BASE_TOTAL_MAX;

    FOR_EACH (change, &review->changes) {
        const struct step *step = transition_find(&plan->files, change->path);
        struct entry pin;

        if (!change->selected || change->hidden)
            continue;
        if (advance_pin(review, change, step, data, &budget, &pin) < 0)
            return FAIL_ERRNO(err, "cannot keep the base of %s", change->path);
        table_draft_add(&pins, change->path, &pin);
        change->before = (struct base_entry){pin, FROM_PINS};
    }
    return base_pin(&review->branch.base, &pins, true, err);
}

/* Changes on a branch stay in the sandbox as they are, since the checkout does not have them. */
static int note_applied(struct review *review, const struct apply_options *options,
                        const struct application *plan, struct error *err)
{
    if (!options->branch)
        TRY(advance_base(review, plan, err));
    TRY(databases_note_merged(review, err));
    FOR_EACH (change, &review->changes)
        change->changed &= !change->selected;
    FOR_EACH (incoming, &review->arrivals) {
        if (options->commits && incoming->commits.count > 0 && !options->branch)
            incoming_advance_base(review->sandbox, incoming, incoming->tip);
        incoming->delivered = options->commits;
    }
    return review_store_standing(review, true, true, err);
}

static int open_journal(struct review *review, const struct apply_options *options,
                        struct application *plan, struct journal *journal, struct merger *merger,
                        struct error *err)
{
    const struct sandbox *sandbox = review->sandbox;
    AUTO_FD applies = state_subdir(sandbox->state, STATE_APPLIES, err);

    TRY(applies);
    journal->name = text_format("%016llx", (unsigned long long)clock_wall());
    journal->workspace = text_copy(sandbox->workspace);
    journal->sandbox = text_copy(sandbox->name);
    journal->sandbox_created = sandbox->created;
    journal->sandbox_epoch = sandbox->epoch;
    text_replace(&journal->base_head, sandbox->head);
    journal->moves = plan->moves;
    plan->moves = (struct refmoves){0};
    journal->dir = dir_make(applies, journal->name, 0700);
    if (journal->dir < 0)
        return FAIL_ERRNO(err, "cannot start the journal");
    int result = options->branch ? 0 : save_old_base(review, journal, err);
    FOR_EACH (incoming, &review->arrivals)
        if (result == 0 && (options->commits || options->branch))
            result = incoming_deliver(incoming, err);
    if (result == 0 && journal_prepare(journal, &plan->files, review->branch.host, err) == 0 &&
        databases_hand_over(review, journal, err) == 0 && doubt_check(err) == 0) {
        merger_open(merger, sandbox->state, journal);
        if (merger_prepare(merger, false, err) == 0)
            return 0;
        error_hint(err, "the source and the files are as they were");
    }
    review->databases.kept = false;
    dir_remove(applies, journal->name);
    return WRAP(err, "nothing was applied");
}

/* The databases commit last, since only files can be rolled back whatever else has happened. */
static int perform(struct review *review, const struct apply_options *options,
                   struct application *plan, const struct journal *journal, struct merger *merger,
                   int turn, struct error *err)
{
    const struct state *state = review->sandbox->state;
    struct error second;

    TRY(undo_mark_unfinished(state, turn, journal, err));
    if (journal_seal(journal, err) == 0 &&
        journal_perform(journal, &plan->files, review->branch.host, err) == 0 &&
        note_applied(review, options, plan, err) == 0 && merger_commit(merger, err) == 0 &&
        undo_mark_finished(state, err) == 0)
        return 0;
    merger_close(merger);
    review_close(review);
    if (undo_roll_back(state, journal, &second) < 0)
        return HINT(err,
                    "rolling back failed too, and the next berm command will try again: %.150s",
                    second.text);
    return HINT(err, "the workspace is as it was");
}

int apply_perform(struct review *review, const struct apply_options *options,
                  struct application *plan, int turn, struct error *err)
{
    AUTO_JOURNAL journal = JOURNAL_INIT;
    AUTO_MERGER merger = MERGER_INIT;
    sigset_t interruptions;
    sigset_t before;

    TRY(open_journal(review, options, plan, &journal, &merger, err));
    /* The journal would cope with an interruption, but only when berm runs next. */
    sigemptyset(&interruptions);
    sigaddset(&interruptions, SIGINT);
    sigaddset(&interruptions, SIGTERM);
    sigaddset(&interruptions, SIGHUP);
    sigaddset(&interruptions, SIGQUIT);
    sigprocmask(SIG_BLOCK, &interruptions, &before);
    int result = perform(review, options, plan, &journal, &merger, turn, err);
    sigprocmask(SIG_SETMASK, &before, NULL);
    TRY(result);
    if (review->sandbox->files + review->sandbox->commits + databases_count(review, false) == 0 &&
        !options->branch)
        seen_forget(review);
    /* What it has cached of the host's directories is out of date now. */
    AUTO_FD control = review->running ? control_connect(review->sandbox, err) : -1;
    if (control >= 0)
        control_ask(control, MSG_REFRESH, MSG_DONE, NULL, err);
    return 0;
}

void application_free(struct application *plan)
{
    transition_free(&plan->files);
    refmoves_free(&plan->moves);
    strv_free(&plan->held);
    strv_free(&plan->kept_hidden);
}
