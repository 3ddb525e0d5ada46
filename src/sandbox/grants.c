/* The paths that a policy lets in. */
#include <stdlib.h>

#include "base/dir.h"
#include "base/path.h"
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
    if (layout_is_own_place(real))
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
    /* layout_guard_berm would refuse this too, but only after a search of the whole system. */
    if (id == KEY_WRITE && path_below("/usr/bin", real)) {
        error_set(err, 0, "it holds the system's programs, which berm runs");
        return HINT(err, "grant a narrower path");
    }
    if (id == KEY_WRITE && layout->repo->common_dir && path_below(real, layout->repo->common_dir))
        return FAIL(err, "it is the repository's own data, and git on the host obeys that");
    return 0;
}

/*
 * Under a write grant, owners are the host's own. Giving files back afterwards would not do: a
 * crash skips that, and it could not tell them from those that a container of the user's owns
 * there.
 */
static int check_owners(const struct layout *layout, enum key_id id, struct error *err)
{
    if (id != KEY_WRITE || !layout->image || !layout->image->ids.first_uid)
        return 0;
    error_set(err, 0, "the image %s has subordinate ids, and its root could take your files there",
              layout->sandbox->image);
    return HINT(err, "import or pull the image with --single-id, or take files out with `berm cp`");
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

struct search {
    struct layout *layout;
    const char *top;
};

static enum walk_step hide_socket_or_blind_spot(const struct walk_entry *entry, void *context)
{
    const struct search *search = context;

    if (!S_ISSOCK(entry->st.st_mode) &&
        !(S_ISDIR(entry->st.st_mode) && dir_is_blind_spot(entry->dir, entry->name, entry->depth)))
        return WALK_ON;
    AUTO_FREE char *path = path_join(search->top, entry->path);
    if (!strv_has(policy_list(&search->layout->project->policy, KEY_SOCKETS), path))
        jail_plan_mask(&search->layout->plan, MASK_HIDE, path);
    return WALK_SKIP;
}

/*
 * A tree that is written straight through cannot be an overlay, which would keep sockets out. They
 * are hidden, and so is each directory in which one or a secret could have been missed: one run can
 * take its permissions away, and the next give them back.
 */
static int guard_write_grant(struct layout *layout, const char *real, struct error *err)
{
    bool sockets_guarded = landlock_guards_sockets(&layout->plan);

    if (dir_is_blind_spot(AT_FDCWD, real, 0))
        return FAIL(err, "its mode keeps berm from looking for secrets and sockets in it");
    /* The workspace's secrets can be at any depth. */
    AUTO_FD dir =
        !sockets_guarded || path_below(real, layout->sandbox->workspace) ? dir_open(real) : -1;
    if (dir < 0)
        return 0;
    dir_walk(dir, hide_socket_or_blind_spot, &(struct search){layout, real});
    if (!sockets_guarded)
        strv_printf(&layout->warnings,
                    "a socket that the host makes under %s from now on can be reached "
                    "from inside; preventing that takes Landlock 9, without nesting",
                    real);
    return 0;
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
        return file_exists(AT_FDCWD, path) ? 0 : FAIL_ERRNO(err, "it cannot be found");
    }
    AUTO_STRV untrusted = {0};
    strv_merge(&untrusted, &layout->writable);
    state_written(layout->sandbox->state, &untrusted);
    AUTO_FREE char *real = layout_resolve(layout, path, &untrusted, true);
    if (!real && errno == ELOOP) {
        error_set(err, 0, "it leads through a link that a repository or a sandbox could have made");
        error_hint(err, "name the link's target instead");
        return HINT(err, "%s/written lists the trees that sandboxes could write to",
                    layout->sandbox->state->path);
    }
    if (!real)
        return FAIL_ERRNO(err, "it cannot be found");
    TRY(check_kind(id, real, err));
    TRY(check_place(layout, id, real, err));
    TRY(check_owners(layout, id, err));
    strv_add(&layout->granted, real);
    if (id == KEY_READ && text_equal(real, "/"))
        add_whole_host(layout);
    else if (id != KEY_READ || !path_below_any(real, &layout->writable))
        jail_plan_mount(&layout->plan, kinds[id], real, NULL)->isolate = true;
    return id == KEY_WRITE ? guard_write_grant(layout, real, err) : 0;
}

int layout_add_grants(struct layout *layout, struct error *err)
{
    static const enum key_id keys[] = {KEY_READ, KEY_WRITE, KEY_DEVICES, KEY_SOCKETS};
    const struct policy *policy = &layout->project->policy;

    STRV_EACH (path, policy_list(policy, KEY_WRITE))
        strv_add_owned(&layout->direct, path_resolve(path));
    strv_add(&layout->writable, layout->sandbox->workspace);
    strv_merge(&layout->writable, &layout->direct);

    for (size_t i = 0; i < COUNT(keys); i++)
        STRV_EACH (path, policy_list(policy, keys[i]))
            if (add_grant(layout, keys[i], path, err) < 0)
                return refuse(layout, keys[i], path, err);
    return 0;
}
