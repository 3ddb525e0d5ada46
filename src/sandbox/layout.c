#include "sandbox/layout.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "jail/landlock.h"
#include "sandbox/agent.h"
#include "sandbox/doorman.h"
#include "sandbox/outfit.h"
#include "sandbox/stewards.h"
#include "sandbox/uplink.h"

#define STRICT_TMP_SIZE (64 * MIB)

/* After a failure, `real` is the directory that it got to. */
static int follow(struct layout *layout, const char *path, const struct strv *untrusted,
                  bool mirror, char **real)
{
    AUTO_FREE char *rest = text_copy(path);

    *real = text_copy("/");
    for (unsigned links = 0, at = 0; rest[at += (unsigned)strspn(rest + at, "/")];) {
        AUTO_FREE char *name = text_slice(rest + at, strcspn(rest + at, "/"));
        AUTO_FREE char *next = path_absolute(*real, name);
        AUTO_BUF target = {0};

        at += (unsigned)strlen(name);
        if (file_read_link(AT_FDCWD, next, &target) < 0) {
            if (errno != EINVAL)
                return -1;
            text_replace(real, next);
            continue;
        }
        if (++links > 40 || (untrusted && path_below_any(next, untrusted))) {
            errno = ELOOP;
            return -1;
        }
        if (mirror)
            jail_plan_mount(&layout->plan, MOUNT_LINK, next, target.data);
        if (target.data[0] == '/')
            text_replace(real, "/");
        buf_add_text(&target, rest + at);
        text_replace(&rest, target.data);
        at = 0;
    }
    return 0;
}

char *layout_resolve(struct layout *layout, const char *path, const struct strv *untrusted,
                     bool mirror)
{
    AUTO_FREE char *real = NULL;

    return follow(layout, path, untrusted, mirror, &real) < 0 ? NULL : TAKE(real);
}

char *layout_find_bar(struct layout *layout, const char *path)
{
    AUTO_FREE char *reached = NULL;
    struct stat st;

    if (file_stat(AT_FDCWD, path, &st, 0) == 0 || errno != EACCES)
        return NULL;
    return follow(layout, path, NULL, false, &reached) < 0 ? TAKE(reached) : NULL;
}

void layout_offer(struct layout *layout, enum mount_kind kind, const char *target,
                  const char *source)
{
    /* A grant of the host's /run has no place to mount on. */
    if (jail_plan_shows(&layout->plan, "/run"))
        jail_plan_mask(&layout->plan, MASK_REPLACE, target);
    jail_plan_mount(&layout->plan, kind, target, source);
}

bool layout_is_own_place(const char *path)
{
    return path_below(path, "/proc") || path_below(path, "/sys") ||
           (path_below(path, "/dev") && !text_starts(path, "/dev/shm/"));
}

static void find_home(struct layout *layout)
{
    const char *named = layout->sandbox->state->home;
    const char *images = layout->image ? layout->image->home : NULL;

    layout->home = layout_resolve(layout, named, NULL, !layout->image);
    /* A service account's home may not exist, or be the root. */
    if (!layout->home || text_equal(layout->home, "/"))
        text_replace(&layout->home, text_equal(named, "/") || layout->home ? "/home/user" : named);
    layout->inner_home = path_absolute("/", !layout->image ? layout->home : images ? images : "/");
    if (text_equal(layout->inner_home, "/") && layout->sandbox->home)
        text_replace(&layout->inner_home, "/home/user");
}

/* An account from a directory service cannot be looked up inside, and ssh and git mind that. */
static void add_account(struct layout *layout)
{
    AUTO_FREE char *mark = text_format(":x:%u:", layout->plan.uid);
    const char *name = getenv("USER");
    AUTO_BUF passwd = {0};

    if (file_read(AT_FDCWD, "/etc/passwd", 16 * MIB, &passwd) < 0 ||
        strstr(buf_text(&passwd), mark))
        return;
    struct buf *content = &jail_plan_mask(&layout->plan, MASK_REPLACE, "/etc/passwd")->content;
    buf_printf(content, "%s%s%s%u::%s:/bin/sh\n", buf_text(&passwd),
               name && *name && !strpbrk(name, ":\n") ? name : "user", mark, layout->plan.gid,
               layout->home);
}

void layout_adopt_foreign(struct layout *layout)
{
    const struct sandbox *sandbox = layout->sandbox;

    if (sandbox->copy || layout->survey->foreign.count == 0)
        return;
    STRV_EACH (path, &layout->survey->foreign) {
        AUTO_FREE char *absolute = path_join(sandbox->workspace, path);

        jail_plan_mask(&layout->plan, MASK_ADOPT, absolute);
    }
    strv_printf(
        &layout->warnings,
        "%zu file%s of another owner or group, such as %s: the sandbox gets copies that it owns",
        layout->survey->foreign.count, text_plural(layout->survey->foreign.count),
        layout->survey->foreign.items[0]);
}

/* A repository could name any directory as a source of objects, so that takes a grant. */
static void check_alternates(struct layout *layout)
{
    AUTO_STRV dirs = {0};

    repo_alternates(layout->repo, &dirs);
    STRV_EACH (dir, &dirs) {
        AUTO_FREE char *quoted = text_shell_word(dir);

        if (!jail_plan_shows(&layout->plan, dir))
            strv_printf(&layout->warnings,
                        "git borrows objects from elsewhere, and needs --read %s", quoted);
    }
}

static void set_options(struct layout *layout)
{
    const struct policy *policy = &layout->project->policy;
    struct jail_plan *plan = &layout->plan;

    plan->uid = geteuid();
    plan->gid = getegid();
    plan->view = text_copy(layout->sandbox->workspace);
    plan->nesting = policy_number(policy, KEY_NESTING) == NESTING_ALLOWED;
    plan->landlock_required = policy_number(policy, KEY_LANDLOCK) == REQUIRED;
    plan->observation = layout->uplink
                            ? OBSERVE_COMMANDS + (unsigned)policy_number(policy, KEY_LEVEL)
                            : OBSERVE_NOTHING;
    plan->trap_renames = !layout->sandbox->copy || layout->image || layout->sandbox->home;
    if (plan->landlock_required && !plan->nesting && landlock_version() == 1)
        strv_add(&layout->warnings,
                 "this kernel's Landlock would break renames, so the mounts alone "
                 "guard files; `landlock: best-effort` in your policy accepts that");
}

static int make_whole(struct layout *layout, struct error *err)
{
    const struct sandbox *sandbox = layout->sandbox;
    const struct policy *policy = &layout->project->policy;
    bool strict = policy_number(policy, KEY_PROFILE) == PROFILE_STRICT;
    uint64_t memory = policy_number(policy, KEY_MEMORY);
    uint64_t half_of_host = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 2;
    uint64_t tmp_size = strict ? STRICT_TMP_SIZE : half_of_host;

    if (layout->image)
        TRY(layout_add_image(layout, err));
    jail_plan_system(&layout->plan, memory ? LESSER(memory, tmp_size) : tmp_size, strict);
    TRY(layout_add_home(layout, err));
    outfit_mask_git_settings(layout);
    TRY(agent_seed_home(layout, err));
    if (!layout->image)
        add_account(layout);
    TRY(layout_add_grants(layout, err));
    TRY(layout_add_branch(layout, sandbox->workspace, LAYER_WORKSPACE, err));
    if (sandbox->git_dir)
        TRY(layout_add_branch(layout, sandbox->git_dir, LAYER_GIT, err));
    layout_adopt_foreign(layout);
    if (!strict && !layout->image)
        layout_add_toolchains(layout);
    check_alternates(layout);
    layout_hold_heads(layout);
    if (layout->uplink) {
        uplink_lay_out(layout->uplink, layout);
        TRY(doorman_lay_out(layout, err));
    }
    stewards_lay_out(layout->stewards, layout);
    TRY(layout_hide_by_policy(layout, err));
    TRY(layout_guard_berm(layout, err));
    TRY(layout_hide_secrets(layout, err));
    TRY(layout_settle_masks(layout, err));
    if (!layout->image || !layout->image->hosted)
        return layout_add_caches(layout, err);
    layout_finish_hosted(layout);
    return 0;
}

int layout_make(struct layout *layout, struct error *err)
{
    set_options(layout);
    TRY(process_find_helper("berm-init", &layout->plan.init, err));
    find_home(layout);
    TRY(layout->tier->kind == TIER_KIND_SCRIPT ? layout_make_narrow(layout, err)
                                               : make_whole(layout, err));
    jail_plan_finish(&layout->plan);
    return layout->direct.count > 0
               ? state_note_written(layout->sandbox->state, &layout->direct, err)
               : 0;
}

void layout_free(struct layout *layout)
{
    jail_plan_free(&layout->plan);
    free(TAKE(layout->home));
    free(TAKE(layout->inner_home));
    strv_free(&layout->writable);
    strv_free(&layout->direct);
    strv_free(&layout->unsearched);
    strv_free(&layout->granted);
    strv_free(&layout->obeyed);
    strv_free(&layout->warnings);
    script_free(&layout->script);
}
