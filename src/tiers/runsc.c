/* What the installed runsc can do. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/dir.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "machine/machine.h"
#include "tiers/gvisor.h"

#define KEPT_FLAGS "runsc-flags"

static int ask_flags(const char *path, struct buf *flags, struct error *err)
{
    AUTO_FD output = memfd_create("flags", MFD_CLOEXEC);
    pid_t pid;

    /* Some versions list them on the one, and some on the other. */
    TRY(process_start(
        &(struct program){WORDS(path, "flags"), process_bare_env(), "/", {-1, output, output}},
        &pid, err));
    process_wait(pid);
    if (lseek(output, 0, SEEK_SET) < 0 || fd_read_all(output, MIB, flags) < 0 ||
        !strstr(buf_text(flags), "-platform"))
        return FAIL(err, "%s does not list its flags", path);
    return 0;
}

static int read_flags(const char *state, struct runsc *runsc, struct buf *flags, struct error *err)
{
    AUTO_FD dir = state ? dir_open(state) : -1;
    struct stat st = {0};

    stat(runsc->path, &st);
    runsc->stamp = text_format("%s %lld %lld\n", runsc->path, (long long)st.st_size,
                               (long long)clock_from_timespec(st.st_mtim));
    if (file_read_beneath(dir, KEPT_FLAGS, MIB, flags) == 0 &&
        text_starts(buf_text(flags), runsc->stamp))
        return 0;
    buf_free(flags);
    buf_add_text(flags, runsc->stamp);
    TRY(ask_flags(runsc->path, flags, err));
    file_replace(dir, KEPT_FLAGS, flags->data, flags->len, false);
    return 0;
}

/* gVisor's makers advise KVM on bare metal only: nested, it is the slowest. */
static const char *best_platform(const char *flags)
{
    return machine_has_bare_kvm() ? "kvm" : strstr(flags, "systrap") ? "systrap" : "ptrace";
}

int runsc_find(const char *state, struct runsc *runsc, struct error *err)
{
    AUTO_FREE char *found = process_find("runsc", SYSTEM_PATH);
    AUTO_BUF flags = {0};

    runsc->path = found ? realpath(found, NULL) : NULL;
    if (!runsc->path) {
        error_set(err, 0, "runsc is not installed");
        return HINT(err, "on Debian or Ubuntu: sudo apt install runsc");
    }
    TRY(read_flags(state, runsc, &flags, err));
    if (!strstr(flags.data, "-host-uds"))
        return FAIL(err, "%s is too old; berm needs one of December 2022 or later", runsc->path);
    runsc->platform = best_platform(flags.data);
    runsc->has_nvproxy = strstr(flags.data, "-nvproxy");
    return 0;
}

void runsc_free(struct runsc *runsc)
{
    free(TAKE(runsc->path));
    free(TAKE(runsc->stamp));
}
