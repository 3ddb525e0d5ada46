/* What runsc is told of the guest. The jail has built the tree already, and enforces what it shows.
 */
#include <sys/sysmacros.h>

#include "base/file.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "tiers/gvisor.h"

/* They count only in gVisor's kernel, and init gives them up. */
static json_t *agents_capabilities(void)
{
    AUTO_JSON *set =
        json_pack("[ssssssssssss]", "CAP_SYS_ADMIN", "CAP_SYS_PTRACE", "CAP_NET_ADMIN",
                  "CAP_NET_BIND_SERVICE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER",
                  "CAP_FSETID", "CAP_KILL", "CAP_SETGID", "CAP_SETUID", "CAP_SETPCAP");

    return json_pack("{sOsOsO}", "bounding", set, "effective", set, "permitted", set);
}

static void add_bind(json_t *mounts, const char *target)
{
    AUTO_FREE char *source = text_format(JAIL_INNER "%s", target);

    json_array_append_new(mounts, json_pack("{sssssss[s]}", "type", "bind", "destination", target,
                                            "source", source, "options", "rbind"));
}

static void add_scratch(json_t *mounts, const struct scratch *scratch)
{
    AUTO_FREE char *size = text_format("size=%llu", (unsigned long long)scratch->size);

    json_array_append_new(mounts,
                          json_pack("{sssssss[sss]}", "type", "tmpfs", "destination", scratch->path,
                                    "source", "tmpfs", "options", "mode=1777", size,
                                    scratch->noexec ? "noexec" : "exec"));
}

/* gVisor takes its root for unchanging, but looks anew at what is mounted in it. */
static void add_changing(json_t *mounts, const struct jail_plan *plan, const struct strv *kept)
{
    AUTO_STRV added = {0};

    strv_merge(&added, kept);
    STRV_EACH (path, kept)
        add_bind(mounts, path);
    FOR_EACH (mount, &plan->mounts) {
        bool changes =
            mount->kind == MOUNT_BRANCH || mount->kind == MOUNT_WRITE || mount->kind == MOUNT_READ;

        if (!changes || mount->optional || text_equal(mount->target, "/") ||
            path_below_any(mount->target, &added))
            continue;
        strv_add(&added, mount->target);
        add_bind(mounts, mount->target);
    }
}

static json_t *list_gpus(const struct jail_plan *plan)
{
    json_t *devices = json_array();
    struct stat st;

    FOR_EACH (mount, &plan->mounts)
        if (gvisor_is_gpu(mount->target) && mount->kind == MOUNT_DEVICE &&
            stat(mount->source, &st) == 0)
            json_array_append_new(devices, json_pack("{sssssisisi}", "path", mount->target, "type",
                                                     "c", "major", (int)major(st.st_rdev), "minor",
                                                     (int)minor(st.st_rdev), "fileMode", 0666));
    return devices;
}

char *bundle_make(const struct jail_plan *plan, const struct guest_setup *guest)
{
    json_t *mounts = json_array();

    FOR_EACH (scratch, &guest->scratch)
        add_scratch(mounts, scratch);
    add_changing(mounts, plan, &guest->kept);
    AUTO_JSON *bundle =
        json_pack("{sssss{ss}s{s[s]sss{sisi}so}sos{so}}", "ociVersion", "1.0.0", "hostname",
                  guest->hostname, "root", "path", JAIL_INNER, "process", "args", GVISOR_AGENT,
                  "cwd", "/", "user", "uid", 0, "gid", 0, "capabilities", agents_capabilities(),
                  "mounts", mounts, "linux", "devices", list_gpus(plan));
    return json_dumps(bundle, JSON_COMPACT);
}
