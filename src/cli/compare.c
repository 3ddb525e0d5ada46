#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "cli/report.h"
#include "cli/stored.h"
#include "review/databases.h"
#include "sandbox/attach.h"
#include "sandbox/snapshots.h"
#include "tiers/script.h"
#include "workspace/patch.h"

struct row {
    const char *name;
    struct tally tally;
    size_t added, removed; /* lines */
    json_t *databases;
    struct strv alarms;
    int status; /* of the check */
    int64_t milliseconds;
};

static void rows_free(struct row **rows)
{
    for (struct row *row = *rows; row->name; row++) {
        json_decref(row->databases);
        strv_free(&row->alarms);
    }
    free(*rows);
}

static int count_changes(struct sandbox *sandbox, struct row *row, struct error *err)
{
    AUTO_REVIEW review = REVIEW_INIT;

    TRY(review_open(sandbox, &review, err));
    TRY(databases_review(&review, err));
    row->databases = report_databases_json(&review);
    report_database_alarms(&review, &row->alarms);
    row->tally = review_tally(&review);
    FOR_EACH (change, &review.changes) {
        AUTO(patch_free) struct patch patch = {0};

        if (change_is_listed(change) && !change->ignored_len)
            TRY(patch_make(&review.branch, change, true, &patch, err));
        row->added += patch.added;
        row->removed += patch.removed;
    }
    return 0;
}

static int run_in(const struct invocation *call, struct sandbox *trial, struct row *row,
                  struct error *err)
{
    AUTO_PROJECT project = {.checks = true};
    AUTO_SESSION session = SESSION_INIT;

    TRY(stored_load_policy(call, trial, &project, err));
    TRY(script_refuse_commands(&project.policy, "a check", err));
    strv_free(&trial->command);
    strv_add_words(&trial->command, WORDS("/bin/sh", "-c", cli_value(call, "check")));
    TRY(launch_start(
        &(struct launch){
            .sandbox = trial, .project = &project, .dir = trial->workspace, .temporary = true},
        &session, err));
    int64_t began = clock_steady();
    TRY(attach_run(
        &session,
        &(struct attachment){strv_words(&trial->command), &session.env, session.dir, true},
        &row->status, err));
    row->milliseconds = (clock_steady() - began) / NS_PER_MS;
    session_say_blocked(&session);
    return session.interrupted ? FAIL(err, "it was interrupted") : 0;
}

/* In a fork, so that what the check writes does not become part of the attempt. */
static int check(const struct invocation *call, struct sandbox *sandbox, struct row *row,
                 struct error *err)
{
    AUTO_FREE char *name =
        text_format("%.40s.check-%llx", sandbox->name, (unsigned long long)clock_wall());
    AUTO_SANDBOX trial = SANDBOX_INIT;
    struct error ignored;

    if (!cli_has(call, "quiet"))
        say("checking %s", sandbox->name);
    TRY(snapshots_lock(sandbox, err));
    TRY(snapshot_fork(sandbox, NULL, name, false, err));
    sandbox_unlock(sandbox, LOCK_REVIEW);
    TRY(sandbox_open(&call->state, name, &trial, err));
    int result = run_in(call, &trial, row, err);
    if (file_exists(AT_FDCWD, trial.path) && sandbox_retire(&trial, &ignored) == 0)
        sandbox_erase(&trial, SIZE_MAX);
    return result;
}

static json_t *row_to_json(const struct row *row, bool checked)
{
    json_t *check = checked ? json_pack("{sbsisI}", "passed", row->status == 0, "status",
                                        row->status, "milliseconds", (json_int_t)row->milliseconds)
                            : json_null();

    return json_pack("{sssOsosIsIsIsIsI}", "name", row->name, "databases", row->databases, "check",
                     check, "files", (json_int_t)row->tally.files, "insertions",
                     (json_int_t)row->added, "deletions", (json_int_t)row->removed, "commits",
                     (json_int_t)row->tally.commits, "protected", (json_int_t)row->tally.protected);
}

static void print_table(const struct row *rows, bool checked)
{
    int width = (int)strlen("NAME");

    for (const struct row *row = rows; row->name; row++)
        width = GREATER(width, (int)strlen(row->name));
    print_line("%-*s  %sFILES  %-15s COMMITS  PROTECTED", width, "NAME",
               checked ? "CHECK       TIME      " : "", "LINES");
    for (const struct row *row = rows; row->name; row++) {
        AUTO_FREE char *outcome =
            row->status ? text_format("fail (%d)", row->status) : text_copy("pass");
        AUTO_FREE char *check = text_format(
            "%-11s %-9s ", outcome,
            units_format(UNIT_MILLISECONDS, (uint64_t)GREATER(row->milliseconds, 1)).text);
        AUTO_FREE char *lines = text_format("+%zu -%zu", row->added, row->removed);

        print_line("%-*s  %s%-6zu %-15s %-8zu %zu", width, row->name, checked ? check : "",
                   row->tally.files, lines, row->tally.commits, row->tally.protected);
        STRV_EACH (line, &row->alarms)
            print_line("%-*s  %s", width, "", line);
    }
}

int compare_command(struct invocation *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO(rows_free) struct row *rows = memory_zeroed(call->names.count + 1, sizeof(*rows));
    AUTO_JSON *list = json_array();
    bool checked = cli_has(call, "check");
    bool any_passed = false;

    TRY(stored_open(call, 1, &sandbox, err));
    TRY(review_prepare_process(&call->state, err));
    /* Every name is checked before any check is run. */
    for (size_t i = 0; i < call->names.count; i++) {
        rows[i].name = call->names.items[i];
        TRY(cli_choose(call, rows[i].name, false, &sandbox, err));
        TRY(count_changes(&sandbox, &rows[i], err));
    }
    for (struct row *row = rows; row->name; row++) {
        if (checked && (cli_choose(call, row->name, false, &sandbox, err) < 0 ||
                        check(call, &sandbox, row, err) < 0))
            return WRAP(err, "cannot check %s", row->name);
        any_passed |= row->status == 0;
        json_array_append_new(list, row_to_json(row, checked));
    }
    if (cli_has(call, "json"))
        json_print(list);
    else
        print_table(rows, checked);
    call->status = any_passed ? 0 : EXIT_REFUSED;
    return 0;
}
