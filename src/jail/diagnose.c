#include "jail/diagnose.h"

#include <string.h>

#include "base/dir.h"

static const struct {
    const char *file; /* under /proc */
    const char *text; /* what it starts with, or a line that it has */
    const char *cause;
    const char *cure[2];
} blocks[] = {
    {"sys/kernel/unprivileged_userns_clone",
     "0\n",
     "kernel.unprivileged_userns_clone is 0, which keeps user namespaces from ordinary users",
     {"to allow them: sudo sysctl -w kernel.unprivileged_userns_clone=1"}},
    {"sys/user/max_user_namespaces",
     "0\n",
     "user.max_user_namespaces is 0, which turns user namespaces off",
     {"to allow them: sudo sysctl -w user.max_user_namespaces=15000"}},
    {"sys/kernel/apparmor_restrict_unprivileged_userns",
     "1\n",
     "AppArmor keeps user namespaces from programs that have no profile, as on Ubuntu 24.04",
     {"to give berm one: berm doctor --apparmor-profile | sudo tee /etc/apparmor.d/berm",
      "and load it:      sudo apparmor_parser -r /etc/apparmor.d/berm"}},
    {"self/status",
     "\nSeccomp:\t2\n",
     "a seccomp filter refuses them, as Docker's does by default and as a berm sandbox's does",
     {"in Docker, add: --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
      "--security-opt systempaths=unconfined",
      "inside berm, start the outer sandbox with --nesting"}},
};

/* The label of a confined process reads "NAME (enforce)". */
static bool blame_profile(int proc, struct error *err)
{
    AUTO_BUF label = {0};

    file_read(proc, "self/attr/apparmor/current", 4096, &label);
    const char *end = strstr(buf_text(&label), " (enforce)");
    if (!end)
        return false;
    error_hint(err, "berm runs under the AppArmor profile %.*s, which does not allow that",
               (int)(end - label.data), label.data);
    error_hint(err,
               "add to it: capability, mount, umount, pivot_root, and from AppArmor 4 userns,");
    error_hint(err, "and load it: sudo apparmor_parser -r /etc/apparmor.d/PROFILE");
    return true;
}

void diagnose_namespaces(const char *proc, struct error *err)
{
    AUTO_FD dir = dir_open(proc);

    for (size_t i = 0; i < COUNT(blocks); i++) {
        AUTO_BUF text = {0};

        if (file_read(dir, blocks[i].file, 1 << 16, &text) < 0)
            continue;
        const char *found = strstr(buf_text(&text), blocks[i].text);
        if (!found || (found != text.data && blocks[i].text[0] != '\n'))
            continue;
        error_hint(err, "%s", blocks[i].cause);
        for (size_t line = 0; line < COUNT(blocks[i].cure) && blocks[i].cure[line]; line++)
            error_hint(err, "%s", blocks[i].cure[line]);
        return;
    }
    if (err->code == ENOSPC)
        error_hint(err, "a limit under /proc/sys/user/ is used up; end some sandboxes or raise it");
    else if (!blame_profile(dir, err))
        error_hint(err, "a security module or a chroot forbids user namespaces here, or the kernel "
                        "is older than 5.15; the kernel's log may say which");
}
