/*
 * Finds the rows in which the trial, now with the goal's schema, differs from the goal. Only blocks
 * that either has written are read, unless a table has another file or other columns. The trial's
 * server compares them, so memory does not bound their number.
 */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "postgres/merge.h"

#define BATCH_ROWS "500"

static const char tables_query[] =
    "SELECT c.oid::regclass::text, c.oid, pg_relation_filepath(c.oid), pg_relation_size(c.oid) / 8192,"
    " (SELECT md5(string_agg(concat_ws(' ', attnum, atttypid, attmissingval), ',' ORDER BY attnum))"
    "  FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),"
    " (SELECT string_agg(quote_ident(attname), ',' ORDER BY attname) FROM pg_constraint JOIN pg_attribute"
    "  ON attrelid = conrelid AND attnum = ANY (conkey) WHERE conrelid = c.oid AND contype = 'p'"
    "  HAVING bool_and(attgenerated = '')), c.reltuples::int8,"
    " EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')"
    " FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
    " WHERE relkind = 'r' AND " SQL_USERS_SCHEMA(
        "n.nspname") " ORDER BY c.oid::regclass::text COLLATE \"C\"";

enum {
    NAME,
    OID,
    PATH,
    BLOCKS,
    SHAPE,
    KEY,
    ESTIMATE,
    OF_EXTENSION
};

#define COLUMNS                                                                                    \
    "SELECT quote_ident(attname), attname, format_type(atttypid, atttypmod), attnum,"              \
    " (SELECT format('OPERATOR(%%s.%%s)', oprnamespace::regnamespace, oprname) FROM pg_index i"    \
    "  JOIN generate_series(0, 31) k ON k < indnkeyatts AND indkey[k] = attnum"                    \
    "  JOIN pg_opclass c ON c.oid = indclass[k] JOIN pg_amop ON amopfamily = opcfamily"            \
    "  AND amoplefttype = opcintype AND amoprighttype = opcintype AND amopstrategy = 3"            \
    "  JOIN pg_operator o ON o.oid = amopopr WHERE indrelid = attrelid AND indisprimary LIMIT 1)"  \
    " FROM pg_attribute WHERE attrelid = %llu AND attnum > 0 AND NOT attisdropped"                 \
    " AND attgenerated = '' ORDER BY attnum"

#define NET                                                                                           \
    "DECLARE changes NO SCROLL CURSOR FOR WITH net AS (SELECT k, r, sum(n) AS n, min(place) AS place" \
    " FROM (SELECT *, 1 AS n FROM pg_temp.berm_goal UNION ALL SELECT *, -1 FROM (%s) t) u"            \
    " GROUP BY k, r HAVING sum(n) <> 0) "

#define BY_KEY                                                                                     \
    "SELECT max(r) FILTER (WHERE n < 0), max(r) FILTER (WHERE n > 0) FROM net GROUP BY k"          \
    " ORDER BY min(place), k"

#define AS_MULTISET                                                                                \
    "SELECT CASE WHEN n < 0 THEN r END, CASE WHEN n > 0 THEN r END"                                \
    " FROM net, generate_series(1, abs(n)) ORDER BY place, r"

struct reading {
    struct planner *planner;
    struct changed_table *table;
    struct strv key;
    json_t *samples;
    struct buf values;
    const struct column *carries; /* a masked value, in some new row */
    const struct column *blank;   /* a masked one that some new row has no value in */
    bool restorable;              /* it has a key, by which undo finds its real values */
    uint64_t only_masked;         /* rows with changes to masked columns */
};

static void reading_free(struct reading *reading)
{
    strv_free(&reading->key);
    json_decref(reading->samples);
    buf_free(&reading->values);
}

static void table_free(struct changed_table *table)
{
    FOR_EACH (column, &table->columns) {
        free(column->name);
        free(column->plain_name);
        free(column->type);
        free(column->number);
        free(column->equals);
    }
    free(table->columns.items);
    free(table->name);
    free(table->oid);
}

static void tables_free(struct changed_tables *tables)
{
    FOR_EACH (table, tables)
        table_free(table);
    free(tables->items);
}

static int read_columns(struct planner *planner, struct changed_table *table, struct error *err)
{
    AUTO_ROWS *rows = NULL;

    TRY(sql_query(planner->goal, &rows, err, COLUMNS, strtoull(table->oid, NULL, 10)));
    EACH_ROW (row, rows) {
        struct column *column = APPEND(&table->columns);

        *column = (struct column){
            text_copy(PQgetvalue(rows, row, 0)), text_copy(PQgetvalue(rows, row, 1)),
            text_copy(PQgetvalue(rows, row, 2)), text_copy(PQgetvalue(rows, row, 3))};
        text_replace(&column->equals, table->keyed ? sql_field(rows, row, 4) : NULL);
        column->mask = planner_mask(planner, table->oid, column->number);
        table->has_masks |= column->mask != NULL;
    }
    return 0;
}

/* Each row's key, the row, and its place. `ranges` may be NULL for all of the table. */
static char *select_rows(const struct changed_table *table, const struct block_ranges *ranges)
{
    AUTO_FREE char *key = merge_columns(table, KEY_COLUMNS, "t.");
    AUTO_FREE char *all = merge_columns(table, ALL_COLUMNS, "t.");
    AUTO_FREE char *whole = text_format(
        "SELECT concat(ROW(%s)) COLLATE \"C\" AS k, concat(ROW(%s)) COLLATE \"C\" AS r, t.ctid AS place"
        " FROM ONLY %s t",
        key, all, table->name);
    AUTO_BUF firsts = {0};
    AUTO_BUF ends = {0};

    if (!ranges)
        return TAKE(whole);
    FOR_EACH (range, ranges) {
        buf_printf(&firsts, "%s\"(%llu,0)\"", firsts.len ? "," : "",
                   (unsigned long long)range->first);
        buf_printf(&ends, "%s\"(%llu,0)\"", ends.len ? "," : "", (unsigned long long)range->end);
    }
    return text_format("SELECT x.* FROM unnest('{%s}'::tid[], '{%s}'::tid[]) b (low, high),"
                       " LATERAL (%s WHERE t.ctid >= b.low AND t.ctid < b.high OFFSET 0) x",
                       buf_text(&firsts), buf_text(&ends), whole);
}

static json_t *to_sample(const struct changed_table *table, const struct sql_record *record)
{
    json_t *row = record->items ? json_object() : NULL;

    for (size_t i = 0; record->items && i < record->count; i++)
        json_object_set_new(row, table->columns.items[i].plain_name,
                            json_report_text(record->items[i]));
    return row;
}

static void look_for_masked(struct reading *reading, const struct column *column, const char *value,
                            bool inserted)
{
    const char *marker = reading->planner->marker;

    if ((value && marker && (strcasestr(value, marker) || strcasestr(value, "example.invalid"))) ||
        (value && inserted && text_equal(json_string_value(column->mask), value)))
        reading->carries = column;
    if (!value && inserted && json_is_null(column->mask))
        reading->blank = column;
}

/* Returns whether anything of it is merged. */
static bool compare_fields(struct reading *reading, const struct sql_record *old,
                           const struct sql_record *new)
{
    bool real = false;
    bool masked = false;

    for (size_t i = 0; i < new->count; i++) {
        struct column *column = &reading->table->columns.items[i];

        if (old->items && text_equal(old->items[i], new->items[i]))
            continue;
        if (old->items && column->mask) {
            masked = true;
            continue;
        }
        look_for_masked(reading, column, new->items[i], !old->items);
        column->updated |= old->items != NULL;
        column->emptied += old->items && !new->items[i];
        real = true;
    }
    reading->only_masked += masked;
    return real;
}

static void take_row(struct reading *reading, const char *before, const char *after)
{
    struct changed_table *table = reading->table;
    uint64_t *count = !before ? &table->inserted : !after ? &table->deleted : &table->updated;
    AUTO_SQL_RECORD old = {0};
    AUTO_SQL_RECORD new = {0};

    if (before)
        sql_record_parse(before, table->columns.count, &old);
    if (after)
        sql_record_parse(after, table->columns.count, &new);
    if (!compare_fields(reading, &old, &new) && before && after)
        return;
    if (++*count <= PROPOSAL_SAMPLES && table->columns.count > 0)
        proposal_add_sample(reading->samples, &reading->key, to_sample(table, &old),
                            to_sample(table, &new));
    buf_printf(&reading->values, "%s\n  ('%s', ", reading->values.len ? "," : "",
               !before  ? "insert"
               : !after ? "delete"
                        : "update");
    sql_add_literal(&reading->values, before);
    buf_add_text(&reading->values, ", ");
    sql_add_literal(&reading->values, after);
    buf_add_char(&reading->values, ')');
}

static int read_changes(struct reading *reading, struct error *err)
{
    struct planner *planner = reading->planner;
    AUTO_ROWS *rows = NULL;
    int ran = 1;

    for (bool begun = false;;) {
        TRY(sql_exec(planner->trial, "FETCH " BATCH_ROWS " FROM changes", &rows, err));
        if (PQntuples(rows) == 0)
            return sql_run(planner->trial, err, "CLOSE changes");
        buf_set_len(&reading->values, 0);
        EACH_ROW (row, rows)
            take_row(reading, sql_field(rows, row, 0), sql_field(rows, row, 1));
        if (reading->values.len > 0 && !begun)
            TRY(ran = merge_begin_table(planner, reading->table, err));
        begun |= reading->values.len > 0;
        if (reading->values.len > 0 && ran)
            TRY(ran = merge_add_rows(planner, reading->table, reading->values.data, err));
    }
}

/* On the way back, the real values follow for the rows of a table that has a key. */
static void check_masks(const struct reading *reading)
{
    const struct changed_table *table = reading->table;
    struct proposal *proposal = reading->planner->proposal;
    const struct column *carries = reading->carries ? reading->carries
                                   : table->deleted ? reading->blank
                                                    : NULL;
    bool undoing = reading->planner->undoing;

    if (reading->only_masked > 0 && !undoing)
        proposal_note(proposal, "%s: changes to masked columns in %llu row%s are not merged",
                      table->name, (unsigned long long)reading->only_masked,
                      text_plural(reading->only_masked));
    if (carries && !(undoing && table->has_masks && reading->restorable))
        proposal_refuse(proposal, "%s.%s would get a masked value", table->name, carries->name);
    else if (table->has_masks && !table->keyed && table->deleted > 0 && !undoing)
        proposal_refuse(proposal,
                        "%s has masked columns and no key, so its rows cannot be told apart",
                        table->name);
}

static void report_column(struct planner *planner, const struct changed_table *table,
                          const struct column *column, uint64_t rows)
{
    AUTO_FREE char *name = text_format("%s.%s", table->name, column->name);
    AUTO_FREE char *emptied =
        text_format("set %s to NULL in %llu rows", name, (unsigned long long)column->emptied);
    AUTO_FREE char *filled =
        text_format("fill %s, perhaps with values that were computed from masks", name);
    bool is_new = strv_has(&planner->added, name);

    if (!is_new && proposal_is_mass(column->emptied, rows))
        planner_report(planner, PROPOSAL_DESTRUCTIVE, emptied, NULL);
    if (is_new && column->updated && table->has_masks)
        planner_report(planner, PROPOSAL_PROTECTED, filled, NULL);
}

/* Counting stops where the change is known to be less than half. */
static void report(struct reading *reading, uint64_t estimate)
{
    const struct changed_table *table = reading->table;
    unsigned long long enough = 2 * GREATER(table->deleted, table->updated) + 1;
    AUTO_FREE char *counted =
        planner_ask(reading->planner, "SELECT count(*) FROM (SELECT FROM ONLY %s LIMIT %llu) t",
                    table->name, enough);
    uint64_t rows = counted ? strtoull(counted, NULL, 10) : 0;

    FOR_EACH (column, &table->columns)
        report_column(reading->planner, table, column, rows);
    proposal_add_table(reading->planner->proposal,
                       &(struct table_change){
                           table->name, table->inserted, table->updated, table->deleted,
                           rows == enough && estimate < INT64_MAX ? GREATER(rows, estimate) : rows,
                           TAKE(reading->samples)});
}

static int compare(struct reading *reading, const struct block_ranges *ranges, struct error *err)
{
    struct planner *planner = reading->planner;
    const struct changed_table *table = reading->table;
    AUTO_FREE char *select = select_rows(table, ranges);
    AUTO_FREE char *copy = text_format("COPY (%s) TO STDOUT", select);
    AUTO_FREE char *readable = planner_ask(
        planner, "SELECT true FROM (%s LIMIT 0) t RIGHT JOIN (SELECT) o ON true", select);

    if (!readable) {
        if (!planner->stuck)
            planner_give_up(planner, table->name, "its rows cannot be read");
        return 0;
    }
    FOR_EACH (column, &table->columns)
        if (column->equals)
            strv_add(&reading->key, column->plain_name);
    TRY(sql_run(planner->trial, err, "TRUNCATE pg_temp.berm_goal"));
    TRY(sql_pipe(planner->goal, copy, planner->trial, "COPY pg_temp.berm_goal FROM STDIN", err));
    TRY(sql_run(planner->trial, err, NET "%s", select, table->keyed ? BY_KEY : AS_MULTISET));
    return read_changes(reading, err);
}

struct sides {
    PGresult *trial, *goal;
    struct block_changes blocks;
};

static void sides_free(struct sides *sides)
{
    sql_clear(&sides->trial);
    sql_clear(&sides->goal);
    blocks_free_changes(&sides->blocks);
}

static bool agree(const struct sides *sides, int old, int new, int field)
{
    return text_equal(sql_field(sides->trial, old, field), sql_field(sides->goal, new, field));
}

static int plan_table(struct planner *planner, const struct sides *sides, int old, int new,
                      struct changed_tables *changed, struct error *err)
{
    uint64_t blocks =
        GREATER(sql_number(sides->trial, old, BLOCKS), sql_number(sides->goal, new, BLOCKS));
    bool by_blocks = agree(sides, old, new, OID) && agree(sides, old, new, PATH) &&
                     agree(sides, old, new, SHAPE);
    struct block_ranges ranges = {0};

    if (by_blocks)
        blocks_find_changes(&sides->blocks, PQgetvalue(sides->goal, new, PATH), blocks, &ranges);
    AUTO_FREE void *owned __attribute__((unused)) = ranges.items;
    if (blocks == 0 || (by_blocks && ranges.count == 0) ||
        (sql_flag(sides->goal, new, OF_EXTENSION) && !agree(sides, old, new, OID)))
        return 0;
    struct changed_table *table = APPEND(changed);
    *table = (struct changed_table){
        text_copy(PQgetvalue(sides->goal, new, NAME)), text_copy(PQgetvalue(sides->goal, new, OID)),
        changed->count, .keyed = sql_field(sides->goal, new, KEY) && agree(sides, old, new, KEY)};
    AUTO(reading_free)
    struct reading reading = {planner, table, .samples = json_array(),
                              .restorable = sql_field(sides->goal, new, KEY)};
    TRY(read_columns(planner, table, err));
    if (compare(&reading, by_blocks ? &ranges : NULL, err) < 0)
        return WRAP(err, "cannot compare %s", table->name);
    check_masks(&reading);
    if (table->inserted + table->updated + table->deleted > 0)
        report(&reading, sql_number(sides->trial, old, ESTIMATE));
    else
        table_free(&changed->items[--changed->count]);
    return 0;
}

int rows_plan(struct planner *planner, struct error *err)
{
    AUTO(sides_free) struct sides sides = {0};
    AUTO(tables_free) struct changed_tables changed = {0};
    AUTO_JSON *places = json_object();

    TRY(sql_exec(planner->trial, tables_query, &sides.trial, err));
    TRY(sql_exec(planner->goal, tables_query, &sides.goal, err));
    TRY(blocks_open_changes(planner->base_data, planner->trial_data, planner->goal_data,
                            &sides.blocks, err));
    TRY(sql_run(
        planner->trial, err,
        "CREATE TEMP TABLE berm_goal (k text COLLATE \"C\", r text COLLATE \"C\", place tid)"));
    EACH_ROW (row, sides.trial)
        json_object_set_new_nocheck(places, PQgetvalue(sides.trial, row, NAME), json_integer(row));
    EACH_ROW (row, sides.goal) {
        const json_t *old = json_object_get(places, PQgetvalue(sides.goal, row, NAME));

        if (old)
            TRY(plan_table(planner, &sides, (int)json_integer_value(old), row, &changed, err));
    }
    return merge_tables(planner, &changed, err);
}
