/* The paths that a policy lets in, and what must stay out of reach under any of them. */
#include <stdlib.h>

#include "base/dir.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "jail/landlock.h"
#include "sandbox/layout.h"

static int refuse(const struct layout *layout, enum key_id id, const char *path, struct error *err)
{
    return WRAP(err, "%s: cannot grant %s", layout->project->policy.settings[id].origin, path);
}

static int check_kind(enum key_id id, const char *real, struct error *err)
{
    struct stat st;

    if (stat(real, &st) < 0)
        return FAIL_ERRNO(err, "it cannot be examined");
    bool is_device = S_ISCHR(st.st_mode) || S_ISBLK(st.st_mode);
    if (id == KEY_DEVICES)
        return is_device ? 0 : FAIL(err, "it is not a device; each is granted singly");
    if (id == KEY_SOCKETS)
        return S_ISSOCK(st.st_mode) ? 0
                                    : FAIL(err, "it is not a unix socket; each is granted singly");
    if (is_device || S_ISSOCK(st.st_mode))
        return FAIL(err, "it is a %1$s; use --%1$s", is_device ? "device" : "socket");
    if (!S_ISDIR(st.st_mode) && !S_ISREG(st.st_mode))
        return FAIL(err, "it is neither a file nor a directory");
    if (path_below(real, "/proc") || path_below(real, "/sys") ||
        (path_below(real, "/dev") && !text_starts(real, "/dev/shm/")))
        return FAIL(err, "the sandbox has its own");
    return 0;
}

static int check_place(const struct layout *layout, enum key_id id, const char *real,
                       struct error *err)
{
    const struct sandbox *sandbox = layout->sandbox;
    AUTO_FREE char *config = path_resolve(sandbox->state->config_dir);
    const char *inside = path_below(real, sandbox->workspace);

    if (path_below(real, sandbox->state->path) || path_below(real, config) ||
        path_below(real, "/etc/berm"))
        return FAIL(err, "it belongs to berm itself");
    if (id == KEY_WRITE && inside && !*inside) {
        error_set(err, 0, "it is the workspace");
        return HINT(err, "to take its changes without a review, use --apply");
    }
    if (id == KEY_WRITE && layout->repo->common_dir && path_below(real, layout->repo->common_dir))
        return FAIL(err, "it is the repository's own data, and git on the host obeys that");
    return 0;
}

/* The root cannot be mounted over, so its entries are, apart from those that the jail has. */
static void add_whole_host(struct layout *layout)
{
    AUTO_FD root = dir_open("/");
    AUTO_STRV names = {0};

    dir_list(root, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *path = path_join("/", name);
        AUTO_FREE char *real = words_have(WORDS("proc", "sys", "dev", "tmp", "run"), name)
                                   ? NULL
                                   : layout_resolve(layout, path, NULL, true);

        if (!text_equal(real, path))
            continue;
        struct jail_mount *mount = jail_plan_mount(&layout->plan, MOUNT_READ, path, NULL);
        mount->optional = mount->isolate = true;
    }
}

static enum walk_step hide_socket(const struct walk_entry *entry, void *context)
{
    struct layout *layout = context;

    if (S_ISSOCK(entry->st.st_mode)) {
        AUTO_FREE char *path =
            path_join(layout->granted.items[layout->granted.count - 1], entry->path);

        if (!strv_has(policy_list(&layout->project->policy, KEY_SOCKETS), path))
            jail_plan_mask(&layout->plan, MASK_HIDE, path);
    }
    return WALK_ON;
}

/* A tree that is written straight through cannot be an overlay, which would keep sockets out. */
static void cover_sockets(struct layout *layout, const char *real)
{
    AUTO_FD dir = landlock_guards_sockets(&layout->plan) ? -1 : dir_open(real);

    if (dir < 0)
        return;
    dir_walk(dir, hide_socket, layout);
    strv_printf(&layout->warnings,
                "a socket that the host makes under %s from now on can be reached "
                "from inside; preventing that takes Landlock 9, without nesting",
                real);
}

static int add_grant(struct layout *layout, enum key_id id, const char *path, struct error *err)
{
    static const enum mount_kind kinds[KEY_COUNT] = {[KEY_READ] = MOUNT_READ,
                                                     [KEY_WRITE] = MOUNT_WRITE,
                                                     [KEY_DEVICES] = MOUNT_DEVICE,
                                                     [KEY_SOCKETS] = MOUNT_SOCKET};

    /* The workspace is readable already. Naming a file there lifts the default that hides it. */
    if (id == KEY_READ && path_below(path, layout->sandbox->workspace)) {
        strv_add(&layout->granted, path);
        return 0;
    }
    AUTO_FREE char *real = layout_resolve(layout, path, &layout->writable, true);
    if (!real && errno == ELOOP) {
        error_set(err, 0, "it leads through a link that a repository or a sandbox could have made");
        return HINT(err, "name the link's target instead");
    }
    if (!real)
        return FAIL_ERRNO(err, "it cannot be found");
    TRY(check_kind(id, real, err));
    TRY(check_place(layout, id, real, err));
    strv_add(&layout->granted, real);
    if (id == KEY_READ && text_equal(real, "/"))
        add_whole_host(layout);
    else if (id != KEY_READ || !path_below_any(real, &layout->writable))
        jail_plan_mount(&layout->plan, kinds[id], real, NULL)->isolate = true;
    if (id == KEY_WRITE)
        cover_sockets(layout, real);
    return 0;
}

int layout_add_grants(struct layout *layout, struct error *err)
{
    static const enum key_id keys[] = {KEY_READ, KEY_WRITE, KEY_DEVICES, KEY_SOCKETS};
    const struct policy *policy = &layout->project->policy;

    strv_add(&layout->writable, layout->sandbox->workspace);
    STRV_EACH (path, policy_list(policy, KEY_WRITE))
        strv_add_owned(&layout->writable, path_resolve(path));
    for (size_t i = 0; i < COUNT(keys); i++)
        STRV_EACH (path, policy_list(policy, keys[i]))
            if (add_grant(layout, keys[i], path, err) < 0)
                return refuse(layout, keys[i], path, err);
    return 0;
}

/* If a directory on the way to `path` could be renamed, another could be put in its place. */
static void pin_parents(struct layout *layout, const char *path, const struct strv *direct)
{
    AUTO_FREE char *parent = path_parent(path);

    if (!path_below_any(parent, direct) || strv_has(direct, parent))
        return;
    pin_parents(layout, parent, direct);
    if (!jail_plan_find_mask(&layout->plan, MASK_PIN, parent))
        jail_plan_mask(&layout->plan, MASK_PIN, parent);
}

static int guard(struct layout *layout, const char *path, const struct strv *direct,
                 struct strv *hidden, struct error *err)
{
    AUTO_FREE char *would_be = path_resolve(path);
    AUTO_FD root =
        path_below_any(would_be, direct) && !file_exists(AT_FDCWD, would_be) ? dir_open("/") : -1;
    /* What is not there yet cannot be covered, and the sandbox could make it. */
    AUTO_FD made = root >= 0 ? dir_make(root, would_be + 1, 0700) : -1;

    if (root >= 0 && made < 0 && errno != EACCES)
        return FAIL_ERRNO(err, "cannot make %s, to keep it from the sandbox", would_be);
    AUTO_FREE char *real = layout_resolve(layout, path, direct, false);
    if (!real && errno == ELOOP)
        return FAIL(
            err,
            "a write grant would let the sandbox redirect the link in %s, which berm relies on",
            path);
    if (real) {
        pin_parents(layout, real, direct);
        strv_add(hidden, real);
    }
    return 0;
}

static int check_not_writable(const struct layout *layout, const struct strv *paths,
                              const struct strv *direct, const struct strv *hidden,
                              struct error *err)
{
    STRV_EACH (path, paths) {
        AUTO_FREE char *real = realpath(path, NULL);

        if (real && path_below_any(real, direct) && !path_below_any(real, hidden) &&
            !path_below(real, layout->sandbox->workspace)) {
            error_set(err, 0,
                      "a write grant would let the sandbox change %s, which berm runs or obeys",
                      real);
            return HINT(err, "grant a narrower path");
        }
    }
    return 0;
}

int layout_guard_berm(struct layout *layout, struct error *err)
{
    struct sandbox *sandbox = layout->sandbox;
    AUTO_FREE char *user_policy = path_join(sandbox->state->config_dir, "policy.yaml");
    AUTO_STRV direct = {0};
    AUTO_STRV hidden = {0};
    AUTO_STRV obeyed = {0};

    strv_add_words(&direct, strv_words(&layout->writable) + 1);
    strv_merge(&sandbox->written, &direct);
    TRY(guard(layout, sandbox->state->named_path, &direct, &hidden, err));
    TRY(guard(layout, sandbox->state->config_dir, &direct, &hidden, err));
    TRY(guard(layout, "/etc/berm", &direct, &hidden, err));
    /* A dotfile manager may have made this a link to somewhere else. */
    if (strv_has(&layout->project->policy_files, user_policy))
        TRY(guard(layout, user_policy, &direct, &hidden, err));
    pin_parents(layout, sandbox->workspace, &direct);
    if (sandbox->git_dir)
        pin_parents(layout, sandbox->git_dir, &direct);
    STRV_EACH (path, &hidden)
        layout_hide(layout, path);

    strv_merge(&obeyed, &layout->project->policy_files);
    process_own_dirs(&obeyed);
    STRV_EACH (path, &obeyed) {
        AUTO_FREE char *real = path_resolve(path);
        const char *inside = path_below(real, sandbox->workspace);
        AUTO_FREE char *pattern = inside && *inside ? glob_quote(inside) : NULL;

        if (pattern)
            strv_add_once(&sandbox->protect, pattern);
    }
    strv_split(&obeyed, direct.count > 0 ? SYSTEM_PATH : "", ":");
    return check_not_writable(layout, &obeyed, &direct, &hidden, err);
}
