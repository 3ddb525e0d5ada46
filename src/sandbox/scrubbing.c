/* A workspace's own secrets: its .env files, and the credentials in its configuration. */
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/cache.h"
#include "sandbox/layout.h"

static bool is_granted(const struct layout *layout, const char *path)
{
    return strv_has(&layout->granted, path);
}

/* For a link it is the target that is masked, so nothing that is kept out gets copied in. */
static void mask_config(const struct config_file *file, void *context)
{
    struct layout *layout = context;

    /* A clean one is copied too, so that a token which the host adds later stays out. */
    if (file->has_credentials || (file->text.len > 0 && !layout_writes_through(layout, file->real)))
        buf_add(&jail_plan_mask(&layout->plan, MASK_REPLACE, file->real)->content, file->clean.data,
                file->clean.len);
    if (file->has_credentials && file->inside)
        strv_add_once(&layout->sandbox->secrecy.scrubbed, file->inside);
}

/* An earlier run with a write grant may have barred the way, and this one could open it again. */
static void hide_barred(struct layout *layout)
{
    const char *workspace = layout->sandbox->workspace;
    AUTO_STRV written = {0};

    STRV_EACH (nested, &layout->survey->configs) {
        AUTO_FREE char *path = path_join(workspace, nested);

        layout_hide_if_barred(layout, path);
    }
    if (layout->survey->barred.count > 0)
        state_written(layout->sandbox->state, &written);
    STRV_EACH (dir, &layout->survey->barred) {
        AUTO_FREE char *path = path_join(workspace, dir);

        if (path_below_any(path, &written) && dir_is_blind_spot(AT_FDCWD, path, 0))
            layout_hide_blind_spot(layout, path);
    }
}

static int scrub_configs(struct layout *layout, struct error *err)
{
    const struct sandbox *sandbox = layout->sandbox;
    AUTO_STRV paths = {0};

    secrets_find_configs(layout->repo, &paths);
    STRV_EACH (nested, &layout->survey->configs)
        strv_add_owned(&paths, path_join(sandbox->workspace, nested));
    return secrets_read_configs(&paths,
                                &(struct config_reading){sandbox->workspace, sandbox->git_dir,
                                                         &layout->granted, mask_config, layout},
                                err);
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
    TRY(repo_git_unfiltered(
        layout->repo, copy,
        WORDS("update-index", "-z", "--no-split-index", "--skip-worktree", "--stdin"), paths, NULL,
        err));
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
            layout_hide_target(layout, path);
            strv_sort(&secrecy->hidden);
            continue;
        }
        strv_add_once(&secrecy->revealed, name);
        if (!is_granted(layout, path))
            strv_printf(&layout->warnings,
                        "%s is not hidden: git tracks it, so its history would show it anyway",
                        name);
    }
    for (const char *const *name = secrets_usual_names; *name; name++) {
        AUTO_FREE char *path = path_join(layout->sandbox->workspace, *name);

        if (!file_exists(layout->workspace, *name))
            jail_plan_mask(&layout->plan, MASK_HIDE, path);
    }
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
        cache_get(layout->sandbox->state, layout->sandbox->workspace, "tracked", question, tracked))
        return;
    strv_add_owned(&files, path_join(layout->repo->git_dir, "index"));
    if (repo_tracked(layout->repo, candidates, tracked, &ignored) == 0)
        cache_put(layout->sandbox->state, layout->sandbox->workspace, "tracked", question, asked,
                  &files, tracked);
}

int layout_hide_secrets(struct layout *layout, struct error *err)
{
    struct secrecy *secrecy = &layout->sandbox->secrecy;
    AUTO_STRV candidates = {0};
    AUTO_STRV tracked = {0};
    AUTO_BUF skipped = {0};
    const char *example = NULL;

    hide_barred(layout);
    TRY(scrub_configs(layout, err));
    strv_sort(&secrecy->hidden);
    strv_free(&secrecy->revealed);
    strv_add_words(&candidates, strv_words(&secrecy->hidden));
    strv_add_words(&candidates, strv_words(&layout->survey->env_files));
    STRV_EACH (path, &secrecy->scrubbed)
        if (!strstr(path, ".git/"))
            strv_add(&candidates, path);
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
