/*
 * pg_dump's table of contents, PostgreSQL's rows and quoting, and SQLite's scripts, literals and
 * masks. Text stays text, a literal has exactly its value, and a script reaches no file.
 *
 * The parts are text, a script that makes a base, and one that makes a branch of that. A merge of
 * the two, unless it is refused, leaves nothing more to merge.
 */
#include "postgres/sql.h"

#include "parts.h"
#include "postgres/toc.h"
#include "scratch.h"
#include "sqlite/masking.h"
#include "sqlite/merge.h"
#include "sqlite/plan.h"

/* A statement may loop for ever, or ask for any amount of memory. */
#define STEPS_MAX 20000
#define VALUE_MAX 20000

#define BASE SCRATCH_TOP "/base"
#define BRANCH SCRATCH_TOP "/branch"

static sqlite3 *open_database(const char *path)
{
    sqlite3 *db = NULL;
    struct error err;

    REQUIRE(sqlite_open(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, &db, &err) == 0);
    return db;
}

static void check_toc(const struct buf *bytes)
{
    AUTO_TOC toc = {0};
    struct error err;

    if (toc_parse(bytes, &toc, &err) < 0)
        return;
    FOR_EACH (object, &toc) {
        REQUIRE(toc_find(&toc, object->key) && toc_find_id(&toc, object->id));
        object_oid(object);
    }
}

/* A row quotes a field as a statement quotes a name, but for backslashes. */
static void check_record(const char *text)
{
    AUTO_FREE char *name = sql_name(text);
    AUTO_FREE char *row = text_format("(%s,,a)", name);
    AUTO_SQL_RECORD record = {0};

    sql_record_parse(text, 3, &record);
    REQUIRE(record.count == 3);
    sql_record_parse(row, 3, &record);
    REQUIRE(strchr(text, '\\') || (text_equal(record.items[0], text) && !record.items[1] &&
                                   text_equal(record.items[2], "a")));
}

/* A statement with a remark and that literal gives one value: `value`. */
static void require_exact(sqlite3 *db, const char *remark, sqlite3_value *value)
{
    AUTO_QUERY *query = NULL;
    AUTO_BUF sql = {0};
    struct error err;

    sqlite_add_remark(&sql, "row", remark);
    buf_add_text(&sql, "SELECT ");
    sqlite_add_literal(&sql, db, value);
    REQUIRE(sqlite_query(db, &query, &err, "%s", sql.data) == 0 && sqlite_next(query, &err) == 1);
    REQUIRE(sqlite3_column_count(query) == 1);
    REQUIRE(sqlite_same_value(sqlite3_column_value(query, 0), value));
    json_decref(sqlite_show_value(db, value));
}

static void check_literals(sqlite3 *db, const struct buf *bytes)
{
    AUTO_QUERY *query = NULL;
    int64_t integer = 0;
    double real = 0;
    struct error err;

    memcpy(&integer, bytes->data, LESSER(bytes->len, sizeof(integer)));
    memcpy(&real, &integer, sizeof(real));
    REQUIRE(sqlite_query(db, &query, &err, "SELECT ?, ?, ?, ?") == 0);
    sqlite3_bind_text(query, 1, bytes->data, (int)bytes->len, SQLITE_STATIC);
    sqlite3_bind_blob(query, 2, bytes->data, (int)bytes->len, SQLITE_STATIC);
    sqlite3_bind_int64(query, 3, integer);
    sqlite3_bind_double(query, 4, real);
    REQUIRE(sqlite_next(query, &err) == 1);
    for (int i = 0; i < sqlite3_column_count(query); i++)
        require_exact(db, bytes->data, sqlite3_column_value(query, i));
}

static int count_steps(void *left)
{
    return --*(int *)left < 0;
}

static void read_tables(sqlite3 *db)
{
    AUTO_SQLITE_SCHEMA schema = {0};
    struct error err;

    sqlite_read_schema(db, &schema, &err);
    FOR_EACH (object, &schema) {
        AUTO_SQLITE_TABLE table = {0};

        if (object->kind == KIND_TABLE || object->kind == KIND_VIRTUAL)
            sqlite_read_table(db, object, &table, &err);
    }
}

static void run_script(const char *path, const char *script)
{
    AUTO_SQLITE *db = open_database(path);
    AUTO_JSON *kept = json_object();
    AUTO_JSON *orphans = json_object();
    struct sqlite_runner runner = {db, kept, kept, orphans};
    AUTO_STRV statements = {0};
    int steps = STEPS_MAX;
    struct error err;

    REQUIRE(sqlite_runner_attach(&runner, &err) == 0 && sqlite_do(db, &err, "BEGIN") == 0);
    sqlite3_limit(db, SQLITE_LIMIT_LENGTH, VALUE_MAX);
    sqlite3_progress_handler(db, 1, count_steps, &steps);
    strv_split(&statements, script, "\n");
    STRV_EACH (statement, &statements) {
        if (sqlite_run(&runner, statement, &err) < 0)
            break;
        REQUIRE(!sqlite3_get_autocommit(db));
    }
    steps = STEPS_MAX;
    read_tables(db);
    sqlite_do(db, &err, "COMMIT");
}

/* The planner writes to both files, so it gets copies. */
static bool plan(int top, struct proposal *proposal)
{
    for (const char *const *name = WORDS("base", "branch"); *name; name++) {
        AUTO_FREE char *copy = text_format("%s.copy", *name);

        REQUIRE(dir_remove(top, copy) == 0 && file_copy(top, *name, top, copy) == 0);
    }
    proposal_begin(proposal, "a", "sqlite");
    sqlite_plan(BASE ".copy", BRANCH ".copy", &(struct sqlite_masks){0}, false, proposal);
    return json_array_size(proposal_list(proposal, "refused")) == 0;
}

static void check_merge(const char *base, const char *branch)
{
    AUTO_FD top = scratch_begin();
    AUTO(sqlite_merge_end) struct sqlite_runner runner = {0};
    AUTO_JSON *receipt = json_object();
    AUTO_PROPOSAL proposal = {0};
    struct error err;

    run_script(BASE, base);
    if (!*branch)
        return;
    REQUIRE(file_copy(top, "base", top, "branch") == 0);
    run_script(BRANCH, branch);
    if (!plan(top, &proposal) || proposal_is_empty(&proposal) ||
        sqlite_merge_begin(&runner, BASE, &proposal.script, NULL, receipt, &err) < 0)
        return;
    REQUIRE(sqlite_merge_commit(&runner, &err) == 0);
    REQUIRE(plan(top, &proposal) && proposal_is_empty(&proposal));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_PARTS parts = parts_split(data, size);
    AUTO_SQLITE_MASKS masks = {0};
    AUTO_SQLITE *db = open_database(":memory:");
    AUTO_STRV entries = {0};
    struct error err;

    check_toc(&parts.part[0]);
    check_record(parts.part[0].data);
    strv_split(&entries, parts.part[0].data, "\n");
    sqlite_masks_parse(&entries, "abcd", &masks, &err);
    check_literals(db, &parts.part[0]);
    if (parts.part[1].len > 0)
        check_merge(parts.part[1].data, parts.part[2].data);
    scratch_end();
    return 0;
}
