#include "jail/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"

const char *const jail_device_links[5][2] = {
    {"/dev/fd", "/proc/self/fd"},       {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"}, {"/dev/stderr", "/proc/self/fd/2"},
    {"/dev/ptmx", "pts/ptmx"},
};

struct jail_mount *jail_plan_mount(struct jail_plan *plan, enum mount_kind kind, const char *target,
                                   const char *source)
{
    struct jail_mount *mount = APPEND(&plan->mounts);

    mount->kind = kind;
    mount->target = text_copy(target);
    mount->source = text_copy(source ? source : target);
    return mount;
}

struct jail_mask *jail_plan_mask(struct jail_plan *plan, enum mask_kind kind, const char *path)
{
    struct jail_mask *mask = APPEND(&plan->masks);

    mask->kind = kind;
    mask->path = text_copy(path);
    return mask;
}

struct buf *jail_plan_offer_file(struct jail_plan *plan, const char *path)
{
    struct jail_mask *mask = jail_plan_mask(plan, MASK_REPLACE, path);

    mask->optional = true;
    return &mask->content;
}

const struct jail_mask *jail_plan_find_mask(const struct jail_plan *plan, enum mask_kind kind,
                                            const char *path)
{
    FOR_EACH (mask, &plan->masks)
        if (mask->kind == kind && text_equal(mask->path, path))
            return mask;
    return NULL;
}

/* Most of these are links into /usr on today's systems, and stay links inside. */
static void add_system_dir(struct jail_plan *plan, const char *path)
{
    AUTO_BUF target = {0};

    if (file_read_link(AT_FDCWD, path, &target) < 0) {
        if (errno == EINVAL)
            jail_plan_mount(plan, MOUNT_READ, path, NULL)->optional = true;
        return;
    }
    AUTO_FREE char *real = path_real(path);
    if (real && jail_plan_shows(plan, real))
        jail_plan_mount(plan, MOUNT_LINK, path, buf_text(&target));
    else if (real)
        jail_plan_mount(plan, MOUNT_READ, path, real);
}

static enum walk_step hide_private(const struct walk_entry *entry, void *plan)
{
    if (entry->st.st_mode & S_IROTH)
        return WALK_ON;
    AUTO_FREE char *path = path_join("/etc", entry->path);
    jail_plan_mask(plan, MASK_HIDE, path);
    return WALK_SKIP;
}

void jail_plan_system(struct jail_plan *plan, uint64_t tmp_size, bool tmp_noexec)
{
    static const char *const dirs[] = {"/usr",
                                       "/etc",
                                       "/opt",
                                       "/nix/store",
                                       "/gnu/store",
                                       "/bin",
                                       "/sbin",
                                       "/lib",
                                       "/lib32",
                                       "/lib64",
                                       "/libx32",

                                       "/var/lib/ca-certificates"};
    static const char *const devices[] = {"/dev/null",   "/dev/zero",    "/dev/full",
                                          "/dev/random", "/dev/urandom", "/dev/tty"};
    static const char *const scratch[] = {"/tmp", "/var/tmp", "/dev/shm"};

    for (size_t i = 0; i < COUNT(dirs) && !plan->image; i++)
        add_system_dir(plan, dirs[i]);
    for (size_t i = 0; i < COUNT(devices); i++)
        jail_plan_mount(plan, MOUNT_DEVICE, devices[i], NULL);
    for (size_t i = 0; i < COUNT(jail_device_links); i++)
        jail_plan_mount(plan, MOUNT_LINK, jail_device_links[i][0], jail_device_links[i][1]);
    for (size_t i = 0; i < COUNT(scratch); i++) {
        struct jail_mount *tmp = jail_plan_mount(plan, MOUNT_TMP, scratch[i], NULL);

        tmp->size = tmp_size;
        tmp->noexec = tmp_noexec;
    }
    jail_plan_mount(plan, MOUNT_PTS, "/dev/pts", NULL);
    jail_plan_mount(plan, MOUNT_PROC, "/proc", NULL);

    /* Root needs no capability to read /etc/shadow or the host's keys: it owns them. */
    AUTO_FD etc = plan->uid == 0 && !plan->image ? dir_open("/etc") : -1;
    if (etc >= 0)
        dir_walk(etc, hide_private, plan);
}

bool jail_mount_is_kernels(const struct jail_mount *mount)
{
    return mount->kind == MOUNT_PROC || mount->kind == MOUNT_PTS || mount->kind == MOUNT_DEVICE;
}

static bool shows_host(const struct jail_mount *mount)
{
    return mount->kind == MOUNT_READ || mount->kind == MOUNT_WRITE || mount->kind == MOUNT_BRANCH;
}

/* The innermost of the first `count` mounts that holds `path`. */
static const struct jail_mount *holder_of(const struct jail_plan *plan, size_t count,
                                          const char *path)
{
    const struct jail_mount *holder = NULL;

    for (size_t i = 0; i < count; i++) {
        const struct jail_mount *mount = &plan->mounts.items[i];

        if (mount->kind != MOUNT_LINK && path_below(path, mount->target) &&
            (!holder || path_below(mount->target, holder->target)))
            holder = mount;
    }
    return holder;
}

const struct jail_mount *jail_plan_holder(const struct jail_plan *plan, const char *path)
{
    const struct jail_mount *holder = holder_of(plan, plan->mounts.count, path);

    FOR_EACH (mount, &plan->mounts)
        if (mount->moved_from && path_below(path, mount->moved_from) &&
            !(holder && path_below(holder->target, mount->moved_from)))
            return mount;
    return holder;
}

bool jail_plan_shows(const struct jail_plan *plan, const char *path)
{
    const struct jail_mount *holder = jail_plan_holder(plan, path);

    return holder && shows_host(holder);
}

static void mount_free(struct jail_mount *mount)
{
    free(mount->target);
    free(mount->source);
    free(mount->moved_from);
    free(mount->upper);
    free(mount->work);
    strv_free(&mount->above);
    strv_free(&mount->below);
}

static bool adds_nothing(const struct jail_plan *plan, size_t earlier,
                         const struct jail_mount *mount)
{
    const struct jail_mount *holder = holder_of(plan, earlier, mount->target);

    /* Hiding beats a grant. */
    FOR_EACH (mask, &plan->masks)
        if (mask->kind == MASK_HIDE && path_below(mount->target, mask->path) &&
            (mount->kind == MOUNT_READ || mount->kind == MOUNT_WRITE || mount->kind == MOUNT_LINK))
            return true;
    if (mount->kind == MOUNT_LINK) {
        /* A link gives way to the host's own, and to anything mounted at or below its name. */
        FOR_EACH (other, &plan->mounts)
            if (other > mount && path_below(other->target, mount->target))
                return true;
        return holder && shows_host(holder);
    }
    return holder && holder->kind == MOUNT_READ && mount->kind == MOUNT_READ &&
           mount->below.count == 0 && text_equal(mount->source, mount->target) &&
           text_equal(holder->source, holder->target);
}

void jail_plan_finish(struct jail_plan *plan)
{
    struct jail_mount *mounts = plan->mounts.items;
    size_t kept = 0;

    /* An insertion sort, because of two mounts on one target the later must stay on top. */
    for (size_t i = 1; i < plan->mounts.count; i++) {
        struct jail_mount moved = mounts[i];
        size_t at = i;

        for (; at > 0 && strcmp(mounts[at - 1].target, moved.target) > 0; at--)
            mounts[at] = mounts[at - 1];
        mounts[at] = moved;
    }
    for (size_t i = 0; i < plan->mounts.count; i++) {
        if (adds_nothing(plan, kept, &mounts[i]))
            mount_free(&mounts[i]);
        else
            mounts[kept++] = mounts[i];
    }
    plan->mounts.count = kept;
}

void jail_plan_free(struct jail_plan *plan)
{
    FOR_EACH (mount, &plan->mounts)
        mount_free(mount);
    FOR_EACH (mask, &plan->masks) {
        free(mask->path);
        buf_free(&mask->content);
    }
    free(plan->mounts.items);
    free(plan->masks.items);
    free(plan->init);
    free(plan->view);
    *plan = (struct jail_plan){0};
}
