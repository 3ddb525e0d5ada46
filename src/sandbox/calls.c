/* System calls that wait for the supervisor, in the jail or in a guest. See jail/trap.h. */
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "sandbox/supervisor.h"

#define HELD_RENAMES_MAX 1024

void calls_resume(struct supervisor *supervisor, uint64_t id, int refusal, bool approved)
{
    AUTO_MESSAGE message = {.type = MSG_RESUME};

    if (!supervisor_has_guest(supervisor)) {
        trap_resume(supervisor->jail.listener, id, refusal);
        return;
    }
    message_put_number(&message, id);
    message_put_number(&message, (uint64_t)refusal);
    message_put_number(&message, approved);
    supervisor_send_to_init(supervisor, &message);
}

/* Init's own renames need an answer too, so it is given one directory at a time and never blocks
 * us. */
void calls_advance_renames(struct supervisor *supervisor, struct message *hoisted)
{
    (void)hoisted;
    while (supervisor->renames.count > 0) {
        struct held_rename *first = supervisor->renames.items;
        AUTO_MESSAGE request = {.type = MSG_HOIST};

        if (first->asked < first->dirs.count) {
            message_put_text(&request, first->dirs.items[first->asked++]);
            supervisor_send_to_init(supervisor, &request);
            return;
        }
        calls_resume(supervisor, first->trap, 0, false);
        strv_free(&first->dirs);
        memmove(first, first + 1, --supervisor->renames.count * sizeof(*first));
    }
}

static bool tree_has(const char *top, const char *path)
{
    AUTO_FD dir = dir_open(top);
    AUTO_FD found = dir >= 0 ? file_open_beneath(dir, path, O_PATH, 0) : -1;

    return found >= 0 || errno == EACCES;
}

static bool may_be_lower(const struct supervisor *supervisor, const char *path)
{
    const struct jail_mount *mount = jail_plan_holder(&supervisor->task->layout->plan, path);
    const char *rest = mount && mount->upper ? path_below(path, mount->target) : "";
    bool found = *rest && mount->kind == MOUNT_BRANCH && tree_has(mount->source, rest);

    for (size_t i = 0; *rest && !found && i < mount->above.count; i++)
        found = tree_has(mount->above.items[i], rest);
    for (size_t i = 0; *rest && !found && i < mount->below.count; i++)
        found = tree_has(mount->below.items[i], rest);
    return found;
}

static void hold_rename(struct supervisor *supervisor, const struct sighting *seen)
{
    struct held_rename held = {seen->id};

    STRV_EACH (dir, &seen->words)
        if (supervisor->renames.count < HELD_RENAMES_MAX && may_be_lower(supervisor, dir))
            strv_add(&held.dirs, dir);
    if (held.dirs.count == 0 || seen->kind == TRAP_LINK) {
        calls_resume(supervisor, seen->id, held.dirs.count > 0 ? EXDEV : 0, false);
        strv_free(&held.dirs);
        return;
    }
    *APPEND(&supervisor->renames) = held;
    if (supervisor->renames.count == 1)
        calls_advance_renames(supervisor, NULL);
}

static void settle(struct supervisor *supervisor, const struct trapped_call *call,
                   struct sighting *seen)
{
    if (seen->kind != TRAP_EXEC && sighting_waits(seen))
        hold_rename(supervisor, seen);
    if (supervisor->oversight.begun)
        observe(supervisor, call, seen);
    else if (seen->kind == TRAP_EXEC)
        calls_resume(supervisor, seen->id, 0, false);
}

void calls_serve_trap(struct supervisor *supervisor)
{
    struct trapped_call call = {0};
    AUTO_SIGHTING seen = {0};

    if (trap_receive(supervisor->jail.listener, &call) < 0)
        return;
    sighting_take(&supervisor->witness, &call, &seen);
    if (!sighting_waits(&seen))
        trap_resume(supervisor->jail.listener, call.id, seen.refusal);
    if (call.pid != supervisor->jail.pid || sighting_is_refused(&seen))
        settle(supervisor, &call, &seen);
}

void calls_serve_sighting(struct supervisor *supervisor, struct message *message)
{
    AUTO_SIGHTING seen = {0};

    if (sighting_decode(message, &seen))
        settle(supervisor, NULL, &seen);
    else
        supervisor->init_lost = true;
}
