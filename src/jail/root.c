#include "jail/root.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "jail/masks.h"
#include "jail/mount.h"
#include "jail/overlay.h"
#include "jail/tenant.h"

/* The new root is put together on a directory that every system has and no plan takes from. */
#define STAGE_POINT "/proc/fs"

#define READ_ONLY (MOUNT_SAFE | MOUNT_ATTR_RDONLY)
#define EXFAT_MAGIC 0x2011BAB0

struct builder {
    const struct jail_plan *plan;
    struct jail_root *result;
    int host;  /* the old root */
    int stage; /* scratch space for mask layers, which ends up outside the new root */
    int root;
    unsigned scratch_count;
    bool sockets_guarded;
};

static int new_tmpfs(const char *mode)
{
    return mount_new("tmpfs", WORDS(mode), MOUNT_SAFE, NULL);
}

/* A link put into the path since the plan was made is not followed. */
static int open_source(const struct builder *builder, const char *path)
{
    return file_open_beneath(builder->host, path + 1, O_PATH, 0);
}

static bool is_dir(int fd)
{
    struct stat st;

    return fd_stat(fd, &st) == 0 && S_ISDIR(st.st_mode);
}

static int open_point(const struct builder *builder, const char *target)
{
    return file_open_beneath(builder->root, target + 1, O_PATH, 0);
}

/* In an image, a link may be where something is to be mounted. It goes, and is never followed. */
static void clear_way(const struct builder *builder, const char *target)
{
    AUTO_FREE char *parent_path = path_parent(target);
    AUTO_FD parent = open_point(builder, parent_path);
    const struct jail_mount *holder = jail_plan_holder(builder->plan, parent_path);

    if (parent < 0 && errno == ELOOP)
        clear_way(builder, parent_path);
    else if (holder && text_equal(holder->target, "/"))
        unlinkat(parent, path_name(target), 0);
}

static int make_point(const struct builder *builder, const char *target, bool dir)
{
    int point = open_point(builder, target);

    if (point < 0 && errno == ELOOP && builder->plan->image) {
        clear_way(builder, target);
        point = open_point(builder, target);
    }
    if (point >= 0 || errno != ENOENT)
        return point;
    AUTO_FREE char *parent_path = path_parent(target + 1);
    AUTO_FD parent = dir_make(builder->root, parent_path, 0755);
    const char *name = path_name(target);
    TRY(parent);
    TRY(dir ? mkdirat(parent, name, 0755) : mknodat(parent, name, S_IFREG | 0444, 0));
    return file_open_beneath(parent, name, O_PATH, 0);
}

/* Takes `mount`, which may be the -1 of a failed attempt to make one. */
static int attach(struct builder *builder, int mount, const char *target, struct error *err)
{
    AUTO_FD tree = mount;
    AUTO_FD point = tree < 0 ? -1 : make_point(builder, target, is_dir(tree));

    if (point < 0 || mount_attach(tree, point) < 0)
        return FAIL_ERRNO(err, "cannot mount %s", target);
    if (text_equal(target, builder->plan->view)) {
        fd_close(&builder->result->view);
        builder->result->view = dir_open_beneath(tree, "");
    }
    return 0;
}

static int new_scratch(struct builder *builder, mode_t mode)
{
    AUTO_FREE char *name = text_format("%u", builder->scratch_count++);

    return dir_make(builder->stage, name, mode);
}

static int open_layers(const struct builder *builder, const struct strv *paths,
                       struct lowers *lowers)
{
    STRV_EACH (path, paths)
        TRY(overlay_add_lower(lowers, open_source(builder, path)));
    return 0;
}

/* Masks take the modes of their directories from what they cover, which is first put together. */
static int fill_masks(struct builder *builder, const struct jail_mount *mount, const char *target,
                      int source, int masks, struct error *err)
{
    AUTO_LOWERS lowers = {0};

    if (source >= 0)
        return masks_build_layer(builder->plan, mount, target, source, masks, err);
    AUTO_FD empty = new_scratch(builder, 0755);
    AUTO_FD covered = overlay_add_lower(&lowers, fd_copy(empty)) < 0 ||
                              open_layers(builder, &mount->below, &lowers) < 0
                          ? -1
                      : lowers.count == 1 ? fd_copy(empty)
                                          : overlay_new(&lowers, -1, -1, builder->stage, NULL);
    if (covered < 0)
        return FAIL_ERRNO(err, "cannot put the layers of %s together", target);
    return masks_build_layer(builder->plan, mount, target, covered, masks, err);
}

/* `source` is -1 for a MOUNT_LAYERS. */
static int new_overlay(struct builder *builder, const struct jail_mount *mount, const char *target,
                       int source, struct error *err)
{
    struct stat st = {.st_mode = 0755};
    AUTO_LOWERS lowers = {0};

    fd_stat(source, &st);
    AUTO_FD masks = new_scratch(builder, st.st_mode & 01777);
    AUTO_FD upper = mount->upper ? open_source(builder, mount->upper) : -1;
    AUTO_FD work = mount->upper ? open_source(builder, mount->work) : -1;
    if ((mount->upper && LESSER(upper, work) < 0) ||
        open_layers(builder, &mount->above, &lowers) < 0 ||
        overlay_add_lower(&lowers, fd_copy(masks)) < 0 ||
        open_layers(builder, &mount->below, &lowers) < 0 ||
        (source >= 0 && overlay_add_lower(&lowers, fd_copy(source)) < 0))
        return FAIL_ERRNO(err, "cannot open the layers of %s", target);
    if (mount->moved_from && tenant_give(builder->plan, upper) < 0)
        return FAIL_ERRNO(err, "cannot give %s to the tenant", target);
    TRY(fill_masks(builder, mount, target, source, masks, err));

    int *branches = builder->result->branches;
    int *context = !mount->refreshed || branches[1] >= 0 ? NULL : &branches[branches[0] >= 0];
    int overlay = overlay_new(&lowers, upper, work, builder->stage, context);
    return overlay < 0 ? FAIL_ERRNO(err, "cannot lay an overlay over %s", target) : overlay;
}

static int add_branch(struct builder *builder, const struct jail_mount *mount, int source,
                      struct error *err)
{
    int overlay = new_overlay(builder, mount, mount->moved_from ?: mount->target, source, err);

    if (overlay >= 0)
        return attach(builder, overlay, mount->target, err) < 0 && !mount->optional ? -1 : 0;
    if (mount->optional)
        return 0;
    builder->result->branch_failed = source >= 0;
    if (source >= 0 && mount_has_submounts(source))
        return FAIL(err, "another file system is mounted inside %s", mount->target);
    return -1;
}

static int new_file(struct builder *builder, const struct buf *content)
{
    AUTO_FD dir = new_scratch(builder, 0700);

    TRY(dir);
    TRY(file_create(dir, "file", content->data, content->len, 0444));
    AUTO_FD file = file_open_beneath(dir, "file", O_PATH, 0);
    return file < 0 ? -1 : mount_clone(file, READ_ONLY);
}

static int add_link(const struct builder *builder, const char *target, const char *text,
                    struct error *err)
{
    AUTO_FREE char *parent_path = path_parent(target + 1);
    AUTO_FD parent = dir_make(builder->root, parent_path, 0755);

    if (parent < 0 || (symlinkat(text, parent, path_name(target)) < 0 && errno != EEXIST))
        return FAIL_ERRNO(err, "cannot make the link %s", target);
    return 0;
}

static int add_read_only(struct builder *builder, const struct jail_mount *mount,
                         const char *target, int source, struct error *err);

/* For a directory that no overlay accepts, because of mounts below it or overlays under it: shows
 * each entry singly. */
static int add_piecewise(struct builder *builder, const struct jail_mount *mount,
                         const char *target, int source, struct error *err)
{
    AUTO_FD listing = dir_open_beneath(source, "");
    AUTO_FD frame = new_tmpfs("mode=755");
    AUTO_STRV names = {0};

    if (frame < 0 || (listing >= 0 && dir_list(listing, 4096, &names) < 0))
        return FAIL_ERRNO(err, "cannot show %s, which has other file systems mounted in it",
                          target);
    TRY(attach(builder, fd_copy(frame), target, err));
    STRV_EACH (name, &names) {
        AUTO_FREE char *path = path_join(target, name);
        AUTO_FD entry = file_open_beneath(source, name, O_PATH, 0);
        AUTO_BUF link = {0};

        if (jail_plan_find_mask(builder->plan, MASK_HIDE, path))
            continue;
        if (entry >= 0)
            TRY(add_read_only(builder, mount, path, entry, err));
        else if (!jail_plan_find_mask(builder->plan, MASK_REPLACE, path) &&
                 file_read_link(source, name, &link) == 0)
            TRY(add_link(builder, path, buf_text(&link), err));
    }
    /* These replace a link, or something that the host does not have. */
    FOR_EACH (mask, &builder->plan->masks) {
        const char *rest = mask->kind == MASK_REPLACE ? path_below(mask->path, target) : NULL;
        AUTO_FREE char *first = rest ? text_slice(rest, strcspn(rest, "/")) : NULL;

        if (first && !file_exists(builder->root, mask->path + 1) &&
            (text_equal(first, rest) || !strv_has(&names, first)))
            TRY(attach(builder, new_file(builder, &mask->content), mask->path, err));
    }
    return mount_make_read_only(frame) < 0 ? FAIL_ERRNO(err, "cannot protect %s", target) : 0;
}

static int cover(struct builder *builder, const struct jail_mask *mask, struct error *err);

/* Whether mounts on single files can stand in for a layer of masks. */
static bool only_replaces_files(const struct builder *builder, const char *target, int source)
{
    FOR_EACH (mask, &builder->plan->masks) {
        const char *rest = path_below(mask->path, target);
        AUTO_FD file = rest && mask->kind == MASK_REPLACE ? file_open_regular(source, rest) : -1;

        if (rest && *rest && mask->kind != MASK_PIN && file < 0)
            return false;
    }
    return true;
}

/* As in a container, where /etc has a few files mounted in it and hundreds of entries. */
static int add_covered(struct builder *builder, const char *target, int source, struct error *err)
{
    TRY(attach(builder, mount_clone(source, READ_ONLY), target, err));
    FOR_EACH (mask, &builder->plan->masks)
        if (mask->kind == MASK_REPLACE && path_below(mask->path, target))
            TRY(cover(builder, mask, err));
    return 0;
}

static bool can_hold_sockets(int dir)
{
    struct statfs fs;

    return fstatfs(dir, &fs) < 0 ||
           (fs.f_type != MSDOS_SUPER_MAGIC && fs.f_type != EXFAT_MAGIC && fs.f_type != SYSFS_MAGIC);
}

static int add_read_only(struct builder *builder, const struct jail_mount *mount,
                         const char *target, int source, struct error *err)
{
    const struct jail_mask *replaced = jail_plan_find_mask(builder->plan, MASK_REPLACE, target);
    struct stat st;

    if (fstat(source, &st) < 0)
        return FAIL_ERRNO(err, "cannot examine %s", target);
    if (S_ISREG(st.st_mode) && replaced)
        return attach(builder, new_file(builder, &replaced->content), target, err);
    if (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode))
        return 0;
    bool may_bind =
        S_ISREG(st.st_mode) || (mount->below.count == 0 && !masks_below(builder->plan, target) &&
                                (builder->sockets_guarded || !can_hold_sockets(source)));
    if (may_bind && (!mount->isolate || S_ISREG(st.st_mode)))
        return attach(builder, mount_clone(source, READ_ONLY), target, err);

    int overlay = new_overlay(builder, mount, target, source, err);
    if (overlay >= 0)
        return attach(builder, overlay, target, err);
    if (mount->below.count == 0 &&
        (masks_below(builder->plan, target) || mount_has_submounts(source)))
        return builder->sockets_guarded && !mount->isolate &&
                       only_replaces_files(builder, target, source)
                   ? add_covered(builder, target, source, err)
                   : add_piecewise(builder, mount, target, source, err);
    return may_bind ? attach(builder, mount_clone(source, READ_ONLY), target, err) : -1;
}

/* A tree that is written straight through has no layer for whiteouts, so masks are mounts there. */
static int cover(struct builder *builder, const struct jail_mask *mask, struct error *err)
{
    AUTO_FD point = open_point(builder, mask->path);

    if (point < 0 || mask->kind == MASK_ADOPT)
        return 0;
    if (mask->kind == MASK_PIN)
        return attach(builder, mount_clone(point, MOUNT_SAFE), mask->path, err);
    if (is_dir(point))
        return attach(builder, mount_new("tmpfs", WORDS("mode=555"), READ_ONLY, NULL), mask->path,
                      err);
    return attach(builder, new_file(builder, &mask->content), mask->path, err);
}

static int add_writable(struct builder *builder, const struct jail_mount *mount, int source,
                        struct error *err)
{
    TRY(attach(builder, mount_clone(source, MOUNT_SAFE), mount->target, err));
    for (int pins = 1; pins >= 0; pins--) {
        FOR_EACH (mask, &builder->plan->masks) {
            const char *rest = path_below(mask->path, mount->target);

            if (rest && *rest && (mask->kind == MASK_PIN) == pins)
                TRY(cover(builder, mask, err));
        }
    }
    return 0;
}

static int add_tmp(struct builder *builder, const struct jail_mount *mount, struct error *err)
{
    AUTO_FREE char *size = text_format("size=%llu", (unsigned long long)mount->size);
    /* Empty files take kernel memory that the size does not count. */
    AUTO_FREE char *inodes = text_format("nr_inodes=%llu", 1024 + mount->size / 4096ULL);
    unsigned attributes = MOUNT_SAFE | (mount->noexec ? MOUNT_ATTR_NOEXEC : 0);

    return attach(builder, mount_new("tmpfs", WORDS("mode=1777", size, inodes), attributes, NULL),
                  mount->target, err);
}

static int add_proc(struct builder *builder, struct error *err)
{
    /* These tell of the host. All but the first are readable only by root. */
    static const char *const telling[] = {"/proc/keys", "/proc/timer_list", "/proc/slabinfo",
                                          "/proc/vmallocinfo", "/proc/kpageflags"};
    static const struct buf nothing;
    bool is_root = builder->plan->uid == 0;
    /* For root, the mode bits are all that guard the kernel's settings. */
    unsigned attributes = MOUNT_SAFE | MOUNT_ATTR_NOEXEC | (is_root ? MOUNT_ATTR_RDONLY : 0);

    /* Node lets a module follow a link to /proc/self, where it could write the runtime's memory. */
    attributes |= builder->plan->narrow ? MOUNT_ATTR_RDONLY : 0;
    if (attach(builder, mount_new("proc", NULL, attributes, NULL), "/proc", err) < 0)
        return err->code != EPERM
                   ? -1
                   : HINT(err, "parts of /proc are covered here, as in a container; "
                               "in Docker, add --security-opt systempaths=unconfined");
    /* A nested sandbox can mount its own /proc only while nothing covers this one. */
    if (builder->plan->nesting && !is_root)
        return 0;
    for (size_t i = 0; i < (is_root ? COUNT(telling) : 1); i++)
        if (file_exists(builder->root, telling[i] + 1))
            TRY(attach(builder, new_file(builder, &nothing), telling[i], err));
    return 0;
}

static int add_sys(struct builder *builder, struct error *err)
{
    static const char cpus[] = "/sys/devices/system/cpu";
    int sysfs = mount_new("sysfs", NULL, READ_ONLY | MOUNT_ATTR_NOEXEC, NULL);

    if (sysfs >= 0)
        return attach(builder, sysfs, "/sys", err);
    /* Containers cover parts of /sys, which forbids a new one. Programs mostly count CPUs there. */
    AUTO_FD source = open_source(builder, cpus);
    return source < 0 ? 0 : attach(builder, mount_clone(source, READ_ONLY), cpus, err);
}

static int add_from_host(struct builder *builder, const struct jail_mount *mount, struct error *err)
{
    AUTO_FD source = open_source(builder, mount->source);

    if (source < 0)
        return mount->optional ? 0 : FAIL_ERRNO(err, "cannot open %s", mount->source);
    switch (mount->kind) {
    case MOUNT_BRANCH:
        return add_branch(builder, mount, source, err);
    case MOUNT_READ:
        return add_read_only(builder, mount, mount->target, source, err);
    case MOUNT_WRITE:
        return add_writable(builder, mount, source, err);
    case MOUNT_OWN:
        if (tenant_give(builder->plan, source) < 0)
            return FAIL_ERRNO(err, "cannot give %s to the tenant", mount->target);
        return attach(builder, mount_clone(source, MOUNT_SAFE), mount->target, err);
    default:
        /* Read-only keeps the node's mode and owner as they are. It can still be written to. */
        return attach(builder, mount_clone(source, MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY),
                      mount->target, err);
    }
}

static int add_mount(struct builder *builder, const struct jail_mount *mount, struct error *err)
{
    switch (mount->kind) {
    case MOUNT_LINK:
        return add_link(builder, mount->target, mount->source, err);
    case MOUNT_TMP:
        return add_tmp(builder, mount, err);
    case MOUNT_PROC:
        return add_proc(builder, err);
    case MOUNT_LAYERS:
        return text_equal(mount->target, "/") ? 0 : add_branch(builder, mount, -1, err);
    case MOUNT_PTS:
        return attach(builder,
                      mount_new("devpts", WORDS("ptmxmode=666", "mode=620", "max=256"),
                                MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC, NULL),
                      mount->target, err);
    default:
        return add_from_host(builder, mount, err);
    }
}

static int set_stage(struct builder *builder)
{
    TRY(builder->host = dir_open("/"));
    TRY(builder->stage = new_tmpfs("mode=700"));
    AUTO_FD stage_point = open_source(builder, STAGE_POINT);
    TRY(stage_point);
    return mount_attach(builder->stage, stage_point);
}

static int add_root(struct builder *builder, struct error *err)
{
    const struct jail_plan *plan = builder->plan;
    AUTO_FD point = new_scratch(builder, 0700);

    if (plan->image)
        TRY(builder->root = new_overlay(builder, plan->mounts.items, "/", -1, err));
    else
        builder->root = new_tmpfs("mode=755");
    return mount_attach(builder->root, point) < 0 ? FAIL_ERRNO(err, "cannot mount the root") : 0;
}

static int switch_root(const struct builder *builder)
{
    if (!builder->plan->image)
        TRY(mount_make_read_only(builder->root));
    TRY(fchdir(builder->root));
    /* This leaves the old root mounted over the new one, from where it is detached. */
    TRY(syscall(SYS_pivot_root, ".", "."));
    TRY(umount2(".", MNT_DETACH));
    return chdir("/");
}

/* With /proc in it, a guest could ask for the memory of the process that serves it. */
static int add_inner(struct builder *outer, struct error *err)
{
    struct builder builder = *outer;

    builder.plan = outer->plan->inner;
    TRY(add_root(&builder, err));
    FOR_EACH (mount, &builder.plan->mounts)
        if (!jail_mount_is_kernels(mount))
            TRY(add_mount(&builder, mount, err));
    for (const char *const *target = WORDS("/proc", "/sys"); *target; target++)
        TRY(attach(&builder, mount_new("tmpfs", WORDS("mode=555"), READ_ONLY, NULL), *target, err));
    if (!builder.plan->image && mount_make_read_only(builder.root) < 0)
        return FAIL_ERRNO(err, "cannot protect the guest's root");
    return attach(outer, builder.root, JAIL_INNER, err);
}

int root_build(const struct jail_plan *plan, bool sockets_guarded, struct jail_root *root,
               struct error *err)
{
    struct builder builder = {.plan = plan, .result = root, .sockets_guarded = sockets_guarded};

    if (set_stage(&builder) < 0)
        return FAIL_ERRNO(err, "cannot mount in a new user namespace");
    TRY(add_root(&builder, err));
    FOR_EACH (mount, &plan->mounts)
        TRY(add_mount(&builder, mount, err));
    if (plan->inner)
        TRY(add_inner(&builder, err));
    root->host = builder.host;
    root->top = builder.root;
    return 0;
}

int root_enter(const struct jail_plan *plan, struct jail_root *root, struct error *err)
{
    struct builder builder = {.plan = plan, .result = root, .host = root->host, .root = root->top};

    TRY(add_sys(&builder, err));
    return switch_root(&builder) < 0 ? FAIL_ERRNO(err, "cannot switch to the new root") : 0;
}
