#include "review/apply.h"

#include "base/file.h"
#include "base/path.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "cli/pick.h"
#include "cli/report.h"
#include "review/databases.h"
#include "review/undo.h"
#include "sandbox/record.h"

#define PATHS_RECORDED 1000

static void say_left_behind(const struct review *review, const struct application *plan,
                            bool on_branch, bool quiet)
{
    const char *name = review->sandbox->name;

    if (plan->held.count > 0) {
        say("held back %zu protected file%s, which would run on the host later:", plan->held.count,
            text_plural(plan->held.count));
        cli_say_some(&plan->held);
        say_more("read them with `berm diff %s`, then: berm apply %s --protected%s", name, name,
                 on_branch ? " --branch NEW" : "");
    }
    if (plan->kept_hidden.count > 0) {
        say("never applied, because the sandbox did not see the host's own version of:");
        cli_say_some(&plan->kept_hidden);
    }
    FOR_EACH (database, &review->databases) {
        const struct change *file = database->file;
        bool left = file ? file->changed && file->database && !file->ignored_len && !file->protected
                         : database->changed;

        if (left && !quiet)
            say("the database %s stayed behind; for that: berm apply %s",
                json_string_value(json_object_get(database->proposal.report, "name")), name);
    }
    STRV_EACH (line, &review->arrivals.stranded)
        say("%s", line);
    if (plan->ignored_left > 0 && !quiet)
        say("%zu ignored file%s stayed behind; for those: berm apply %s --ignored",
            plan->ignored_left, text_plural(plan->ignored_left), name);
}

static void say_applied(const struct review *review, const struct apply_options *options,
                        const struct application *plan)
{
    AUTO_BUF what = {0};

    buf_printf(&what, "%zu file%s", plan->applied, text_plural(plan->applied));
    if (plan->merged > 0)
        buf_printf(&what, " (%zu merged with your edits)", plan->merged);
    if (plan->commits > 0)
        buf_printf(&what, " and %zu commit%s", plan->commits, text_plural(plan->commits));
    FOR_EACH (database, &review->databases)
        if (database->selected)
            buf_printf(&what, " and the database %s",
                       json_string_value(json_object_get(database->proposal.report, "name")));
    const struct incoming *own = review->arrivals.items;
    if (!options->branch && plan->commits > 0 && !*own->prefix && own->host_branch)
        buf_printf(&what, " (on %s)", repo_branch_name(own->host_branch));
    if (options->branch)
        say("put %s from %s on the branch %s%s", what.data, review->sandbox->name, options->branch,
            plan->committed_rest ? ", with a new commit for what was uncommitted" : "");
    else
        say("applied %s from %s", what.data, review->sandbox->name);
    if (options->worktree)
        say_more("it is checked out in %s", options->worktree);
    else
        say_more("to take that back: berm undo");
}

static json_t *list_databases(const struct review *review)
{
    json_t *names = json_array();

    FOR_EACH (database, &review->databases)
        if (database->selected)
            json_array_append(names, json_object_get(database->proposal.report, "name"));
    return names;
}

static void print_report(const char *name, const struct review *review,
                         const struct apply_options *options, const struct application *plan,
                         bool done)
{
    json_t *files = json_array();

    FOR_EACH (change, &review->changes)
        if (done && change->selected && !change->implied)
            json_array_append_new(files, json_report_text(change->path));
    AUTO_JSON *report = json_pack(
        "{sssbsosIsosososIso}", "sandbox", name, "applied", done, "files", files, "commits",
        (json_int_t)(done ? plan->commits : 0), "branch", json_report_text(options->branch),
        "held_back", json_report_list(&plan->held), "hidden", json_report_list(&plan->kept_hidden),
        "ignored", (json_int_t)plan->ignored_left, "conflicts",
        json_report_list(&plan->files.conflicts));
    json_object_set_new(report, "worktree", json_report_text(options->worktree));
    json_object_set_new(report, "databases", done ? list_databases(review) : json_array());
    json_print(report);
}

static int check(const struct invocation *call, struct review *review,
                 const struct apply_options *options, struct application *plan, struct error *err)
{
    const char *command = cli_value(call, "check");
    int status = 0;

    if (!cli_has(call, "quiet"))
        say("checking the result in a fresh sandbox: %s", command);
    if (apply_check(review, options, plan, command, &status, err) < 0)
        return WRAP(err, "the check could not run, so nothing was applied");
    return status == 0 ? 0 : FAIL(err, "the check exited with %d, so nothing was applied", status);
}

static json_t *describe_plan(const struct apply_options *options, const struct application *plan,
                             const char *state)
{
    json_t *event = json_pack("{sssssIsIsb}", "event", "apply", "state", state, "files",
                              (json_int_t)plan->applied, "commits", (json_int_t)plan->commits,
                              "with_protected", options->protected);

    if (options->branch)
        json_object_set_new(event, "branch", json_report_text(options->branch));
    return event;
}

/* It is on record, and on the disk, before the first file changes. */
static int perform_on_record(struct review *review, const struct apply_options *options,
                             struct application *plan, int turn, struct error *err)
{
    const struct state *state = review->sandbox->state;
    AUTO_FREE char *log = record_path(review->sandbox);
    json_t *intent = describe_plan(options, plan, "begun");
    json_t *paths = json_array();

    for (size_t i = 0; i < LESSER(plan->files.count, PATHS_RECORDED); i++)
        json_array_append_new(paths, json_report_text(plan->files.items[i].path));
    json_object_set_new(intent, "paths", paths);
    json_t *merges = json_array();
    FOR_EACH (database, &review->databases) {
        json_t *report = database->proposal.report;

        if (database->selected)
            json_array_append_new(
                merges,
                json_pack("{sOsOsOsIsI}", "name", json_object_get(report, "name"), "source",
                          json_object_get(report, "source"), "digest",
                          json_object_get(report, "digest"), "destructive",
                          (json_int_t)json_array_size(json_object_get(report, "destructive")),
                          "protected",
                          (json_int_t)json_array_size(json_object_get(report, "protected"))));
    }
    json_object_set_new(intent, "databases", merges);
    if (record_event(state, log, intent, true, err) < 0)
        return WRAP(err, "nothing was applied");
    int result = apply_perform(review, options, plan, turn, err);
    record_done(state, log, describe_plan(options, plan, result < 0 ? "failed" : "done"));
    return result;
}

/* Returns 1 if anything was applied. */
static int plan_and_perform(struct invocation *call, struct review *review,
                            struct apply_options *options, struct application *plan,
                            struct error *err)
{
    TRY(report_select(call, review, err));
    FOR_EACH (database, &review->databases)
        database->selected &= !cli_has(call, "no-databases") && !options->branch;
    apply_hold_back(review, options, plan);
    if (cli_has(call, "interactive"))
        TRY(pick_changes(review, options, err));
    TRY(apply_plan(review, options, plan, err));
    if (plan->moves.count + plan->databases == 0 && (plan->applied == 0 || options->branch))
        return 0;
    if (cli_has(call, "check"))
        TRY(check(call, review, options, plan, err));
    /* The turn is taken last, so that a long check or an unanswered question holds up nobody else.
     */
    AUTO_FD turn = undo_take_turn(review->sandbox->state, true, err);
    TRY(turn);
    TRY(perform_on_record(review, options, plan, turn, err));
    return options->worktree && apply_add_worktree(review, options, err) < 0 ? -1 : 1;
}

int report_apply(struct invocation *call, struct review *review, bool unreviewed, struct error *err)
{
    const struct sandbox *sandbox = review->sandbox;
    AUTO_FREE char *worktree = cli_has(call, "worktree")
                                   ? path_absolute(call->project.cwd, cli_value(call, "worktree"))
                                   : NULL;
    struct apply_options options = {
        .ignored = cli_has(call, "ignored"),
        .protected = cli_has(call, "protected"),
        .destructive = cli_has(call, "destructive"),
        .commits = call->rest.count == 0 && !cli_has(call, "no-commits"),
        .whole = call->rest.count == 0,
        .unreviewed = unreviewed,
        .review = cli_value(call, "review"),
        .branch = cli_has(call, "branch") ? cli_value(call, "branch")
                  : worktree              ? sandbox->name
                                          : NULL,
        .worktree = worktree,
    };
    AUTO_APPLICATION plan = {0};
    int applied = plan_and_perform(call, review, &options, &plan, err);

    strv_add_words(&call->details, strv_words(&plan.files.conflicts));
    if (applied < 0 && plan.databases > 0 && plan.files.conflicts.count == 0)
        strv_add(&plan.files.conflicts, err->text);
    if (cli_has(call, "json"))
        print_report(sandbox->name, review, &options, &plan, applied > 0);
    TRY(applied);
    if (cli_has(call, "json"))
        return 0;
    if (!applied)
        say("nothing to apply from %s", sandbox->name);
    else if (!cli_has(call, "quiet"))
        say_applied(review, &options, &plan);
    say_left_behind(review, &plan, options.branch, cli_has(call, "quiet"));
    return 0;
}

int apply_command(struct invocation *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_REVIEW review = REVIEW_INIT;

    TRY(cli_open(call, err));
    TRY(review_prepare_process(&call->state, err));
    TRY(cli_choose(call, strv_words(&call->names)[0], true, &sandbox, err));
    TRY(review_open(&sandbox, &review, err));
    TRY(databases_review(&review, err));
    return report_apply(call, &review, cli_has(call, "unreviewed"), err);
}
