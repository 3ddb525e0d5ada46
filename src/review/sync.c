#include "review/sync.h"

#include <stdlib.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "review/seen.h"
#include "review/sqlite_files.h"
#include "sandbox/control.h"
#include "sandbox/launch.h"
#include "workspace/merge.h"
#include "workspace/survey.h"

struct syncer {
    struct review *review;
    struct syncing *result;
    struct project project;
    struct session session; /* of a sandbox that was started for this */
    struct transition files;
    struct table_draft unsettled;  /* paths that stay in conflict, and so get no base */
    char *head, *branch;           /* the host's */
    const char *own_tip;           /* the sandbox's, if it has commits */
    bool switched;                 /* the host is on another branch now */
    bool head_moved, nested_moved; /* on the host */
    char *scratch;                 /* inside */
};

static void syncer_free(struct syncer *syncer)
{
    struct error ignored;

    /* Going away thaws a running sandbox. */
    if (syncer->session.supervisor > 0 && syncer->session.control >= 0)
        session_end(&syncer->session, &ignored);
    session_close(&syncer->session);
    project_free(&syncer->project);
    transition_free(&syncer->files);
    table_draft_free(&syncer->unsettled);
    free(syncer->head);
    free(syncer->branch);
    free(syncer->scratch);
}

/* git runs in the sandbox itself, since it is the sandbox's data that it works on. */
static int git_inside(const struct syncer *syncer, const char *const *args, struct buf *output,
                      struct error *err)
{
    const struct review *review = syncer->review;
    AUTO_STRV argv = {0};
    AUTO_STRV env = {0};

    strv_add_words(&argv, WORDS("git", "-c", "core.hooksPath=/dev/null", "-c",
                                "core.fsmonitor=false", "-c", "protocol.file.allow=always", "-c",
                                "gc.auto=0", "-c", "maintenance.auto=false"));
    strv_add_words(&argv, args);
    strv_add_words(&env, WORDS(SYSTEM_PATH_VARIABLE, "LC_ALL=C"));
    strv_printf(&env, "HOME=%s", review->sandbox->state->home);
    if (output)
        buf_reserve(output, 0);
    return control_run(syncer->session.control,
                       &(struct errand){strv_words(&argv), strv_words(&env),
                                        review->sandbox->workspace, .output = output,
                                        .seconds = 300},
                       err) == 0
               ? 0
               : -1;
}

/* A sparse clone rebases in memory, whatever the size of the project and the state of its files. */
static int rebase_aside(struct syncer *syncer, const struct incoming *incoming, char **tip,
                        struct error *err)
{
    const char *old_head = syncer->review->sandbox->head;
    const char *dir = syncer->scratch;
    AUTO_BUF person = {0};
    AUTO_BUF output = {0};
    AUTO_STRV names = {0};
    struct error ignored;

    TRY(git_inside(syncer, WORDS("clone", "--quiet", "--shared", "--no-checkout", ".", dir), NULL,
                   err));
    TRY(git_inside(syncer,
                   WORDS("-C", dir, "sparse-checkout", "set", "--no-cone", "/.gitattributes"), NULL,
                   err));
    TRY(git_inside(syncer, WORDS("-C", dir, "checkout", "--quiet", "--detach", incoming->tip), NULL,
                   err));
    /* The commits keep their committer, who may be known only to the sandbox's configuration. */
    TRY(git_inside(syncer,
                   WORDS("log", "-1", "--format=user.name=%cn%nuser.email=%ce", incoming->tip),
                   &person, err));
    strv_split(&names, person.data, "\n");
    if (names.count != 2)
        return FAIL(err, "the last commit has no committer");
    if (git_inside(syncer,
                   WORDS("-C", dir, "-c", names.items[0], "-c", names.items[1], "rebase", "--quiet",
                         "--rebase-merges", "--onto", syncer->head, old_head ? old_head : "--root"),
                   NULL, err) < 0) {
        git_inside(syncer, WORDS("-C", dir, "diff", "-z", "--name-only", "--diff-filter=U"),
                   &output, &ignored);
        size_t at = 0;
        for (const char *path; (path = buf_next_field(&output, &at));)
            transition_conflict(&syncer->files, path, "a commit conflicts with the host's commits");
        return output.len > 0 ? 0 : -1;
    }
    TRY(git_inside(syncer, WORDS("-C", dir, "rev-parse", "HEAD"), &output, err));
    if (!repo_is_object_id(text_trim(output.data)))
        return FAIL(err, "git gave something other than an object id");
    text_replace(tip, text_trim(output.data));
    return git_inside(
        syncer, WORDS("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", dir, "HEAD"),
        NULL, err);
}

/* Finds the commit that the sandbox's HEAD is to be at. */
static int plan_head(struct syncer *syncer, char **tip, struct error *err)
{
    const struct arrivals *arrivals = &syncer->review->arrivals;
    const struct incoming *own =
        arrivals->count > 0 && !*arrivals->items[0].prefix ? arrivals->items : NULL;
    struct error ignored;

    if (arrivals->unreadable)
        return FAIL(err, "%s", arrivals->stranded.items[arrivals->stranded.count - 1]);
    text_replace(tip, own && own->fast_forward && own->commits.count > 0 ? own->tip : syncer->head);
    syncer->own_tip = own && own->commits.count > 0 ? own->tip : NULL;
    if (!syncer->own_tip || own->fast_forward)
        return 0;
    syncer->scratch = text_format("/tmp/.berm-sync-%llx", (unsigned long long)clock_wall());
    int result = rebase_aside(syncer, own, tip, err);
    control_run(syncer->session.control,
                &(struct errand){WORDS("rm", "-rf", syncer->scratch), WORDS(SYSTEM_PATH_VARIABLE),
                                 "/", .seconds = 60},
                &ignored);
    syncer->result->commits = own->commits.count;
    return result < 0 ? WRAP(err, "cannot rebase the commits") : 0;
}

/* The configuration files that a launch would start from, as absolute paths. */
static int list_configs(const struct review *review, struct strv *paths, struct error *err)
{
    const struct sandbox *sandbox = review->sandbox;
    AUTO_FREE char *key = state_key(sandbox->workspace);
    AUTO_FD cache = state_subdir(sandbox->state, STATE_SURVEYS, err);
    AUTO_SURVEY survey = {0};

    TRY(cache);
    AUTO_FD top = dir_open_beneath(review->branch.host, "");
    TRY(survey_get(top, cache, key, &survey, err));
    secrets_find_configs(&review->branch.repo, paths);
    STRV_EACH (nested, &survey.configs)
        strv_add_owned(paths, path_join(sandbox->workspace, nested));
    /* A large workspace's survey can be older than a repository that the sandbox has worked in. */
    FOR_EACH (change, &review->changes) {
        AUTO_FREE char *config = text_format("%s/%s/.git/config", sandbox->workspace, change->path);

        if (change->host.type == ENTRY_DIR && file_exists(AT_FDCWD, config))
            strv_add_once(paths, config);
    }
    return 0;
}

static void note_credentials(const struct config_file *file, void *found)
{
    if (file->has_credentials && file->inside)
        strv_add(found, file->inside);
}

/* Adds those of them, and of what they include or link to, that have credentials on the host. */
static int find_credentials(const struct review *review, struct strv *found, struct error *err)
{
    const struct sandbox *sandbox = review->sandbox;
    AUTO_STRV paths = {0};

    TRY(list_configs(review, &paths, err));
    return secrets_read_configs(&paths,
                                &(struct config_reading){sandbox->workspace, sandbox->git_dir, NULL,
                                                         note_credentials, found},
                                err);
}

static bool is_config_with_credentials(const struct review *review, const struct change *change)
{
    const char *name = path_name(change->path);
    AUTO_BUF text = {0};
    AUTO_BUF clean = {0};

    return (text_equal(name, ".npmrc") || (change->in_git_dir && text_starts(name, "config"))) &&
           file_read_beneath(review->branch.host, change->path, SECRETS_FILE_MAX, &text) == 0 &&
           secrets_scrub(change->path, &text, &clean);
}

static int plan_files(struct syncer *syncer, bool *host_changed, struct error *err)
{
    struct review *review = syncer->review;
    struct strv *marked = syncer->result->markers ? &syncer->result->marked : NULL;
    AUTO_STRV with_credentials = {0};

    FOR_EACH (change, &review->changes) {
        size_t conflicts = syncer->files.conflicts.count;

        if (change->hidden || change->database)
            continue;
        /* Every continued run comes here, so the search waits for something to be merged. */
        if (!*host_changed && change_same(&review->branch, change, SIDE_BEFORE, SIDE_HOST) == 0) {
            *host_changed = true;
            TRY(find_credentials(review, &with_credentials, err));
        }
        /* From then on it is like a file that had them from the start: never merged, either way. */
        if (strv_has(&with_credentials, change->path) ||
            is_config_with_credentials(review, change)) {
            strv_add_once(&review->sandbox->secrecy.scrubbed, change->path);
            continue;
        }
        TRY(merge_change(&review->branch, change, INTO_SANDBOX, marked, &syncer->files, err));
        /* Build products that both sides made anew need not hold up the rest. */
        if (syncer->files.conflicts.count == conflicts || (!marked && !change->ignored_len))
            continue;
        AUTO_FREE char *conflict = TAKE(syncer->files.conflicts.items[conflicts]);
        syncer->files.conflicts.count = conflicts;
        if (syncer->result->keep && !change->ignored_len) {
            strv_printf(&syncer->result->left, "%s; apply will take the sandbox's version",
                        conflict);
            continue;
        }
        table_draft_add(&syncer->unsettled, change->path, &(struct entry){.type = ENTRY_UNKNOWN});
        if (!change->ignored_len)
            strv_printf(&syncer->result->left, "%s; --keep settles it for the sandbox", conflict);
    }
    return 0;
}

static int refuse(struct syncer *syncer, struct error *err)
{
    const char *name = syncer->review->sandbox->name;

    strv_add_words(&syncer->result->conflicts, strv_words(&syncer->files.conflicts));
    error_set(err, 0, "the host's changes conflict with those of %s, so nothing was changed", name);
    if (syncer->scratch)
        return HINT(err, "to settle them with git on the host: berm apply %s --branch %s", name,
                    name);
    return HINT(err, "to put conflict markers in the sandbox's files: berm sync %s --markers",
                name);
}

static int connect_to_sandbox(struct syncer *syncer, struct error *err)
{
    struct sandbox *sandbox = syncer->review->sandbox;

    if (syncer->session.control >= 0)
        return 0;
    if (!syncer->review->running) {
        TRY(review_load_policy(sandbox, &syncer->project, err));
        return launch_start(
            &(struct launch){.sandbox = sandbox,
                             .project = &syncer->project,
                             .keep_base = true,
                             .runs_git = syncer->head_moved || syncer->nested_moved},
            &syncer->session, err);
    }
    TRY(syncer->session.control = control_connect(sandbox, err));
    TRY(control_ask(syncer->session.control, MSG_FREEZE, MSG_DONE, NULL, err));
    return control_ask(syncer->session.control, MSG_REFRESH, MSG_DONE, NULL, err);
}

/* The host's commits may track a file whose name was masked ahead of time. It has not been deleted.
 */
static void skip_masked(const struct syncer *syncer, int view)
{
    struct error ignored;

    for (const char *const *name = secrets_usual_names; *name; name++)
        if (file_exists(syncer->review->branch.host, *name) && !file_exists(view, *name) &&
            !changes_find(&syncer->review->changes, *name))
            git_inside(syncer, WORDS("update-index", "--skip-worktree", *name), NULL, &ignored);
}

/* Takes the index in `dir` from the commit `old` to `tip`. */
static int move_index(const struct syncer *syncer, const char *dir, const char *old,
                      const char *tip, struct error *err)
{
    /* What is staged stays so, unless the host's commits touch it too. */
    if (old &&
        git_inside(syncer, WORDS("-C", dir, "read-tree", "-i", "-m", old, tip), NULL, err) == 0)
        return 0;
    return git_inside(syncer, WORDS("-C", dir, "read-tree", "-i", "--reset", tip), NULL, err);
}

static int move_head(const struct syncer *syncer, const char *dir, const struct head *to,
                     bool switched, struct error *err)
{
    if (switched && to->branch)
        TRY(git_inside(syncer, WORDS("-C", dir, "symbolic-ref", "HEAD", to->branch), NULL, err));
    return git_inside(syncer,
                      WORDS("-C", dir, "update-ref", "-m", "berm: sync",
                            switched && !to->branch ? "--no-deref" : "--deref", "HEAD", to->commit),
                      NULL, err);
}

/* Returns 1 if the sandbox is at the host's commit now, and 0 if it has gone its own way. */
static int move_nested(const struct syncer *syncer, const struct repo *repo,
                       const struct head *base, const struct head *host, struct error *err)
{
    AUTO_BUF output = {0};
    struct error ignored;

    /* The scan does not look for commits in an ignored repository, so git is asked. */
    git_inside(syncer, WORDS("-C", repo->top, "rev-parse", "--quiet", "--verify", "HEAD"), &output,
               &ignored);
    const char *at = repo_is_object_id(text_trim(output.data)) ? text_trim(output.data) : NULL;
    /* Where the host's commit shows through, the index is still that of the base. */
    if (text_equal(at, host->commit))
        at = base->commit;
    if (!text_equal(at, base->commit) &&
        !(repo_is_ancestor(repo, base->commit, at) && repo_is_ancestor(repo, at, host->commit)))
        return 0;
    TRY(move_index(syncer, repo->top, at, host->commit, err));
    TRY(move_head(syncer, repo->top, host, !text_equal(base->branch, host->branch), err));
    return 1;
}

static int sync_nested(struct syncer *syncer, int view, const char *prefix, struct error *err)
{
    struct sandbox *sandbox = syncer->review->sandbox;
    AUTO_REPO repo = {0};
    AUTO_HEAD base = {0};
    AUTO_HEAD host = {0};

    if (!heads_find(sandbox, prefix, &base) || !heads_read_host(sandbox, prefix, &repo, &host) ||
        !host.commit || head_equal(&base, &host))
        return 0;
    FOR_EACH (incoming, &syncer->review->arrivals) {
        /* check_commits has seen to it that these build on the host's. */
        if (text_equal(incoming->prefix, prefix) && incoming->commits.count > 0) {
            incoming_advance_base(sandbox, incoming, incoming->host_head);
            return 0;
        }
    }
    /* The files of a commit that came after the scan have not been merged. */
    if (!repo_ref_is_older(&repo, "HEAD", syncer->review->scanned) ||
        !repo_ref_is_older(&repo, host.branch, syncer->review->scanned))
        return 0;
    /* It may be hidden or removed, and git would then work on the repository around it. */
    AUTO_FREE char *dot_git = path_join(prefix, ".git");
    AUTO_FD marker = file_open_beneath(view, dot_git, O_PATH, 0);
    AUTO_FD data = dir_open_beneath(view, path_below(repo.git_dir, sandbox->workspace));
    bool shown = marker >= 0 && file_exists(data, "HEAD");
    int moved = shown ? move_nested(syncer, &repo, &base, &host, err) : 0;
    if (moved < 0)
        return WRAP(err, "cannot move %s to the host's commit", prefix);
    if (moved || !shown)
        heads_set(sandbox, prefix, &host);
    syncer->result->head_moved |= moved;
    return 0;
}

static int write_inside(struct syncer *syncer, struct error *err)
{
    AUTO_FREE char *tip = NULL;
    AUTO_STRV nested = {0};
    AUTO_MESSAGE reply = {0};

    TRY(connect_to_sandbox(syncer, err));
    TRY(control_ask(syncer->session.control, MSG_VIEW, MSG_DONE, &reply, err));
    AUTO_FD view = message_fd(&reply);
    TRY(transition_complete(&syncer->files, view, err));
    if (syncer->head_moved)
        TRY(plan_head(syncer, &tip, err));
    if (syncer->files.conflicts.count > 0)
        return refuse(syncer, err);
    FOR_EACH (step, &syncer->files)
        syncer->result->files += entry_has_content(&step->from) || entry_has_content(&step->to);
    TRY(transition_run(&syncer->files, view, err));
    if (syncer->nested_moved)
        heads_list(syncer->review->sandbox, &nested);
    STRV_EACH (prefix, &nested)
        TRY(sync_nested(syncer, view, prefix, err));
    if (!tip)
        return 0;
    const char *old = syncer->own_tip ? syncer->own_tip : syncer->review->sandbox->head;
    TRY(move_index(syncer, ".", old, tip, err));
    skip_masked(syncer, view);
    return move_head(syncer, ".", &(struct head){tip, syncer->branch}, syncer->switched, err);
}

/* `since` is from before the scan, so whatever the host has changed after that is still noticed. */
static int renew_base(struct syncer *syncer, int64_t since, struct error *err)
{
    struct review *review = syncer->review;
    struct sandbox *sandbox = review->sandbox;
    struct base *base = &review->branch.base;

    base->capture.since = sandbox->since = since;
    sandbox->epoch = clock_wall();
    strv_merge(&sandbox->marked, &syncer->result->marked);
    text_replace(&sandbox->head, syncer->head);
    text_replace(&sandbox->branch, syncer->branch);
    /* Unsettled, it is pinned again by whoever looks next, should this be cut short. */
    sandbox->standing = STANDING_UNSETTLED;
    TRY(sandbox_save(sandbox, true, err));
    TRY(sqlite_files_reset_base(review, &syncer->unsettled, err));
    if (review->running)
        TRY(capture_all(&base->capture, true, err));
    TRY(base_open(base, err));
    TRY(review_scan(review, err));
    return review_settle(review, err);
}

/* 1 if the user has seen all that the sandbox has now. Their own changes need no second look. */
static int is_reviewed(struct review *review, struct error *err)
{
    AUTO_STRV differences = {0};

    FOR_EACH (change, &review->changes)
        change->selected = change->changed && !change->ignored_len;
    int shown = seen_compare(review, true, true, &differences, err);
    return shown <= 0 ? shown : differences.count == 0;
}

static int check_commits(const struct syncer *syncer, struct error *err)
{
    const struct sandbox *sandbox = syncer->review->sandbox;

    FOR_EACH (incoming, &syncer->review->arrivals) {
        if (incoming->commits.count == 0)
            continue;
        if (*incoming->prefix && !incoming->fast_forward)
            error_set(err, 0,
                      "both sides have commits in %s, and only the workspace's own are rebased",
                      incoming->prefix);
        else if (incoming_is_for_another_branch(sandbox, incoming))
            error_set(err, 0, "the commits of %s are on %s, and the host has %s checked out",
                      sandbox->name, repo_branch_name(incoming->branch),
                      repo_branch_name(syncer->branch));
        else if (incoming->reverted_paths.count > 0)
            error_set(err, 0, "the commits of %s may undo the host's, as in %s", sandbox->name,
                      incoming->reverted_paths.items[0]);
        else
            continue;
        return HINT(err, "to merge them on the host: berm apply %s --branch %s", sandbox->name,
                    sandbox->name);
    }
    return 0;
}

int sync_sandbox(struct review *review, struct syncing *syncing, struct error *err)
{
    AUTO(syncer_free)
    struct syncer syncer = {.review = review, .result = syncing, .session = SESSION_INIT};
    bool host_changed = false;

    if (review->running) {
        TRY(connect_to_sandbox(&syncer, err));
        TRY(review_scan(review, err));
    }
    int64_t since = review->scanned;
    int reviewed = is_reviewed(review, err);
    TRY(reviewed);
    repo_head(&review->branch.repo, &syncer.head, &syncer.branch);
    syncer.switched = !text_equal(syncer.branch, review->sandbox->branch);
    syncing->head_moved = syncer.head_moved =
        syncer.head && (syncer.switched || !text_equal(syncer.head, review->sandbox->head));
    syncer.nested_moved = heads_nested_moved(review->sandbox);
    bool any_moved = syncer.head_moved || syncer.nested_moved;
    TRY(check_commits(&syncer, err));
    TRY(plan_files(&syncer, &host_changed, err));
    if (syncer.files.conflicts.count > 0 && !syncer.head_moved)
        return refuse(&syncer, err);
    if (syncer.files.count > 0 || any_moved)
        TRY(write_inside(&syncer, err));
    if (!host_changed && !any_moved && !review->running)
        return 0;
    TRY(renew_base(&syncer, since, err));
    FOR_EACH (change, &review->changes)
        change->selected = change->changed;
    /* git ran with the sandbox's configuration, so its new commits have not been seen. */
    return reviewed && syncing->marked.count == 0 && arrivals_count(&review->arrivals) == 0
               ? seen_record(review, true, err)
               : 0;
}
