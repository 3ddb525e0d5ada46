#include "jail/mount.h"

#include <string.h>

#include "base/file.h"
#include "base/text.h"

static int set_option(int context, const char *option)
{
    const char *equals = strchr(option, '=');

    if (!equals)
        return fsconfig(context, FSCONFIG_SET_FLAG, option, NULL, 0);
    AUTO_FREE char *key = text_slice(option, (size_t)(equals - option));
    return fsconfig(context, FSCONFIG_SET_STRING, key, equals + 1, 0);
}

int mount_new(const char *type, const char *const *options, unsigned attributes, int *context)
{
    AUTO_FD fs = fsopen(type, FSOPEN_CLOEXEC);

    TRY(fs);
    TRY(fsconfig(fs, FSCONFIG_SET_STRING, "source", type, 0));
    for (; options && *options; options++)
        TRY(set_option(fs, *options));
    TRY(fsconfig(fs, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
    int mount = fsmount(fs, FSMOUNT_CLOEXEC, attributes);
    if (mount >= 0 && context)
        *context = fd_take(&fs);
    return mount;
}

int mount_clone(int source, unsigned attributes)
{
    struct mount_attr change = {.attr_set = attributes};
    AUTO_FD tree =
        open_tree(source, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);

    TRY(tree);
    TRY(mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof(change)));
    return fd_take(&tree);
}

bool mount_has_submounts(int dir)
{
    /* The kernel refuses a copy that would uncover what such mounts cover. */
    AUTO_FD tree = open_tree(dir, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);

    return tree < 0 && errno == EINVAL;
}

int mount_attach(int mount, int target)
{
    return move_mount(mount, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

int mount_make_read_only(int mount)
{
    struct mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY};

    return mount_setattr(mount, "", AT_EMPTY_PATH, &change, sizeof(change));
}

int mount_refresh(int context)
{
    /*
     * Reconfiguring empties the directory cache first. It is asked to change nothing, and whether
     * this kernel's overlay would accept a change does not matter.
     */
    return fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0);
}
