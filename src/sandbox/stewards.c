#include "sandbox/stewards.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/control.h"
#include "sandbox/spares.h"

#define FIRST_PORT 5432
#define SOCKETS_INSIDE "/run/postgresql"
#define FILES_INSIDE "/run/databases"

/* For a server to recover from a crash, or to write out its buffers. */
#define SERVER_SECONDS 600

static char *socket_name(const char *name, const char *use)
{
    return text_format("db-%s.%s", name, use);
}

static int open_branch(const struct sandbox *sandbox, const char *name, bool read_only,
                       struct database *database, struct error *err)
{
    AUTO_FD all = dir_make(sandbox->dir, SANDBOX_DATABASES, 0700);
    AUTO_LAYERS layers = LAYERS_INIT;

    if (all < 0)
        return FAIL_ERRNO(err, "cannot set up %s", sandbox->path);
    if (file_exists(all, name))
        return database_of_branch(sandbox->state, all, name, database, err);
    TRY(layers_open(sandbox->state, &layers, err));
    TRY(database_find(sandbox->state, name, database, err));
    return !read_only && spares_take(database, all, name) ? 0
                                                          : offshoot_make(database, all, name, err);
}

/* One that --host-port lets in is taken. */
static uint16_t next_port(const struct stewards *stewards, const struct policy *policy)
{
    uint16_t port = FIRST_PORT;

    FOR_EACH (earlier, stewards)
        port = (uint16_t)GREATER(port, earlier->port + 1);
    for (bool taken = true; taken; port = (uint16_t)(port + taken)) {
        AUTO_FREE char *digits = text_format("%u", port);

        taken = false;
        STRV_EACH (rule, policy_list(policy, KEY_ALLOW))
            taken |= strstr(rule, digits) && (strstr(rule, "localhost") || strstr(rule, "127."));
    }
    return port;
}

static void add_url(struct buf *url, const struct steward *steward, const char *dbname)
{
    if (!steward->port) {
        buf_printf(url, "sqlite:///" FILES_INSIDE "/%s/%s", steward->name,
                   path_name(DATABASE_SQLITE_FILE));
        return;
    }
    buf_printf(url, "postgresql://%s@127.0.0.1:%u/",
               steward->read_only ? STEWARD_READER : STEWARD_OWNER, steward->port);
    for (const unsigned char *c = (const unsigned char *)dbname; *c; c++)
        if (isalnum(*c) || strchr("-_.", *c))
            buf_add_char(url, (char)*c);
        else
            buf_printf(url, "%%%02X", *c);
}

static void add_variables(struct stewards *stewards, const struct steward *steward,
                          const struct database *database)
{
    AUTO_FREE char *dbname = json_stored_text(database->facts, "dbname");
    AUTO_FREE char *suffix = text_copy(steward->name);
    AUTO_BUF url = {0};

    add_url(&url, steward, dbname ? dbname : "");
    for (char *c = suffix; *c; c++)
        *c = isalnum((unsigned char)*c) ? (char)toupper((unsigned char)*c) : '_';
    strv_printf(&stewards->env, "DATABASE_URL_%s=%s", suffix, url.data);
    if (steward == stewards->items)
        strv_printf(&stewards->env, "DATABASE_URL=%s", url.data);
    if (!steward->port || strv_has(&stewards->env, "PGHOST=" SOCKETS_INSIDE))
        return;
    strv_add_words(&stewards->env, WORDS("PGHOST=" SOCKETS_INSIDE, "PGSSLMODE=disable"));
    strv_printf(&stewards->env, "PGPORT=%u", steward->port);
    strv_printf(&stewards->env, "PGUSER=%s", steward->read_only ? STEWARD_READER : STEWARD_OWNER);
    strv_printf(&stewards->env, "PGDATABASE=%s", dbname ? dbname : "");
}

int stewards_prepare(struct stewards *stewards, const struct sandbox *sandbox,
                     const struct policy *policy, struct error *err)
{
    const struct strv *wanted = policy_list(policy, KEY_DATABASES);

    STRV_EACH (entry, wanted) {
        AUTO_FREE char *name = text_slice(entry, strcspn(entry, ":"));
        AUTO_FREE char *restricted = text_format("%s" POLICY_READ_ONLY, name);
        AUTO_DATABASE database = {0};
        bool read_only = strv_has(wanted, restricted);

        if (read_only && !text_equal(entry, restricted))
            continue;
        TRY(open_branch(sandbox, name, read_only, &database, err));
        uint16_t port =
            text_equal(database.engine, DATABASE_POSTGRES) ? next_port(stewards, policy) : 0;
        struct steward *steward = APPEND(stewards);
        *steward = (struct steward){text_copy(name), read_only,  .port = port,
                                    .local = -1,     .hold = -1, .channel = -1};
        add_variables(stewards, steward, &database);
    }
    return 0;
}

void stewards_lay_out(const struct stewards *stewards, struct layout *layout)
{
    FOR_EACH (steward, stewards) {
        AUTO_FREE char *branch = offshoot_path(layout->sandbox, steward->name);
        AUTO_FREE char *socket = socket_name(steward->name, "clients");
        AUTO_FREE char *source = steward->port ? path_join(layout->sandbox->path, socket)
                                               : path_join(branch, DATABASE_DATA);
        AUTO_FREE char *target = steward->port
                                     ? text_format(SOCKETS_INSIDE "/.s.PGSQL.%u", steward->port)
                                     : path_join(FILES_INSIDE, steward->name);

        jail_plan_mount(&layout->plan,
                        steward->port        ? MOUNT_SOCKET
                        : steward->read_only ? MOUNT_READ
                                             : MOUNT_OWN,
                        target, source);
    }
}

void stewards_adjust_environment(const struct stewards *stewards, const struct policy *policy,
                                 struct strv *env)
{
    STRV_EACH (entry, &stewards->env)
        strv_set_variable(env, entry);
    STRV_EACH (entry, policy_list(policy, KEY_ENV_SET))
        if (stewards->count > 0)
            strv_set_variable(env, entry);
}

void stewards_free(struct stewards *stewards)
{
    FOR_EACH (steward, stewards)
        free(steward->name);
    free(stewards->items);
    strv_free(&stewards->env);
    *stewards = (struct stewards){0};
}

int stewards_spawn(const char *command, bool bare, pid_t *pid, struct error *err)
{
    AUTO_FREE char *helper = NULL;
    int ends[2];

    TRY(process_find_helper("berm-database", &helper, err));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_ERRNO(err, "cannot start %s", helper);
    AUTO_FD ours = ends[0];
    AUTO_FD theirs = ends[1];
    TRY(process_start(&(struct program){WORDS(helper, command),
                                        bare ? process_bare_env() : NULL,
                                        "/",
                                        {theirs, -1, bare ? -1 : STDERR_FILENO}},
                      pid, err));
    return fd_take(&ours);
}

static int listen_at(const struct sandbox *sandbox, const char *name, const char *use)
{
    AUTO_FREE char *file = socket_name(name, use);
    AUTO_FD listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    TRY(control_bind(sandbox, file, listener));
    /* Every user of an image may connect. Its directory is private. */
    TRY(fchmodat(sandbox->dir, file, 0666, 0));
    return fd_take(&listener);
}

static int start(struct steward *steward, const struct sandbox *sandbox, struct error *err)
{
    AUTO_FREE char *branch = offshoot_path(sandbox, steward->name);
    AUTO_MESSAGE setup = {.type = MSG_SERVE_BRANCH};

    steward->local = listen_at(sandbox, steward->name, "clients");
    steward->hold = listen_at(sandbox, steward->name, "hold");
    if (steward->local < 0 || steward->hold < 0)
        return FAIL_ERRNO(err, "cannot make its sockets");
    AUTO_FD dir = dir_open(branch);
    steward->channel = spares_connect(dir);
    if (steward->channel < 0)
        TRY(steward->channel = stewards_spawn("db-steward", true, &steward->pid, err));
    message_put_text(&setup, sandbox->state->path);
    message_put_text(&setup, branch);
    message_put_number(&setup, steward->read_only);
    return message_send(steward->channel, &setup, err);
}

int stewards_start(struct stewards *stewards, const struct sandbox *sandbox, struct error *err)
{
    FOR_EACH (steward, stewards) {
        steward->was_unchanged = offshoot_is_unchanged(sandbox, steward->name);
        offshoot_mark(sandbox, steward->name, false);
        if (steward->port && start(steward, sandbox, err) < 0)
            return WRAP(err, "the database %s", steward->name);
    }
    return 0;
}

int stewards_open(struct stewards *stewards, int inside, struct error *err)
{
    FOR_EACH (steward, stewards) {
        AUTO_MESSAGE message = {.type = MSG_ADMIT};

        if (!steward->port)
            continue;
        message_put_number(&message, steward->port);
        message_put_fd(&message, inside);
        message_put_fd(&message, steward->local);
        message_put_fd(&message, steward->hold);
        fd_close(&steward->local);
        fd_close(&steward->hold);
        /* If it has failed already, its answer says why. */
        message_send(steward->channel, &message, err);
        if (control_await(steward->channel, MSG_READY, SERVER_SECONDS, &message, err) < 0)
            return WRAP(err, "the database %s", steward->name);
    }
    return 0;
}

void stewards_stop(struct stewards *stewards, const struct sandbox *sandbox)
{
    struct error ignored;

    FOR_EACH (steward, stewards)
        if (steward->channel >= 0)
            message_send_number(steward->channel, MSG_STOP, 0, 0, &ignored);
    FOR_EACH (steward, stewards) {
        AUTO_MESSAGE ended = {0};
        bool written = steward->port ? steward->channel < 0 ||
                                           control_await(steward->channel, MSG_DONE, SERVER_SECONDS,
                                                         &ended, &ignored) < 0 ||
                                           message_number(&ended)
                                     : !steward->read_only;

        if (steward->was_unchanged && !written)
            offshoot_mark(sandbox, steward->name, true);
        fd_close(&steward->channel);
    }
}

/* A steward locks the branch for as long as its server runs. */
int stewards_hold_still(const struct sandbox *sandbox, const char *name, int branch, int *frozen,
                        struct error *err)
{
    AUTO_FREE char *socket = socket_name(name, "hold");
    int64_t deadline = clock_steady() + SERVER_SECONDS * NS_PER_SECOND;

    while (flock(branch, LOCK_SH | LOCK_NB) < 0) {
        AUTO_MESSAGE done = {0};

        if (errno != EWOULDBLOCK)
            return FAIL_ERRNO(err, "cannot lock the branch of %s", name);
        *frozen = control_connect_at(sandbox, socket, err);
        if (*frozen >= 0 && control_await(*frozen, MSG_DONE, SERVER_SECONDS, &done, err) == 0)
            return 0;
        fd_close(frozen);
        if (clock_steady() > deadline)
            return WRAP(err, "the server of %s does not hold still", name);
        usleep(2000);
    }
    return 0;
}
