/* The parts of a jail that the sandbox can change: workspace, home, package caches and image. */
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/homes.h"
#include "sandbox/layout.h"
#include "sandbox/uplink.h"
#include "wire/protocol.h"

/* Only what is downloaded. Beside these lie credentials, and git's copies have them in URLs. */
static const struct cache {
    const char *name;
    const char *inside;          /* the home */
    const char *variables[2][2]; /* that move it on the host, each with what follows its value */
    const char *kept_out;
} caches[] = {
    {"npm", ".npm/_cacache", {{"npm_config_cache", "_cacache"}, {"NPM_CONFIG_CACHE", "_cacache"}}},
    {"pip", ".cache/pip", {{"PIP_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "pip"}}},
    {"cargo", ".cargo/registry", {{"CARGO_HOME", "registry"}}},
    {"go", "go/pkg/mod", {{"GOMODCACHE", ""}, {"GOPATH", "pkg/mod"}}, "cache/vcs"},
    {"maven", ".m2/repository"},
};

/* The top of an overlay shows the mode of its upper directory, so that takes it from `model`. */
static int make_upper(const struct sandbox *sandbox, const char *upper, const char *model)
{
    AUTO_FREE char *parent_path = path_parent(upper);
    AUTO_FD parent = dir_make(sandbox->dir, parent_path, 0700);
    struct stat st = {.st_mode = 0700};

    TRY(parent);
    if (mkdirat(parent, path_name(upper), 0700) < 0)
        return errno == EEXIST ? 0 : -1;
    if (!model || file_stat(AT_FDCWD, model, &st, 0) < 0)
        return 0;
    return fchmodat(parent, path_name(upper), (st.st_mode & 0777) | 0700, 0);
}

static int give_upper(const struct sandbox *sandbox, struct jail_mount *mount, const char *upper,
                      const char *work, struct error *err)
{
    const char *model = mount->above.count > 0        ? mount->above.items[0]
                        : mount->below.count > 0      ? mount->below.items[0]
                        : mount->kind == MOUNT_BRANCH ? mount->source
                                                      : NULL;

    mount->upper = path_join(sandbox->path, upper);
    mount->work = path_join(sandbox->path, work);
    /* A volatile overlay leaves a mark in its work directory that forbids the next mount. */
    if (make_upper(sandbox, upper, model) < 0 ||
        state_remove(sandbox->state, sandbox->dir, work) < 0 ||
        mkdirat(sandbox->dir, work, 0700) < 0)
        return FAIL_ERRNO(err, "cannot set up %s", sandbox->path);
    return 0;
}

static int give_part(const struct sandbox *sandbox, struct jail_mount *mount, const char *part,
                     struct error *err)
{
    AUTO_FREE char *upper = path_join(SANDBOX_LAYER, part);
    AUTO_FREE char *work = text_format(SANDBOX_WORK "-%s", path_name(part));

    TRY(sandbox_lower_paths(sandbox, part, &mount->above, err));
    return give_upper(sandbox, mount, upper, work, err);
}

static int add_own(struct layout *layout, const char *target, const char *part, const char *model,
                   struct error *err)
{
    AUTO_FREE char *upper = path_join(SANDBOX_LAYER, part);
    AUTO_FREE char *source = path_join(layout->sandbox->path, upper);

    if (make_upper(layout->sandbox, upper, model) < 0)
        return FAIL_ERRNO(err, "cannot set up %s", layout->sandbox->path);
    jail_plan_mount(&layout->plan, MOUNT_OWN, target, source);
    return 0;
}

int layout_add_branch(struct layout *layout, const char *target, const char *part,
                      struct error *err)
{
    if (layout->sandbox->copy)
        return add_own(layout, target, part, target, err);
    struct jail_mount *mount = jail_plan_mount(&layout->plan, MOUNT_BRANCH, target, NULL);
    mount->refreshed = true;
    return give_part(layout->sandbox, mount, part, err);
}

/* It is a plain directory, which is quicker, until it has something to lie on. */
int layout_add_home(struct layout *layout, struct error *err)
{
    const struct sandbox *sandbox = layout->sandbox;
    AUTO_STRV lower = {0};

    /* An image's home is part of its root. */
    if (path_below(layout->inner_home, sandbox->workspace) || (layout->image && !sandbox->home))
        return 0;
    /* A run may have left it with any mode. */
    if (fchmodat(sandbox->dir, SANDBOX_HOME_LAYER, 0700, 0) < 0 && errno != ENOENT)
        return FAIL_ERRNO(err, "cannot set up %s", sandbox->path);
    TRY(sandbox_lower_paths(sandbox, LAYER_HOME, &lower, err));
    /* A preset's files are masks, which need an overlay. */
    if (lower.count == 0 && !sandbox->home && !layout->project->agent)
        return add_own(layout, layout->inner_home, LAYER_HOME, NULL, err);
    struct jail_mount *mount =
        jail_plan_mount(&layout->plan, MOUNT_LAYERS, layout->inner_home, NULL);
    TRY(homes_lower_paths(sandbox, &mount->below, err));
    return give_part(sandbox, mount, LAYER_HOME, err);
}

static char *find_cache(const struct layout *layout, const struct cache *cache)
{
    for (size_t i = 0; i < COUNT(cache->variables) && cache->variables[i][0]; i++) {
        const char *value = getenv(cache->variables[i][0]);
        AUTO_FREE char *first =
            value && value[0] == '/' ? text_slice(value, strcspn(value, ":")) : NULL;

        if (first)
            return path_join(first, cache->variables[i][1]);
    }
    return path_join(layout->sandbox->state->home, cache->inside);
}

/* A variable may name any directory, and no mask could follow it to its place inside. */
static bool holds_anything_else(const struct layout *layout, const char *real)
{
    FOR_EACH (mask, &layout->plan.masks)
        if (mask->kind == MASK_HIDE &&
            (path_below(real, mask->path) || path_below(mask->path, real)))
            return true;
    return path_below(layout->home, real) || path_below(layout->sandbox->workspace, real) ||
           path_below_any(real, &layout->writable);
}

static int add_cache(struct layout *layout, const struct cache *cache, struct error *err)
{
    AUTO_FREE char *named = find_cache(layout, cache);
    AUTO_FREE char *target = path_join(layout->inner_home, cache->inside);
    AUTO_STRV untrusted = {0};
    struct stat st;

    if (stat(named, &st) < 0 || !S_ISDIR(st.st_mode) || st.st_uid != geteuid() ||
        jail_plan_shows(&layout->plan, target))
        return 0;
    strv_merge(&untrusted, &layout->writable);
    state_written(layout->sandbox->state, &untrusted);
    AUTO_FREE char *real = layout_resolve(layout, named, &untrusted, false);
    if (!real || holds_anything_else(layout, real))
        return 0;
    AUTO_FREE char *part = path_join(LAYER_CACHES, cache->name);
    AUTO_FREE char *kept_out = cache->kept_out ? path_join(target, cache->kept_out) : NULL;
    if (kept_out)
        jail_plan_mask(&layout->plan, MASK_HIDE, kept_out);
    struct jail_mount *mount = jail_plan_mount(&layout->plan, MOUNT_BRANCH, target, real);
    mount->optional = true;
    return give_part(layout->sandbox, mount, part, err);
}

int layout_add_caches(struct layout *layout, struct error *err)
{
    if (policy_number(&layout->project->policy, KEY_CACHES) == CACHES_OFF || !layout->uplink ||
        path_below(layout->inner_home, layout->sandbox->workspace))
        return 0;
    for (size_t i = 0; i < COUNT(caches); i++)
        TRY(add_cache(layout, &caches[i], err));
    return 0;
}

static int check_ids(const struct layout *layout, struct error *err)
{
    const struct id_map *made = &layout->image->ids;
    struct id_map now = {0};

    if (!made->first_uid || (ids_find_ranges(&now) && now.first_uid == made->first_uid &&
                             now.first_gid == made->first_gid))
        return 0;
    error_set(err, 0, "the files of the image %s belong to subordinate ids that you do not have",
              layout->sandbox->image);
    return HINT(err, "put %u back in /etc/subuid, or import the image again", made->first_uid);
}

static int show_helper(struct jail_plan *plan, const char *name, const char *target,
                       struct error *err)
{
    AUTO_FREE char *helper = NULL;

    TRY(process_find_helper(name, &helper, err));
    AUTO_FREE char *real = path_resolve(helper);
    jail_plan_mount(plan, MOUNT_READ, target, real);
    return 0;
}

int layout_add_image(struct layout *layout, struct error *err)
{
    struct jail_plan *plan = &layout->plan;

    TRY(check_ids(layout, err));
    plan->image = true;
    plan->ids = layout->image->ids;
    TRY(show_helper(plan, "berm-sudo", "/usr/local/bin/sudo", err));
    TRY(show_helper(plan, "interpreter", "/run/berm-interpreter", err));
    TRY(show_helper(plan, "berm-envd", PROTOCOL_ENVD, err));
    /* apt checks that it has become another user, and with one id there is none. */
    if (!plan->ids.first_uid)
        buf_add_text(jail_plan_offer_file(plan, "/etc/apt/apt.conf.d/99berm-ids"),
                     "APT::Sandbox::User \"root\";\n");
    if (layout->image->hosted)
        TRY(layout_add_hosted(layout, err));
    struct jail_mount *root = jail_plan_mount(plan, MOUNT_LAYERS, "/", NULL);
    TRY(layers_paths(layout->sandbox->state, layout->image->layer, LAYER_ROOT, &root->below, err));
    return give_part(layout->sandbox, root, LAYER_ROOT, err);
}
