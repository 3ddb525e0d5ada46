/* The jail of the wasm and js tiers: one file to run, the system's libraries, and no programs. */
#include <stdlib.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/environment.h"
#include "sandbox/stewards.h"

/* Only the runtime can write there. */
#define TMP_SIZE (64 * MIB)

static void add_system(struct layout *layout)
{
    static const char *const libraries[] = {"/usr/lib",   "/usr/lib64",      "/lib",
                                            "/lib64",     "/usr/share/icu",  "/nix/store",
                                            "/gnu/store", "/etc/ld.so.cache"};
    static const char *const devices[] = {"/dev/null", "/dev/urandom"};
    struct jail_plan *plan = &layout->plan;

    for (size_t i = 0; i < COUNT(libraries); i++) {
        AUTO_FREE char *real = layout_resolve(layout, libraries[i], NULL, true);

        if (real)
            jail_plan_mount(plan, MOUNT_READ, real, NULL);
    }
    for (size_t i = 0; i < COUNT(devices); i++)
        jail_plan_mount(plan, MOUNT_DEVICE, devices[i], NULL);
    jail_plan_mount(plan, MOUNT_LINK, "/dev/ptmx", "pts/ptmx");
    jail_plan_mount(plan, MOUNT_PTS, "/dev/pts", NULL);
    jail_plan_mount(plan, MOUNT_PROC, "/proc", NULL);
    struct jail_mount *tmp = jail_plan_mount(plan, MOUNT_TMP, "/tmp", NULL);
    tmp->size = TMP_SIZE;
    tmp->noexec = true;
}

/* WASI opens only directories. Inside, that of a granted file has nothing else of the user's. */
static void offer(struct strv *dirs, const char *path)
{
    struct stat st;
    AUTO_FREE char *dir =
        stat(path, &st) == 0 && S_ISDIR(st.st_mode) ? text_copy(path) : path_parent(path);

    /* These two would bring /proc and /dev along. */
    if (!text_equal(dir, "/") && !text_equal(dir, "/dev"))
        strv_add_once(dirs, dir);
}

static void list_dirs(struct layout *layout)
{
    static const enum key_id keys[] = {KEY_READ, KEY_WRITE};
    const char *workspace = layout->sandbox->workspace;

    FOR_EACH (mount, &layout->plan.mounts)
        if (mount->kind != MOUNT_LINK)
            offer(&layout->script.dirs, mount->target);
    /* A grant that leads through a link is wanted under the name that the user gave it. */
    for (size_t i = 0; i < COUNT(keys); i++)
        STRV_EACH (path, policy_list(&layout->project->policy, keys[i]))
            if (!path_below(path, workspace))
                offer(&layout->script.dirs, path);
}

/* A sandbox that is continued may have its own version of a file, or have deleted it. */
static int find_in_layers(struct layout *layout, const char *inside, struct error *err)
{
    AUTO_FREE char *parent = path_parent(inside);
    AUTO_STACK layers = {0};
    AUTO_STACK dir = {0};
    AUTO_BUF stored = {0};
    struct stat st;

    TRY(sandbox_open_stack(layout->sandbox, LAYER_WORKSPACE, &layers, err));
    /* A private copy is made after the layout. */
    if (!stack_decides(&layers, inside) || (layout->sandbox->copy && stack_is_empty(&layers)))
        return 0;
    const struct stack_dir *holder =
        stack_enter(&layers, parent, &dir) < 0 ? NULL : stack_find(&dir, path_name(inside), &st);
    if (!holder || stack_is_whiteout(&st))
        return FAIL(err, "%s has deleted it", layout->sandbox->name);
    if (file_read_link(AT_FDCWD, fd_name(holder->dir).text, &stored) < 0)
        return FAIL_ERRNO(err, "cannot find the layer that has it");
    free(layout->script.source);
    layout->script.source = path_join(buf_text(&stored), path_name(inside));
    return 0;
}

static int find_script(struct layout *layout, const char *typed, struct error *err)
{
    struct script *script = &layout->script;
    AUTO_FREE char *named = path_absolute(layout->project->cwd, typed);
    struct stat st;

    script->path = layout_resolve(NULL, named, &script->written, false);
    if (!script->path && errno == ELOOP) {
        error_set(err, 0, "it leads through a link that a repository or a sandbox could have made");
        return HINT(err, "name the link's target instead");
    }
    if (!script->path)
        script->path = path_resolve(named);
    script->source = text_copy(script->path);
    const char *inside = path_below(script->path, layout->sandbox->workspace);
    if (inside && *inside && !layout_writes_through(layout, script->path))
        TRY(find_in_layers(layout, inside, err));
    if (lstat(script->source, &st) < 0)
        return FAIL_ERRNO(err, "it cannot be found");
    if (!S_ISREG(st.st_mode))
        return FAIL(err, "it is not a regular file");
    if (layout_hides(layout, script->path))
        return FAIL(err, "it is hidden from the sandbox");
    if (!jail_plan_shows(&layout->plan, script->path) &&
        !(inside && strv_has(&script->dirs, layout->sandbox->workspace)))
        jail_plan_mount(&layout->plan, MOUNT_READ, script->path, script->source);
    return 0;
}

static int add_files(struct layout *layout, struct error *err)
{
    TRY(layout_add_grants(layout, err));
    TRY(layout_add_branch(layout, layout->sandbox->workspace, LAYER_WORKSPACE, err));
    list_dirs(layout);
    layout_adopt_foreign(layout);
    layout_hold_heads(layout);
    return 0;
}

/* A sandbox has a layer, also while nothing can write to it. */
static int make_layer_only(struct sandbox *sandbox, struct error *err)
{
    AUTO(layout_free) struct layout unused = {.sandbox = sandbox};

    return layout_add_branch(&unused, sandbox->workspace, LAYER_WORKSPACE, err);
}

int layout_make_narrow(struct layout *layout, struct error *err)
{
    const struct sandbox *sandbox = layout->sandbox;
    const char *typed = strv_words(&sandbox->command)[0];
    struct script *script = &layout->script;
    bool has_files = layout->tier == &wasm_tier;

    if (sandbox->image || sandbox->home || layout->stewards->count > 0)
        return FAIL(err, "%s has an image, a home or a database, which this tier cannot use",
                    sandbox->name);
    if (!typed)
        return FAIL(err, "this tier needs a file to run");
    layout->plan.narrow = true;
    TRY(has_files ? add_files(layout, err) : make_layer_only(layout->sandbox, err));
    add_system(layout);
    TRY(layout_hide_by_policy(layout, err));
    TRY(layout_guard_berm(layout, err));
    if (has_files)
        TRY(layout_hide_secrets(layout, err));
    TRY(layout_settle_masks(layout, err));
    strv_add(&script->written, sandbox->workspace);
    strv_merge(&script->written, &layout->direct);
    state_written(sandbox->state, &script->written);
    script->search_path = environment_safe_path(sandbox->state, sandbox->workspace);
    return find_script(layout, typed, err) < 0 ? WRAP(err, "cannot run %s", typed) : 0;
}
