/* The changes to databases in words: first all that is destructive or refused, then each database.
 */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/text_at.h"
#include "cli/report.h"
#include "review/databases.h"

#define ALARMS_NAMED 6
#define SQL_LINES_SHOWN 30

static const char *text_or_empty(const json_t *object, const char *key)
{
    return text_at(object, key) ?: "";
}

static const char *name_of(const struct reviewed_database *database)
{
    return text_or_empty(database->proposal.report, "name");
}

static void add_count(struct buf *line, int64_t count, const char *what)
{
    if (count > 0)
        buf_printf(line, "%s%lld %s", line->len ? ", " : "", (long long)count, what);
}

static void add_counts(struct buf *line, const json_t *tables)
{
    for (const char *const *kind = WORDS("inserted", "updated", "deleted"); *kind; kind++) {
        const json_t *table;
        int64_t sum = 0;
        size_t i;

        json_array_foreach (tables, i, table)
            sum = json_stored_sum(table, *kind, (uint64_t)sum);
        AUTO_FREE char *what = text_format("row%s %s", text_plural((size_t)sum), *kind);
        add_count(line, sum, what);
    }
}

static char *summarise(const struct reviewed_database *database)
{
    const struct proposal *proposal = &database->proposal;
    size_t changes = json_array_size(proposal_list(proposal, "schema"));
    AUTO_BUF counts = {0};

    add_count(&counts, (int64_t)changes, changes == 1 ? "schema change" : "schema changes");
    add_counts(&counts, proposal_list(proposal, "tables"));
    return text_format(
        "database %s: %s%s%s%s", name_of(database), counts.len ? counts.data : "nothing to merge",
        json_array_size(proposal_list(proposal, "destructive")) ? "  [DESTRUCTIVE]" : "",
        json_array_size(proposal_list(proposal, "protected")) ? "  [protected]" : "",
        json_array_size(proposal_list(proposal, "refused")) ? "  [cannot be merged]" : "");
}

static void add_alarms(const struct reviewed_database *database, const char *key,
                       const char *heading, struct strv *lines)
{
    const json_t *list = proposal_list(&database->proposal, key);

    for (size_t i = 0; i < LESSER(json_array_size(list), ALARMS_NAMED); i++)
        strv_printf(lines, "%s in %s: %s", heading, name_of(database),
                    json_string_value(json_array_get(list, i)));
    if (json_array_size(list) > ALARMS_NAMED)
        strv_printf(lines, "%s in %s: %zu more", heading, name_of(database),
                    json_array_size(list) - ALARMS_NAMED);
}

void report_database_alarms(const struct review *review, struct strv *lines)
{
    FOR_EACH (database, &review->databases)
        if (database->selected)
            strv_add_owned(lines, summarise(database));
    FOR_EACH (database, &review->databases)
        if (database->selected)
            add_alarms(database, "destructive", "DESTRUCTIVE", lines);
    FOR_EACH (database, &review->databases)
        if (database->selected)
            add_alarms(database, "refused", "CANNOT BE MERGED", lines);
}

static void put_schema(const struct rendering *how, const json_t *change, bool brief)
{
    AUTO_STRV lines = {0};
    bool protected = json_is_true(json_object_get(change, "protected"));

    report_remark(how, "  %s%s%s", text_or_empty(change, "change"),
                  json_is_true(json_object_get(change, "destructive")) ? "  [DESTRUCTIVE]" : "",
                  protected ? "  [protected]" : "");
    if (!brief)
        strv_split(&lines, text_or_empty(change, "sql"), "\n");
    /* Code that is to be accepted is shown whole. */
    size_t shown = protected ? lines.count : LESSER(lines.count, SQL_LINES_SHOWN);
    for (size_t i = 0; i < shown; i++)
        report_remark(how, "      %s", lines.items[i]);
    if (shown < lines.count)
        report_remark(how, "      and %zu more lines; --sql shows them", lines.count - shown);
}

static void add_value(struct buf *line, const json_t *value)
{
    buf_add_text(line, json_is_string(value) ? "'" : "NULL");
    if (json_is_string(value))
        buf_printf(line, "%s'", json_string_value(value));
}

static bool lists(const json_t *names, const char *name)
{
    const json_t *each;
    size_t i;

    json_array_foreach (names, i, each)
        if (text_equal(json_string_value(each), name))
            return true;
    return false;
}

static void put_sample(const struct rendering *how, const json_t *sample)
{
    json_t *before = json_object_get(sample, "before");
    json_t *after = json_object_get(sample, "after");
    bool updated = json_is_object(before) && json_is_object(after);
    AUTO_BUF line = {0};
    const char *column;
    const json_t *value;

    json_object_foreach (json_is_object(before) ? before : after, column, value) {
        bool changed = lists(json_object_get(sample, "columns"), column);

        if (updated && !changed && !lists(json_object_get(sample, "key"), column))
            continue;
        buf_printf(&line, "%s%s=", line.len ? ", " : "", column);
        add_value(&line, value);
        if (changed) {
            buf_add_text(&line, " -> ");
            add_value(&line, json_object_get(after, column));
        }
    }
    report_remark(how, "      %c %s",
                  updated                 ? '~'
                  : json_is_object(after) ? '+'
                                          : '-',
                  buf_text(&line));
}

static void put_table(const struct rendering *how, json_t *table, bool brief)
{
    AUTO_JSON *alone = json_pack("[O]", table);
    AUTO_BUF counts = {0};
    const json_t *sample;
    size_t i;

    add_counts(&counts, alone);
    report_remark(how, "  %s: %s%s", text_or_empty(table, "table"), buf_text(&counts),
                  json_is_true(json_object_get(table, "destructive")) ? "  [DESTRUCTIVE]" : "");
    json_array_foreach (brief ? NULL : json_object_get(table, "samples"), i, sample)
        put_sample(how, sample);
}

void report_database(const struct reviewed_database *database, const struct rendering *how,
                     bool brief)
{
    const struct proposal *proposal = &database->proposal;
    json_t *each;
    size_t i;

    report_remark(how, "in %s (%s):", name_of(database), text_or_empty(proposal->report, "source"));
    json_array_foreach (proposal_list(proposal, "schema"), i, each)
        put_schema(how, each, brief);
    json_array_foreach (proposal_list(proposal, "tables"), i, each)
        put_table(how, each, brief);
    json_array_foreach (proposal_list(proposal, "notes"), i, each)
        report_remark(how, "  note: %s", json_string_value(each));
}

static bool is_worth_showing(const struct reviewed_database *database, const struct rendering *how)
{
    return database->selected ||
           (how->commits && json_array_size(proposal_list(&database->proposal, "notes")) > 0);
}

void report_databases(const struct review *review, const struct rendering *how, bool brief)
{
    AUTO_STRV lines = {0};

    report_database_alarms(review, &lines);
    STRV_EACH (line, &lines)
        report_remark(how, "%s", line);
    FOR_EACH (database, &review->databases)
        if (is_worth_showing(database, how))
            report_database(database, how, brief);
}

json_t *report_databases_json(const struct review *review)
{
    json_t *list = json_array();

    FOR_EACH (database, &review->databases)
        if (database->selected)
            json_array_append(list, database->proposal.report);
    return list;
}

int report_sql(const struct review *review, const struct rendering *how, struct error *err)
{
    FOR_EACH (database, &review->databases) {
        AUTO_BUF script = {0};
        AUTO_BUF safe = {0};
        AUTO_FREE char *line = database->selected ? summarise(database) : NULL;

        if (!line)
            continue;
        buf_add_text(&script, "-- ");
        text_escape(&script, line, strlen(line), "");
        buf_add_char(&script, '\n');
        /* Half a script must not be run by mistake. */
        if (json_array_size(proposal_list(&database->proposal, "refused")) == 0)
            TRY(databases_script(review, database, &script, err));
        if (how->terminal)
            text_escape(&safe, script.data, script.len, "\n\t");
        const struct buf *shown = how->terminal ? &safe : &script;
        fwrite(shown->data, 1, shown->len, how->out);
    }
    return 0;
}
