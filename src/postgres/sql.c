#include "postgres/sql.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define FORMAT_INTO(buf, format)                                                                   \
    do {                                                                                           \
        va_list args;                                                                              \
        va_start(args, format);                                                                    \
        buf_vprintf(buf, format, args);                                                            \
        va_end(args);                                                                              \
    } while (0)

static void drop_notice(void *context, const char *text)
{
    (void)context;
    (void)text;
}

static int fail(PGconn *connection, const PGresult *rows, struct error *err)
{
    const char *primary = PQresultErrorField(rows, PG_DIAG_MESSAGE_PRIMARY);
    const char *detail = PQresultErrorField(rows, PG_DIAG_MESSAGE_DETAIL);
    const char *general = PQerrorMessage(connection);

    if (!primary)
        return FAIL(err, "%.*s", (int)strcspn(general, "\n"), general);
    return FAIL(err, "%.500s%s%.*s", primary, detail ? ": " : "",
                detail ? (int)LESSER(strcspn(detail, "\n"), 300) : 0, detail ? detail : "");
}

int sql_connect(const char *const *words, PGconn **connection, struct error *err)
{
    AUTO_STRV keywords = {0};
    AUTO_STRV values = {0};

    for (; *words; words += 2) {
        strv_add(&keywords, words[0]);
        strv_add(&values, words[1]);
    }
    sql_close(connection);
    /* Only a first "dbname" may be a whole connection string. */
    *connection = PQconnectdbParams(strv_words(&keywords), strv_words(&values),
                                    text_equal(strv_words(&keywords)[0], "dbname"));
    if (PQstatus(*connection) != CONNECTION_OK)
        return fail(*connection, NULL, err);
    PQsetNoticeProcessor(*connection, drop_notice, NULL);
    return 0;
}

void sql_close(PGconn **connection)
{
    PQfinish(TAKE(*connection));
}

void sql_clear(PGresult **rows)
{
    PQclear(TAKE(*rows));
}

int sql_exec(PGconn *connection, const char *sql, PGresult **rows, struct error *err)
{
    sql_clear(rows);
    *rows = PQexec(connection, sql);
    ExecStatusType status = PQresultStatus(*rows);
    return status == PGRES_FATAL_ERROR || status == PGRES_BAD_RESPONSE
               ? fail(connection, *rows, err)
               : 0;
}

int sql_query(PGconn *connection, PGresult **rows, struct error *err, const char *format, ...)
{
    AUTO_BUF sql = {0};

    FORMAT_INTO(&sql, format);
    return sql_exec(connection, buf_text(&sql), rows, err);
}

int sql_run(PGconn *connection, struct error *err, const char *format, ...)
{
    AUTO_BUF sql = {0};
    AUTO_ROWS *rows = NULL;

    FORMAT_INTO(&sql, format);
    return sql_exec(connection, buf_text(&sql), &rows, err);
}

int sql_value(PGconn *connection, char **value, struct error *err, const char *format, ...)
{
    AUTO_BUF sql = {0};
    AUTO_ROWS *rows = NULL;

    FORMAT_INTO(&sql, format);
    TRY(sql_exec(connection, buf_text(&sql), &rows, err));
    text_replace(value, PQntuples(rows) > 0 ? sql_field(rows, 0, 0) : NULL);
    return 0;
}

int sql_run_each(PGconn *connection, struct error *err, const char *format, ...)
{
    AUTO_BUF sql = {0};
    AUTO_ROWS *rows = NULL;

    FORMAT_INTO(&sql, format);
    TRY(sql_exec(connection, buf_text(&sql), &rows, err));
    EACH_ROW (row, rows)
        if (sql_run(connection, err, "%s", PQgetvalue(rows, row, 0)) < 0)
            return WRAP(err, "%.200s", PQgetvalue(rows, row, 0));
    return 0;
}

/* A copy that could not be ended would give its own result for ever. */
static int end_copy(PGconn *connection, struct error *err)
{
    AUTO_ROWS *rows = NULL;

    for (; (rows = PQgetResult(connection)); sql_clear(&rows))
        if (PQresultStatus(rows) != PGRES_COMMAND_OK)
            return fail(connection, rows, err);
    return 0;
}

int sql_pipe(PGconn *from, const char *copy_out, PGconn *to, const char *copy_in, struct error *err)
{
    char *line;

    TRY(sql_run(to, err, "%s", copy_in));
    TRY(sql_run(from, err, "%s", copy_out));
    for (int len; (len = PQgetCopyData(from, &line, 0)) > 0;) {
        int put = PQputCopyData(to, line, len);

        PQfreemem(line);
        /* A row that is left out would pass for one that was deleted. */
        if (put != 1)
            return fail(to, NULL, err);
    }
    TRY(end_copy(from, err));
    return PQputCopyEnd(to, NULL) == 1 ? end_copy(to, err) : fail(to, NULL, err);
}

const char *sql_field(const PGresult *rows, int row, int column)
{
    return PQgetisnull(rows, row, column) ? NULL : PQgetvalue(rows, row, column);
}

bool sql_flag(const PGresult *rows, int row, int column)
{
    return text_equal(sql_field(rows, row, column), "t");
}

uint64_t sql_number(const PGresult *rows, int row, int column)
{
    const char *digits = sql_field(rows, row, column);

    return digits ? strtoull(digits, NULL, 10) : 0;
}

const char *sql_state(const PGresult *rows)
{
    const char *state = PQresultErrorField(rows, PG_DIAG_SQLSTATE);

    return state ? state : "";
}

static void add_quoted(struct buf *sql, const char *text, char quote)
{
    buf_add_char(sql, quote);
    for (const char *end; (end = strchr(text, quote)); text = end + 1) {
        buf_add(sql, text, (size_t)(end + 1 - text));
        buf_add_char(sql, quote);
    }
    buf_add_text(sql, text);
    buf_add_char(sql, quote);
}

void sql_add_literal(struct buf *sql, const char *text)
{
    if (text)
        add_quoted(sql, text, '\'');
    else
        buf_add_text(sql, "NULL");
}

char *sql_literal(const char *text)
{
    struct buf sql = {0};

    sql_add_literal(&sql, text);
    return buf_take(&sql);
}

char *sql_name(const char *name)
{
    struct buf sql = {0};

    add_quoted(&sql, name, '"');
    return buf_take(&sql);
}

void sql_record_parse(const char *text, size_t count, struct sql_record *record)
{
    sql_record_free(record);
    while (record->count < count) {
        struct buf value = {0};
        bool quoted = false;

        text += *text != '\0';
        const char *start = text;
        for (; *text && (quoted || !strchr(",)", *text)); text++) {
            if (text[1] && (*text == '\\' || (quoted && *text == '"' && text[1] == '"')))
                buf_add_char(&value, *++text);
            else if (*text == '"')
                quoted = !quoted;
            else
                buf_add_char(&value, *text);
        }
        char *field = buf_take(&value);
        if (text == start)
            text_replace(&field, NULL);
        *APPEND(record) = field;
    }
}

void sql_record_free(struct sql_record *record)
{
    FOR_EACH (field, record)
        free(*field);
    free(record->items);
    *record = (struct sql_record){0};
}
