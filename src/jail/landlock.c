#include "jail/landlock.h"

#include <linux/landlock.h>
#include <sys/syscall.h>

#include "base/doubt.h"
#include "base/file.h"

/* Spelled out here, since a distribution's headers are older than the kernels that berm runs on. */
struct ruleset {
    uint64_t files, network, scopes;
};

#define ACCESS_REFER (1ULL << 13)        /* version 2 */
#define ACCESS_TRUNCATE (1ULL << 14)     /* version 3 */
#define SCOPE_SOCKETS_AND_SIGNALS 3ULL   /* version 6 */
#define ACCESS_RESOLVE_UNIX (1ULL << 16) /* version 9 */

#define ACCESS_VERSION_1 (ACCESS_REFER - 1)
#define ACCESS_READ                                                                                \
    (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define ACCESS_REWRITE (LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE)
#define ACCESS_ON_A_FILE                                                                           \
    (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | ACCESS_REWRITE |                  \
     ACCESS_RESOLVE_UNIX)

int landlock_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    return doubt_note((int)version, "Landlock") < 0 ? 0 : (int)version;
}

bool landlock_guards_files(const struct jail_plan *plan)
{
    return !plan->nesting && landlock_version() >= 2;
}

bool landlock_guards_sockets(const struct jail_plan *plan)
{
    return !plan->nesting && landlock_version() >= 9;
}

/* Sockets that the sandbox makes itself need no right: the kernel exempts them. */
static uint64_t access_for(enum mount_kind kind)
{
    switch (kind) {
    case MOUNT_WRITE:
    case MOUNT_OWN:
    case MOUNT_BRANCH:
    case MOUNT_LAYERS:
    case MOUNT_TMP:
        return ACCESS_VERSION_1 | ACCESS_REFER | ACCESS_TRUNCATE;
    case MOUNT_DEVICE:
    case MOUNT_PROC:
    case MOUNT_PTS:
        return ACCESS_REWRITE;
    case MOUNT_SOCKET:
        return ACCESS_RESOLVE_UNIX;
    default:
        return 0;
    }
}

static int allow(int ruleset, int fd, uint64_t access)
{
    struct landlock_path_beneath_attr rule = {.allowed_access = access, .parent_fd = fd};
    struct stat st;

    TRY(fstat(fd, &st));
    if (!S_ISDIR(st.st_mode))
        rule.allowed_access &= ACCESS_ON_A_FILE;
    return (int)syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

static int allow_mounts(int ruleset, const struct jail_plan *plan, bool inner, uint64_t handled)
{
    AUTO_FD root = open(inner ? JAIL_INNER : "/", O_PATH | O_CLOEXEC);

    TRY(allow(ruleset, root, ACCESS_READ));
    FOR_EACH (mount, &plan->mounts) {
        uint64_t access =
            inner && jail_mount_is_kernels(mount) ? 0 : access_for(mount->kind) & handled;
        AUTO_FD target = access ? file_open_beneath(root, mount->target + 1, O_PATH, 0) : -1;

        if (access && (target >= 0 || !mount->optional))
            TRY(allow(ruleset, target, access));
    }
    return 0;
}

static int allow_plan(int ruleset, const struct jail_plan *plan, int init, uint64_t handled)
{
    TRY(allow(ruleset, init, ACCESS_READ));
    TRY(allow_mounts(ruleset, plan, false, handled));
    return plan->inner ? allow_mounts(ruleset, plan->inner, true, handled) : 0;
}

int landlock_restrict(const struct jail_plan *plan, int init, struct error *err)
{
    int version = landlock_version();
    struct ruleset handled = {.scopes = version >= 6 ? SCOPE_SOCKETS_AND_SIGNALS : 0};

    if (version == 0 && plan->landlock_required) {
        error_set(err, 0, "this kernel does not have Landlock turned on");
        error_hint(err, "add landlock to the lsm= list on the kernel's command line,");
        return HINT(err, "or run without it: put `landlock: best-effort` in your policy");
    }
    if (landlock_guards_files(plan))
        handled.files = ACCESS_VERSION_1 | ACCESS_REFER | (version >= 3 ? ACCESS_TRUNCATE : 0) |
                        (landlock_guards_sockets(plan) ? ACCESS_RESOLVE_UNIX : 0);
    if (!handled.files && !handled.scopes)
        return 0;
    AUTO_FD ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
    if (ruleset < 0 || (handled.files && allow_plan(ruleset, plan, init, handled.files) < 0) ||
        syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        return FAIL_ERRNO(err, "cannot apply the Landlock rules");
    return 0;
}

int landlock_restrict_to_reading(const char *const *paths, struct error *err)
{
    struct ruleset handled = {.files = ACCESS_VERSION_1};

    if (landlock_version() == 0)
        return 0;
    AUTO_FD ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
    for (; ruleset >= 0 && *paths; paths++) {
        AUTO_FD dir = open(*paths, O_PATH | O_CLOEXEC);

        if (dir >= 0)
            allow(ruleset, dir, LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR);
    }
    if (ruleset < 0 || syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        return FAIL_ERRNO(err, "cannot apply the Landlock rules");
    return 0;
}
