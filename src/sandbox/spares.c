#include "sandbox/spares.h"

#include <stdlib.h>
#include <sys/file.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/control.h"
#include "sandbox/stewards.h"

static int open_pool(const struct state *state, const char *name, struct strv *ids)
{
    AUTO_FREE char *path = path_join(STATE_SPARES, name);
    int pool = dir_open_beneath(state->dir, path);

    if (pool >= 0)
        dir_list(pool, SIZE_MAX, ids);
    strv_sort(ids);
    return pool;
}

/* One whose steward has gone may have lost files to a power cut. */
static bool is_ready(int pool, const char *id)
{
    AUTO_FD branch = dir_open_beneath(pool, id);

    return branch >= 0 && file_exists(branch, SPARE_SOCKET) && flock(branch, LOCK_SH | LOCK_NB) < 0;
}

int spares_add(const struct state *state, const char *name, bool wait, struct error *err)
{
    AUTO_MESSAGE message = {.type = MSG_BE_SPARE};
    pid_t pid;
    AUTO_FD channel = stewards_spawn("db-steward", true, &pid, err);

    TRY(channel);
    message_put_text(&message, state->path);
    message_put_text(&message, name);
    TRY(message_send(channel, &message, err));
    return wait ? control_await(channel, MSG_READY, 0, &message, err) : 0;
}

bool spares_take(const struct database *database, int dir, const char *name)
{
    AUTO_STRV ids = {0};
    AUTO_FD pool = open_pool(database->state, database->name, &ids);

    STRV_EACH (id, &ids) {
        AUTO_FREE char *reference = path_join(id, DATABASE_BASE);
        AUTO_FREE char *base = layers_read_reference(pool, reference);

        if (text_equal(base, database->layer) && is_ready(pool, id) &&
            renameat(pool, id, dir, name) == 0)
            return true;
    }
    return false;
}

int spares_connect(int branch)
{
    return control_dial(branch, SPARE_SOCKET);
}

size_t spares_count(const struct state *state, const char *name)
{
    AUTO_STRV ids = {0};
    AUTO_FD pool = open_pool(state, name, &ids);
    size_t count = 0;

    STRV_EACH (id, &ids)
        count += is_ready(pool, id);
    return count;
}

/* Each is first taken, so that no run has it. Its steward ends on being left without orders. */
size_t spares_drain(const struct state *state, const char *name)
{
    AUTO_STRV ids = {0};
    AUTO_FD pool = open_pool(state, name, &ids);
    AUTO_FD trash = ids.count > 0 ? state_subdir(state, STATE_TRASH, &(struct error){0}) : -1;
    size_t count = 0;

    STRV_EACH (id, &ids) {
        bool ready = is_ready(pool, id);
        AUTO_FD branch = renameat(pool, id, trash, id) < 0 ? -1 : dir_open_beneath(trash, id);
        AUTO_FD channel = branch < 0 ? -1 : spares_connect(branch);

        fd_close(&channel);
        if (branch < 0)
            continue;
        count += ready;
        flock(branch, LOCK_SH);
        dir_remove(trash, id);
    }
    return count;
}
