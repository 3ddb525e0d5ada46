/* What a jail on the built-in image shows of the host, and where it has its workspace. */
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/hosted.h"
#include "sandbox/layout.h"
#include "sandbox/uplink.h"

static void show_dirs(struct jail_plan *plan, const char *parent, const char *const *names)
{
    for (; *names; names++) {
        AUTO_FREE char *path = path_join(parent, *names);
        struct stat st;

        if (lstat(path, &st) == 0 && S_ISDIR(st.st_mode))
            jail_plan_mount(plan, MOUNT_READ, path, NULL);
    }
}

/* Node's own packages put it in /usr/local, or link it from there. Only the one file is shown. */
static void show_node(struct layout *layout)
{
    AUTO_FREE char *found = process_find("node", "/usr/bin:/usr/local/bin");
    AUTO_FREE char *real = found ? path_real(found) : NULL;
    struct stat st;

    if (real && !jail_plan_shows(&layout->plan, real) && stat(real, &st) == 0 &&
        S_ISREG(st.st_mode) && st.st_uid == 0 && st.st_mode & S_IROTH)
        jail_plan_mount(&layout->plan, MOUNT_READ, "/usr/local/bin/node", real);
}

int layout_add_hosted(struct layout *layout, struct error *err)
{
    if (layout->sandbox->home)
        return FAIL(err, "the home of %s is its workspace, so it cannot have the home %s",
                    layout->sandbox->image, layout->sandbox->home);
    layout->plan.hostname = "sandbox";
    show_dirs(&layout->plan, "/", HOSTED_TOP_DIRS);
    show_dirs(&layout->plan, "/usr", HOSTED_USR_DIRS);
    show_node(layout);
    return 0;
}

static enum walk_step open_entry(const struct walk_entry *entry, void *unused)
{
    (void)unused;
    return S_ISREG(entry->st.st_mode) && fchmodat(entry->dir, entry->name, 0644, 0) < 0 ? WALK_FAIL
                                                                                        : WALK_SKIP;
}

/* They were made for the user alone. On the host, the state directory still keeps others out. */
static void open_uplink_files(const struct sandbox *sandbox)
{
    AUTO_FD shown = dir_open_beneath(sandbox->dir, UPLINK_SHOWN);

    if (shown >= 0 && fchmod(shown, 0755) == 0)
        dir_walk(shown, open_entry, NULL);
}

void layout_finish_hosted(struct layout *layout)
{
    struct jail_plan *plan = &layout->plan;

    FOR_EACH (mount, &plan->mounts) {
        if (!text_equal(mount->target, layout->sandbox->workspace) ||
            (mount->kind != MOUNT_BRANCH && mount->kind != MOUNT_OWN))
            continue;
        mount->moved_from = mount->target;
        mount->target = text_copy(HOSTED_HOME);
    }
    text_replace(&plan->view, HOSTED_HOME);
    if (plan->ids.tenant)
        open_uplink_files(layout->sandbox);
}
