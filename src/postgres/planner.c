#include "postgres/planner.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/text_at.h"

/* Rows travel and are compared as text, so every session must spell values alike. */
static const char *const settings[] = {
    "search_path = ''",
    "standard_conforming_strings = on",
    "DateStyle = 'ISO, YMD'",
    "IntervalStyle = postgres",
    "TimeZone = 'UTC'",
    "extra_float_digits = 3",
    "bytea_output = hex",
    "lc_monetary = 'C'",
    "array_nulls = on",
    "xmloption = content",
    "quote_all_identifiers = off",
    "row_security = off",
    "check_function_bodies = off",
    "lock_timeout = '30s'",
    "jit = off",
};

/* The branch has the effects of triggers and rules already, so they must not fire again. */
static const char helpers[] =
    "SET CONSTRAINTS ALL IMMEDIATE;\n"
    "CREATE FUNCTION " SCRIPT_CONFLICT "(what text) RETURNS void LANGUAGE plpgsql\n"
    "  AS $$BEGIN RAISE EXCEPTION '%', what; END$$;\n"
    "CREATE TEMP TABLE berm_silenced (statement text);\n"
    "CREATE FUNCTION " SCRIPT_QUIET "(t regclass) RETURNS void LANGUAGE plpgsql AS $$\n"
    "DECLARE r record; BEGIN\n"
    "  EXECUTE format('LOCK TABLE ONLY %s IN SHARE ROW EXCLUSIVE MODE', t);\n"
    "  FOR r IN SELECT 'TRIGGER' AS kind, tgname AS name, tgenabled AS mode FROM pg_trigger\n"
    "      WHERE tgrelid = t AND NOT tgisinternal AND tgenabled IN ('O', 'A')\n"
    "      UNION SELECT 'RULE', rulename, ev_enabled FROM pg_rewrite\n"
    "      WHERE ev_class = t AND ev_enabled IN ('O', 'A') LOOP\n"
    "    EXECUTE format('ALTER TABLE ONLY %s DISABLE %s %I', t, r.kind, r.name);\n"
    "    INSERT INTO pg_temp.berm_silenced VALUES (format('ALTER TABLE ONLY %s ENABLE %s %s %I',\n"
    "      t, CASE r.mode WHEN 'A' THEN 'ALWAYS' END, r.kind, r.name));\n"
    "  END LOOP;\n"
    "END$$;";

static const char resume[] = "DO $$DECLARE s text; BEGIN\n"
                             "  FOR s IN TABLE pg_temp.berm_silenced LOOP EXECUTE s; END LOOP;\n"
                             "END$$;";

static const char risky_functions[] =
    "SELECT DISTINCT proname FROM pg_proc WHERE provolatile <> 'i' AND (provolatile = 'v'"
    " OR pronamespace <> 'pg_catalog'::regnamespace"
    " OR proname ~ '_to_xml|^pg_|^current_setting$')"
    " AND proname !~ '^(nextval|random|clock_timestamp|gen_random_uuid|uuidv[47]"
    "|uuid_generate_v[14]|uuid_generate_v1mc|gen_random_bytes|system|bernoulli)$'";

static const char large_objects[] =
    "SELECT concat(count(*), ':', sum(xmin::text::bigint)) FROM"
    " (SELECT xmin FROM pg_largeobject UNION ALL SELECT xmin FROM pg_largeobject_metadata) o";

/* Returns 1 or 0. */
static int attempt(struct planner *planner, const char *sql, PGresult **rows, struct error *err)
{
    struct error cause;

    TRY(sql_run(planner->trial, err, "SAVEPOINT attempt"));
    bool ran = sql_exec(planner->trial, sql, rows, &cause) == 0;
    TRY(sql_run(planner->trial, err, "%sRELEASE attempt", ran ? "" : "ROLLBACK TO attempt; "));
    if (!ran)
        *err = cause;
    return ran;
}

int planner_try(struct planner *planner, const char *sql, struct error *err)
{
    AUTO_ROWS *rows = NULL;
    int ran = attempt(planner, sql, &rows, err);

    return ran <= 0 ? ran : proposal_add_statement(planner->proposal, sql, err) < 0 ? -1 : 1;
}

void planner_give_up(struct planner *planner, const char *what, const char *reason)
{
    planner->stuck = true;
    proposal_refuse(planner->proposal, "%s: %s", what, reason);
}

int planner_do(struct planner *planner, const char *what, struct error *err, const char *format,
               ...)
{
    AUTO_BUF sql = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&sql, format, args);
    va_end(args);
    int ran = planner_try(planner, buf_text(&sql), err);
    if (ran == 0)
        planner_give_up(planner, what, err->text);
    return ran;
}

char *planner_ask(struct planner *planner, const char *format, ...)
{
    AUTO_BUF sql = {0};
    AUTO_ROWS *rows = NULL;
    char *answer = NULL;
    va_list args;

    va_start(args, format);
    buf_vprintf(&sql, format, args);
    va_end(args);
    if (attempt(planner, buf_text(&sql), &rows, &(struct error){0}) > 0 && PQntuples(rows) > 0)
        text_replace(&answer, sql_field(rows, 0, 0));
    return answer;
}

/* The server writes each call as a name and at once a parenthesis. */
static char *find_risky_call(const struct planner *planner, const char *sql)
{
    for (const char *open = sql; (open = strchr(open, '(')); open++) {
        bool quoted = open > sql && open[-1] == '"';
        const char *end = open - quoted;
        const char *start = end;

        while (start > sql &&
               (quoted ? start[-1] != '"' : isalnum((unsigned char)start[-1]) || start[-1] == '_'))
            start--;
        AUTO_FREE char *name = text_slice(start, (size_t)(end - start));
        if (strv_search(&planner->risky, name))
            return TAKE(name);
    }
    return NULL;
}

bool planner_finds_risk(const struct planner *planner, const char *sql)
{
    AUTO_FREE char *name = find_risky_call(planner, sql);

    return name;
}

void planner_report(struct planner *planner, unsigned flags, const char *what, const char *sql)
{
    AUTO_FREE char *risky = !sql || flags & PROPOSAL_PROTECTED || text_starts(sql, "COMMENT ")
                                ? NULL
                                : find_risky_call(planner, sql);
    AUTO_FREE char *words =
        risky ? text_format("%s, which calls %s", what, risky) : text_copy(what);
    AUTO_FREE char *shown = sql ? text_copy(sql) : NULL;

    proposal_add_schema(planner->proposal, flags | (risky ? PROPOSAL_PROTECTED : 0), words,
                        shown ? text_trim(shown) : NULL);
}

void planner_add_step(struct planner *planner, enum stage stage, unsigned flags, const char *what,
                      const char *sql)
{
    struct step *step = APPEND(&planner->steps);

    *step = (struct step){text_copy(sql), what ? text_copy(what) : NULL, flags, stage};
    planner->attempts++;
}

/* No such table, object, function, column or schema: it went along with something else. */
static bool is_gone(const struct step *step, const PGresult *rows)
{
    return step->stage == STAGE_DROP &&
           words_have(WORDS("42P01", "42704", "42883", "42703", "3F000"), sql_state(rows));
}

static int try_step(struct planner *planner, struct step *step, struct error *err)
{
    AUTO_ROWS *rows = NULL;
    int ran = attempt(planner, step->sql, &rows, err);

    TRY(ran);
    step->done = ran || is_gone(step, rows);
    if (!ran) {
        text_replace(&step->failure, err->text);
        return 0;
    }
    if (step->what)
        planner_report(planner, step->flags, step->what, step->sql);
    return proposal_add_statement(planner->proposal, step->sql, err);
}

int planner_try_last(struct planner *planner, struct error *err)
{
    return try_step(planner, &planner->steps.items[planner->steps.count - 1], err);
}

int planner_settle(struct planner *planner, enum stage stage, struct error *err)
{
    for (bool moved = true; moved;) {
        moved = false;
        FOR_EACH (step, &planner->steps) {
            if (step->done || step->stage > stage)
                continue;
            TRY(try_step(planner, step, err));
            moved |= step->done;
        }
    }
    return 0;
}

const char *planner_name_of(const struct planner *planner, const struct object *object)
{
    AUTO_FREE char *oid = text_format("%llu", object_oid(object));
    const char *earlier = text_at(planner->aside, oid);

    return earlier ? earlier : object->name;
}

const json_t *planner_mask(const struct planner *planner, const char *oid, const char *number)
{
    AUTO_FREE char *key = text_format("%s.%s", oid, number);

    return json_object_get(planner->masked, key);
}

int planner_describe_goal(struct planner *planner, const char *query, char **literal,
                          struct error *err)
{
    AUTO_FREE char *json = NULL;

    TRY(sql_value(planner->goal, &json, err, "SELECT coalesce(json_agg(q), '[]') FROM (%s) q",
                  query));
    *literal = sql_literal(json);
    return 0;
}

/* Before the trial makes anything, since that gets oids which the goal has given to other things.
 */
static int find_staying(struct planner *planner, struct error *err)
{
    static const char objects[] =
        "SELECT tableoid::int8 AS class, oid::int8 FROM pg_class UNION ALL SELECT tableoid::int8, oid::int8 FROM pg_type"
        " UNION ALL SELECT tableoid::int8, oid::int8 FROM pg_proc WHERE oid >= 16384"
        " UNION ALL SELECT tableoid::int8, oid::int8 FROM pg_namespace";
    AUTO_FREE char *goal = NULL;

    TRY(planner_describe_goal(planner, objects, &goal, err));
    return sql_value(planner->trial, &planner->staying, err,
                     "SELECT quote_literal(array_agg(oid)) || '::int8[]' FROM ((%s) INTERSECT"
                     " SELECT * FROM json_to_recordset(%s) g (class int8, oid int8)) o",
                     objects, goal);
}

static int begin(struct planner *planner, struct error *err)
{
    AUTO_BUF local = {0};
    AUTO_ROWS *risky = NULL;
    AUTO_BUF lasting = {0};

    for (size_t i = 0; i < COUNT(settings); i++) {
        buf_printf(&local, "%sSET LOCAL %s;", i ? "\n" : "", settings[i]);
        buf_printf(&lasting, "SET %s;", settings[i]);
    }
    TRY(sql_run(planner->goal, err, "%s", lasting.data));
    TRY(sql_run(planner->trial, err, "%s", lasting.data));
    TRY(sql_exec(planner->trial, risky_functions, &risky, err));
    EACH_ROW (row, risky)
        strv_add(&planner->risky, PQgetvalue(risky, row, 0));
    strv_sort(&planner->risky);
    TRY(find_staying(planner, err));
    planner->made = json_object();
    planner->keepsakes = json_object();
    planner->aside = json_object();
    TRY(sql_run(planner->trial, err, "BEGIN"));
    TRY(proposal_add_statement(planner->proposal, local.data, err));
    return planner_try(planner, helpers, err) <= 0 ? -1 : 0;
}

static int check_large_objects(struct planner *planner, struct error *err)
{
    AUTO_FREE char *before = NULL;
    AUTO_FREE char *after = NULL;

    TRY(sql_value(planner->trial, &before, err, large_objects));
    TRY(sql_value(planner->goal, &after, err, large_objects));
    if (!text_equal(before, after))
        proposal_refuse(planner->proposal, "large objects have changed, and berm merges none");
    return 0;
}

/* pg_dump sees only what is committed. */
static int dump_trial(struct planner *planner, struct error *err)
{
    TRY(sql_run(planner->trial, err, "COMMIT"));
    TRY(planner->dump(planner->context, false, &planner->from, err));
    return sql_run(planner->trial, err, "BEGIN; SET CONSTRAINTS ALL IMMEDIATE");
}

static int plan_before_rows(struct planner *planner, struct error *err)
{
    TRY(keepsakes_plan(planner, err));
    TRY(renames_plan(planner, err));
    TRY(dump_trial(planner, err));
    TRY(planner->dump(planner->context, true, &planner->to, err));
    TRY(properties_plan(planner, err));
    TRY(columns_plan(planner, err));
    TRY(objects_plan_drops(planner, err));
    TRY(objects_plan_creations(planner, err));
    return planner_settle(planner, STAGE_CREATE, err);
}

/* Rows that others have added meanwhile get the default. */
static int fill_columns(struct planner *planner, struct error *err)
{
    STRV_EACH (sql, &planner->filled)
        TRY(planner_do(planner, "a new column", err, "%s", sql));
    return 0;
}

static int plan_after_rows(struct planner *planner, struct error *err)
{
    TRY(sequences_plan(planner, true, err));
    TRY(fill_columns(planner, err));
    TRY(planner_settle(planner, STAGE_AFTER_ROWS, err));
    if (planner->undoing)
        TRY(proposal_add_statement(planner->proposal, SCRIPT_RESTORE, err));
    TRY(planner_settle(planner, STAGE_LAST, err));
    /* That of an identity column can be made only once the column has its values. */
    TRY(sequences_plan(planner, true, err));
    TRY(planner_do(planner, "the triggers", err, resume));
    FOR_EACH (step, &planner->steps) {
        const char *what = step->what ? step->what : text_trim(step->sql);

        if (!step->done)
            planner_give_up(planner, what, step->failure);
        else if (strstr(step->sql, planner->owner))
            proposal_refuse(planner->proposal, "%s: it names %s, a role that only branches have",
                            what, planner->owner);
    }
    return sequences_plan(planner, false, err);
}

int planner_run(struct planner *planner, struct error *err)
{
    TRY(begin(planner, err));
    TRY(check_large_objects(planner, err));
    TRY(plan_before_rows(planner, err));
    TRY(rows_plan(planner, err));
    TRY(plan_after_rows(planner, err));
    TRY(proposal_add_statement(planner->proposal, "DISCARD TEMP;", err));
    /* On the way back a column returns at the end of its table, and so the schemas do differ. */
    if (planner->stuck || planner->undoing)
        return 0;
    if (planner->attempts > 0)
        TRY(dump_trial(planner, err));
    objects_verify(planner);
    return 0;
}

void planner_free(struct planner *planner)
{
    sql_close(&planner->trial);
    sql_close(&planner->goal);
    toc_free(&planner->from);
    toc_free(&planner->to);
    FOR_EACH (step, &planner->steps) {
        free(step->sql);
        free(step->what);
        free(step->failure);
    }
    free(planner->steps.items);
    free(planner->staying);
    json_decref(planner->made);
    json_decref(planner->keepsakes);
    strv_free(&planner->risky);
    strv_free(&planner->retyped);
    strv_free(&planner->filled);
    json_decref(planner->aside);
    strv_free(&planner->added);
    sql_clear(&planner->columns);
}
