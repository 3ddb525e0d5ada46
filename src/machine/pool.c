#include "machine/pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/socket.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/units.h"
#include "machine/errand.h"
#include "wire/protocol.h"

#define POOL_DIR "pool"
#define SOCKET_SUFFIX ".socket"
#define SIZE_DEFAULT 1
#define SIZE_LIMIT 16
#define PATIENCE_SECONDS 2

int pool_size(unsigned *size, struct error *err)
{
    const char *chosen = getenv(POOL_VARIABLE);
    uint64_t number = SIZE_DEFAULT;

    if (chosen && *chosen &&
        (units_parse(UNIT_COUNT, chosen, &number, err) < 0 || number > SIZE_LIMIT))
        return FAIL(err, POOL_VARIABLE " must be a number from 0 to %d, not \"%s\"", SIZE_LIMIT,
                    chosen);
    *size = (unsigned)number;
    return 0;
}

static int open_pool(const char *state)
{
    AUTO_FREE char *path = path_join(state, POOL_DIR);

    return dir_open(path);
}

/* By way of the descriptor, since the real path may be too long for an address. */
static struct sockaddr_un address_of(int dir, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s", fd_name(dir).text, name);
    return address;
}

bool pool_take(const char *state, const char *key, unsigned size, struct machine *machine)
{
    AUTO_FD dir = size > 0 ? open_pool(state) : -1;

    for (unsigned i = 0; dir >= 0 && i < size; i++) {
        AUTO_FREE char *name = text_format("%s-%u" SOCKET_SUFFIX, key, i);
        struct sockaddr_un address = address_of(dir, name);
        AUTO_FD channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (message_set_patience(channel, PATIENCE_SECONDS) == 0 &&
            connect(channel, (struct sockaddr *)&address, sizeof(address)) == 0 &&
            proc_peer_is_trusted(channel) &&
            errand_await(channel, machine, &(struct error){0}) == 0) {
            message_set_patience(channel, 0);
            return true;
        }
    }
    return false;
}

void pool_drain(const char *state)
{
    int64_t deadline = clock_steady() + PATIENCE_SECONDS * NS_PER_SECOND;
    AUTO_FD dir = open_pool(state);
    AUTO_STRV names = {0};

    if (dir >= 0)
        dir_list(dir, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FD lock = file_open_regular(dir, name);

        unlinkat(dir, name, 0);
        while (lock >= 0 && flock(lock, LOCK_SH | LOCK_NB) < 0 && clock_steady() < deadline)
            usleep(1000);
    }
}

/* The kernel reports no deletion of a file that is open, but it does report the lost link. */
static bool watch_place(int top, struct pool_place *place)
{
    struct stat st;

    place->removed = inotify_init1(IN_CLOEXEC);
    return inotify_add_watch(place->removed, fd_name(place->lock).text, IN_ATTRIB) >= 0 &&
           inotify_add_watch(place->removed, fd_name(top).text, IN_MOVE_SELF) >= 0 &&
           fstat(place->lock, &st) == 0 && st.st_nlink > 0;
}

bool pool_enter(const char *state, const char *key, unsigned size, struct pool_place *place)
{
    AUTO_FD top = dir_open(state);

    place->dir = top < 0 ? -1 : dir_make(top, POOL_DIR, 0700);
    for (unsigned i = 0; place->dir >= 0 && i < size; i++) {
        AUTO_FREE char *name = text_format("%s-%u", key, i);
        AUTO_FD lock = file_open_beneath(place->dir, name, O_RDONLY | O_CREAT, 0600);

        if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) < 0)
            continue;
        place->lock = fd_take(&lock);
        place->socket = text_format("%s" SOCKET_SUFFIX, name);
        return watch_place(top, place);
    }
    return false;
}

int pool_listen(struct pool_place *place)
{
    struct sockaddr_un address = address_of(place->dir, place->socket);

    unlinkat(place->dir, place->socket, 0);
    TRY(place->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    TRY(bind(place->listener, (struct sockaddr *)&address, sizeof(address)));
    return listen(place->listener, SOMAXCONN);
}

int pool_accept(const struct pool_place *place)
{
    AUTO_FD client = accept4(place->listener, NULL, NULL, SOCK_CLOEXEC);

    return client >= 0 && proc_peer_is_trusted(client) ? fd_take(&client) : -1;
}

void pool_leave(struct pool_place *place)
{
    /* While the lock is held, so that it cannot be the next holder's. */
    if (place->listener >= 0)
        unlinkat(place->dir, place->socket, 0);
    fd_close(&place->listener);
    fd_close(&place->lock);
    fd_close(&place->removed);
    fd_close(&place->dir);
    free(TAKE(place->socket));
}
