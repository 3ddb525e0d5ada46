/* The `db` commands, and those that berm runs for itself. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "database/jobs.h"
#include "database/postgres.h"
#include "database/sqlite.h"
#include "database/steward.h"
#include "limits/usage.h"
#include "sandbox/spares.h"

static uint64_t size_of(const struct database *database)
{
    AUTO_FD dir = dir_open(database->path);
    uint64_t bytes = 0;

    usage_of_tree(dir, &bytes);
    return bytes;
}

static json_t *describe(const struct database *database)
{
    return json_pack("{sssssosssssIsosI}", "name", database->name, "engine", database->engine,
                     "source", json_report_text(database->shown), "added",
                     units_iso_time(database->added).text, "taken",
                     units_iso_time(database->taken).text, "size", (json_int_t)size_of(database),
                     "masks", json_report_list(&database->masks), "warm",
                     (json_int_t)spares_count(database->state, database->name));
}

static int need_words(struct invocation *call, size_t count, struct error *err)
{
    TRY(cli_need_names(call, count, err));
    return state_open(&call->state, err);
}

static int add_masks(struct invocation *call, struct database *database, struct error *err)
{
    FOR_EACH (given, &call->flags) {
        if (!text_equal(given->name, "mask"))
            continue;
        size_t len = strcspn(given->value, "=");
        const char *rule = given->value[len] ? given->value + len + 1 : "hash";
        AUTO_FREE char *entry = text_format("%.*s=%s", (int)len, given->value, rule);
        if (!memchr(given->value, '.', len) ||
            !(words_have(WORDS("hash", "email", "null"), rule) || text_starts(rule, "value:"))) {
            error_set(err, 0,
                      "--mask takes TABLE.COLUMN, and then =hash, =email, =null or =value:TEXT");
            return cli_usage_error(call, err);
        }
        strv_set_variable(&database->masks, entry);
    }
    return 0;
}

static int name_source(const char *typed, struct database *database, struct error *err)
{
    bool is_url = text_starts(typed, "postgres://") || text_starts(typed, "postgresql://");
    const char *file = typed + (text_starts(typed, "sqlite:///") ? strlen("sqlite:///") : 0);

    text_replace(&database->engine, DATABASE_POSTGRES);
    text_replace(&database->source, typed);
    if (is_url || (strchr(typed, '=') && !strstr(typed, "://") && !file_exists(AT_FDCWD, typed)))
        return 0;
    if (strstr(file, "://"))
        return FAIL(err, "berm branches PostgreSQL and SQLite, and no %.*s",
                    (int)LESSER(strcspn(typed, ":"), 20), typed);
    text_replace(&database->engine, DATABASE_SQLITE);
    free(database->source);
    database->source = realpath(file, NULL);
    return database->source ? 0 : FAIL_ERRNO(err, "cannot open %s", file);
}

static int take_base(const struct state *state, struct database *database, struct error *err)
{
    AUTO_LAYERS layers = LAYERS_INIT;
    AUTO_FD names = state_subdir(state, STATE_DATABASES, err);
    const struct engine *engine;

    TRY(names);
    TRY(engine_find(database, &engine, err));
    TRY(layers_open(state, &layers, err));
    TRY(database_begin_base(database, &layers, err));
    if (engine->take(database, err) < 0) {
        /* It may have values that were to be masked. */
        dir_remove(layers.dir, database->layer);
        return -1;
    }
    TRY(database_seal_base(database, &layers, err));
    return layers_set_reference(names, database->name, database->layer, true, err);
}

static int fill_pool(const struct state *state, const char *name, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (spares_add(state, name, true, err) < 0)
            return WRAP(err, "cannot start a spare branch of %s", name);
    return 0;
}

static int take_and_report(const struct invocation *call, struct database *database,
                           struct error *err)
{
    int result = take_base(&call->state, database, err);
    size_t warm = result < 0 ? 0 : spares_drain(&call->state, database->name);

    layers_collect_if_free(&call->state);
    if (result < 0)
        return WRAP(err, "%s got no new base", database->name);
    TRY(fill_pool(&call->state, database->name, warm, err));
    AUTO_JSON *report = describe(database);
    if (cli_has(call, "json"))
        json_print(report);
    else
        say("%1$s has a base of %2$s; for a branch of it: berm run --db %1$s -- CMD",
            database->name, units_format(UNIT_BYTES, size_of(database)).text);
    return 0;
}

int db_add_command(struct invocation *call, struct error *err)
{
    AUTO_DATABASE database = {.added = clock_wall(), .facts = json_object()};
    AUTO_DATABASE other = {0};

    TRY(need_words(call, 2, err));
    const char *name = call->names.items[0];
    TRY(database_check_name(name, err));
    TRY(add_masks(call, &database, err));
    if (database_find(&call->state, name, &other, err) == 0) {
        error_set(err, 0, "there is a database named %s already", name);
        return HINT(err, "`berm db refresh %1$s` renews it, and `berm db rm %1$s` removes it",
                    name);
    }
    database.name = text_copy(name);
    json_object_set_new(database.facts, "method",
                        json_string(cli_has(call, "backup") ? "backup" : "dump"));
    TRY(name_source(call->names.items[1], &database, err));
    return take_and_report(call, &database, err);
}

int db_refresh_command(struct invocation *call, struct error *err)
{
    AUTO_DATABASE database = {0};

    TRY(need_words(call, 1, err));
    TRY(database_find(&call->state, call->names.items[0], &database, err));
    TRY(add_masks(call, &database, err));
    AUTO_FREE char *engine = text_copy(database.engine);
    if (call->names.count > 1)
        TRY(name_source(call->names.items[1], &database, err));
    else
        postgres_forget_environment();
    if (!text_equal(engine, database.engine))
        return FAIL(err, "%s is a %s database, and that source is not", database.name, engine);
    return take_and_report(call, &database, err);
}

int db_warm_command(struct invocation *call, struct error *err)
{
    AUTO_DATABASE database = {0};
    uint64_t count = 0;

    TRY(need_words(call, 2, err));
    if (units_parse(UNIT_COUNT, call->names.items[1], &count, err) < 0 || count > SPARES_MAX) {
        error_set(err, 0, "the pool takes a number from 0 to %d", SPARES_MAX);
        return cli_usage_error(call, err);
    }
    TRY(database_find(&call->state, call->names.items[0], &database, err));
    if (!text_equal(database.engine, DATABASE_POSTGRES))
        return FAIL(err, "%s has no server to keep warm", database.name);
    spares_drain(&call->state, database.name);
    TRY(fill_pool(&call->state, database.name, count, err));
    AUTO_JSON *report = describe(&database);
    if (cli_has(call, "json"))
        json_print(report);
    else
        say("%s has %zu spare branch%s running", database.name, (size_t)count,
            count == 1 ? "" : "es");
    return 0;
}

int db_ls_command(struct invocation *call, struct error *err)
{
    AUTO_JSON *list = json_array();
    AUTO_STRV names = {0};
    bool as_json = cli_has(call, "json");
    int width = (int)strlen("NAME");

    TRY(state_open(&call->state, err));
    AUTO_FD dir = dir_open_beneath(call->state.dir, STATE_DATABASES);
    dir_list(dir, SIZE_MAX, &names);
    strv_sort(&names);
    STRV_EACH (name, &names)
        width = GREATER(width, (int)strlen(name));
    if (!as_json && names.count > 0)
        print_line("%-*s  %-11s %-9s %-15s %-6s %s", width, "NAME", "ENGINE", "SIZE", "TAKEN",
                   "MASKS", "SOURCE");
    STRV_EACH (name, &names) {
        AUTO_DATABASE database = {0};

        if (database_find(&call->state, name, &database, err) < 0)
            say("%s", err->text);
        else if (as_json)
            json_array_append_new(list, describe(&database));
        else
            print_line("%-*s  %-11s %-9s %-15s %-6zu %s", width, name, database.engine,
                       units_format(UNIT_BYTES, size_of(&database)).text,
                       units_age(database.taken).text, database.masks.count, database.shown);
    }
    if (as_json)
        json_print(list);
    else if (names.count == 0)
        say("there are no databases; to add one: berm db add NAME URL|FILE");
    return 0;
}

int db_rm_command(struct invocation *call, struct error *err)
{
    AUTO_DATABASE database = {0};

    TRY(need_words(call, 1, err));
    AUTO_FD dir = dir_open_beneath(call->state.dir, STATE_DATABASES);
    STRV_EACH (name, &call->names) {
        TRY(database_check_name(name, err));
        if (database_find(&call->state, name, &database, err) < 0 && err->code == ENOENT)
            return -1;
    }
    STRV_EACH (name, &call->names)
        if (unlinkat(dir, name, 0) < 0 && errno != ENOENT)
            return FAIL_ERRNO(err, "cannot remove %s", name);
    STRV_EACH (name, &call->names)
        spares_drain(&call->state, name);
    layers_collect_if_free(&call->state);
    AUTO_JSON *report = json_pack("{so}", "removed", json_report_list(&call->names));
    if (cli_has(call, "json"))
        json_print(report);
    else
        STRV_EACH (name, &call->names)
            say("removed %s; its source is untouched, and sandboxes keep their branches", name);
    return 0;
}

int db_steward_command(struct invocation *call, struct error *err)
{
    (void)call;
    signal(SIGPIPE, SIG_IGN);
    return steward_run(STDIN_FILENO, err);
}

int db_jobs_command(struct invocation *call, struct error *err)
{
    signal(SIGPIPE, SIG_IGN);
    postgres_forget_environment();
    TRY(state_open(&call->state, err));
    return jobs_serve(&call->state, STDIN_FILENO, err);
}

int db_copy_command(struct invocation *call, struct error *err)
{
    return call->names.count == 2
               ? sqlite_file_copy(call->names.items[0], call->names.items[1], err)
               : FAIL(err, "db-copy takes two paths");
}

int db_settle_command(struct invocation *call, struct error *err)
{
    return call->names.count == 2
               ? sqlite_file_settle(call->names.items[0], call->names.items[1], err)
               : FAIL(err, "db-settle takes a directory and a name");
}
