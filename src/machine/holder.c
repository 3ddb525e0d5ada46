#include "machine/holder.h"

#include <poll.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/units.h"
#include "machine/cache.h"
#include "machine/errand.h"
#include "machine/host.h"
#include "machine/instance.h"
#include "machine/lifeline.h"
#include "machine/pool.h"
#include "wire/protocol.h"

#define PEER_PATIENCE_SECONDS 10
#define SPARE_LIFETIME (600 * NS_PER_SECOND)

/* The sandbox that has just taken a machine needs the CPUs more than the next spare does. */
#define SPARE_DELAY_MS 300

static int halt(struct instance *instance, struct message *request, struct error *err)
{
    uint64_t halted = message_number(request);

    if (!message_is_valid(request) || halted > 1)
        return FAIL(err, "a request to halt the machine is malformed");
    return instance_set_running(instance, !halted, err);
}

static int save(struct instance *instance, struct message *request, struct error *err)
{
    AUTO_FD file = message_fd(request);
    int flags = fcntl(file, F_GETFL);
    struct stat st;

    if (fstat(file, &st) < 0 || !S_ISREG(st.st_mode) || st.st_size > 0 ||
        (flags & O_ACCMODE) == O_RDONLY || (flags & O_APPEND))
        return FAIL(err, "a machine can be saved only to an empty file that is open for writing");
    return instance_save(instance, file, err);
}

static int obey(struct instance *instance, struct message *request, struct error *err)
{
    if (request->type == MSG_HALT)
        return halt(instance, request, err);
    if (request->type == MSG_SAVE)
        return save(instance, request, err);
    return FAIL(err, "berm-machine knows no request %u", request->type);
}

static int serve(struct instance *instance, int channel, struct error *err)
{
    message_set_patience(channel, PEER_PATIENCE_SECONDS);
    process_shed_memory();
    for (;;) {
        struct pollfd ready[] = {{instance->jail.channel, POLLIN, 0}, {channel, POLLIN, 0}};
        AUTO_MESSAGE request = {0};

        if (TEMP_FAILURE_RETRY(poll(ready, COUNT(ready), -1)) < 0 || ready[0].revents) {
            error_set(err, 0, "the virtual machine has ended");
            return instance_fail(instance, err);
        }
        int got = message_receive(channel, &request, err);
        if (got <= 0)
            return got;
        if (obey(instance, &request, err) == 0)
            TRY(message_send_number(channel, MSG_DONE, request.id, 0, err));
        else if (instance->link.broken)
            return instance_fail(instance, err);
        else
            TRY(message_send_error(channel, MSG_FAILED, request.id, err));
    }
}

static int hand_over(struct instance *instance, int channel, struct error *err)
{
    AUTO_MESSAGE ready = {.type = MSG_READY};

    message_put_fd(&ready, instance->tunnel);
    message_put_fd(&ready, instance->files);
    message_put_fd(&ready, instance->jail.proc);
    message_put_fd(&ready, instance->nodes);
    fd_close(&instance->nodes);
    fd_close(&instance->tunnel);
    fd_close(&instance->files);
    return message_send(channel, &ready, err);
}

/* Each spare starts one more, until one finds no place. */
static void add_spare(const struct holder *holder)
{
    struct error ignored;
    unsigned size;

    if (pool_size(&size, &ignored) < 0 || size == 0)
        return;
    int channel = errand_start(ERRAND_SPARE, holder->state, holder->shape, -1, &ignored);
    fd_close(&channel);
}

/* `place` is the one that this machine had in the pool, or NULL. */
static int serve_and_refill(const struct holder *holder, struct instance *instance,
                            struct pool_place *place, struct error *err)
{
    TRY(instance_set_running(instance, true, err));
    /* Or else a sandbox that is over at once would end this process before it left a spare. */
    lifeline_drop();
    TRY(hand_over(instance, holder->channel, err));
    if (place)
        pool_leave(place);
    add_spare(holder);
    TRY(lifeline_hold(holder->channel, EPOLLRDHUP, err));
    return serve(instance, holder->channel, err);
}

static int locate(const struct holder *holder, struct cache_entry *entry, struct error *err)
{
    TRY(cache_locate(holder->state, holder->shape, host_emulates(), entry, err));
    if (cache_has(entry))
        return 0;
    error_set(err, 0, "the prepared virtual machine has gone, or is damaged");
    return HINT(err, "the next launch prepares it again");
}

static int restore_cached(struct instance *instance, const struct cache_entry *entry,
                          struct error *err)
{
    AUTO_FREE char *path = path_join(entry->path, CACHE_SNAPSHOT);
    AUTO_FREE char *nodes = path_join(entry->path, CACHE_NODES);
    AUTO_FD snapshot = open(path, O_RDONLY | O_CLOEXEC);

    if (snapshot < 0)
        return FAIL_ERRNO(err, "cannot open %s", path);
    instance->nodes = open(nodes, O_RDONLY | O_CLOEXEC);
    if (instance->nodes < 0)
        error_set(err, errno, "cannot open %s", nodes);
    else if (instance_restore(instance, snapshot, err) == 0)
        return 0;
    error_wrap(err, "cannot start a virtual machine");
    return HINT(err, "to have it prepared anew, remove %s", entry->path);
}

int holder_restore(struct holder *holder, struct error *err)
{
    AUTO_INSTANCE instance = instance_new(holder->shape, host_emulates());
    AUTO_CACHE_ENTRY entry = {0};

    TRY(locate(holder, &entry, err));
    TRY(restore_cached(&instance, &entry, err));
    return serve_and_refill(holder, &instance, NULL, err);
}

int holder_resume(struct holder *holder, struct error *err)
{
    AUTO_INSTANCE instance = instance_new(holder->shape, host_emulates());

    if (instance_restore(&instance, holder->saved, err) < 0)
        return WRAP(err, "cannot restore the virtual machine");
    fd_close(&holder->saved);
    TRY(instance_set_running(&instance, true, err));
    TRY(hand_over(&instance, holder->channel, err));
    return serve(&instance, holder->channel, err);
}

int holder_boot(struct holder *holder, struct error *err)
{
    AUTO_INSTANCE instance = instance_new(holder->shape, host_emulates());
    AUTO_CACHE_ENTRY entry = {0};

    TRY(locate(holder, &entry, err));
    TRY(instance_boot(&instance, entry.path, err));
    TRY(hand_over(&instance, holder->channel, err));
    return serve(&instance, holder->channel, err);
}

/* Returns -1 if nobody came in time, or the machine ended. */
static int await_taker(const struct instance *instance, const struct pool_place *place)
{
    int64_t deadline = clock_steady() + SPARE_LIFETIME;

    process_shed_memory();
    for (int64_t left; (left = deadline - clock_steady()) > 0;) {
        struct pollfd ready[] = {{instance->jail.channel, POLLIN, 0}, {place->listener, POLLIN, 0}};

        if (poll(ready, COUNT(ready), (int)(left / NS_PER_MS)) <= 0 || ready[0].revents)
            break;
        int channel = pool_accept(place);
        if (channel >= 0)
            return channel;
    }
    return -1;
}

int holder_be_spare(struct holder *holder, struct error *err)
{
    AUTO_INSTANCE instance = instance_new(holder->shape, host_emulates());
    AUTO_POOL_PLACE place = POOL_PLACE_INIT;
    AUTO_CACHE_ENTRY entry = {0};
    unsigned size;

    TRY(pool_size(&size, err));
    TRY(locate(holder, &entry, err));
    if (!pool_enter(holder->state, entry.key, size, &place))
        return 0;
    TRY(lifeline_hold(place.removed, EPOLLIN, err));
    poll(NULL, 0, SPARE_DELAY_MS);
    TRY(restore_cached(&instance, &entry, err));
    TRY(instance_rehearse(&instance, memfd_create("nodes", MFD_CLOEXEC), err));
    if (size > 1)
        add_spare(holder);
    if (pool_listen(&place) < 0)
        return FAIL_ERRNO(err, "cannot wait in the pool");
    holder->channel = await_taker(&instance, &place);
    if (holder->channel < 0)
        return 0;
    lifeline_drop();
    TRY(lifeline_hold(holder->channel, EPOLLRDHUP, err));
    return serve_and_refill(holder, &instance, &place, err);
}
