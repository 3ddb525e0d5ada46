#include "database/steward.h"

#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "database/postmaster.h"
#include "gateway/porter.h"
#include "sandbox/spares.h"
#include "sandbox/stewards.h"

/* A server that has died this often in a row, each time within a second, is left so. */
#define RESTARTS_MAX 5

#define TAKER_PATIENCE_MS 10000
#define REPAY_AFTER_MS 200

enum {
    SUPERVISOR,
    INIT,
    HOLDERS,
    LOCAL_CLIENTS,
    TCP_CLIENTS,
    WATCHED
};

struct post {
    struct state state;
    struct database database;
    struct postmaster server;
    char *data;
    int branch; /* locked */
    bool read_only, restarted, owes_spare;
    uint64_t first_transaction;
    struct pollfd watched[WATCHED];
};

static void post_free(struct post *post)
{
    postmaster_close(&post->server);
    database_free(&post->database);
    state_close(&post->state);
    fd_close(&post->branch);
    free(post->data);
}

static int launch(struct post *post, struct error *err)
{
    AUTO_STRV settings = {0};

    postmaster_close(&post->server);
    TRY(postmaster_open(&post->server, &post->database, post->data, err));
    json_stored_list(post->database.facts, "settings", &settings);
    TRY(postmaster_launch(&post->server, strv_words(&settings),
                          post->read_only ? STEWARD_READER : STEWARD_OWNER, err));
    post->watched[INIT].fd = post->server.jail.channel;
    return 0;
}

static int listen_inside(int inside, uint16_t port, struct error *err)
{
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct porter porter = {-1};

    TRY(porter_start(&porter, inside, "", err));
    AUTO_FD listener = porter_fetch(&porter, PORTER_TCP4);
    fd_close(&porter.channel);
    process_wait(porter.pid);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        return FAIL_ERRNO(err, "cannot listen on port %u inside", port);
    return fd_take(&listener);
}

/* Whatever writes takes a number, and so does this. */
static uint64_t take_transaction(const struct post *post, const char *first)
{
    AUTO_CONNECTION *connection = NULL;
    AUTO_FREE char *number = NULL;
    struct error ignored;

    if (postmaster_connect(&post->server, NULL, POSTMASTER_ADMIN, &connection, &ignored) < 0 ||
        sql_value(connection, &number, &ignored, "%sSELECT pg_current_xact_id()", first) < 0)
        return 0;
    return strtoull(number, NULL, 10);
}

static int settle_in(struct post *post, const char *path, struct error *err)
{
    post->data = path_join(path, DATABASE_DATA);
    post->branch = dir_open(path);
    if (post->branch < 0 || flock(post->branch, LOCK_EX) < 0)
        return FAIL_ERRNO(err, "cannot lock its branch");
    TRY(database_of_branch(&post->state, post->branch, "", &post->database, err));
    return launch(post, err);
}

static int get_ready(struct post *post, struct error *err)
{
    if (post->first_transaction)
        return 0;
    TRY(postmaster_await(&post->server, err));
    post->first_transaction = take_transaction(post, "");
    return 0;
}

static int make_spare(struct post *post, const char *name, char **path, struct error *err)
{
    AUTO_FREE char *pool_path = path_join(STATE_SPARES, name);
    AUTO_FREE char *id = text_format("%016llx-%x", (unsigned long long)clock_wall(), getpid());
    AUTO_FD pool = state_subdir(&post->state, pool_path, err);
    AUTO_LAYERS layers = LAYERS_INIT;

    TRY(pool);
    TRY(layers_open(&post->state, &layers, err));
    TRY(database_find(&post->state, name, &post->database, err));
    *path = text_format("%s/%s/%s", post->state.path, pool_path, id);
    return offshoot_make(&post->database, pool, id, err);
}

/* The one that has just been taken is still waited for. */
static int await_taker(struct post *post, const char *path, int listener)
{
    struct pollfd call = {listener, POLLIN, 0};
    AUTO_FREE char *aside = text_format("%s/" STATE_TRASH "/%s", post->state.path, path_name(path));
    AUTO_FD trash = state_subdir(&post->state, STATE_TRASH, &(struct error){0});

    if (file_exists(AT_FDCWD, path) && poll(&call, 1, SPARE_LIFE_SECONDS * 1000) == 0 &&
        rename(path, aside) == 0) {
        postmaster_close(&post->server);
        dir_remove(trash, path_name(path));
        return -1;
    }
    return poll(&call, 1, TAKER_PATIENCE_MS) > 0 ? control_accept(listener) : -1;
}

/* Returns with `setup` from the supervisor that has taken it. */
static int be_spare(struct post *post, const char *name, struct message *setup, struct error *err)
{
    AUTO_FREE char *path = NULL;
    AUTO_FD listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int *channel = &post->watched[SUPERVISOR].fd;

    setsid();
    TRY(make_spare(post, name, &path, err));
    TRY(settle_in(post, path, err));
    TRY(get_ready(post, err));
    if (control_bind(&(struct sandbox){.dir = post->branch}, SPARE_SOCKET, listener) < 0)
        return FAIL_ERRNO(err, "cannot listen in %s", path);
    message_send_number(*channel, MSG_READY, 0, 0, err);
    *channel = await_taker(post, path, listener);
    unlinkat(post->branch, SPARE_SOCKET, 0);
    if (*channel < 0 || control_await(*channel, MSG_SERVE_BRANCH, 0, setup, err) < 0)
        return FAIL(err, "nobody took it");
    post->owes_spare = true;
    return 0;
}

static int take_post(struct post *post, struct error *err)
{
    AUTO_MESSAGE setup = {0};

    if (message_receive(post->watched[SUPERVISOR].fd, &setup, err) <= 0)
        return FAIL(err, "this is a helper; run berm itself");
    post->state.path = text_copy(message_text(&setup));
    post->state.dir = dir_open(post->state.path);
    AUTO_FREE char *subject = text_copy(message_text(&setup));
    if (setup.type == MSG_SERVE_BRANCH) {
        post->read_only = message_number(&setup);
        return settle_in(post, subject, err);
    }
    TRY(be_spare(post, subject, &setup, err));
    message_text(&setup);
    free(post->data);
    post->data = path_join(message_text(&setup), DATABASE_DATA);
    return 0;
}

/* Not at once, since the sandbox's first queries should have the processors. */
static void repay_spare(struct post *post)
{
    if (post->owes_spare)
        spares_add(&post->state, post->database.name, false, &(struct error){0});
    post->owes_spare = false;
}

static int open_doors(struct post *post, struct error *err)
{
    int supervisor = post->watched[SUPERVISOR].fd;
    AUTO_MESSAGE message = {0};

    if (message_receive(supervisor, &message, err) <= 0 || message.type != MSG_ADMIT)
        return FAIL(err, "the sandbox did not start");
    uint16_t port = (uint16_t)message_number(&message);
    AUTO_FD inside = message_fd(&message);
    post->watched[LOCAL_CLIENTS].fd = message_fd(&message);
    post->watched[HOLDERS].fd = message_fd(&message);
    TRY(post->watched[TCP_CLIENTS].fd = listen_inside(inside, port, err));
    TRY(get_ready(post, err));
    return message_send_number(supervisor, MSG_READY, 0, 0, err);
}

/* A copy of a frozen server's files is what a crash would leave. The checkpoint keeps that small.
 */
static void hold_still(struct post *post)
{
    AUTO_FD holder = control_accept(post->watched[HOLDERS].fd);
    AUTO_CONNECTION *connection = NULL;
    AUTO_MESSAGE done = {0};
    int init = post->server.jail.channel;
    struct error ignored;

    if (holder < 0)
        return;
    if (postmaster_connect(&post->server, NULL, POSTMASTER_ADMIN, &connection, &ignored) == 0)
        sql_run(connection, &ignored, "CHECKPOINT");
    sql_close(&connection);
    if (message_send_number(init, MSG_FREEZE, 0, true, &ignored) < 0 ||
        message_receive(init, &done, &ignored) <= 0 || done.type != MSG_DONE) {
        post->server.running = false;
        return;
    }
    message_send_number(holder, MSG_DONE, 0, 0, &ignored);
    while (poll(&(struct pollfd){holder, POLLIN, 0}, 1, -1) < 0 && errno == EINTR)
        continue;
    message_send_number(init, MSG_THAW, 0, 0, &ignored);
}

static void hear_init(struct post *post)
{
    AUTO_MESSAGE message = {0};

    if (message_receive(post->server.jail.channel, &message, &(struct error){0}) <= 0 ||
        message.type == MSG_EXITED)
        post->server.running = false;
}

/* A client that comes just as the server dies waits for the next one. */
static int admit(struct post *post, int listener, struct error *err)
{
    AUTO_FD client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (client < 0 || postmaster_admit(&post->server, client) == 0 || errno != ECONNREFUSED)
        return 0;
    post->restarted = true;
    TRY(launch(post, err));
    TRY(postmaster_await(&post->server, err));
    postmaster_admit(&post->server, client);
    return 0;
}

static int serve(struct post *post, struct error *err)
{
    int64_t started = clock_steady();

    for (unsigned deaths = 0;;) {
        for (size_t i = 0; i < WATCHED; i++)
            post->watched[i].events = POLLIN;
        int ready = poll(post->watched, WATCHED, post->owes_spare ? REPAY_AFTER_MS : -1);
        if (ready == 0)
            repay_spare(post);
        if (ready <= 0)
            continue;
        if (post->watched[SUPERVISOR].revents)
            return 0;
        if (post->watched[INIT].revents)
            hear_init(post);
        else if (post->watched[HOLDERS].revents)
            hold_still(post);
        for (size_t i = LOCAL_CLIENTS; i <= TCP_CLIENTS && post->server.running; i++)
            if (post->watched[i].revents)
                TRY(admit(post, post->watched[i].fd, err));
        if (post->server.running)
            continue;
        deaths = clock_steady() - started < NS_PER_SECOND ? deaths + 1 : 1;
        if (deaths > RESTARTS_MAX)
            return FAIL(err, "its server keeps dying");
        post->restarted = true;
        TRY(launch(post, err));
        TRY(postmaster_await(&post->server, err));
        started = clock_steady();
    }
}

static int run(struct post *post, struct error *err)
{
    TRY(take_post(post, err));
    TRY(open_doors(post, err));
    TRY(serve(post, err));
    for (size_t i = HOLDERS; i < WATCHED; i++)
        fd_close(&post->watched[i].fd);
    uint64_t last = take_transaction(
        post,
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename IN ('" STEWARD_OWNER
        "', '" STEWARD_READER "') AND state <> 'idle';");
    bool written = post->restarted || !last || last != post->first_transaction + 1;
    TRY(postmaster_stop(&post->server, err));
    fd_close(&post->branch);
    repay_spare(post);
    return message_send_number(post->watched[SUPERVISOR].fd, MSG_DONE, 0, written, err);
}

int steward_run(int channel, struct error *err)
{
    AUTO(post_free)
    struct post post = {STATE_INIT, .server = POSTMASTER_INIT, .branch = -1,
                        .watched = {{channel}, {-1}, {-1}, {-1}, {-1}}};

    if (run(&post, err) == 0)
        return 0;
    message_send_error(channel, MSG_FAILED, 0, err);
    return -1;
}
