/* Makes a base from a PostgreSQL server, by dump and restore or by base backup. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "base/text_at.h"
#include "database/postgres.h"
#include "limits/usage.h"
#include "postgres/blocks.h"

#define DUMP "dump"
#define PROGRESS_PERIOD (250 * NS_PER_MS)

/* A new log is a page and then zeros. */
#define LOG_USED (16 * KIB)

enum {
    MAJOR,
    DBNAME,
    ENCODING,
    COLLATE,
    CTYPE,
    OWNER,
    FOUNDER,
    SEARCH_PATH,
    TIME_ZONE,
    SIZE,
    TABLESPACES,
    BLOCK,
};

static const char about_source[] =
    "SELECT current_setting('server_version_num')::int / 10000, datname,"
    " pg_encoding_to_char(encoding), datcollate, datctype, pg_get_userbyid(datdba), pg_get_userbyid(10),"
    " replace(current_setting('search_path'), '\"$user\"', quote_ident(current_user)),"
    " current_setting('TimeZone'), pg_size_pretty(pg_database_size(oid)),"
    " (SELECT count(*) - 2 FROM pg_tablespace), current_setting('block_size')"
    " FROM pg_database WHERE datname = current_database()";

/* Superusers stay so for as long as the restore needs them. */
static const char roles_of_source[] =
    "SELECT format('CREATE ROLE %I %s', rolname, CASE WHEN rolsuper THEN 'SUPERUSER' END)"
    " FROM pg_roles WHERE rolname !~ '^(pg_|berm_(admin|agent|reader)$)'";

/* Of a backup, nothing else is kept: the rest has settings, logs and keys. */
#define CLUSTER_FILES                                                                              \
    WORDS("PG_VERSION", "backup_label", "base", "global", "pg_commit_ts", "pg_dynshmem",           \
          "pg_logical", "pg_multixact", "pg_notify", "pg_replslot", "pg_serial", "pg_snapshots",   \
          "pg_stat", "pg_stat_tmp", "pg_subtrans", "pg_tblspc", "pg_twophase", "pg_wal",           \
          "pg_xact")

#define WHILE_TAKING                                                                               \
    WORDS("autovacuum=off", "maintenance_work_mem=256MB", "max_wal_size=1GB",                      \
          "max_prepared_transactions=100")

struct taker {
    struct database *database;
    PGresult *source, *roles;
    char *public_source, *password; /* the connection string in parts */
    struct buf secrets;             /* its other secrets, as lines of a service file */
    char *programs;
    int layer;
    struct postmaster server;
};

static void taker_free(struct taker *taker)
{
    postmaster_close(&taker->server);
    sql_clear(&taker->source);
    sql_clear(&taker->roles);
    free(taker->public_source);
    free(taker->password);
    buf_free(&taker->secrets);
    free(taker->programs);
    fd_close(&taker->layer);
}

static const char *fact(const struct taker *taker, int which)
{
    return PQgetvalue(taker->source, 0, which);
}

static void add_option(struct buf *text, const char *keyword, const char *value)
{
    buf_printf(text, "%s%s='", text->len ? " " : "", keyword);
    for (; *value; value++)
        buf_printf(text, "%s%c", strchr("'\\", *value) ? "\\" : "", *value);
    buf_add_char(text, '\'');
}

/* What the variables and a service file said is written down, so that a merge goes to this server.
 */
static void pin_source(struct taker *taker, PGconn *connection)
{
    PQconninfoOption *options = PQconninfo(connection);
    struct database *database = taker->database;
    AUTO_BUF whole = {0};
    AUTO_BUF public = {0};

    for (const PQconninfoOption *option = options; option && option->keyword; option++) {
        if (!option->val || !*option->val || text_equal(option->val, option->compiled) ||
            words_have(WORDS("service", "client_encoding", "fallback_application_name"),
                       option->keyword))
            continue;
        add_option(&whole, option->keyword, option->val);
        if (text_equal(option->keyword, "password"))
            text_replace(&taker->password, option->val);
        else if (text_equal(option->dispchar, "*"))
            buf_printf(&taker->secrets, "%s=%s\n", option->keyword, option->val);
        else
            add_option(&public, option->keyword, option->val);
    }
    PQconninfoFree(options);
    taker->public_source = buf_take(&public);
    text_replace(&database->source, buf_text(&whole));
    free(database->shown);
    database->shown = text_format("%s@%s:%s/%s", PQuser(connection), PQhost(connection),
                                  PQport(connection), PQdb(connection));
}

static int look_at_source(struct taker *taker, bool by_backup, struct error *err)
{
    struct database *database = taker->database;
    AUTO_CONNECTION *connection = NULL;
    AUTO_STRV settings = {0};

    TRY(postgres_connect_to_source(database, &connection, err));
    pin_source(taker, connection);
    postgres_forget_environment();
    TRY(sql_exec(connection, about_source, &taker->source, err));
    TRY(sql_exec(connection, roles_of_source, &taker->roles, err));
    unsigned major = (unsigned)sql_number(taker->source, 0, MAJOR);
    if (major < POSTMASTER_OLDEST)
        return FAIL(err, "the source runs PostgreSQL %u, and berm needs %d or later", major,
                    POSTMASTER_OLDEST);
    if (text_starts(fact(taker, DBNAME), "template") &&
        strlen(fact(taker, DBNAME)) == strlen("template0"))
        return FAIL(err, "%s is one of the server's own templates", fact(taker, DBNAME));
    if (by_backup && (sql_number(taker->source, 0, TABLESPACES) > 0 ||
                      sql_number(taker->source, 0, BLOCK) != BLOCK_SIZE))
        return FAIL(err,
                    "the source has tablespaces or an unusual block size, so leave out --backup");
    TRY(postmaster_find_programs(&major, by_backup, &taker->programs, err));
    strv_printf(&settings, "search_path=%s", fact(taker, SEARCH_PATH));
    strv_printf(&settings, "TimeZone=%s", fact(taker, TIME_ZONE));
    json_object_update_new(database->facts,
                           json_pack("{sIsosososo}", "major", (json_int_t)major, "programs",
                                     json_store_text(taker->programs), "dbname",
                                     json_store_text(fact(taker, DBNAME)), "search_path",
                                     json_store_text(fact(taker, SEARCH_PATH)), "settings",
                                     json_store_list(&settings)));
    return 0;
}

/* Anyone can read an argument list. `*input` is for the program's standard input. */
static int pass_secrets(const struct taker *taker, int *input, struct error *err)
{
    if (taker->password)
        setenv("PGPASSWORD", taker->password, 1);
    if (taker->secrets.len == 0)
        return 0;
    /* No variable takes the others, such as the password of a client's key. */
    *input = memfd_create("service", MFD_CLOEXEC);
    if (*input < 0 || dprintf(*input, "[berm]\n%s", taker->secrets.data) < 0)
        return FAIL_ERRNO(err, "cannot pass on the source's secrets");
    setenv("PGSERVICEFILE", "/proc/self/fd/0", 1);
    setenv("PGSERVICE", "berm", 1);
    return 0;
}

/* On the host, since it needs the network. */
static int fetch(const struct taker *taker, const char *const *args, struct error *err)
{
    AUTO_STRV argv = {0};
    AUTO_FD complaints = memfd_create("complaints", MFD_CLOEXEC);
    AUTO_FD input = -1;
    bool shown = isatty(STDERR_FILENO);
    int status = 0;
    pid_t pid;

    strv_add_owned(&argv, path_join(taker->programs, args[0]));
    strv_add_words(&argv, args + 1);
    strv_add_words(&argv, WORDS("--no-password", "--dbname", taker->public_source));
    TRY(pass_secrets(taker, &input, err));
    TRY(process_start(
        &(struct program){strv_words(&argv), NULL, taker->database->path, {input, -1, complaints}},
        &pid, err));
    postgres_forget_environment();
    for (int64_t due = clock_steady() + PROGRESS_PERIOD; waitpid(pid, &status, WNOHANG) == 0;
         usleep(5000)) {
        uint64_t bytes = 0;

        if (!shown || clock_steady() < due)
            continue;
        due = clock_steady() + PROGRESS_PERIOD;
        usage_of_tree(taker->layer, &bytes);
        fprintf(stderr, "\r      %s so far\033[K", units_format(UNIT_BYTES, bytes).text);
    }
    fputs(shown ? "\r\033[K" : "", stderr);
    if (status == 0)
        return 0;
    process_complaint(args[0], complaints, err);
    return -1;
}

static int found_cluster(struct taker *taker, struct error *err)
{
    for (int plain = 0;; plain++) {
        int result = postmaster_run(&taker->server,
                                    WORDS("initdb", "--pgdata", POSTMASTER_DATA, "--username",
                                          POSTMASTER_ADMIN, "--no-sync", "--auth=trust",
                                          "--locale=C", "--encoding", fact(taker, ENCODING),
                                          "--lc-collate", plain ? "C" : fact(taker, COLLATE),
                                          "--lc-ctype", plain ? "C" : fact(taker, CTYPE)),
                                    (struct errand){0}, err);

        if (result == 0 && plain)
            say("this machine lacks the locale %s, so branches sort text as C does",
                fact(taker, COLLATE));
        if (result == 0 || plain)
            return result;
    }
}

static int make_database(struct taker *taker, struct error *err)
{
    AUTO_CONNECTION *connection = NULL;
    AUTO_FREE char *name = sql_name(fact(taker, DBNAME));
    AUTO_FREE char *owner = sql_name(fact(taker, OWNER));

    TRY(postmaster_connect(&taker->server, "template1", POSTMASTER_ADMIN, &connection, err));
    EACH_ROW (row, taker->roles)
        TRY(sql_run(connection, err, "%s", PQgetvalue(taker->roles, row, 0)));
    if (!text_equal(fact(taker, DBNAME), "postgres"))
        TRY(sql_run(connection, err, "ALTER DATABASE postgres RENAME TO %s", name));
    return sql_run(connection, err, "ALTER DATABASE %s OWNER TO %s", name, owner);
}

static int restore(struct taker *taker, struct error *err)
{
    AUTO_FREE char *jobs =
        text_format("--jobs=%ld", LESSER(GREATER(sysconf(_SC_NPROCESSORS_ONLN), 1), 8));
    struct postmaster *server = &taker->server;

    TRY(fetch(taker,
              WORDS("pg_dump", "--format=custom", "--compress=0", "--no-sync", "--no-subscriptions",
                    "--no-publications", "--no-security-labels", "--file", DUMP),
              err));
    say("restoring it");
    TRY(postmaster_open(server, taker->database, NULL, err));
    TRY(found_cluster(taker, err));
    if (renameat(taker->layer, DUMP, taker->layer, DATABASE_DATA "/" DUMP) < 0)
        return FAIL_ERRNO(err, "cannot move the dump");
    TRY(postmaster_launch(server, WHILE_TAKING, NULL, err));
    TRY(postmaster_await(server, err));
    TRY(make_database(taker, err));
    /* An empty name makes it connect, to PGDATABASE. */
    if (postmaster_run(server,
                       WORDS("pg_restore", "--dbname=", "--exit-on-error", "--no-tablespaces", jobs,
                             (POSTMASTER_DATA "/" DUMP)),
                       (struct errand){0}, err) < 0)
        return HINT(err, "each extension that the source uses must be installed here too");
    return 0;
}

static int remove_others(int data)
{
    AUTO_STRV names = {0};

    TRY(dir_list(data, SIZE_MAX, &names));
    STRV_EACH (name, &names)
        if (!words_have(CLUSTER_FILES, name))
            TRY(dir_remove(data, name));
    return 0;
}

/* The first superuser owns the catalogs, so berm takes its place, and a plain role its name. */
static int replace_founder(struct taker *taker, struct error *err)
{
    AUTO_CONNECTION *connection = NULL;
    AUTO_FREE char *name = sql_name(fact(taker, FOUNDER));
    AUTO_FREE char *literal = sql_literal(name);

    TRY(postmaster_connect(&taker->server, NULL, fact(taker, FOUNDER), &connection, err));
    TRY(sql_run(connection, err,
                "UPDATE pg_authid SET rolname = '" POSTMASTER_ADMIN "' WHERE oid = 10"));
    TRY(sql_run(connection, err, "CREATE ROLE %s SUPERUSER", name));
    return sql_run_each(
        connection, err,
        "SELECT format('ALTER %%s %%s OWNER TO %%s', replace(i.type, 'composite ', ''), i.identity, %s)"
        " FROM (SELECT tableoid, oid, 1 FROM pg_namespace WHERE nspowner = 10 AND " SQL_USERS_SCHEMA(
            "nspname") " UNION ALL SELECT tableoid, oid, 1 FROM pg_database WHERE datdba = 10 AND datname = current_database()"
                       " UNION ALL SELECT tableoid, oid, CASE relkind WHEN 'S' THEN 2 ELSE 1 END FROM pg_class"
                       "  WHERE relowner = 10 AND oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'S', 'c', 'f') AND relpersistence <> 't'"
                       " UNION ALL SELECT tableoid, oid, 1 FROM pg_proc WHERE proowner = 10 AND oid >= 16384"
                       " UNION ALL SELECT tableoid, oid, 1 FROM pg_type WHERE typowner = 10 AND oid >= 16384"
                       "  AND typtype IN ('e', 'd', 'r')) o (class, id, rank), pg_identify_object(class, id, 0) i"
                       " WHERE NOT EXISTS (SELECT FROM pg_depend WHERE classid = class AND objid = id"
                       "  AND (deptype = 'e' OR rank = 2 AND deptype IN ('a', 'i'))) ORDER BY rank",
        literal);
}

static int copy_files(struct taker *taker, struct error *err)
{
    AUTO_FD data = dir_open_beneath(taker->layer, DATABASE_DATA);

    TRY(fetch(taker,
              WORDS("pg_basebackup", "--pgdata", DATABASE_DATA, "--checkpoint=fast", "--no-sync",
                    "--no-manifest"),
              err));
    if (remove_others(data) < 0 || fchmod(data, 0700) < 0)
        return FAIL_ERRNO(err, "cannot clean the backup");
    TRY(postmaster_open(&taker->server, taker->database, NULL, err));
    TRY(postmaster_launch(&taker->server, WHILE_TAKING, NULL, err));
    TRY(postmaster_await(&taker->server, err));
    return replace_founder(taker, err);
}

static enum walk_step slim(const struct walk_entry *entry, void *unused)
{
    (void)unused;
    if (text_equal(entry->name, "pg_internal.init") || text_equal(entry->name, "pgstat.stat"))
        unlinkat(entry->dir, entry->name, 0);
    AUTO_FD log = text_starts(entry->path, "pg_wal/") && S_ISREG(entry->st.st_mode)
                      ? file_open_beneath(entry->dir, entry->name, O_WRONLY, 0)
                      : -1;
    return log >= 0 && (ftruncate(log, LOG_USED) < 0 || ftruncate(log, entry->st.st_size) < 0)
               ? WALK_FAIL
               : WALK_ON;
}

/* Each branch copies the log, and the old one has the values from before the masks. */
static int freeze(struct taker *taker, struct error *err)
{
    AUTO_FD data = dir_open_beneath(taker->layer, DATABASE_DATA);

    TRY(postmaster_stop(&taker->server, err));
    TRY(postmaster_run(&taker->server, WORDS("pg_resetwal", "--wal-segsize=1", POSTMASTER_DATA),
                       (struct errand){0}, err));
    if (remove_others(data) < 0 || dir_walk(data, slim, NULL) != 0)
        return FAIL_ERRNO(err, "cannot finish the base");
    return blocks_freeze(data, err);
}

int postgres_take(struct database *database, struct error *err)
{
    AUTO(taker_free)
    struct taker taker = {database, .layer = dir_open(database->path), .server = POSTMASTER_INIT};
    bool by_backup = text_equal(text_at(database->facts, "method"), "backup");

    TRY(look_at_source(&taker, by_backup, err));
    say("copying %s from %s", fact(&taker, SIZE), database->shown);
    TRY(by_backup ? copy_files(&taker, err) : restore(&taker, err));
    say("%s it", database->masks.count > 0 ? "masking and freezing" : "freezing");
    TRY(postgres_ready(&taker.server, database, err));
    return freeze(&taker, err);
}
