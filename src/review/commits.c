#include "review/commits.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "workspace/refmove.h"

#define SCRATCH "incoming"

static void incoming_free(struct incoming *incoming)
{
    FOR_EACH (commit, &incoming->commits) {
        free(commit->id);
        free(commit->author);
        free(commit->subject);
        free(commit->tree);
        free(commit->body);
        strv_free(&commit->paths);
    }
    free(incoming->commits.items);
    repo_free(&incoming->repo);
    free(incoming->prefix);
    free(incoming->quarantine);
    free(incoming->host_head);
    free(incoming->host_branch);
    free(incoming->tip);
    free(incoming->branch);
    head_free(&incoming->base);
    strv_free(&incoming->hidden_paths);
    strv_free(&incoming->reverted_paths);
    strv_free(&incoming->known);
    strv_free(&incoming->entries[0]);
    strv_free(&incoming->entries[1]);
    strv_free(&incoming->protected_paths);
}

int incoming_begin(const struct sandbox *sandbox, const char *prefix, struct incoming *incoming,
                   struct error *err)
{
    AUTO_FREE char *top = path_join(sandbox->workspace, prefix);
    AUTO_FREE char *key = state_key(prefix);
    AUTO_FD scratch = dir_make(sandbox->dir, SCRATCH, 0700);

    incoming->prefix = text_copy(prefix);
    repo_open(top, &incoming->repo);
    if (!incoming->repo.git_dir)
        return FAIL(err, "%s is not a git repository on the host", top);
    repo_head(&incoming->repo, &incoming->host_head, &incoming->host_branch);
    incoming->base_known = heads_find(sandbox, prefix, &incoming->base);
    incoming->quarantine = text_format("%s/" SCRATCH "/%s", sandbox->path, key);
    AUTO_FD quarantine = capture_make_git_dir(&incoming->repo, scratch, key);
    /* In the jail, the host's objects are at another path, which the environment gives. */
    if (quarantine < 0 || unlinkat(quarantine, "objects/info/alternates", 0) < 0)
        return FAIL_ERRNO(err, "cannot make %s", incoming->quarantine);
    return 0;
}

static int gather(const struct sandbox *sandbox, const struct branch *branch, const char *prefix,
                  struct incoming *incoming, struct strv *stranded, struct error *err)
{
    TRY(incoming_begin(sandbox, prefix, incoming, err));
    AUTO_FD pack =
        file_open_beneath(sandbox->dir, SCRATCH "/pack", O_RDWR | O_CREAT | O_TRUNC, 0600);
    if (pack < 0 || unlinkat(sandbox->dir, SCRATCH "/pack", 0) < 0)
        return FAIL_ERRNO(err, "cannot make room for them");
    int packed = commits_export(sandbox, incoming, pack, stranded, err);
    if (packed <= 0)
        return packed;
    TRY(commits_inspect(branch, incoming, pack, err));
    /* If the host has dropped the base commit, a fast-forward would bring that back unlisted. */
    const struct head *base = &incoming->base;
    bool both_switched = !text_equal(incoming->branch, base->branch) &&
                         text_equal(incoming->branch, incoming->host_branch);
    if (!both_switched && base->commit && incoming->host_head &&
        !text_equal(base->commit, incoming->host_head))
        incoming->fast_forward &=
            repo_is_ancestor(&incoming->repo, base->commit, incoming->host_head);
    commits_find_reverts(sandbox, incoming);
    incoming->went_back = incoming->commits.count == 0;
    return 0;
}

static void add_repository(const struct sandbox *sandbox, const struct branch *branch,
                           const char *prefix, struct arrivals *arrivals)
{
    struct incoming incoming = {0};
    struct error err;

    if (gather(sandbox, branch, prefix, &incoming, &arrivals->stranded, &err) == 0) {
        *APPEND(arrivals) = incoming;
        return;
    }
    strv_printf(&arrivals->stranded, "the commits%s%s cannot be read: %s", *prefix ? " in " : "",
                prefix, err.text);
    arrivals->unreadable = true;
    incoming_free(&incoming);
}

/* The work tree, on the host, of a git directory inside the workspace. */
static char *work_tree_of(const struct branch *branch, const char *git_dir)
{
    AUTO_FREE char *path = path_join(branch->repo.top, git_dir);
    AUTO_FD head = dir_open_beneath(branch->host, git_dir);
    AUTO_BUF named = {0};
    struct error ignored;

    if (head < 0 || !file_exists(head, "HEAD"))
        return NULL;
    if (text_equal(path_name(git_dir), ".git"))
        return path_parent(git_dir);
    if (repo_git_at(path, branch->repo.top, NULL, WORDS("config", "core.worktree"), NULL, &named,
                    &ignored) != 0)
        return NULL;
    AUTO_FREE char *top = path_absolute(path, text_trim(named.data));
    const char *prefix = path_below(top, branch->repo.top);
    return prefix && *prefix ? text_copy(prefix) : NULL;
}

static bool touches_refs_at(const struct sandbox *sandbox, const char *git_dir)
{
    AUTO_STACK top = {0};
    AUTO_STACK layers = {0};
    AUTO_FD host = dir_open(git_dir);
    struct error ignored;

    return sandbox_enter_stack(sandbox, git_dir, &top, &layers, &ignored) < 0 ||
           changes_touch_refs(&layers, host);
}

struct outer_walk {
    const struct sandbox *sandbox;
    struct strv *stranded;
};

static bool is_in_git_dir(const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *head = path_join(parent, "HEAD");

    return file_exists(AT_FDCWD, head);
}

/* A linked worktree's repository lies outside the workspace, where the scan does not look. */
static enum walk_step find_outer_changes(const struct walk_entry *entry, void *context)
{
    const struct outer_walk *walk = context;
    AUTO_FREE char *host = path_join(walk->sandbox->git_dir, entry->path);

    /* A submodule's own name can have such a part too. */
    if (words_have(WORDS("objects", "refs", "logs"), entry->name) && is_in_git_dir(host))
        return WALK_SKIP;
    if (!S_ISDIR(entry->st.st_mode) || !strstr(entry->path, "modules/") ||
        !file_exists(AT_FDCWD, host) || !touches_refs_at(walk->sandbox, host))
        return WALK_ON;
    AUTO_FREE char *line = text_format(
        "the submodule %s of a linked worktree has new commits, which do not cross", entry->name);
    strv_add_once(walk->stranded, line);
    return WALK_ON;
}

/* A file that a commit has is tracked, whatever the ignore rules say. */
static void unignore_committed(const struct arrivals *arrivals, const struct changes *changes)
{
    FOR_EACH (incoming, arrivals) {
        FOR_EACH (commit, &incoming->commits) {
            STRV_EACH (path, &commit->paths) {
                struct change *change = changes_find(changes, path);

                if (change) {
                    change->ignored_len = 0;
                    change->committed = true;
                }
            }
        }
    }
}

void arrivals_find(const struct sandbox *sandbox, const struct branch *branch,
                   struct changes *changes, struct arrivals *arrivals)
{
    const struct repo *repo = &branch->repo;
    AUTO_STRV prefixes = {0};

    if (sandbox->git_dir && repo->git_dir) {
        AUTO_STACK layers = {0};

        if (touches_refs_at(sandbox, repo->common_dir) || touches_refs_at(sandbox, repo->git_dir))
            strv_add(&prefixes, "");
        sandbox_open_stack(sandbox, LAYER_GIT, &layers, &(struct error){0});
        FOR_EACH (layer, &layers)
            dir_walk(layer->dir, find_outer_changes,
                     &(struct outer_walk){sandbox, &arrivals->stranded});
    }
    STRV_EACH (git_dir, &changes->changed_refs) {
        char *prefix = work_tree_of(branch, git_dir);

        if (prefix)
            strv_add_owned(&prefixes, prefix);
        else if (!strstr(git_dir, ".git/worktrees/") && arrivals->stranded.count < 20)
            strv_printf(&arrivals->stranded,
                        "%.200s is a new repository: its files cross, and its history does not",
                        git_dir);
    }
    strv_sort(&prefixes);
    STRV_EACH (prefix, &prefixes)
        add_repository(sandbox, branch, prefix, arrivals);
    unignore_committed(arrivals, changes);
}

/* A branch that the sandbox made for its work stands for the one on which it started. */
bool incoming_is_for_another_branch(const struct sandbox *sandbox, const struct incoming *incoming)
{
    if (*incoming->prefix || text_equal(incoming->branch, incoming->host_branch))
        return false;
    AUTO_FREE char *on_host =
        incoming->branch ? refmove_resolve(&incoming->repo, incoming->branch) : NULL;
    return on_host || !text_equal(sandbox->branch, incoming->host_branch);
}

void incoming_advance_base(struct sandbox *sandbox, const struct incoming *incoming, char *commit)
{
    /* Nested commits land on whatever the host has checked out, and the sandbox stays where it is.
     */
    bool stays = *incoming->prefix && incoming->base_known &&
                 !text_equal(incoming->branch, incoming->host_branch);

    heads_set(sandbox, incoming->prefix,
              &(struct head){commit, stays ? incoming->base.branch : incoming->host_branch});
}

size_t arrivals_count(const struct arrivals *arrivals)
{
    size_t count = 0;

    FOR_EACH (incoming, arrivals)
        count += incoming->delivered ? 0 : incoming->commits.count;
    return count;
}

static int deliver_file(int from, int to, const char *name)
{
    AUTO_FREE char *temporary = text_format("tmp_berm_%d", getpid());

    if (file_exists(to, name))
        return 0;
    unlinkat(to, temporary, 0);
    TRY(file_copy(from, name, to, temporary));
    AUTO_FD copy = file_open_regular(to, temporary);
    TRY(fsync(copy));
    TRY(fchmod(copy, 0444));
    file_follow_owner(to, temporary);
    return renameat(to, temporary, to, name);
}

int incoming_deliver(const struct incoming *incoming, struct error *err)
{
    /* git takes a pack to be there once its index is. */
    static const char *const endings[] = {".pack", ".idx"};
    AUTO_FREE char *from_path = path_join(incoming->quarantine, "objects/pack");
    AUTO_FREE char *to_path = path_join(incoming->repo.common_dir, "objects");
    AUTO_FD from = dir_open(from_path);
    AUTO_FD objects = dir_open(to_path);
    AUTO_FD to = dir_make(objects, "pack", 0777);
    AUTO_STRV names = {0};

    if (to < 0 || dir_list(from, 16, &names) < 0)
        return FAIL_ERRNO(err, "cannot bring the commits into %s", to_path);
    for (size_t i = 0; i < COUNT(endings); i++)
        STRV_EACH (name, &names)
            if (text_starts(name, "pack-") && text_ends(name, endings[i]) &&
                deliver_file(from, to, name) < 0)
                return FAIL_ERRNO(err, "cannot bring the commits into %s", to_path);
    return fsync(to) < 0 ? FAIL_ERRNO(err, "cannot write %s to disk", to_path) : 0;
}

void arrivals_free(struct arrivals *arrivals)
{
    FOR_EACH (incoming, arrivals)
        incoming_free(incoming);
    free(arrivals->items);
    strv_free(&arrivals->stranded);
    *arrivals = (struct arrivals){0};
}
