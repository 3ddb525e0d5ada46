#include "database/postmaster.h"

#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/blocks.h"

/* The server refuses to run as root, and wants an account. */
#define INNER_UID 999
#define SHIM_INSIDE "/berm/shim.so"
#define SOCKETS_INSIDE "/tmp"
#define SOCKET_NAME ".s.PGSQL.5432"
#define POSTMASTER_ID 1
#define PATIENCE_SECONDS 600

#define PROCESS_MEMORY (4 * GIB)
#define PROCESSES_MAX 256

static const char session_options[] =
    "-c role=none -c search_path= -c statement_timeout=0 -c default_transaction_read_only=off"
    " -c idle_in_transaction_session_timeout=0 -c idle_session_timeout=0 -c lock_timeout=0";

/*
 * berm syncs a branch as it does a sandbox's other files. The shim needs a second descriptor for
 * each file, and sees only the reads that a process makes itself.
 */
static const char *const always[] = {
    "config_file=/tmp/postgresql.conf",
    "hba_file=/tmp/pg_hba.conf",
    "ident_file=/tmp/postgresql.conf",
    "listen_addresses=",
    ("unix_socket_directories=" SOCKETS_INSIDE "," BLOCKS_DOOR_INSIDE),
    "fsync=off",
    "full_page_writes=off",
    "wal_level=minimal",
    "max_wal_senders=0",
    "max_logical_replication_workers=0",
    "wal_init_zero=off",
    "wal_recycle=off",
    "min_wal_size=32MB",
    "max_wal_size=256MB",
    "max_files_per_process=400",
    "max_locks_per_transaction=256",
    "effective_io_concurrency=0",
    "maintenance_io_concurrency=0",
    "log_min_messages=fatal",
    NULL,
};

#define FIRST_WITH_IO_METHOD 18

static unsigned major_of(const char *programs)
{
    AUTO_FREE char *postgres = path_join(programs, "postgres");
    AUTO_BUF version = {0};
    struct error ignored;

    if (access(postgres, X_OK) < 0 ||
        process_capture((struct program){WORDS(postgres, "--version"), process_bare_env()}, NULL,
                        &version, &ignored) != 0)
        return 0;
    return (unsigned)strtoul(buf_text(&version) + strcspn(buf_text(&version), "0123456789"), NULL,
                             10);
}

int postmaster_find_programs(unsigned *major, bool exact, char **programs, struct error *err)
{
    const char *chosen = getenv("BERM_POSTGRES_BIN");
    AUTO_STRV dirs = {0};
    unsigned best = 0;
    glob_t found;

    if (chosen && chosen[0] == '/')
        strv_add(&dirs, chosen);
    if (glob("/usr/{lib/postgresql/*,pgsql-*,lib*/postgresql*,local/pgsql,local,.}/bin", GLOB_BRACE,
             NULL, &found) == 0)
        strv_add_words(&dirs, (const char *const *)found.gl_pathv);
    globfree(&found);
    STRV_EACH (dir, &dirs) {
        unsigned has = best == *major ? 0 : major_of(dir);

        if (has < *major || (exact && has != *major) || (best && has >= best))
            continue;
        best = has;
        free(*programs);
        *programs = path_resolve(dir);
    }
    if (best) {
        *major = best;
        return 0;
    }
    error_set(err, 0, "the server of PostgreSQL %u%s is not installed", *major,
              exact ? "" : " or later");
    error_hint(err, "on Debian and Ubuntu: sudo apt-get install postgresql-%u", *major);
    return HINT(err, "BERM_POSTGRES_BIN names another directory with its programs");
}

static int plan_jail(struct postmaster *server, const char *base, const char *data,
                     struct error *err)
{
    struct jail_plan *plan = &server->plan;
    AUTO_FREE char *prefix = path_parent(server->programs);
    AUTO_FREE char *shim = NULL;

    *plan = (struct jail_plan){.uid = geteuid(),
                               .gid = getegid(),
                               .inner_uid = INNER_UID,
                               .max_tasks = PROCESSES_MAX,
                               .max_data = PROCESS_MEMORY};
    TRY(process_find_helper("berm-init", &plan->init, err));
    TRY(process_find_helper("berm-shim.so", &shim, err));
    jail_plan_system(plan, GIB, true);
    if (!jail_plan_shows(plan, prefix))
        jail_plan_mount(plan, MOUNT_READ, prefix, NULL);
    AUTO_FREE char *real_shim = path_resolve(shim);
    jail_plan_mount(plan, MOUNT_READ, SHIM_INSIDE, real_shim);
    jail_plan_mount(plan, MOUNT_OWN, POSTMASTER_DATA, data ? data : base);
    if (data)
        jail_plan_mount(plan, MOUNT_READ, BLOCKS_BASE_INSIDE, base);
    buf_printf(&jail_plan_mask(plan, MASK_REPLACE, "/etc/passwd")->content,
               "postgres:x:%u:%u::/tmp:/bin/sh\n", INNER_UID, plan->gid);
    jail_plan_finish(plan);
    return 0;
}

int postmaster_open(struct postmaster *server, const struct database *database, const char *data,
                    struct error *err)
{
    AUTO_FREE char *base = path_join(database->path, DATABASE_DATA);
    unsigned major = (unsigned)json_stored_number(database->facts, "major");

    server->is_branch = data;
    server->major = major;
    server->dbname = json_stored_text(database->facts, "dbname");
    server->programs = json_stored_text(database->facts, "programs");
    AUTO_FREE char *postgres = path_join(server->programs ? server->programs : "", "postgres");
    if (!server->programs || access(postgres, X_OK) < 0)
        TRY(postmaster_find_programs(&major, true, &server->programs, err));
    TRY(plan_jail(server, base, data, err));
    TRY(jail_start(&server->plan, NULL, &server->jail, err));
    server->sockets = dir_open_beneath(server->jail.root, "." SOCKETS_INSIDE);
    server->log = file_open_beneath(server->sockets, "log", O_RDWR | O_CREAT | O_APPEND, 0600);
    return server->log < 0 ? FAIL_ERRNO(err, "cannot set up the server's jail") : 0;
}

static int write_settings(const struct postmaster *server, const char *guest, struct error *err)
{
    AUTO_BUF access = {0};
    AUTO_FD data = dir_open_beneath(server->jail.root, "." POSTMASTER_DATA);

    buf_add_text(&access, "local all all trust\n");
    if (guest)
        buf_printf(&access, "host all %s 127.0.0.1/32 trust\n", guest);
    /* No other server has this directory, and an old id means nothing in a new jail. */
    unlinkat(data, "postmaster.pid", 0);
    if (file_replace(server->sockets, "pg_hba.conf", access.data, access.len, false) < 0 ||
        file_replace(server->sockets, "postgresql.conf", "", 0, false) < 0)
        return FAIL_ERRNO(err, "cannot write the server's settings");
    return 0;
}

int postmaster_launch(struct postmaster *server, const char *const *settings, const char *guest,
                      struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_MESSAGE message = {0};

    TRY(write_settings(server, guest, err));
    strv_add_owned(&request.argv, path_join(server->programs, "postgres"));
    strv_add_words(&request.argv, WORDS("-D", POSTMASTER_DATA));
    for (const char *const *setting = always; *setting; setting++)
        strv_add_words(&request.argv, WORDS("-c", *setting));
    if (server->major >= FIRST_WITH_IO_METHOD)
        strv_add_words(&request.argv, WORDS("-c", "io_method=sync"));
    for (; *settings; settings++)
        strv_add_words(&request.argv, WORDS("-c", *settings));
    strv_add_words(&request.env, WORDS(SYSTEM_PATH_VARIABLE, "LC_ALL=C",
                                       server->is_branch ? "LD_PRELOAD=" SHIM_INSIDE : NULL));
    request.dir = text_copy(POSTMASTER_DATA);
    request.stdio[2] = fd_copy(server->log);
    spawn_request_encode(&request, &message);
    message.id = POSTMASTER_ID;
    TRY(message_send(server->jail.channel, &message, err));
    TRY(control_await(server->jail.channel, MSG_STARTED, PATIENCE_SECONDS, &message, err));
    server->running = true;
    return 0;
}

/* This is what pg_ctl looks at. A connection that came too soon would cost a process. */
static bool is_ready(const struct postmaster *server)
{
    AUTO_BUF status = {0};

    return file_read_beneath(server->jail.root, "." POSTMASTER_DATA "/postmaster.pid", 4 * KIB,
                             &status) == 0 &&
           strstr(buf_text(&status), "\nready");
}

int postmaster_await(struct postmaster *server, struct error *err)
{
    int64_t deadline = clock_steady() + PATIENCE_SECONDS * NS_PER_SECOND;

    while (!is_ready(server)) {
        if (clock_steady() > deadline)
            return FAIL(err, "its server did not start within %d seconds", PATIENCE_SECONDS);
        if (poll(&(struct pollfd){server->jail.channel, POLLIN, 0}, 1, 1) <= 0)
            continue;
        server->running = false;
        process_complaint("its server did not start", server->log, err);
        return -1;
    }
    return 0;
}

int postmaster_connect(const struct postmaster *server, const char *dbname, const char *role,
                       PGconn **connection, struct error *err)
{
    return sql_connect(WORDS("host", fd_name(server->sockets).text, "port", "5432", "user", role,
                             "dbname", dbname ? dbname : server->dbname, "options", session_options,
                             "client_encoding", "UTF8", "password", "none"),
                       connection, err);
}

int postmaster_run(const struct postmaster *server, const char *const *argv, struct errand errand,
                   struct error *err)
{
    AUTO_STRV words = {0};
    AUTO_STRV env = {0};

    strv_add_owned(&words, path_join(server->programs, argv[0]));
    strv_add_words(&words, argv + 1);
    strv_add_words(&env, WORDS(SYSTEM_PATH_VARIABLE, "LC_ALL=C", "PGHOST=" SOCKETS_INSIDE,
                               "PGUSER=" POSTMASTER_ADMIN));
    strv_printf(&env, "PGDATABASE=%s", server->dbname);
    errand.argv = strv_words(&words);
    errand.env = strv_words(&env);
    errand.dir = "/tmp";
    return control_run(server->jail.channel, &errand, err) == 0 ? 0 : -1;
}

int postmaster_admit(const struct postmaster *server, int client)
{
    AUTO_FD socket_file =
        file_open_beneath(server->jail.root, "." BLOCKS_DOOR_INSIDE "/" SOCKET_NAME, O_PATH, 0);
    AUTO_FD door = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct msghdr message = {NULL, 0, &(struct iovec){"", 1}, 1, control, sizeof(control), 0};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);

    TRY(socket_file);
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", fd_name(socket_file).text);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &client, sizeof(client));
    TRY(connect(door, (struct sockaddr *)&address, sizeof(address)));
    return sendmsg(door, &message, MSG_NOSIGNAL) < 0 ? -1 : 0;
}

int postmaster_stop(struct postmaster *server, struct error *err)
{
    AUTO_MESSAGE message = {.type = MSG_SIGNAL, .id = POSTMASTER_ID};

    if (!server->running)
        return 0;
    server->running = false;
    message_put_number(&message, SIGINT);
    message_put_number(&message, false);
    TRY(message_send(server->jail.channel, &message, err));
    TRY(control_await(server->jail.channel, MSG_EXITED, PATIENCE_SECONDS, &message, err));
    if (message_number(&message) == 0)
        return 0;
    process_complaint("its server did not shut down", server->log, err);
    return -1;
}

void postmaster_close(struct postmaster *server)
{
    fd_close(&server->sockets);
    fd_close(&server->log);
    jail_end(&server->jail);
    jail_plan_free(&server->plan);
    free(server->programs);
    free(server->dbname);
    *server = (struct postmaster)POSTMASTER_INIT;
}
