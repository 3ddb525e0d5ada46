/* What is absent inside: what `hide` names, and the home's well-known credentials. */
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/layout.h"

/* Kept out under a wider grant or workspace, apart from what a grant names in them. */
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

bool layout_hides(const struct layout *layout, const char *path)
{
    FOR_EACH (mask, &layout->plan.masks)
        if (mask->kind == MASK_HIDE && path_below(path, mask->path))
            return true;
    return false;
}

/* Whether the user's own files are shown at `path`, as opposed to the system's or none. */
static bool is_users(const struct layout *layout, const char *path)
{
    return path_below(path, layout->sandbox->workspace) || path_below_any(path, &layout->granted);
}

void layout_hide_target(struct layout *layout, const char *path)
{
    AUTO_FREE char *real = path_real(path);

    if (real && !text_equal(real, path) && is_users(layout, real) &&
        !path_below(layout->sandbox->workspace, real))
        layout_hide(layout, real);
}

static bool holds_a_grant(const struct layout *layout, const char *path)
{
    STRV_EACH (granted, &layout->granted)
        if (path_below(granted, path))
            return true;
    return path_below(layout->sandbox->workspace, path);
}

void layout_hide_blind_spot(struct layout *layout, const char *path)
{
    if (layout_hides(layout, path))
        return;
    if (holds_a_grant(layout, path))
        strv_add(&layout->unsearched, path);
    else
        layout_hide(layout, path);
}

void layout_hide_if_barred(struct layout *layout, const char *path)
{
    AUTO_FREE char *bar = layout_find_bar(layout, path);

    if (bar && is_users(layout, bar) && dir_is_blind_spot(AT_FDCWD, bar, 0))
        layout_hide_blind_spot(layout, bar);
}

void layout_hide_all_but_granted(struct layout *layout, const char *path)
{
    AUTO_STRV names = {0};

    if (strv_has(&layout->granted, path) || text_equal(path, layout->sandbox->workspace))
        return;
    if (!holds_a_grant(layout, path)) {
        layout_hide(layout, path);
        return;
    }
    if (dir_is_blind_spot(AT_FDCWD, path, 0))
        layout_hide_blind_spot(layout, path);
    AUTO_FD dir = dir_open(path);
    dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *child = path_join(path, name);

        layout_hide_all_but_granted(layout, child);
    }
}

static void hide_home_credentials(struct layout *layout)
{
    for (size_t i = 0; i < COUNT(home_credentials); i++) {
        AUTO_FREE char *path = path_join(layout->home, home_credentials[i]);
        /* A dotfile manager makes these links, to files that may be in the workspace. */
        AUTO_FREE char *real = file_exists(AT_FDCWD, path) ? path_real(path) : NULL;

        layout_hide_if_barred(layout, path);
        if (real && is_users(layout, real))
            layout_hide_all_but_granted(layout, real);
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
            layout_hide_target(search->layout, path);
        return WALK_SKIP;
    }
    /* A pattern for any depth is not meant for git's own files, such as "config". */
    STRV_EACH (pattern, search->patterns)
        worth_entering |= S_ISDIR(entry->st.st_mode) &&
                          glob_match(pattern, entry->path, GLOB_LEADS_TO) &&
                          !(text_starts(pattern, "**") && text_equal(entry->name, ".git"));
    if (worth_entering && dir_is_blind_spot(entry->dir, entry->name, entry->depth)) {
        AUTO_FREE char *path = path_join(search->top, entry->path);

        layout_hide_blind_spot(search->layout, path);
    }
    return worth_entering ? WALK_ON : WALK_SKIP;
}

static void hide_matches(struct layout *layout, const char *top, const struct strv *patterns)
{
    AUTO_FD dir = patterns->count > 0 ? dir_open(top) : -1;

    if (patterns->count > 0 && dir_is_blind_spot(AT_FDCWD, top, 0))
        layout_hide_blind_spot(layout, top);
    if (dir >= 0)
        dir_walk(dir, hide_match, &(struct search){layout, top, patterns});
}

/* Patterns are also tried as plain paths: "app/[id]" is one, and a walk enters no link. */
static int hide_as_path(struct layout *layout, const char *pattern, struct error *err)
{
    const char *workspace = layout->sandbox->workspace;
    AUTO_FREE char *named =
        path_absolute(workspace, pattern + (text_starts(pattern, "**/") ? 3 : 0));
    AUTO_FREE char *parent = path_parent(named);
    AUTO_FREE char *real_parent = path_resolve(parent);
    AUTO_FREE char *path = path_join(real_parent, path_name(named));

    if (path_below(workspace, path))
        return FAIL(err, "cannot hide %s: the workspace is in it", pattern);
    if (layout_is_own_place(path))
        return FAIL(err, "cannot hide %s: the sandbox has its own", pattern);
    layout_hide_if_barred(layout, path);
    if (file_exists(AT_FDCWD, path)) {
        layout_hide(layout, path);
        layout_hide_target(layout, path);
    } else if (!pattern[glob_fixed_len(pattern)] || !named[glob_fixed_len(named)]) {
        /* The host may make it while the sandbox runs. */
        jail_plan_mask(&layout->plan, MASK_HIDE, path);
    }
    return 0;
}

static void hide_absolute(struct layout *layout, const char *pattern, struct strv *in_workspace)
{
    const char *workspace = layout->sandbox->workspace;
    AUTO_FREE char *named = text_slice(pattern, GREATER(glob_fixed_len(pattern), 1));
    AUTO_FREE char *top = path_resolve(named);
    const char *rest = path_below(pattern, named);
    AUTO_STRV patterns = {0};

    if (path_below(pattern, workspace)) {
        strv_add(in_workspace, path_below(pattern, workspace));
        return;
    }
    /* In a .gitignore, this spelling would mean the top of the workspace. Both are hidden. */
    strv_add(in_workspace, pattern + 1);
    strv_add(&patterns, rest);
    if (*rest)
        hide_matches(layout, top, &patterns);
}

int layout_hide_by_policy(struct layout *layout, struct error *err)
{
    struct strv *remembered = &layout->sandbox->secrecy.patterns;
    AUTO_STRV patterns = {0};
    AUTO_STRV anywhere = {0};

    hide_home_credentials(layout);
    STRV_EACH (pattern, policy_list(&layout->project->policy, KEY_HIDE)) {
        if (pattern[0] == '/') {
            TRY(hide_as_path(layout, pattern, err));
            hide_absolute(layout, pattern, &patterns);
        } else {
            strv_add(&patterns, pattern + (text_starts(pattern, "./") ? 2 : 0));
        }
    }
    strv_merge(remembered, &patterns);
    STRV_EACH (pattern, remembered) {
        TRY(hide_as_path(layout, pattern, err));
        if (text_starts(pattern, "**/"))
            strv_add(&anywhere, pattern);
    }
    hide_matches(layout, layout->sandbox->workspace, remembered);
    STRV_EACH (granted, &layout->granted)
        if (!text_equal(granted, "/") && !path_below(granted, layout->sandbox->workspace))
            hide_matches(layout, granted, &anywhere);
    return 0;
}
