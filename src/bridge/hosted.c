/* A machine, which runs in a jail of its own. All that it has of this one is what is served here.
 */
#include <pthread.h>
#include <sys/socket.h>

#include "base/dir.h"
#include "bridge/bridge.h"
#include "jail/plan.h"
#include "share/share.h"

/* A bridge has one guest. */
static struct {
    struct share *share;
    int socket;
    pthread_t thread;
} files;

static void *serve_files(void *unused)
{
    share_serve(files.share, files.socket);
    return unused;
}

static int start(struct bridge *bridge, struct error *err)
{
    const struct bridge_setup *setup = &bridge->setup;
    int top = dir_open(JAIL_INNER);
    AUTO_FD saved = setup->restores ? open(BRIDGE_SAVED "/" SAVED_SHARE, O_RDONLY | O_CLOEXEC)
                                    : fd_take(&bridge->setup.nodes);

    if (top < 0 || (setup->restores && saved < 0))
        return FAIL_ERRNO(err, "cannot open its files");
    files.share = share_open(top, setup->guest.many_ids);
    files.socket = setup->files;
    if (saved >= 0)
        TRY(share_load(files.share, saved, err));
    errno = pthread_create(&files.thread, NULL, serve_files, NULL);
    if (errno)
        return FAIL_ERRNO(err, "cannot serve its files");
    bridge->tunnel.in = bridge->tunnel.out = setup->tunnel;
    bridge->ended = setup->monitor;
    return 0;
}

static int ask_monitor(const struct bridge *bridge, const struct message *request,
                       struct error *err)
{
    AUTO_MESSAGE answer = {0};

    if (message_send(bridge->setup.monitor, request, err) < 0 ||
        message_receive(bridge->setup.monitor, &answer, err) <= 0)
        return FAIL(err, "it has ended");
    if (answer.type == MSG_DONE)
        return 0;
    message_error(&answer, err);
    return -1;
}

static int halt(struct bridge *bridge, bool halted, struct error *err)
{
    AUTO_MESSAGE request = {.type = MSG_HALT};

    message_put_number(&request, halted);
    return ask_monitor(bridge, &request, err);
}

static int save(struct bridge *bridge, struct error *err)
{
    const int flags = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC;
    AUTO_MESSAGE request = {.type = MSG_SAVE};
    AUTO_FD machine = open(BRIDGE_SAVING "/" SAVED_MACHINE, flags, 0600);
    AUTO_FD share = open(BRIDGE_SAVING "/" SAVED_SHARE, flags, 0600);

    if (machine < 0 || share < 0)
        return FAIL_ERRNO(err, "cannot make its files");
    message_put_fd(&request, machine);
    TRY(ask_monitor(bridge, &request, err));
    return share_save(files.share, share, err);
}

static void refresh(struct bridge *bridge)
{
    (void)bridge;
    share_refresh(files.share);
}

/* Unasked, the monitor says only why the machine has ended. */
static int check(struct bridge *bridge, struct error *err)
{
    AUTO_MESSAGE last = {0};

    if (message_receive(bridge->setup.monitor, &last, err) <= 0 || last.type != MSG_FAILED)
        return FAIL(err, "it has ended");
    message_error(&last, err);
    return -1;
}

static void end(struct bridge *bridge)
{
    fd_close(&bridge->setup.monitor);
    shutdown(files.socket, SHUT_RDWR);
    pthread_join(files.thread, NULL);
}

const struct runtime hosted_runtime = {start, halt, save, refresh, check, end};
