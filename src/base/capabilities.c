#include "base/capabilities.h"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"

static bool is_among(uint32_t set, unsigned long capability)
{
    return capability < 32 && set >> capability & 1;
}

int capabilities_bound(uint32_t kept)
{
    unsigned long capability = 0;

    while (is_among(kept, capability) || prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0)
        capability++;
    /* The loop ends with EINVAL, past the last capability that this kernel has. */
    return errno == EINVAL ? 0 : -1;
}

int capabilities_keep(uint32_t kept)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{kept, kept, kept}};

    TRY(syscall(SYS_capset, &header, sets));
    for (unsigned long capability = 0; capability < 32; capability++)
        /* gVisor has no ambient set, so there only uid 0 keeps them through execve. */
        if (is_among(kept, capability) &&
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0) < 0 && errno != EINVAL)
            return -1;
    return 0;
}
