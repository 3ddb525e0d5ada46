/* run_command and run_code. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "mcp/command.h"
#include "mcp/tools.h"
#include "sandbox/screening.h"

#define USUAL_SECONDS 120

/*
 * Code is an argument, so that the log shows it, standard input stays free and imports are found
 * from the workspace. Linux takes 128K in one.
 */
#define CODE_MAX (120 * KIB)

static const struct language {
    const char *name;
    const char *program, *fallback;
    const char *option;
    const char *prefix; /* keeps code that starts with a dash from being an option */
    const char *file;   /* that the scanner takes it for */
} languages[] = {
    {"command", "bash", "sh", "-c", " ", "command.sh"},
    {"python", "python3", "python", "-c", "", "code.py"},
    {"javascript", "node", NULL, "-e", " ", "code.js"},
    {"node", "node", NULL, "-e", " ", "code.js"},
    {"bash", "bash", NULL, "-c", " ", "code.sh"},
    {"sh", "sh", NULL, "-c", " ", "code.sh"},
    {"ruby", "ruby", NULL, "-e", "", "code.rb"},
    {"perl", "perl", NULL, "-e", "", "code.pl"},
};

static void add_section(struct buf *text, const char *heading, const json_t *stream)
{
    if (json_string_length(stream) == 0)
        return;
    buf_printf(text, "%s%s", heading, json_string_value(stream));
    if (!text_ends(buf_text(text), "\n"))
        buf_add_char(text, '\n');
}

static void report(struct tool_call *call, const struct mcp_command *command)
{
    json_t *out = excerpt_text(&command->out);
    json_t *errors = excerpt_text(&command->errors);

    add_section(&call->text, "", out);
    add_section(&call->text, "[stderr]\n", errors);
    STRV_EACH (line, &command->notes)
        buf_printf(&call->text, "[berm: %s]\n", line);
    buf_printf(&call->text, "[exit code %d]", command->status);
    call->failed = command->status != 0;
    call->result = json_pack("{sisososbsbso}", "exit_code", command->status, "stdout", out,
                             "stderr", errors, "timed_out", command->timed_out, "truncated",
                             excerpt_is_cut(&command->out) || excerpt_is_cut(&command->errors),
                             "notes", json_report_list(&command->notes));
}

static int screen(const struct tool_call *call, const char *label, const char *code, size_t len,
                  struct error *err)
{
    const struct mcp_service *service = call->family->service;

    if (screening_check_code(service->state, &service->project->policy, label, code, len, err) == 0)
        return 0;
    screening_record(&call->sandbox, err);
    return -1;
}

static int run(struct tool_call *call, const char *name, const char *code, struct error *err)
{
    const struct mcp_service *service = call->family->service;
    const struct language *language = languages;
    uint64_t seconds = (uint64_t)tool_number(call, "timeout_seconds", 0);
    AUTO_COMMAND command = {
        .dir = tool_text(call, "cwd"),
        .input = tool_text(call, "stdin"),
        .input_len = json_string_length(json_object_get(call->arguments, "stdin")),
        .timeout = LESSER((seconds ? seconds : USUAL_SECONDS) * 1000, service->timeout),
        .cancel = call->cancel,
        .out.limit = service->output_max,
        .errors.limit = service->output_max};

    while (language < languages + COUNT(languages) - 1 && !text_equal(language->name, name))
        language++;
    if (strlen(code) > CODE_MAX)
        return FAIL(err, "that is more than %s of code; write it to a file and run that",
                    units_format(UNIT_BYTES, CODE_MAX).text);
    TRY(screen(call, language->file, code, strlen(code), err));
    /* It is code too, if the command is an interpreter. */
    if (command.input)
        TRY(screen(call, "stdin", command.input, command.input_len, err));
    AUTO_FREE char *word = text_format("%s%s", strchr("-+", *code) ? language->prefix : "", code);
    const char *argv[] = {language->program, language->option, word, NULL};
    command.argv = argv;
    TRY(mcp_command_run(call->family, &call->sandbox, &command, err));
    if (!command.started && command.status == COMMAND_NOT_FOUND && language->fallback) {
        argv[0] = language->fallback;
        strv_free(&command.notes);
        TRY(mcp_command_run(call->family, &call->sandbox, &command, err));
    }
    report(call, &command);
    return 0;
}

int tool_run_command(struct tool_call *call, struct error *err)
{
    return run(call, "command", tool_text(call, "command"), err);
}

int tool_run_code(struct tool_call *call, struct error *err)
{
    return run(call, tool_text(call, "language"), tool_text(call, "code"), err);
}
