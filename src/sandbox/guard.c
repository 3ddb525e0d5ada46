/* What must stay out of reach under any grant: berm's own state, policy and programs. */
#include <stdlib.h>

#include "base/dir.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/layout.h"

/* If a directory on the way to `path` could be renamed, another could be put in its place. */
static void pin_parents(struct layout *layout, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);

    if (!path_below_any(parent, &layout->direct) || strv_has(&layout->direct, parent))
        return;
    pin_parents(layout, parent);
    if (!jail_plan_find_mask(&layout->plan, MASK_PIN, parent))
        jail_plan_mask(&layout->plan, MASK_PIN, parent);
}

/* What is not there yet cannot be covered, and the sandbox could make it. */
static int make_if_writable(const struct layout *layout, const char *path, struct error *err)
{
    AUTO_FREE char *would_be = path_resolve(path);

    if (!path_below_any(would_be, &layout->direct) || file_exists(AT_FDCWD, would_be))
        return 0;
    AUTO_FD root = dir_open("/");
    AUTO_FD made = dir_make(root, would_be + 1, 0700);
    if (made < 0 && errno != EACCES)
        return FAIL_ERRNO(err, "cannot make %s, to keep it from the sandbox", would_be);
    return 0;
}

static int guard(struct layout *layout, const char *path, struct strv *hidden, struct error *err)
{
    layout_hide_if_barred(layout, path);
    if (layout->direct.count > 0)
        TRY(make_if_writable(layout, path, err));
    AUTO_FREE char *real = layout_resolve(layout, path, &layout->direct, false);
    if (!real && errno == ELOOP)
        return FAIL(err, "a write grant would let the sandbox redirect a link in %s", path);
    if (real && !path_below(layout->sandbox->workspace, real))
        strv_add_once(hidden, real);
    return 0;
}

bool layout_writes_through(const struct layout *layout, const char *path)
{
    const char *workspace = layout->sandbox->workspace;

    /* The workspace's overlay lies over a wider grant, and under a narrower one. */
    STRV_EACH (root, &layout->direct)
        if (path_below(path, root) && (!path_below(path, workspace) || path_below(root, workspace)))
            return true;
    return false;
}

static int guard_obeyed(struct layout *layout, const struct strv *hidden, struct error *err)
{
    struct sandbox *sandbox = layout->sandbox;
    AUTO_STRV obeyed = {0};

    strv_merge(&obeyed, &layout->project->policy_files);
    strv_merge(&obeyed, &layout->obeyed);
    process_own_dirs(&obeyed);
    if (layout->direct.count > 0) {
        strv_add_owned(&obeyed, path_join(sandbox->workspace, POLICY_WORKSPACE_FILE));
        strv_split(&obeyed, SYSTEM_PATH, ":");
    }
    STRV_EACH (path, &obeyed) {
        AUTO_FREE char *real = path_real(path);
        const char *inside = real ? path_below(real, sandbox->workspace) : NULL;
        AUTO_FREE char *pattern = inside && *inside ? glob_quote(inside) : NULL;

        if (pattern)
            strv_add_once(&sandbox->protect, pattern);
        if (real && !path_below_any(real, hidden) &&
            (layout_writes_through(layout, real) || layout_writes_through(layout, path))) {
            error_set(err, 0,
                      "a write grant would let the sandbox change %s, which berm runs or obeys",
                      real);
            return HINT(err, "grant a narrower path");
        }
    }
    return 0;
}

/* Under a write grant a mask is a mount, which would move along with its directory. */
static void pin_masks(struct layout *layout)
{
    AUTO_STRV covered = {0};

    FOR_EACH (mask, &layout->plan.masks)
        if (layout_writes_through(layout, mask->path))
            strv_add(&covered, mask->path);
    strv_add(&covered, layout->sandbox->workspace);
    if (layout->sandbox->git_dir)
        strv_add(&covered, layout->sandbox->git_dir);
    STRV_EACH (path, &covered)
        pin_parents(layout, path);
}

int layout_guard_berm(struct layout *layout, struct error *err)
{
    const struct state *state = layout->sandbox->state;
    AUTO_FREE char *user_policy = path_join(state->config_dir, "policy.yaml");
    AUTO_STRV own = {0};
    AUTO_STRV hidden = {0};

    strv_add_words(&own, WORDS(state->named_path, state->config_dir, "/etc/berm"));
    /* The usual places too, which are in use whenever the environment does not say otherwise. */
    strv_add_owned(&own, path_join(state->home, ".local/state/berm"));
    strv_add_owned(&own, path_join(state->home, ".config/berm"));
    /* A dotfile manager may have made this a link to somewhere else. */
    if (strv_has(&layout->project->policy_files, user_policy))
        strv_add(&own, user_policy);
    strv_sort(&own);
    STRV_EACH (path, &own)
        TRY(guard(layout, path, &hidden, err));
    STRV_EACH (path, &hidden)
        layout_hide(layout, path);
    return guard_obeyed(layout, &hidden, err);
}

int layout_settle_masks(struct layout *layout, struct error *err)
{
    if (layout->unsearched.count > 0) {
        error_set(err, 0, "cannot look for secrets in %s: its mode or depth forbids that",
                  layout->unsearched.items[0]);
        return HINT(err, "make it readable and searchable, as with chmod u+rx");
    }
    pin_masks(layout);
    return 0;
}
