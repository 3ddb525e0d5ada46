#include "sandbox/screening.h"

#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/record.h"

#define PATIENCE_SECONDS 120
#define DETAILS_MAX 20
#define NAMED_IN_ERROR 3

int screening_run(const struct state *state, const struct policy *policy, const struct buf *batch,
                  struct findings *findings, struct error *err)
{
    AUTO_STRV argv = {0};
    AUTO_BUF answer = {0};
    char *helper = NULL;

    TRY(process_find_helper("berm-scan", &helper, err));
    strv_add_owned(&argv, helper);
    strv_add_words(&argv,
                   WORDS("scan-batch", "--state", state->path, "--config", state->config_dir));
    STRV_EACH (path, policy_list(policy, KEY_SCAN_RULES))
        strv_printf(&argv, "--rules=%s", path);
    STRV_EACH (entry, policy_list(policy, KEY_SCAN_SUPPRESS))
        strv_printf(&argv, "--suppress=%s", entry);
    struct program program = {.argv = strv_words(&argv),
                              .dir = "/",
                              .env = process_bare_env(),
                              .seconds = PATIENCE_SECONDS};
    if (process_capture(program, batch, &answer, err) != 0) {
        const char *said = strstr(err->text, ": berm: ");
        AUTO_FREE char *cause = text_copy(said ? said + strlen(": berm: ") : err->text);

        return FAIL(err, "the scan failed: %s", cause);
    }
    AUTO_JSON *stored = json_loadb(buf_text(&answer), answer.len, 0, NULL);
    return findings_load(stored, findings, err) < 0 ? WRAP(err, "the scan failed") : 0;
}

static enum severity least_that_stops(const struct policy *policy)
{
    uint64_t gate = policy_number(policy, KEY_SCAN_GATE);

    return gate == SCAN_HIGH ? SEVERITY_HIGH : gate == SCAN_MEDIUM ? SEVERITY_MEDIUM : SEVERITY_LOW;
}

/* Without `details`, the error itself has to say it all. */
static int check(const struct state *state, const struct policy *policy, const struct buf *batch,
                 struct strv *details, struct error *err)
{
    enum severity least = least_that_stops(policy);
    AUTO_FINDINGS findings = {0};
    AUTO_STRV named = {0};
    size_t count = 0;

    TRY(screening_run(state, policy, batch, &findings, err));
    FOR_EACH (finding, &findings) {
        if (finding->severity < least)
            continue;
        if (++count <= DETAILS_MAX && details)
            strv_add_owned(details, finding_describe(finding));
        if (count <= NAMED_IN_ERROR && details)
            strv_printf(&named, "%s in %.200s", finding->rule, finding->path);
        else if (count <= NAMED_IN_ERROR)
            strv_add_owned(&named, finding_describe(finding));
    }
    if (count == 0)
        return 0;
    AUTO_FREE char *list = strv_join(&named, "; ");
    error_set(err, 0, "scan.gate is %s, and the scan has %zu finding%s: %s%s",
              severity_names[least], count, text_plural(count), list,
              count > NAMED_IN_ERROR ? "; ..." : "");
    err->code = SCREENING_REFUSED;
    return -1;
}

static int add_code(struct buf *batch, const char *label, const char *code, size_t len,
                    struct error *err)
{
    if (len > SCAN_FILE_MAX)
        return FAIL(err, "scan.gate is on, and %s is larger than the %s that can be scanned", label,
                    units_format(UNIT_BYTES, SCAN_FILE_MAX).text);
    batch_add(batch, &(struct piece){PIECE_CODE, label, code, len});
    return 0;
}

int screening_check_code(const struct state *state, const struct policy *policy, const char *label,
                         const char *code, size_t len, struct error *err)
{
    AUTO_BUF batch = {0};

    if (!screening_is_on(policy))
        return 0;
    TRY(add_code(&batch, label, code, len, err));
    return check(state, policy, &batch, NULL, err);
}

static bool is_interpreter(const char *word)
{
    AUTO_FREE char *name = text_slice(path_name(word), strcspn(path_name(word), "0123456789"));

    return words_have(WORDS("sh", "bash", "dash", "zsh", "ksh", "fish", "source", ".", "python",
                            "node", "deno", "bun", "tsx", "ruby", "perl", "php", "lua", "Rscript"),
                      name);
}

/* A program that is compiled, or is the system's own, has nothing to read. */
static int add_script(const struct project *project, const char *dir, const char *word,
                      struct buf *batch, struct error *err)
{
    AUTO_FREE char *named = path_absolute(dir, word);
    AUTO_FREE char *real = path_resolve(named);
    const char *inside = path_below(real, project->workspace);
    AUTO_FD root = dir_open("/");
    AUTO_FD file = file_open_regular(root, real + 1);
    AUTO_BUF text = {0};
    char magic[4] = "";

    if (file < 0 || (!inside && path_below(real, "/usr")) ||
        (pread(file, magic, sizeof(magic), 0) > 0 && memcmp(magic, "\177ELF", sizeof(magic)) == 0))
        return 0;
    if (!inside && path_below(named, project->workspace))
        return FAIL(err, "scan.gate is on, and %s is a link that leads out of the workspace", word);
    if (fd_read_all(file, SCAN_FILE_MAX, &text) < 0)
        return FAIL_ERRNO(err, "scan.gate is on, and %s cannot be scanned", word);
    return add_code(batch, inside ?: real, buf_text(&text), text.len, err);
}

/* Those are a path where a command starts, and the first file after an interpreter. */
static int add_scripts(const struct project *project, const char *dir, const struct strv *words,
                       struct strv *seen, struct buf *batch, struct error *err)
{
    bool starts = true;
    bool interpreted = false;

    STRV_EACH (word, words) {
        AUTO_FREE char *path = path_absolute(dir, word);
        struct stat st;
        bool is_file = file_stat(AT_FDCWD, path, &st, 0) == 0 && S_ISREG(st.st_mode);
        bool runs =
            is_file && (interpreted || (strchr(word, '/') && (starts || st.st_mode & 0111)));

        if (runs && !strv_has(seen, path)) {
            strv_add(seen, path);
            TRY(add_script(project, dir, word, batch, err));
        }
        interpreted = is_interpreter(word) || (interpreted && !is_file);
        starts = false;
    }
    return 0;
}

int screening_check_start(const struct state *state, const struct project *project, const char *dir,
                          const struct strv *command, struct strv *details, struct error *err)
{
    AUTO_BUF batch = {0};
    AUTO_STRV words = {0};
    AUTO_STRV seen = {0};

    if (!screening_is_on(&project->policy))
        return 0;
    AUTO_FREE char *line = strv_join(command, " ");
    batch_add(&batch, &(struct piece){PIECE_WORKSPACE, project->workspace});
    TRY(add_code(&batch, "command", line, strlen(line), err));
    TRY(add_scripts(project, dir, command, &seen, &batch, err));
    /* The text of `sh -c` names scripts too. */
    strv_split(&words, line, " \t\n;&|<()`'\"");
    TRY(add_scripts(project, dir, &words, &seen, &batch, err));
    if (check(state, &project->policy, &batch, details, err) == 0)
        return 0;
    return err->code == SCREENING_REFUSED
               ? HINT(err, "to accept one, add \"RULE PATH\" to scan.suppress in your own policy")
               : -1;
}

static int add_tools(const json_t *tools, struct buf *batch, struct error *err)
{
    size_t index;
    json_t *tool;

    json_array_foreach (tools, index, tool) {
        AUTO_FREE char *text = json_dumps(tool, JSON_COMPACT | JSON_ENCODE_ANY);
        AUTO_FREE char *label =
            text_format("tool %.100s", json_string_value(json_object_get(tool, "name")) ?: "?");

        if (!text)
            return FAIL(err, "%s cannot be scanned", label);
        batch_add(batch, &(struct piece){PIECE_TOOLS, label, text, strlen(text)});
    }
    return 0;
}

int screening_check_tools(const struct state *state, const struct policy *policy,
                          const json_t *tools, struct error *err)
{
    AUTO_BUF batch = {0};

    if (!screening_is_on(policy))
        return 0;
    TRY(add_tools(tools, &batch, err));
    return check(state, policy, &batch, NULL, err);
}

int screening_describe_tools(const struct state *state, const struct policy *policy,
                             const json_t *tools, struct strv *lines, struct error *err)
{
    AUTO_FINDINGS findings = {0};
    AUTO_BUF batch = {0};

    TRY(add_tools(tools, &batch, err));
    if (batch.len > 0)
        TRY(screening_run(state, policy, &batch, &findings, err));
    FOR_EACH (finding, &findings)
        strv_add_owned(lines, finding_describe(finding));
    return 0;
}

void screening_record(const struct sandbox *sandbox, const struct error *refusal)
{
    AUTO_FREE char *path = record_path(sandbox);

    record_done(sandbox->state, path,
                json_pack("{sssossss}", "event", "scan", "text", json_report_text(refusal->text),
                          "decision", "deny", "rule", "scan.gate"));
}
