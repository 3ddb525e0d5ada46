/* Talking to a PostgreSQL server. Text gets into a statement only through these quoting functions.
 */
#pragma once

#include <libpq-fe.h>

#include "base/error.h"
#include "base/strv.h"

#define AUTO_CONNECTION AUTO(sql_close) PGconn
#define AUTO_ROWS AUTO(sql_clear) PGresult

#define EACH_ROW(row, rows) for (int row = 0; (row) < PQntuples(rows); (row)++)

/* The condition that the schema with this name holds what users made. */
#define SQL_USERS_SCHEMA(name) name " !~ '^pg_' AND " name " <> 'information_schema'"

/* `words` has a keyword and then its value, in turn. Notices are dropped. */
int sql_connect(const char *const *words, PGconn **connection, struct error *err);
void sql_close(PGconn **connection);
void sql_clear(PGresult **rows);

/* A failure has the server's message and its detail. `*rows` is then the failed result. */
int sql_exec(PGconn *connection, const char *sql, PGresult **rows, struct error *err);
PRINTF(4, 5)
int sql_query(PGconn *connection, PGresult **rows, struct error *err, const char *format, ...);
PRINTF(3, 4) int sql_run(PGconn *connection, struct error *err, const char *format, ...);

/* The first field of the first row, or NULL. */
PRINTF(4, 5)
int sql_value(PGconn *connection, char **value, struct error *err, const char *format, ...);

/* Runs each statement that the query gives. */
PRINTF(3, 4) int sql_run_each(PGconn *connection, struct error *err, const char *format, ...);

/* Streams the rows of a COPY TO STDOUT into a COPY FROM STDIN. After a failure, close both. */
int sql_pipe(PGconn *from, const char *copy_out, PGconn *to, const char *copy_in,
             struct error *err);

/* NULL for a null. */
const char *sql_field(const PGresult *rows, int row, int column);
bool sql_flag(const PGresult *rows, int row, int column);
uint64_t sql_number(const PGresult *rows, int row, int column);

/* The SQLSTATE of a failed result, or "". */
const char *sql_state(const PGresult *rows);

/* These need standard_conforming_strings, and UTF-8. A NULL text is NULL. */
void sql_add_literal(struct buf *sql, const char *text);
char *sql_literal(const char *text);
char *sql_name(const char *name);

/* The fields of a row in its text form, "(1,"a b",)". */
struct sql_record {
    char **items; /* NULL for a null */
    size_t count;
};

#define AUTO_SQL_RECORD AUTO(sql_record_free) struct sql_record

/* It gets exactly `count` fields, whatever the text has. */
void sql_record_parse(const char *text, size_t count, struct sql_record *record);
void sql_record_free(struct sql_record *record);
