/* Where a sandbox's commits land: on the host's current branch, or on a branch of their own. */
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "review/apply.h"

static struct refmove *add_move(struct application *plan, const struct incoming *incoming,
                                const char *ref, const char *from)
{
    struct refmove *move = APPEND(&plan->moves);

    move->top = text_copy(incoming->repo.top);
    move->ref = text_copy(ref);
    text_replace(&move->ids[MOVE_BEFORE], from);
    text_replace(&move->ids[MOVE_AFTER], incoming->tip);
    return move;
}

static bool is_in_mid_operation(const struct repo *repo)
{
    static const char *const marks[] = {"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD",
                                        "rebase-merge", "rebase-apply"};
    AUTO_FD dir = dir_open(repo->git_dir);

    for (size_t i = 0; i < COUNT(marks); i++)
        if (file_exists(dir, marks[i]))
            return true;
    return false;
}

/* Sorted, and never empty. */
static int list_unstaged(const struct repo *repo, struct strv *paths, struct error *err)
{
    AUTO_BUF listing = {0};

    TRY(repo_git_unfiltered(
        repo, NULL,
        WORDS("diff", "-z", "--name-only", "--no-ext-diff", "--no-textconv", "--ignore-submodules"),
        NULL, &listing, err));
    strv_add(paths, "");
    strv_add_fields(paths, &listing);
    strv_sort(paths);
    return 0;
}

static int plan_index(const struct incoming *incoming, struct refmove *move,
                      struct transition *files, struct error *err)
{
    AUTO_STRV index = {0};
    AUTO_STRV unstaged = {0};

    TRY(refmove_read_index(&incoming->repo, &index, err));
    for (size_t i = 0; i < incoming->entries[MOVE_AFTER].count; i++) {
        const char *old = incoming->entries[MOVE_BEFORE].items[i];
        const char *new = incoming->entries[MOVE_AFTER].items[i];
        const char *name = strchr(new, '\t') + 1;
        const char *staged = refmove_index_entry(&index, name);
        AUTO_FREE char *path = path_join(incoming->prefix, name);

        bool own = !refmove_index_has(&index, old) && !refmove_index_has(&index, new);
        if (own && unstaged.count == 0)
            TRY(list_unstaged(&incoming->repo, &unstaged, err));
        /* What is staged and is also in the work tree goes through the merge there. */
        if (own && strv_search(&unstaged, name))
            transition_conflict(files, path,
                                "the host has staged a version that exists nowhere else");
        if (staged)
            strv_printf(&move->entries[MOVE_BEFORE], "%s\t%s", staged, name);
        else
            strv_printf(&move->entries[MOVE_BEFORE], "0 %0*d\t%s", (int)strlen(incoming->tip), 0,
                        name);
        strv_add(&move->entries[MOVE_AFTER], new);
    }
    return 0;
}

static int check_can_land(const struct review *review, const struct apply_options *options,
                          const struct incoming *incoming, struct application *plan,
                          struct error *err)
{
    const char *name = review->sandbox->name;
    const char *where = *incoming->prefix ? incoming->prefix : "the workspace";

    if (is_in_mid_operation(&incoming->repo)) {
        error_set(err, 0, "a merge or rebase is under way in %s, so nothing was applied", where);
    } else if (incoming_is_for_another_branch(review->sandbox, incoming)) {
        error_set(
            err, 0,
            "the commits of %s are on %s, and the host has %s checked out, so nothing was applied",
            name, repo_branch_name(incoming->branch), repo_branch_name(incoming->host_branch));
        error_hint(err, "switch the host to %s, or", repo_branch_name(incoming->branch));
    } else if (incoming->hidden_paths.count > 0) {
        /* The host's secret would become a tracked file with a change, ready to be committed. */
        STRV_EACH (path, &incoming->hidden_paths)
            transition_conflict(&plan->files, path,
                                "hidden from the sandbox, and changed by a commit");
        error_set(err, 0, "commits of %s touch hidden files, so nothing was applied", name);
    } else if (!incoming->fast_forward) {
        error_set(
            err, 0,
            "the commits of %s do not fast-forward the host's HEAD in %s, so nothing was applied",
            name, where);
        if (!*incoming->prefix && !text_equal(incoming->host_head, review->sandbox->head))
            error_hint(err, "to rebase them onto it:  berm sync %s", name);
    } else if (incoming->reverted_paths.count > 0) {
        STRV_EACH (path, &incoming->reverted_paths)
            transition_conflict(&plan->files, path,
                                "changed by a commit that may not have seen the host's version");
        error_set(err, 0, "the commits of %s may undo the host's in %s, so nothing was applied",
                  name, where);
        error_hint(err, "read what they do to those files before you merge them");
    } else if (incoming->protected_paths.count > 0 && !options->protected) {
        STRV_EACH (path, &incoming->protected_paths)
            transition_conflict(&plan->files, path, "protected, and changed by a commit");
        error_set(err, 0, "commits of %s touch protected paths, so nothing was applied", name);
        error_hint(err, "if you have read them:   berm apply %s --protected", name);
    } else {
        return 0;
    }
    error_hint(err, "to put them on a branch: berm apply %s --branch %s", name, name);
    return HINT(err, "to take only the files:  berm apply %s --no-commits", name);
}

int apply_plan_fast_forward(const struct review *review, const struct apply_options *options,
                            struct application *plan, struct error *err)
{
    FOR_EACH (incoming, &review->arrivals) {
        if (incoming->commits.count == 0)
            continue;
        TRY(check_can_land(review, options, incoming, plan, err));
        struct refmove *move =
            add_move(plan, incoming, incoming->host_branch ? incoming->host_branch : "HEAD",
                     incoming->host_head);
        move->checked_out = true;
        TRY(plan_index(incoming, move, &plan->files, err));
    }
    return 0;
}

/* The innermost repository on the host that holds `path`, as a prefix. */
static char *repository_of(const struct branch *branch, const char *path)
{
    AUTO_FREE char *dir = path_parent(path);
    AUTO_FREE char *dot_git = path_join(dir, ".git");
    AUTO_FD found = *dir ? file_open_beneath(branch->host, dot_git, O_PATH, 0) : -1;

    return !*dir || found >= 0 ? TAKE(dir) : repository_of(branch, dir);
}

static int write_file_command(const struct branch *branch, struct change *change, const char *path,
                              int stream)
{
    AUTO_CONTENT content = CONTENT_INIT;
    AUTO_BUF command = {0};
    struct entry written = change->after;

    if (entry_has_content(&change->after))
        buf_printf(&command, "M %o inline ", entry_git_mode(&change->after));
    else
        buf_add_text(&command, "D ");
    text_quote_path(&command, "", path);
    if (!entry_has_content(&change->after)) {
        buf_add_char(&command, '\n');
        return lseek(stream, 0, SEEK_END) < 0 ? -1
                                              : fd_write_all(stream, command.data, command.len);
    }
    TRY(change_open(branch, change, SIDE_AFTER, &content));
    buf_printf(&command, "\ndata %llu\n", (unsigned long long)content.size);
    TRY(lseek(stream, 0, SEEK_END));
    TRY(fd_write_all(stream, command.data, command.len));
    TRY(content_store(&content, stream, &written));
    errno = ESTALE;
    return change->after.flags & ENTRY_HASHED && !content_same_hash(&written, &change->after) ? -1
                                                                                              : 0;
}

static int write_commit_header(const struct review *review, const struct incoming *incoming,
                               int stream, struct error *err)
{
    AUTO_FREE char *message =
        text_format("Uncommitted changes from sandbox %s\n", review->sandbox->name);
    AUTO_BUF person = {0};
    AUTO_BUF header = {0};

    if (repo_ask(&incoming->repo, WORDS("var", "GIT_COMMITTER_IDENT"), &person, err) != 0)
        return WRAP(err, "cannot commit the uncommitted changes");
    buf_printf(&header, "commit refs/heads/berm\ncommitter %s\ndata %zu\n%s",
               text_trim(person.data), strlen(message), message);
    if (incoming->tip)
        buf_printf(&header, "from %s\n", incoming->tip);
    return fd_write_all(stream, header.data, header.len) < 0
               ? FAIL_ERRNO(err, "cannot prepare a commit")
               : 0;
}

/* The selected files go on top of the commits. Those that are committed as they are add nothing. */
static int commit_rest(struct review *review, struct incoming *incoming, struct application *plan,
                       struct error *err)
{
    AUTO_FD stream =
        file_open_beneath(review->sandbox->dir, "stream", O_RDWR | O_CREAT | O_TRUNC, 0600);
    size_t count = 0;

    if (stream < 0 || unlinkat(review->sandbox->dir, "stream", 0) < 0)
        return FAIL_ERRNO(err, "cannot prepare a commit");
    /* Deletions go first, since a file and a directory may trade places. */
    for (int adding = 0; adding <= 1; adding++) {
        FOR_EACH (change, &review->changes) {
            bool wanted =
                change->selected && (adding ? entry_has_content(&change->after)
                                            : !entry_has_content(&change->after) &&
                                                  change->before.entry.type != ENTRY_DIR &&
                                                  change->before.entry.type != ENTRY_ABSENT);
            AUTO_FREE char *prefix = wanted ? repository_of(&review->branch, change->path) : NULL;

            if (!text_equal(prefix, incoming->prefix))
                continue;
            if (count++ == 0)
                TRY(write_commit_header(review, incoming, stream, err));
            if (write_file_command(&review->branch, change, path_below(change->path, prefix),
                                   stream) < 0)
                return FAIL_ERRNO(err, "cannot commit %s", change->path);
        }
    }
    int added = count > 0 ? incoming_add_commit(incoming, stream, err) : 0;
    plan->committed_rest |= added > 0;
    return added;
}

static int add_branch(const struct incoming *incoming, const char *name, struct application *plan,
                      struct error *err)
{
    AUTO_FREE char *ref = text_format("refs/heads/%s", name);

    if (name[0] == '-' || text_equal(name, "HEAD") ||
        repo_git(&incoming->repo, WORDS("check-ref-format", ref), NULL, NULL, err) != 0)
        return FAIL(err, "\"%s\" cannot be the name of a branch", name);
    AUTO_FREE char *existing = refmove_resolve(&incoming->repo, ref);
    if (existing || text_equal(ref, incoming->host_branch)) {
        error_set(err, 0, "%s already has a branch %s, so nothing was applied", incoming->repo.top,
                  name);
        return HINT(err, "choose another name, or delete that branch first");
    }
    add_move(plan, incoming, ref, NULL);
    return 0;
}

static int ensure_incoming(struct review *review, const char *prefix, struct error *err)
{
    FOR_EACH (incoming, &review->arrivals)
        if (text_equal(incoming->prefix, prefix))
            return 0;
    return incoming_begin(review->sandbox, prefix, APPEND(&review->arrivals), err);
}

/* Files go on the branch whole, so on top of a newer commit they would undo the host's edits. */
static const char *start_of_branch(const struct incoming *incoming)
{
    return !*incoming->prefix || repo_has(&incoming->repo, incoming->base.commit)
               ? incoming->base.commit
               : incoming->host_head;
}

/* On a branch alone a protected file is inert. Checked out, it would be obeyed. */
static int check_worktree(const struct review *review, const struct apply_options *options,
                          struct application *plan, struct error *err)
{
    AUTO_FD existing = dir_open(options->worktree);

    if (file_exists(AT_FDCWD, options->worktree) && (existing < 0 || !dir_is_empty(existing, "")))
        return FAIL(err, "%s exists already, so nothing was applied", options->worktree);
    FOR_EACH (incoming, &review->arrivals)
        if (options->commits && !options->protected)
            STRV_EACH (path, &incoming->protected_paths)
                transition_conflict(&plan->files, path, "protected, and changed by a commit");
    if (plan->files.conflicts.count == 0)
        return 0;
    error_set(err, 0, "commits of %s touch protected paths, so nothing was applied",
              review->sandbox->name);
    return HINT(err, "if you have read them, add --protected");
}

int apply_add_worktree(const struct review *review, const struct apply_options *options,
                       struct error *err)
{
    /* A hook or a filter may be a script in the very tree that is being checked out. */
    if (repo_git_unfiltered(&review->branch.repo, NULL,
                            WORDS("worktree", "add", "--quiet", options->worktree, options->branch),
                            NULL, NULL, err) < 0)
        return WRAP(err, "the branch %s was made, and its worktree was not", options->branch);
    return 0;
}

int apply_plan_branch(struct review *review, const struct apply_options *options,
                      struct application *plan, struct error *err)
{
    if (options->worktree)
        TRY(check_worktree(review, options, plan, err));
    FOR_EACH (change, &review->changes) {
        /* A branch cannot hold git's own files. */
        if (change->selected && change->in_git_dir && change_is_listed(change)) {
            strv_add(&plan->held, change->path);
            plan->applied--;
        }
        change->selected &= !change->in_git_dir;
        AUTO_FREE char *prefix =
            change->selected ? repository_of(&review->branch, change->path) : NULL;
        if (prefix)
            TRY(ensure_incoming(review, prefix, err));
    }
    FOR_EACH (incoming, &review->arrivals) {
        bool with_commits = options->commits && incoming->commits.count > 0;

        if (!with_commits)
            text_replace(&incoming->tip, start_of_branch(incoming));
        int added = commit_rest(review, incoming, plan, err);
        TRY(added);
        if (added || with_commits)
            TRY(add_branch(incoming, options->branch, plan, err));
    }
    return 0;
}
