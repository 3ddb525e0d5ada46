#include "review/review.h"

#include <stdlib.h>

#include "base/dir.h"
#include "base/doubt.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "review/databases.h"
#include "review/sqlite_files.h"
#include "review/undo.h"
#include "sandbox/snapshots.h"
#include "sandbox/upkeep.h"
#include "tiers/tier.h"
#include "workspace/merge.h"

int review_prepare_process(const struct state *state, struct error *err)
{
    TRY(state_override_modes(state, err));
    return undo_recover(state, err);
}

int review_open_base(struct sandbox *sandbox, struct review *review, struct error *err)
{
    struct branch *branch = &review->branch;

    review->sandbox = sandbox;
    TRY(snapshots_lock(sandbox, err));
    review->running = sandbox_is_running(sandbox);
    review->base_path = path_join(sandbox->path, SANDBOX_BASE);
    branch->host = dir_open(sandbox->workspace);
    if (branch->host < 0) {
        error_set(err, errno, "cannot open the workspace %s", sandbox->workspace);
        return HINT(err, "the sandbox's own files are in %s/" SANDBOX_WORKSPACE_LAYER,
                    sandbox->path);
    }
    repo_open(sandbox->workspace, &branch->repo);
    branch->home = sandbox->state->home;
    branch->copy = sandbox->copy;
    branch->secrecy = &sandbox->secrecy;
    TRY(sandbox_open_stack(sandbox, LAYER_WORKSPACE, &branch->layers, err));
    branch->base.capture = (struct capture){
        &branch->repo,     branch->host,   dir_make(sandbox->dir, SANDBOX_BASE, 0700),
        review->base_path, sandbox->since, &sandbox->secrecy.hidden};
    if (branch->base.capture.dir < 0)
        return FAIL_ERRNO(err, "cannot open the base of %s", sandbox->name);
    return base_open(&branch->base, err);
}

int review_scan(struct review *review, struct error *err)
{
    review->scanned = clock_wall();
    arrivals_free(&review->arrivals);
    TRY(changes_scan(&review->branch, &review->changes, err));
    TRY(sqlite_files_examine(review, err));
    merge_advance_bases(&review->branch, &review->changes);
    arrivals_find(review->sandbox, &review->branch, &review->changes, &review->arrivals);
    changes_find_renames(&review->branch, &review->changes);
    difference_free(&review->home);
    TRY(homes_find_changes(review->sandbox, &review->home, err));
    return doubt_check(err);
}

int review_load_policy(const struct sandbox *sandbox, struct project *project, struct error *err)
{
    struct policy_places places = {sandbox->state->home, sandbox->workspace};
    AUTO_LAYER flags = {0};

    project->cwd = text_copy(sandbox->workspace);
    project->workspace = text_copy(sandbox->workspace);
    /* That it has run shows that the user accepted its tier and the host's way with limits. */
    if (sandbox->strict) {
        const char *tier = sandbox->tier ? sandbox->tier : "process";

        TRY(policy_layer_add(&flags, KEY_PROFILE, "strict", sandbox->name, &places, err));
        /* Accepting a language runtime says nothing about commands. */
        if (tier_names_guest(tier) || text_equal(tier, "process"))
            TRY(policy_layer_add(&flags, KEY_TIER, tier, sandbox->name, &places, err));
        TRY(policy_layer_add(&flags, KEY_ENFORCE, "best-effort", sandbox->name, &places, err));
    }
    return project_load_policy(project, sandbox->state, NULL, &flags, err);
}

/* The policy may protect more by now than it did when the sandbox ran. */
int review_gather_protection(struct review *review, struct error *err)
{
    const struct sandbox *sandbox = review->sandbox;
    struct branch *branch = &review->branch;
    AUTO_PROJECT project = {0};
    AUTO_STRV patterns = {0};

    TRY(review_load_policy(sandbox, &project, err));
    strv_merge(&patterns, &sandbox->protect);
    strv_merge(&patterns, policy_list(&project.policy, KEY_PROTECT));
    git_settings_read(&branch->repo, sandbox->state->home, &branch->git);
    protection_init(&branch->protection, sandbox->workspace, &patterns);
    protection_add_repo(&branch->protection, &branch->repo, &branch->git);
    return 0;
}

int review_settle(struct review *review, struct error *err)
{
    struct branch *branch = &review->branch;

    if (review->running)
        return 0;
    TRY(changes_pin(branch, &review->changes, true, err));
    TRY(review_store_standing(review, false, false, err));
    table_close(&branch->base.manifest);
    capture_forget(branch->base.capture.dir);
    /* Its commits and the bases of its snapshots build on the host's objects. */
    if ((review->sandbox->commits > 0 || sandbox_has_snapshots(review->sandbox)) &&
        branch->repo.git_dir)
        capture_hold_objects(&branch->base.capture);
    else
        dir_remove(branch->base.capture.dir, BASE_HELD);
    return 0;
}

int review_open(struct sandbox *sandbox, struct review *review, struct error *err)
{
    TRY(review_open_base(sandbox, review, err));
    TRY(review_gather_protection(review, err));
    TRY(review_scan(review, err));
    return sandbox->standing == STANDING_UNSETTLED ? review_settle(review, err) : 0;
}

struct tally review_tally(struct review *review)
{
    struct tally tally = {.commits = arrivals_count(&review->arrivals),
                          .databases = databases_count(review, false)};
    AUTO_FREE char *head = NULL;
    AUTO_FREE char *branch = NULL;

    FOR_EACH (change, &review->changes) {
        if (!change->ignored_len && !change->hidden && !change->in_git_dir && !change->database &&
            (entry_has_content(&change->host) || entry_has_content(&change->before.entry)))
            tally.host_changed +=
                change_same(&review->branch, change, SIDE_BEFORE, SIDE_HOST) == 0 &&
                change_same(&review->branch, change, SIDE_AFTER, SIDE_HOST) == 0;
        if (!change_is_listed(change))
            continue;
        if (change->ignored_len) {
            tally.ignored++;
            continue;
        }
        char kind = change_kind(change)[0];
        tally.files++;
        tally.added += kind == 'a';
        tally.modified += kind == 'm';
        tally.deleted += kind == 'd';
        tally.renamed += kind == 'r';
        tally.protected += change->protected;
        tally.install_scripts += change->install_script;
    }
    repo_head(&review->branch.repo, &head, &branch);
    tally.head_moved =
        !text_equal(head, review->sandbox->head) || heads_nested_moved(review->sandbox);
    return tally;
}

int review_store_standing(struct review *review, bool applied, bool durable, struct error *err)
{
    struct sandbox *sandbox = review->sandbox;
    struct tally tally = review_tally(review);

    sandbox->files = tally.files;
    sandbox->commits = tally.commits;
    if (review->running)
        sandbox->standing = STANDING_UNSETTLED;
    else if (tally.files || tally.commits || review->arrivals.stranded.count ||
             review->changes.unreachable || !offshoots_are_unchanged(sandbox))
        sandbox->standing = STANDING_PENDING;
    else
        sandbox->standing = !applied && (tally.ignored || review->home.changes.count > 0 ||
                                         sandbox_keeps_more(sandbox))
                                ? STANDING_IGNORED
                                : STANDING_APPLIED;
    TRY(doubt_check(err));
    return sandbox_save(sandbox, durable, err);
}

int review_select(struct review *review, const struct strv *paths, struct error *err)
{
    int result = 0;

    FOR_EACH (change, &review->changes)
        change->selected = change->changed && paths->count == 0;
    FOR_EACH (database, &review->databases)
        database->selected = database->changed && paths->count == 0;
    STRV_EACH (path, paths) {
        bool matched = false;

        FOR_EACH (change, &review->changes) {
            if (!change->changed || (!path_below(change->path, path) &&
                                     !glob_match(path, change->path, GLOB_AND_BELOW)))
                continue;
            matched = change->selected = true;
            if (change->partner)
                change->partner->selected = true;
        }
        if (!matched) {
            result = FAIL(err, "%s has no change at %s", review->sandbox->name, *path ? path : ".");
            err->code = ENOENT;
        }
    }
    FOR_EACH (database, &review->databases)
        if (database->file)
            database->selected = database->changed && database->file->selected;
    return result;
}

void review_warn(struct review *review, const struct tally *tally)
{
    const struct sandbox *sandbox = review->sandbox;

    upkeep_warn_of_loss(sandbox);
    if (tally->host_changed > 0)
        say("meanwhile the host changed %zu of the files that %s touched", tally->host_changed,
            sandbox->name);
    if (tally->head_moved)
        say("meanwhile the host's HEAD moved to another commit");
    if (tally->host_changed > 0 || tally->head_moved)
        say_more("to bring that into the sandbox: berm sync %s", sandbox->name);
}

void review_close(struct review *review)
{
    struct branch *branch = &review->branch;

    sqlite_files_close(review);
    arrivals_free(&review->arrivals);
    changes_free(&review->changes);
    findings_free(&review->marks);
    difference_free(&review->home);
    difference_free(&review->between);
    databases_close(review);
    layers_close(&review->layers);
    protection_free(&branch->protection);
    git_settings_free(&branch->git);
    base_close(&branch->base);
    repo_free(&branch->repo);
    fd_close(&branch->base.capture.dir);
    fd_close(&branch->host);
    stack_close(&branch->layers);
    free(review->base_path);
    if (review->sandbox && review->sandbox->lock >= 0)
        sandbox_unlock(review->sandbox, LOCK_REVIEW);
    *review = (struct review)REVIEW_INIT;
}
