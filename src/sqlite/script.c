#include "sqlite/script.h"

#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/text.h"

#define REMARK_MAX 200

static bool is_harmless_pragma(const char *name, const char *argument)
{
    /* ALTER TABLE and the virtual tables use the last three by themselves. */
    return words_have(WORDS("user_version", "application_id", "quick_check"), name) ||
           (!argument && words_have(WORDS("data_version", "page_size"), name));
}

static int authorize(void *context, int action, const char *first, const char *second,
                     const char *database, const char *trigger)
{
    const struct sqlite_runner *runner = context;

    (void)database;
    (void)trigger;
    if (!runner->wary)
        return SQLITE_OK;
    switch (action) {
    case SQLITE_ATTACH: /* which VACUUM INTO needs too */
    case SQLITE_DETACH:
    case SQLITE_TRANSACTION:
    case SQLITE_SAVEPOINT:
    case SQLITE_CREATE_TEMP_TRIGGER:
        return SQLITE_DENY;
    case SQLITE_PRAGMA:
        return is_harmless_pragma(first, second) ? SQLITE_OK : SQLITE_DENY;
    case SQLITE_CREATE_VTABLE:
        return !sqlite3_strlike("fts%", second, 0) || !sqlite3_strlike("rtree%", second, 0)
                   ? SQLITE_OK
                   : SQLITE_DENY;
    default:
        return SQLITE_OK;
    }
}

/* Rows that differ in nothing but masked values share a digest, and each takes the next. */
static void give_kept(sqlite3_context *call, int count, sqlite3_value **values)
{
    const struct sqlite_runner *runner = sqlite3_user_data(call);
    const char *digest = (const char *)sqlite3_value_text(values[0]);
    json_t *list = digest ? json_object_get(runner->kept, digest) : NULL;
    const char *encoded = json_string_value(json_array_get(list, 0));
    AUTO_BUF image = {0};

    if (!runner->kept)
        sqlite3_result_value(call, values[count - 1]);
    else if (encoded && base64_decode(encoded, &image))
        sqlite_return_image(call, &image);
    else
        sqlite3_result_error(call, "the real value of a masked column was not kept", -1);
    json_array_remove(list, 0);
}

int sqlite_runner_attach(struct sqlite_runner *runner, struct error *err)
{
    sqlite3_limit(runner->db, SQLITE_LIMIT_ATTACHED, 0);
    if (sqlite3_set_authorizer(runner->db, authorize, runner) != SQLITE_OK ||
        sqlite3_create_function(runner->db, "berm_kept", 2, SQLITE_UTF8 | SQLITE_DIRECTONLY, runner,
                                give_kept, NULL, NULL) != SQLITE_OK)
        return sqlite_fail(runner->db, err);
    return 0;
}

static void keep_value(json_t *keeping, sqlite3_stmt *query)
{
    AUTO_BUF value = {0};
    AUTO_BUF identity = {0};

    sqlite_add_row_image(&value, query, 0, 1);
    sqlite_add_row_image(&identity, query, 1, sqlite3_column_count(query));
    struct sqlite_digest digest = sqlite_digest_image(&identity);
    AUTO_FREE char *encoded = base64_encode(value.data, value.len);
    if (!json_object_get(keeping, digest.text))
        json_object_set_new(keeping, digest.text, json_array());
    json_array_append_new(json_object_get(keeping, digest.text), json_string(encoded));
}

/* With `keeping`, its rows go there. */
static int execute(sqlite3 *db, const char *statement, json_t *keeping, struct error *err)
{
    AUTO_QUERY *query = NULL;
    const char *rest;
    int more;

    if (sqlite3_prepare_v2(db, statement, -1, &query, &rest) != SQLITE_OK)
        return sqlite_fail(db, err);
    if (!query || *rest)
        return FAIL(err, "a definition is not one statement");
    if (keeping)
        sqlite3_bind_int(query, sqlite3_bind_parameter_index(query, ":checking"), true);
    while ((more = sqlite_next(query, err)) > 0)
        if (keeping)
            keep_value(keeping, query);
    return more;
}

static int change_row(sqlite3 *db, const char *statement, const char *what, struct error *err)
{
    if (execute(db, statement, NULL, err) < 0)
        return err->code == EEXIST ? WRAP(err, "%s collides with a row of the source", what)
                                   : WRAP(err, "%s", what);
    return sqlite3_changes(db) == 1 ? 0 : FAIL(err, "%s has changed on both sides", what);
}

static int expect(sqlite3 *db, const char *statement, const char *remark, struct error *err)
{
    const char *what = remark + strcspn(remark, " ");
    struct sqlite_digest digest;

    if (sqlite_digest_query(db, statement, &digest, err) < 0)
        return WRAP(err, "cannot check%s", what);
    return text_starts(remark, digest.text) ? 0 : FAIL(err, "both sides have changed%s", what);
}

static void allow_orphans(json_t *orphans, const char *remark)
{
    AUTO_FREE char *digest = text_slice(remark, strcspn(remark, " "));
    json_int_t count = strtoll(remark + strlen(digest), NULL, 10);

    if (orphans && count > json_integer_value(json_object_get(orphans, digest)))
        json_object_set_new(orphans, digest, json_integer(count));
}

static int obey(const struct sqlite_runner *runner, const char *statement, struct error *err)
{
    const char *end = text_starts(statement, "/* ") ? strstr(statement + 3, " */") : NULL;
    AUTO_FREE char *remark =
        text_slice(statement + (end ? 3 : 0), end ? (size_t)(end - statement - 3) : 0);

    if (text_starts(remark, "row "))
        return change_row(runner->db, statement, remark + strlen("row "), err);
    if (text_starts(remark, "expect "))
        return expect(runner->db, statement, remark + strlen("expect "), err);
    if (text_starts(remark, "orphans ")) {
        allow_orphans(runner->orphans, remark + strlen("orphans "));
        return 0;
    }
    return execute(runner->db, statement, text_equal(remark, "keep") ? runner->keeping : NULL, err);
}

int sqlite_run(struct sqlite_runner *runner, const char *statement, struct error *err)
{
    /* SQLite also rolls back when a query finds no memory or disk. This would commit by itself. */
    if (sqlite3_get_autocommit(runner->db))
        return FAIL(err, "the transaction was rolled back, for want of memory or of a disk");
    runner->wary = true;
    int result = obey(runner, statement, err);
    runner->wary = false;
    /* A statement can ask that its failure end the transaction, and the rest must not run then. */
    return result == 0 && sqlite3_get_autocommit(runner->db)
               ? FAIL(err, "the script ended its transaction")
               : result;
}

int sqlite_run_query(struct sqlite_runner *runner, const char *query, struct sqlite_digest *digest,
                     struct error *err)
{
    runner->wary = true;
    int result = sqlite_digest_query(runner->db, query, digest, err);
    runner->wary = false;
    return result;
}

void sqlite_add_remark(struct buf *sql, const char *verb, const char *what)
{
    AUTO_BUF text = {0};

    text_escape(&text, what, strnlen(what, REMARK_MAX), "");
    for (char *end = text.data; end && (end = strstr(end, "*/"));)
        *end = '_';
    buf_printf(sql, "/* %s %s */ ", verb, buf_text(&text));
}
