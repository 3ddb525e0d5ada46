/* `scan`, and the same for another part of berm; see sandbox/screening.h. */
#include "cli/scan.h"

#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "scan/batch.h"

#define SYSTEM_RULES "/etc/berm/rules"
#define STATE_RULES "compiled-rules"

/* `paths` are the policy's rules. */
static int prepare(const struct invocation *call, int state, const char *config_dir,
                   const struct strv *paths, struct scanner *scanner, struct error *err)
{
    AUTO_FREE char *own = path_join(config_dir, "rules");
    AUTO_FD cache = dir_make(state, STATE_RULES, 0700);
    AUTO_FREE char *helper = NULL;
    AUTO_STRV all = {0};

    TRY(process_find_helper("berm-scan", &helper, err));
    strv_add_owned(&all, path_absolute(helper, "../rules"));
    if (file_exists(AT_FDCWD, SYSTEM_RULES))
        strv_add(&all, SYSTEM_RULES);
    if (file_exists(AT_FDCWD, own))
        strv_add(&all, own);
    strv_merge(&all, paths);
    cli_values(call, "rules", &all);
    cli_values(call, "suppress", &scanner->suppress);
    scanner->read_settings = scan_servers;
    TRY(ruleset_load(&all, cache, &scanner->rules, err));
    return scanner->rules.count > 0 ? 0 : FAIL(err, "there are no rules in %s", all.items[0]);
}

static int read_input(struct scanner *scanner, struct error *err)
{
    AUTO_BUF bytes = {0};

    if (fd_read_all(STDIN_FILENO, SCAN_FILE_MAX, &bytes) < 0)
        return FAIL_ERRNO(err, "cannot scan standard input");
    const char *first = buf_text(&bytes) + strspn(buf_text(&bytes), " \t\r\n");
    bool is_json = *first == '{' || kind_by_content(KIND_CODE, &bytes) != KIND_CODE;
    /* The name tells how it is read. */
    scanner_read(scanner, is_json ? "stdin.json" : "stdin", KIND_CODE, buf_text(&bytes), bytes.len);
    return 0;
}

static void drop_below(struct findings *findings, enum severity least)
{
    size_t kept = 0;

    FOR_EACH (finding, findings)
        if (finding->severity >= least)
            findings->items[kept++] = *finding;
        else
            finding_free(finding);
    findings->count = kept;
}

static json_t *make_report(const struct scanner *scanner)
{
    json_t *findings = json_array();

    FOR_EACH (finding, &scanner->findings)
        json_array_append_new(findings, finding_to_json(finding));
    return json_pack("{sosIsI}", "findings", findings, "files", (json_int_t)scanner->files,
                     "suppressed", (json_int_t)scanner->suppressed);
}

static void print_findings(const struct invocation *call, const struct scanner *scanner)
{
    size_t count = scanner->findings.count;

    if (cli_has(call, "sarif") || cli_has(call, "json")) {
        AUTO_JSON *report =
            cli_has(call, "sarif") ? scan_sarif(&scanner->findings) : make_report(scanner);

        json_print(report);
        return;
    }
    FOR_EACH (finding, &scanner->findings) {
        AUTO_FREE char *line = finding_describe(finding);

        print_line("%s", line);
    }
    fflush(stdout);
    say("%zu finding%s in %zu file%s, and %zu suppressed", count, text_plural(count),
        scanner->files, text_plural(scanner->files), scanner->suppressed);
}

int scan_command(struct invocation *call, struct error *err)
{
    AUTO_SCANNER scanner = {.obeys_comments = !cli_has(call, "no-inline")};
    const struct policy *policy = &call->project.policy;
    enum severity least = SEVERITY_LOW;

    if (cli_has(call, "severity") && !severity_parse(cli_value(call, "severity"), &least)) {
        error_set(err, 0, "--severity is high, medium or low");
        return cli_usage_error(call, err);
    }
    if (cli_has(call, "json") && cli_has(call, "sarif")) {
        error_set(err, 0, "--json and --sarif exclude each other");
        return cli_usage_error(call, err);
    }
    TRY(cli_open(call, err));
    TRY(cli_load_policy(call, false, err));
    project_report_policy(&call->project);
    scanner.cwd = call->project.cwd;
    scanner.workspace = call->project.workspace;
    strv_merge(&scanner.suppress, policy_list(policy, KEY_SCAN_SUPPRESS));
    TRY(prepare(call, call->state.dir, call->state.config_dir, policy_list(policy, KEY_SCAN_RULES),
                &scanner, err));
    strv_merge(&call->names, &call->rest);
    if (call->names.count == 0)
        strv_add(&call->names, cli_value(call, "workspace") ?: ".");
    STRV_EACH (path, &call->names)
        TRY(text_equal(path, "-") ? read_input(&scanner, err)
                                  : scanner_read_path(&scanner, path, err));
    TRY(scanner_finish(&scanner, err));
    drop_below(&scanner.findings, least);
    print_findings(call, &scanner);
    call->status = scanner.findings.count > 0 ? EXIT_REFUSED : 0;
    return 0;
}

static int read_piece(struct scanner *scanner, const struct piece *piece, struct error *err)
{
    switch (piece->type) {
    case PIECE_WORKSPACE:
        return scanner_read_workspace(scanner, piece->label, err);
    case PIECE_FILE:
        scanner_read_file(scanner, piece->label, false, piece->bytes, piece->len);
        return 0;
    case PIECE_CODE:
    case PIECE_TOOLS:
        scanner_read(scanner, piece->label, piece->type == PIECE_CODE ? KIND_CODE : KIND_TOOLS,
                     piece->bytes, piece->len);
        return 0;
    }
    return FAIL(err, "a piece is of an unknown type");
}

int scan_batch_command(struct invocation *call, struct error *err)
{
    AUTO_FD state = dir_open(cli_value(call, "state") ?: "");
    AUTO_SCANNER scanner = {0};
    AUTO_BUF batch = {0};
    struct piece piece;
    size_t offset = 0;
    int more;

    if (fd_read_all(STDIN_FILENO, BATCH_MAX, &batch) < 0)
        return FAIL_ERRNO(err, "cannot read what is to be scanned");
    TRY(prepare(call, state, cli_value(call, "config") ?: "/", &(struct strv){0}, &scanner, err));
    for (; (more = batch_next(&batch, &offset, &piece, err)) > 0; scanner.piece++)
        TRY(read_piece(&scanner, &piece, err));
    TRY(more);
    TRY(scanner_finish(&scanner, err));
    AUTO_JSON *stored = findings_store(&scanner.findings);
    json_print(stored);
    return 0;
}
