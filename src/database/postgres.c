/* The PostgreSQL engine: it compares two branches on servers of their own, and merges into the
 * source. */
#include "database/postgres.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "base/text_at.h"
#include "postgres/planner.h"
#include "sandbox/stewards.h"

#define WHILE_REVIEWING                                                                            \
    WORDS("autovacuum=off", "work_mem=64MB", "temp_buffers=64MB", "synchronize_seqscans=off",      \
          "max_parallel_workers_per_gather=0", "max_connections=10",                               \
          "max_locks_per_transaction=4096")

/* A sandbox's functions run in the trial, and must end. */
#define TRIAL_PATIENCE "30min"
#define DUMP_SECONDS 600
#define OUTCOME_SECONDS 60

struct side {
    struct postmaster server;
    int data;
    bool was_cut_off; /* it is a copy of a running server, or of one that crashed */
};

struct sides {
    struct side trial, goal;
    int base;
};

static void sides_close(struct sides *sides)
{
    postmaster_close(&sides->trial.server);
    postmaster_close(&sides->goal.server);
    fd_close(&sides->trial.data);
    fd_close(&sides->goal.data);
    fd_close(&sides->base);
}

void postgres_forget_environment(void)
{
    AUTO_STRV names = {0};

    for (char **entry = environ; *entry; entry++)
        if (text_starts(*entry, "PG") && !text_starts(*entry, "PGPASS"))
            strv_add_owned(&names, text_slice(*entry, strcspn(*entry, "=")));
    STRV_EACH (name, &names)
        unsetenv(name);
}

int postgres_connect_to_source(const struct database *database, PGconn **connection,
                               struct error *err)
{
    char *problem = NULL;
    PQconninfoOption *options = PQconninfoParse(database->source, &problem);

    /* The library's complaint would repeat the password. */
    PQfreemem(problem);
    if (!options)
        return FAIL(err, "that is no connection string or URL of PostgreSQL's");
    PQconninfoFree(options);
    setenv("PGCONNECT_TIMEOUT", "30", 0);
    if (sql_connect(WORDS("dbname", database->source, "client_encoding", "UTF8",
                          "fallback_application_name", "berm"),
                    connection, err) < 0)
        return WRAP(err, "cannot reach the source");
    return 0;
}

static int launch_copy(const struct comparison *comparison, const char *branch, const char *name,
                       struct side *side, struct error *err)
{
    AUTO_FD scratch = dir_open(comparison->scratch);
    AUTO_FREE char *from_path = path_join(branch, DATABASE_DATA);
    AUTO_FREE char *path = path_join(comparison->scratch, name);
    AUTO_FD from = dir_open(from_path);

    postmaster_close(&side->server);
    fd_close(&side->data);
    dir_remove(scratch, name);
    TRY(offshoot_copy(from, scratch, name, err));
    side->data = dir_open_beneath(scratch, name);
    side->was_cut_off = file_exists(side->data, "postmaster.pid");
    TRY(postmaster_open(&side->server, comparison->database, path, err));
    return postmaster_launch(&side->server, WHILE_REVIEWING, NULL, err);
}

/* Returns whether the branch has settings of its own. They would bend what berm reads. */
static int straighten(struct postmaster *server, struct error *err)
{
    AUTO_CONNECTION *connection = NULL;
    AUTO_FREE char *had = NULL;

    TRY(postmaster_await(server, err));
    TRY(postmaster_connect(server, NULL, POSTMASTER_ADMIN, &connection, err));
    TRY(sql_value(connection, &had, err,
                  "UPDATE pg_database SET datacl = NULL, datconnlimit = -1;"
                  "ALTER ROLE " STEWARD_OWNER " BYPASSRLS; GRANT pg_read_all_data TO " STEWARD_OWNER
                  ";"
                  "WITH d AS (DELETE FROM pg_db_role_setting RETURNING setrole)"
                  " SELECT 1 FROM d WHERE setrole <> '" STEWARD_READER "'::regrole"));
    return had != NULL;
}

static int dump(void *context, bool goal, struct toc *toc, struct error *err)
{
    const struct sides *sides = context;
    AUTO_BUF bytes = {0};

    TRY(postmaster_run(goal ? &sides->goal.server : &sides->trial.server,
                       WORDS("pg_dump", "--schema-only", "--format=custom", "--compress=0",
                             "--encoding=UTF8", "--no-sync"),
                       (struct errand){.output = &bytes, .seconds = DUMP_SECONDS}, err));
    return toc_parse(&bytes, toc, err);
}

static int check_unlogged(const struct sides *sides, struct planner *planner, struct error *err)
{
    AUTO_FREE char *table = NULL;

    if (!sides->goal.was_cut_off || planner->undoing)
        return 0;
    TRY(sql_value(
        planner->goal, &table, err,
        "SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND relpersistence = 'u'"));
    if (table)
        proposal_refuse(planner->proposal,
                        "%s is unlogged, so its rows can be read only once the sandbox has stopped",
                        table);
    return 0;
}

/* Returns whether it got stuck. */
static int plan(const struct comparison *comparison, struct sides *sides, bool thorough,
                struct proposal *proposal, struct error *err)
{
    const json_t *facts = comparison->database->facts;
    AUTO(planner_free)
    struct planner planner = {.owner = STEWARD_OWNER,
                              .base_data = sides->base,
                              .trial_data = sides->trial.data,
                              .goal_data = sides->goal.data,
                              .dump = dump,
                              .context = sides,
                              .masked = json_object_get(facts, "masked"),
                              .marker = text_at(facts, "marker"),
                              .undoing = comparison->undoing,
                              .diverged = comparison->diverged,
                              .thorough = thorough,
                              .proposal = proposal};

    TRY(postmaster_connect(&sides->trial.server, NULL, STEWARD_OWNER, &planner.trial, err));
    TRY(postmaster_connect(&sides->goal.server, NULL, POSTMASTER_ADMIN, &planner.goal, err));
    TRY(sql_run(planner.trial, err, "SET statement_timeout = '" TRIAL_PATIENCE "'"));
    TRY(check_unlogged(sides, &planner, err));
    TRY(planner_run(&planner, err));
    return planner.stuck;
}

static int propose(const struct comparison *comparison, struct proposal *proposal,
                   struct error *err)
{
    AUTO_FREE char *base = path_join(comparison->database->path, DATABASE_DATA);
    AUTO(sides_close)
    struct sides sides = {{POSTMASTER_INIT, -1}, {POSTMASTER_INIT, -1}, dir_open(base)};
    AUTO_PROPOSAL second = {0};

    TRY(launch_copy(comparison, comparison->after, "goal", &sides.goal, err));
    TRY(launch_copy(comparison, comparison->before, "trial", &sides.trial, err));
    int has_settings = straighten(&sides.goal.server, err);
    TRY(has_settings);
    TRY(straighten(&sides.trial.server, err));
    int stuck = plan(comparison, &sides, false, proposal, err);
    TRY(stuck);
    if (stuck) {
        proposal_begin(&second, text_at(proposal->report, "name"), DATABASE_POSTGRES);
        TRY(launch_copy(comparison, comparison->before, "trial", &sides.trial, err));
        TRY(straighten(&sides.trial.server, err));
        if (plan(comparison, &sides, true, &second, err) == 0) {
            struct proposal first = *proposal;

            *proposal = second;
            second = first;
        }
    }
    if (has_settings)
        proposal_note(proposal, "settings of the database and of roles are not merged");
    return 0;
}

static int run_statement(PGconn *connection, const char *sql, const json_t *undone, json_t *kept,
                         struct error *err)
{
    AUTO_ROWS *rows = NULL;
    const json_t *each;
    size_t i;

    if (text_equal(sql, SCRIPT_RESTORE)) {
        json_array_foreach (json_object_get(undone, "kept"), i, each)
            TRY(sql_exec(connection, json_string_value(each), &rows, err));
        return 0;
    }
    TRY(sql_exec(connection, sql, &rows, err));
    for (int row = 0; kept && text_starts(sql, SCRIPT_KEEP) && row < PQntuples(rows); row++)
        json_array_append_new(kept, json_string(PQgetvalue(rows, row, 0)));
    return 0;
}

static int run_script(PGconn *connection, const struct proposal *proposal, const json_t *undone,
                      json_t *kept, struct error *err)
{
    size_t at = 0;

    /* Each statement must see what was committed before its locks were taken. */
    TRY(sql_run(connection, err, "BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE"));
    for (const char *sql; (sql = buf_next_field(&proposal->script, &at));)
        TRY(run_statement(connection, sql, undone, kept, err));
    return 0;
}

static int prepare(struct merging *merging, struct error *err)
{
    AUTO_FREE char *transaction = NULL;
    json_t *kept = json_array();
    PGconn *connection = NULL;
    int connected = postgres_connect_to_source(merging->database, &connection, err);

    merging->connection = connection;
    json_object_set_new(merging->receipt, "kept", kept);
    TRY(connected);
    TRY(run_script(connection, merging->proposal, merging->undone, kept, err));
    TRY(sql_value(connection, &transaction, err, "SELECT pg_catalog.pg_current_xact_id()"));
    json_object_set_new(merging->receipt, "transaction", json_string(transaction));
    return 0;
}

static int commit(struct merging *merging, struct error *err)
{
    return sql_run(merging->connection, err, "COMMIT");
}

static void release(struct merging *merging)
{
    PQfinish(TAKE(merging->connection));
}

static int committed(const struct database *database, const json_t *receipt, struct error *err)
{
    AUTO_CONNECTION *connection = NULL;
    AUTO_FREE char *number = sql_literal(text_at(receipt, "transaction"));
    AUTO_FREE char *status = NULL;
    int64_t deadline = clock_steady() + OUTCOME_SECONDS * NS_PER_SECOND;

    TRY(postgres_connect_to_source(database, &connection, err));
    for (; clock_steady() < deadline; usleep(10000)) {
        TRY(sql_value(connection, &status, err, "SELECT pg_catalog.pg_xact_status(%s)", number));
        if (!text_equal(status, "in progress"))
            break;
    }
    if (text_equal(status, "committed") || text_equal(status, "aborted"))
        return text_equal(status, "committed");
    return FAIL(err, "the source cannot tell what became of transaction %s", number);
}

static int rehearse(const struct database *database, const struct proposal *proposal,
                    const char *branch, struct error *err)
{
    AUTO_FREE char *data = path_join(branch, DATABASE_DATA);
    AUTO_POSTMASTER server = POSTMASTER_INIT;
    AUTO_CONNECTION *admin = NULL;
    AUTO_CONNECTION *owner = NULL;

    TRY(postmaster_open(&server, database, data, err));
    TRY(postmaster_launch(&server, WHILE_REVIEWING, NULL, err));
    TRY(postmaster_await(&server, err));
    TRY(postmaster_connect(&server, NULL, POSTMASTER_ADMIN, &admin, err));
    TRY(sql_run(admin, err, "ALTER ROLE " STEWARD_OWNER " BYPASSRLS"));
    TRY(postmaster_connect(&server, NULL, STEWARD_OWNER, &owner, err));
    TRY(run_script(owner, proposal, NULL, NULL, err));
    TRY(sql_run(owner, err, "COMMIT"));
    TRY(sql_run(admin, err, "ALTER ROLE " STEWARD_OWNER " NOBYPASSRLS"));
    return postmaster_stop(&server, err);
}

const struct engine engine_postgres = {DATABASE_POSTGRES, postgres_take, propose, prepare, commit,
                                       release,           committed,     rehearse};
