#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "cli/report.h"
#include "review/databases.h"
#include "review/marks.h"
#include "review/seen.h"
#include "review/views.h"

/* A report in JSON is left in `*report`, since it is not complete until it has been recorded. */
static int render(const struct invocation *call, struct review *review, FILE *out, json_t **report,
                  struct error *err)
{
    struct rendering how = {out, isatty(STDOUT_FILENO), say_in_colour(STDOUT_FILENO),
                            cli_has(call, "ignored"), call->rest.count == 0};

    if (cli_has(call, "tool"))
        return views_make_pair(review, err);
    if (cli_has(call, "sql") && !cli_has(call, "json"))
        return report_sql(review, &how, err);
    if (!cli_has(call, "no-scan"))
        marks_find(review, how.ignored);
    if (!cli_has(call, "json"))
        return (cli_has(call, "stat") ? report_stat : report_patch)(review, &how, err);
    *report = report_json(review, &how);
    return cli_has(call, "patches") ? report_add_patches(review, &how, *report, err) : 0;
}

static int conclude(const struct invocation *call, struct review *review, struct error *err)
{
    struct tally tally = review_tally(review);

    if (tally.files + tally.ignored + tally.commits + tally.databases +
                review->home.changes.count ==
            0 &&
        !cli_has(call, "json"))
        say("%s has no changes%s", review->sandbox->name, review->running ? " yet" : " left");
    review_warn(review, &tally);
    if (cli_has(call, "peek"))
        return 0;
    /* The script shows no file, and a diff tool no database. */
    FOR_EACH (change, &review->changes)
        change->selected &= !cli_has(call, "sql");
    FOR_EACH (database, &review->databases)
        database->selected &= !cli_has(call, "tool");
    return seen_record(review, call->rest.count == 0 && !cli_has(call, "sql"), err);
}

struct request {
    struct invocation *call;
    struct sandbox *sandbox;
    FILE *out;
};

static int review_and_render(void *context, struct error *err)
{
    const struct request *request = context;
    const struct invocation *call = request->call;
    const char *from = cli_value(call, "from");
    AUTO_REVIEW review = REVIEW_INIT;
    AUTO_JSON *report = NULL;

    TRY(review_prepare_process(&call->state, err));
    TRY(from ? review_open_between(request->sandbox, from, cli_value(call, "to"), &review, err)
             : review_open(request->sandbox, &review, err));
    if (!from)
        TRY(databases_review(&review, err));
    /* As with git, a path that has no change is an empty diff. */
    if (report_select(call, &review, err) < 0 && err->code != ENOENT)
        return -1;
    TRY(render(call, &review, request->out, &report, err));
    if (!from)
        TRY(conclude(call, &review, err));
    if (report) {
        AUTO_FREE char *digest = from || cli_has(call, "peek") ? NULL : seen_digest(&review);

        json_object_set_new(report, "review", json_report_text(digest));
        json_dumpf(report, request->out, JSON_INDENT(2) | JSON_ENSURE_ASCII);
        fputc('\n', request->out);
    }
    return fflush(request->out) == 0 ? 0 : FAIL_ERRNO(err, "cannot write the diff");
}

static int page(const struct invocation *call, int text, struct error *err)
{
    const char *chosen = getenv("BERM_PAGER") ? getenv("BERM_PAGER") : getenv("PAGER");
    AUTO_STRV argv = {0};
    char block[1 << 16];
    pid_t pid;

    if (lseek(text, 0, SEEK_END) <= 0 || lseek(text, 0, SEEK_SET) < 0)
        return 0;
    strv_split(&argv, chosen ? chosen : "less", " \t");
    AUTO_FREE char *pager = argv.count > 0 && isatty(STDOUT_FILENO) && !cli_has(call, "no-pager") &&
                                    !cli_has(call, "json")
                                ? process_find(argv.items[0], getenv("PATH"))
                                : NULL;
    if (pager) {
        text_replace(argv.items, pager);
        setenv("LESS", "FRX", 0);
        TRY(process_start(&(struct program){.argv = strv_words(&argv), .stdio = {text, 1, 2}}, &pid,
                          err));
        signal(SIGINT, SIG_IGN);
        process_wait(pid);
        return 0;
    }
    for (ssize_t got; (got = read(text, block, sizeof(block))) > 0;)
        if (fd_write_all(STDOUT_FILENO, block, (size_t)got) < 0)
            return FAIL_ERRNO(err, "cannot write the diff");
    return 0;
}

static int start_difftool(const struct sandbox *sandbox, struct error *err)
{
    AUTO_FREE char *before = path_join(sandbox->path, VIEW_BEFORE);
    AUTO_FREE char *after = path_join(sandbox->path, VIEW_AFTER);
    pid_t pid;

    /* In the workspace, so that the tool chosen for this repository is the one that starts. */
    TRY(process_start(
        &(struct program){.argv = WORDS("git", "difftool", "--no-index", before, after),
                          .dir = sandbox->workspace,
                          .stdio = {0, 1, 2}},
        &pid, err));
    /* 1 only says that they differ. */
    return process_wait(pid) > 1 ? FAIL(err, "git difftool failed") : 0;
}

static int nothing_pending(const struct invocation *call, const struct error *err)
{
    AUTO_JSON *empty = json_pack("{snsns[]s[]s[]s[]s[]}", "sandbox", "state", "files", "commits",
                                 "databases", "home", "notes");

    if (cli_has(call, "json"))
        json_print(empty);
    else
        say_error(err);
    return 0;
}

int diff_command(struct invocation *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    if (cli_has(call, "patches") && !cli_has(call, "json")) {
        error_set(err, 0, "--patches needs --json");
        return cli_usage_error(call, err);
    }
    if (cli_has(call, "to") && !cli_has(call, "from")) {
        error_set(err, 0, "--to needs --from");
        return cli_usage_error(call, err);
    }
    TRY(cli_open(call, err));
    if (cli_choose(call, strv_words(&call->names)[0], false, &sandbox, err) < 0)
        return err->code == ENOENT ? nothing_pending(call, err) : -1;
    /* It is written out whole first, so that a pager left open does not hold the sandbox's lock. */
    AUTO_FD text = memfd_create("diff", MFD_CLOEXEC);
    struct request request = {call, &sandbox, fdopen(fd_copy(text), "w")};
    if (!request.out)
        return FAIL_ERRNO(err, "cannot make room for the diff");
    int result = process_in_child(review_and_render, &request, err);
    fclose(request.out);
    TRY(result);
    TRY(report_use_safe_path(&sandbox, err));
    return cli_has(call, "tool") ? start_difftool(&sandbox, err) : page(call, text, err);
}
