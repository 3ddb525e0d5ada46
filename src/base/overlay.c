#include "base/overlay.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "base/doubt.h"

int overlay_make_whiteout(int dir, const char *name)
{
    return mknodat(dir, name, S_IFCHR, makedev(0, 0));
}

bool overlay_dir_is_opaque(int dir)
{
    char value[2];

    return doubt_note((int)fgetxattr(dir, OVERLAY_OPAQUE, value, sizeof(value)), "a layer") == 1 &&
           value[0] == 'y';
}

int overlay_make_opaque(int dir)
{
    return fsetxattr(dir, OVERLAY_OPAQUE, "y", 1, 0);
}
