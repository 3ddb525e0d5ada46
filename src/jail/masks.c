#include "jail/masks.h"

#include <sys/sysmacros.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"

static const char *strictly_below(const struct jail_mask *mask, const char *target)
{
    const char *rest = path_below(mask->path, target);

    return rest && *rest && mask->kind != MASK_PIN ? rest : NULL;
}

bool masks_below(const struct jail_plan *plan, const char *target)
{
    FOR_EACH (mask, &plan->masks)
        if (strictly_below(mask, target))
            return true;
    return false;
}

/* An overlay shows the mode of a directory's top layer, so each one here has the host's. */
static int mirror_dir(int source, int layer, const char *path, bool invent)
{
    int existing = dir_open_beneath(layer, path);
    struct stat st = {.st_mode = 0755};

    if (existing >= 0 || errno != ENOENT)
        return existing;
    AUTO_FD original = file_open_beneath(source, path, O_PATH | O_DIRECTORY, 0);
    if (original < 0 ? !invent || errno != ENOENT : fstat(original, &st) < 0)
        return -1;
    AUTO_FREE char *parent_path = path_parent(path);
    AUTO_FD parent = mirror_dir(source, layer, parent_path, invent);
    TRY(parent);
    TRY(mkdirat(parent, path_name(path), st.st_mode & 01777));
    /* Only an image's owners have ids here. */
    if (original >= 0 && fchownat(parent, path_name(path), st.st_uid, st.st_gid, 0) < 0)
        errno = 0;
    return dir_open_beneath(parent, path_name(path));
}

static int adopt(int source, int layer, const char *path, int parent)
{
    AUTO_FD from = dir_open_parent(source, path);
    const char *name = path_name(path);
    int result = from < 0 ? -1 : file_copy(from, name, parent, name);

    if (result < 0 && errno == EISDIR) {
        AUTO_FD dir = mirror_dir(source, layer, path, false);

        result = dir < 0 ? -1 : 0;
    }
    /* What the user cannot read, or what is no file, stays as it is on the host. */
    return result < 0 && errno == ENOSPC ? -1 : 0;
}

static int place(const struct jail_mask *mask, const char *path, int source, int layer)
{
    AUTO_FREE char *parent_path = path_parent(path);
    AUTO_FD parent =
        mirror_dir(source, layer, parent_path, mask->kind == MASK_REPLACE && !mask->optional);
    const char *name = path_name(path);
    struct stat st = {.st_mode = 0644};

    /* Its directory is hidden already, or the host has none that the sandbox could enter. */
    if (parent < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES ? 0 : -1;
    while (mask->kind == MASK_HIDE) {
        if (mknodat(parent, name, S_IFCHR, makedev(0, 0)) == 0)
            return 0;
        /* Hiding something inside may have made a directory here, which would show the rest. */
        if (errno != EEXIST || dir_remove(parent, name) < 0)
            return -1;
    }
    if (file_exists(parent, name))
        return 0;
    if (mask->kind == MASK_ADOPT)
        return adopt(source, layer, path, parent);
    file_stat(source, path, &st, 0);
    return file_create(parent, name, mask->content.data, mask->content.len,
                       mask->executable ? 0755 : st.st_mode & 0777);
}

/* What is hidden is the host's, and layers without a host tree have none of that. */
static bool concerns(const struct jail_plan *plan, const struct jail_mount *mount,
                     const struct jail_mask *mask)
{
    return mount->kind != MOUNT_LAYERS ||
           (mask->kind == MASK_REPLACE && jail_plan_holder(plan, mask->path) == mount);
}

int masks_build_layer(const struct jail_plan *plan, const struct jail_mount *mount,
                      const char *target, int source, int layer, struct error *err)
{
    /* The first mask at a path holds, so hiding goes first. */
    static const enum mask_kind order[] = {MASK_HIDE, MASK_REPLACE, MASK_ADOPT};

    for (size_t i = 0; i < COUNT(order); i++) {
        FOR_EACH (mask, &plan->masks) {
            const char *path = mask->kind == order[i] ? strictly_below(mask, target) : NULL;

            if (path && concerns(plan, mount, mask) && place(mask, path, source, layer) < 0)
                return FAIL_ERRNO(err, "cannot mask %s", mask->path);
        }
    }
    return 0;
}
