/* What is absent inside, and what is shown without its credentials. */
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/cache.h"
#include "sandbox/layout.h"

/* Kept out under a wider grant or workspace, unless a grant names one or something in it. */
static const char *const home_credentials[] = {
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".git-credentials",
    ".password-store",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".local/share/keyrings",
    ".m2/settings.xml",
    ".terraform.d",
    ".vault-token",
};

void layout_hide(struct layout *layout, const char *path)
{
    const char *inside = path_below(path, layout->sandbox->workspace);

    jail_plan_mask(&layout->plan, MASK_HIDE, path);
    if (inside && *inside)
        strv_add(&layout->sandbox->secrecy.hidden, inside);
}

/* Hiding a link alone would leave the secret in sight under its other name. */
static void hide_target(struct layout *layout, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    const char *inside = real ? path_below(real, layout->sandbox->workspace) : NULL;

    if (inside && *inside && !text_equal(real, path))
        layout_hide(layout, real);
}

static bool is_granted(const struct layout *layout, const char *path)
{
    STRV_EACH (granted, &layout->granted)
        if (path_below(granted, path))
            return true;
    return false;
}

static bool is_shown(const struct layout *layout, const char *path)
{
    const struct sandbox *sandbox = layout->sandbox;

    return path_below(path, sandbox->workspace) ||
           (sandbox->git_dir && path_below(path, sandbox->git_dir)) ||
           jail_plan_shows(&layout->plan, path);
}

static void hide_home_credentials(struct layout *layout)
{
    for (size_t i = 0; i < COUNT(home_credentials); i++) {
        AUTO_FREE char *path = path_join(layout->home, home_credentials[i]);

        if (is_shown(layout, path) && !is_granted(layout, path) &&
            !path_below(layout->sandbox->workspace, path) && file_exists(AT_FDCWD, path)) {
            layout_hide(layout, path);
            hide_target(layout, path);
        }
    }
}

struct search {
    struct layout *layout;
    const char *top;
    const struct strv *patterns;
};

static enum walk_step hide_match(const struct walk_entry *entry, void *context)
{
    const struct search *search = context;
    bool worth_entering = false;

    if (glob_match_any(search->patterns, entry->path, 0)) {
        AUTO_FREE char *path = path_join(search->top, entry->path);

        layout_hide(search->layout, path);
        if (S_ISLNK(entry->st.st_mode))
            hide_target(search->layout, path);
        return WALK_SKIP;
    }
    /* A pattern for any depth is not meant for git's own files, such as "config". */
    STRV_EACH (pattern, search->patterns)
        worth_entering |= S_ISDIR(entry->st.st_mode) &&
                          glob_match(pattern, entry->path, GLOB_LEADS_TO) &&
                          !(text_starts(pattern, "**") && text_equal(entry->name, ".git"));
    return worth_entering ? WALK_ON : WALK_SKIP;
}

static void hide_matches(struct layout *layout, const char *top, const struct strv *patterns)
{
    AUTO_FD dir = patterns->count > 0 ? dir_open(top) : -1;

    if (dir >= 0)
        dir_walk(dir, hide_match, &(struct search){layout, top, patterns});
}

static int hide_absolute(struct layout *layout, const char *pattern, struct strv *in_workspace,
                         struct error *err)
{
    const char *workspace = layout->sandbox->workspace;
    size_t fixed = glob_fixed_len(pattern);
    AUTO_FREE char *named =
        pattern[fixed] ? text_slice(pattern, GREATER(fixed, 1)) : path_parent(pattern);
    AUTO_FREE char *top = path_resolve(named);
    const char *rest = path_below(pattern, named);
    AUTO_FREE char *whole = path_join(top, rest);
    AUTO_STRV patterns = {0};

    if (!*rest || glob_match(whole + 1, workspace + 1, GLOB_AND_BELOW))
        return FAIL(err, "cannot hide %s: the workspace is in it", pattern);
    if (path_below(top, workspace)) {
        AUTO_FREE char *dir = glob_quote(path_below(top, workspace));

        strv_add_owned(in_workspace, path_join(dir, rest));
        return 0;
    }
    /* In a .gitignore, this spelling would mean the top of the workspace. Both are hidden. */
    strv_add(in_workspace, pattern + 1);
    strv_add(&patterns, rest);
    hide_matches(layout, top, &patterns);
    return 0;
}

static int hide_by_policy(struct layout *layout, struct error *err)
{
    struct strv *remembered = &layout->sandbox->secrecy.patterns;
    AUTO_STRV patterns = {0};

    STRV_EACH (pattern, policy_list(&layout->project->policy, KEY_HIDE)) {
        if (pattern[0] == '/')
            TRY(hide_absolute(layout, pattern, &patterns, err));
        else
            strv_add(&patterns, pattern + (text_starts(pattern, "./") ? 2 : 0));
    }
    strv_merge(remembered, &patterns);
    hide_matches(layout, layout->sandbox->workspace, remembered);
    return 0;
}

static int scrub_configs(struct layout *layout, struct error *err)
{
    AUTO_STRV paths = {0};

    secrets_find_configs(layout->repo, &paths);
    STRV_EACH (path, &paths) {
        AUTO_FREE char *real = realpath(path, NULL);
        AUTO_BUF text = {0};
        AUTO_BUF clean = {0};

        if (!real || is_granted(layout, path))
            continue;
        /* For a link it is the target that is masked, so nothing that is kept out gets copied in.
         */
        const char *inside = path_below(real, layout->sandbox->workspace);
        if (file_read(AT_FDCWD, path, SECRETS_FILE_MAX, &text) < 0 && errno == EFBIG)
            return FAIL(err, "%s is too large to be checked for credentials", path);
        if (!secrets_scrub(path, &text, &clean))
            continue;
        buf_add(&jail_plan_mask(&layout->plan, MASK_REPLACE, real)->content, clean.data, clean.len);
        if (inside)
            strv_add_once(&layout->sandbox->secrecy.scrubbed, inside);
    }
    return 0;
}

static bool is_in_submodule(const struct layout *layout, const char *path)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        AUTO_FREE char *dot_git = text_format("%.*s/.git", (int)(slash - path), path);

        if (file_exists(layout->workspace, dot_git))
            return true;
    }
    return false;
}

/* Otherwise git inside would report these files as deleted or changed, and commit that. */
static int mark_as_skipped(struct layout *layout, const struct buf *paths, struct error *err)
{
    const struct sandbox *sandbox = layout->sandbox;
    AUTO_FREE char *index = path_join(layout->repo->git_dir, "index");
    AUTO_FREE char *copy = path_join(sandbox->path, "index");
    AUTO_FD git_dir = dir_open(layout->repo->git_dir);

    unlinkat(sandbox->dir, "index", 0);
    if (file_copy(git_dir, "index", sandbox->dir, "index") < 0)
        return FAIL_ERRNO(err, "cannot copy %s", index);
    TRY(repo_update_index(layout->repo, copy,
                          WORDS("--no-split-index", "--skip-worktree", "--stdin"), paths, err));
    if (file_read(AT_FDCWD, copy, GIB,
                  &jail_plan_mask(&layout->plan, MASK_REPLACE, index)->content) < 0)
        return FAIL_ERRNO(err, "cannot read %s", copy);
    return 0;
}

static void hide_env_files(struct layout *layout, const struct strv *tracked)
{
    struct secrecy *secrecy = &layout->sandbox->secrecy;

    STRV_EACH (name, &layout->survey->env_files) {
        AUTO_FREE char *path = path_join(layout->sandbox->workspace, name);

        if (strv_search(&secrecy->hidden, name))
            continue;
        if (!strv_search(tracked, name) && !is_granted(layout, path)) {
            jail_plan_mask(&layout->plan, MASK_HIDE, path);
            hide_target(layout, path);
            strv_sort(&secrecy->hidden);
            continue;
        }
        strv_add_once(&secrecy->revealed, name);
        if (!is_granted(layout, path))
            strv_printf(&layout->warnings,
                        "%s is not hidden: git tracks it, so its history would show it anyway",
                        name);
    }
    /* The host may make one while the sandbox runs. */
    AUTO_FREE char *usual = path_join(layout->sandbox->workspace, ".env");
    if (!file_exists(layout->workspace, ".env") && !strv_search(tracked, ".env"))
        jail_plan_mask(&layout->plan, MASK_HIDE, usual);
}

/* If git cannot tell, everything counts as untracked, and so stays hidden. */
static void find_tracked(const struct layout *layout, const struct strv *candidates,
                         struct strv *tracked)
{
    AUTO_FREE char *question = strv_join(candidates, "//");
    AUTO_STRV files = {0};
    int64_t asked = clock_wall();
    struct error ignored;

    if (candidates->count == 0 || !layout->repo->git_dir ||
        cache_get(layout->sandbox, "tracked", question, tracked))
        return;
    strv_add_owned(&files, path_join(layout->repo->git_dir, "index"));
    if (repo_tracked(layout->repo, candidates, tracked, &ignored) == 0)
        cache_put(layout->sandbox, "tracked", question, asked, &files, tracked);
}

int layout_hide_secrets(struct layout *layout, struct error *err)
{
    struct secrecy *secrecy = &layout->sandbox->secrecy;
    AUTO_STRV candidates = {0};
    AUTO_STRV tracked = {0};
    AUTO_BUF skipped = {0};
    const char *example = NULL;

    hide_home_credentials(layout);
    TRY(hide_by_policy(layout, err));
    TRY(scrub_configs(layout, err));
    strv_sort(&secrecy->hidden);
    strv_free(&secrecy->revealed);
    strv_add_words(&candidates, strv_words(&secrecy->hidden));
    strv_add_words(&candidates, strv_words(&layout->survey->env_files));
    if (strv_has(&secrecy->scrubbed, ".npmrc"))
        strv_add(&candidates, ".npmrc");
    find_tracked(layout, &candidates, &tracked);
    hide_env_files(layout, &tracked);
    STRV_EACH (path, &tracked) {
        if (strv_has(&secrecy->revealed, path))
            continue;
        example = example ? example : path;
        if (!is_in_submodule(layout, path))
            buf_add(&skipped, path, strlen(path) + 1);
    }
    if (example)
        strv_printf(&layout->warnings,
                    "git tracks %s, so its history still shows what was committed", example);
    return skipped.len > 0 ? mark_as_skipped(layout, &skipped, err) : 0;
}
