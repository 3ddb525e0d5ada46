/* Watching a directory: as a stream, or by a watcher that gathers events until they are fetched. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/random.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "envd/connect.h"
#include "envd/meeting.h"

#define WATCHER "watcher"
#define DIRS_MAX 65536
#define GATHERED_MAX 10000

static const struct {
    uint32_t mask;
    const char *name;
} kinds[] = {
    {IN_CREATE | IN_MOVED_TO, "EVENT_TYPE_CREATE"},
    {IN_MOVED_FROM | IN_MOVE_SELF, "EVENT_TYPE_RENAME"},
    {IN_ATTRIB, "EVENT_TYPE_CHMOD"},
    {IN_MODIFY, "EVENT_TYPE_WRITE"},
    {IN_DELETE | IN_DELETE_SELF, "EVENT_TYPE_REMOVE"},
};

struct watched_dir {
    int id;
    char *name; /* below the top */
};

struct watch {
    int fd;
    char *top;
    bool recursive, describes;
    struct {
        struct watched_dir *items;
        size_t count;
    } dirs; /* by id, as the kernel gives those out in rising order */
    json_t *events;
};

#define AUTO_WATCH AUTO(watch_free) struct watch

static void watch_free(struct watch *watch)
{
    fd_close(&watch->fd);
    free(watch->top);
    FOR_EACH (dir, &watch->dirs)
        free(dir->name);
    free(watch->dirs.items);
    json_release(&watch->events);
}

static int compare_ids(const void *id, const void *dir)
{
    return *(const int *)id - ((const struct watched_dir *)dir)->id;
}

static struct watched_dir *find_dir(const struct watch *watch, int id)
{
    if (watch->dirs.count == 0)
        return NULL;
    return bsearch(&id, watch->dirs.items, watch->dirs.count, sizeof(struct watched_dir),
                   compare_ids);
}

static void add_event(struct watch *watch, const char *name, uint32_t mask)
{
    AUTO_FREE char *path = path_join(watch->top, name);
    bool is_there = mask & (IN_CREATE | IN_MOVED_TO | IN_ATTRIB | IN_MODIFY);

    for (size_t i = 0; i < COUNT(kinds); i++)
        if (mask & kinds[i].mask)
            json_array_append_new(
                watch->events,
                json_pack("{so ss so*}", "name", json_report_text(*name ? name : "."), "type",
                          kinds[i].name, "entry",
                          watch->describes && is_there ? files_describe(path) : NULL));
}

/* In one that `is_new`, what was made before the watch took hold is told of as well. */
static int add_dir(struct watch *watch, const char *name, bool is_new, struct error *err)
{
    AUTO_FREE char *path = path_join(watch->top, name);
    uint32_t mask = IN_ONLYDIR | (*name ? IN_DONT_FOLLOW : IN_DELETE_SELF | IN_MOVE_SELF) |
                    IN_CREATE | IN_MOVE | IN_ATTRIB | IN_MODIFY | IN_DELETE;
    int id = inotify_add_watch(watch->fd, path, mask);
    AUTO_STRV names = {0};
    struct stat st;

    if (id < 0 && *name && errno != ENOSPC)
        return 0;
    if (id < 0 || watch->dirs.count == DIRS_MAX)
        return id < 0 && errno != ENOSPC
                   ? files_fail("watch", path, err)
                   : HTTP_FAIL(err, 429, "there are too many directories to watch");
    struct watched_dir *dir = find_dir(watch, id) ?: APPEND(&watch->dirs);
    dir->id = id;
    text_replace(&dir->name, name);
    AUTO_FD listed = watch->recursive ? dir_open(path) : -1;
    if (listed >= 0 && dir_list(listed, SIZE_MAX, &names) < 0)
        return files_fail("list", path, err);
    fd_close(&listed);
    STRV_EACH (entry, &names) {
        AUTO_FREE char *inner = path_join(name, entry);
        AUTO_FREE char *whole = path_join(path, entry);

        if (is_new)
            add_event(watch, inner, IN_CREATE);
        if (lstat(whole, &st) == 0 && S_ISDIR(st.st_mode))
            TRY(add_dir(watch, inner, is_new, err));
    }
    return 0;
}

static int take_event(struct watch *watch, const struct inotify_event *event, struct error *err)
{
    struct watched_dir *dir = find_dir(watch, event->wd);

    if (event->mask & IN_Q_OVERFLOW)
        return FAIL(err, "watcher error: events came faster than they were read");
    if (!dir)
        return 0;
    if (event->mask & IN_IGNORED) {
        free(dir->name);
        memmove(dir, dir + 1,
                (size_t)(watch->dirs.items + --watch->dirs.count - dir) * sizeof(*dir));
        watch->dirs.items[watch->dirs.count] = (struct watched_dir){0};
        return 0;
    }
    /* Its parent tells of it too. */
    if (*dir->name && event->len == 0)
        return 0;
    AUTO_FREE char *name = path_join(dir->name, event->len ? event->name : "");
    add_event(watch, name, event->mask);
    if (!watch->recursive || !(event->mask & IN_ISDIR))
        return 0;
    FOR_EACH (moved, &watch->dirs)
        if (event->mask & IN_MOVED_FROM && path_below(moved->name, name))
            inotify_rm_watch(watch->fd, moved->id);
    return event->mask & (IN_CREATE | IN_MOVED_TO)
               ? add_dir(watch, name, event->mask & IN_CREATE, err)
               : 0;
}

/* Returns 0 if there were none. */
static int take_events(struct watch *watch, struct error *err)
{
    _Alignas(struct inotify_event) char bytes[16384];
    ssize_t len = read(watch->fd, bytes, sizeof(bytes));

    for (const char *at = bytes; at - bytes < len;) {
        const struct inotify_event *event = (const void *)at;

        TRY(take_event(watch, event, err));
        at += sizeof(*event) + event->len;
    }
    return len > 0;
}

static int watch_open(const struct request *request, struct watch *watch, struct error *err)
{
    struct stat st;

    TRY(files_resolve(request, connect_text(request->input, "path"), &watch->top, err));
    if (stat(watch->top, &st) < 0)
        return files_fail("watch", watch->top, err);
    if (!S_ISDIR(st.st_mode))
        return HTTP_FAIL(err, 400, "path %s not a directory", watch->top);
    watch->recursive = json_is_true(connect_field(request->input, "recursive"));
    watch->describes = json_is_true(connect_field(request->input, "includeEntry"));
    watch->events = json_array();
    if ((watch->fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) < 0)
        return FAIL_ERRNO(err, "error creating watcher");
    return add_dir(watch, "", false, err);
}

int watch_stream_call(struct request *request, struct error *err)
{
    AUTO_WATCH watch = {-1};

    TRY(watch_open(request, &watch, err));
    TRY(connect_send_text(request, "{\"start\":{}}", err));
    for (;;) {
        TRY(connect_await(request, watch.fd, "{\"keepalive\":{}}", err));
        TRY(take_events(&watch, err));
        for (size_t i = 0; i < json_array_size(watch.events); i++)
            TRY(connect_send(
                request, json_pack("{sO}", "filesystem", json_array_get(watch.events, i)), err));
        json_array_clear(watch.events);
    }
}

static int gather(struct watch *watch, struct error *err)
{
    int got;

    while ((got = take_events(watch, err)) > 0)
        if (json_array_size(watch->events) > GATHERED_MAX)
            return HTTP_FAIL(err, 429, "more than %d events were not fetched", GATHERED_MAX);
    return got;
}

/* After a failure it only waits to tell of that. */
static _Noreturn void be_watcher(struct watch *watch, int listener)
{
    struct error failure, ignored;

    for (;;) {
        struct pollfd watched[] = {{listener, POLLIN, 0}, {watch->fd, POLLIN, 0}};
        AUTO_MESSAGE asked = {0};
        AUTO_MESSAGE answer = {.type = MEET_DONE};

        poll(watched, COUNT(watched), -1);
        if (watch->fd >= 0 && gather(watch, &failure) < 0)
            fd_close(&watch->fd);
        AUTO_FD peer = watched[0].revents ? meeting_accept(listener, &asked) : -1;
        if (peer < 0)
            continue;
        if (asked.type == MEET_DISMISS) {
            close(listener);
            message_send(peer, &answer, &ignored);
            _exit(0);
        }
        AUTO_FREE char *text = json_dumps(watch->events, JSON_COMPACT);
        json_array_clear(watch->events);
        message_put_text(&answer, text ?: "");
        if (watch->fd < 0)
            message_send_error(peer, MEET_FAILED, 0, &failure);
        else
            message_send(peer, &answer, &ignored);
    }
}

int watch_create_call(struct request *request, struct error *err)
{
    AUTO_WATCH watch = {-1};
    uint64_t id;

    TRY(watch_open(request, &watch, err));
    AUTO_FD listener =
        getrandom(&id, sizeof(id), 0) == sizeof(id) ? meeting_listen(WATCHER, id) : -1;
    pid_t pid = listener < 0 ? -1 : meeting_fork((int[]){listener, watch.fd}, 2);
    if (pid < 0)
        return FAIL_ERRNO(err, "error creating watcher");
    if (pid == 0)
        be_watcher(&watch, listener);
    json_object_set_new(request->output, "watcherId",
                        json_sprintf("w%016llx", (unsigned long long)id));
    return 0;
}

static int ask_watcher(const struct request *request, uint32_t type, struct message *answer,
                       struct error *err)
{
    const char *id = connect_text(request->input, "watcherId");
    AUTO_FD watcher = id[0] == 'w' ? meeting_connect(WATCHER, strtoull(id + 1, NULL, 16)) : -1;

    if (watcher < 0)
        return HTTP_FAIL(err, 404, "watcher with id %.100s not found", id);
    return meeting_ask(watcher, type, 0, answer, err);
}

int watch_events_call(struct request *request, struct error *err)
{
    AUTO_MESSAGE answer = {0};

    TRY(ask_watcher(request, MEET_COLLECT, &answer, err));
    json_object_set_new(request->output, "events", json_loads(message_text(&answer), 0, NULL));
    return 0;
}

int watch_remove_call(struct request *request, struct error *err)
{
    AUTO_MESSAGE answer = {0};

    return ask_watcher(request, MEET_DISMISS, &answer, err);
}
