#include "mcp/tools.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* Whole numbers above this are not exact in every client. */
#define NUMBER_MAX 9007199254740991.0

enum kind {
    KIND_TEXT,
    KIND_DATA,
    KIND_NUMBER,
    KIND_SWITCH,
    KIND_TEXTS,
    KIND_OBJECTS
};

static const char *const kind_types[] = {"string",  "string", "integer",
                                         "boolean", "array",  "array"};
static const char *const kind_wishes[] = {"a string without NUL", "a string",
                                          "a whole number from 0", "true or false",
                                          "a list of strings"};

struct property {
    const char *name;
    enum kind kind;
    bool required;
    const char *help;
    const char *const *choices;
};

enum effect {
    EFFECT_READS,
    EFFECT_ADDS,
    EFFECT_REPLACES,
    EFFECT_RUNS
};

struct tool {
    const char *name, *title;
    tool_function *run;
    enum effect effect;
    const char *help;
    const struct property *input, *output;
};

#define PROPERTIES(...) ((const struct property[]){__VA_ARGS__, {0}})
#define SANDBOX                                                                                    \
    {                                                                                              \
        "sandbox", KIND_TEXT, false, "One of your forks. The default is \"" FAMILY_MAIN "\"."      \
    }
#define PATH                                                                                       \
    {                                                                                              \
        "path", KIND_TEXT, true, "Relative to the workspace, or absolute, or from ~/."             \
    }
#define RUN_INPUT                                                                                  \
    {"stdin", KIND_DATA, false, "Its standard input. The default is none."},                       \
        {"cwd", KIND_TEXT, false, "Where it starts. The default is the workspace."},               \
        {"timeout_seconds", KIND_NUMBER, false,                                                    \
         "When it is killed. The default is 120; the server has a ceiling."},                      \
        SANDBOX

static const struct property run_output[] = {
    {"exit_code", KIND_NUMBER, true, "124 after a time-out, and 128+N after signal N."},
    {"stdout", KIND_TEXT, true},
    {"stderr", KIND_TEXT, true},
    {"timed_out", KIND_SWITCH, true},
    {"truncated", KIND_SWITCH, true, "The middle of a stream was left out, at a mark."},
    {"notes", KIND_TEXTS, true, "What the sandbox blocked or limited."},
    {0},
};

static const struct tool tools[] = {
    {"run_command", "Run a command", tool_run_command, EFFECT_RUNS,
     "Run a shell command in the sandbox, with bash where there is one. Each call is a new shell; "
     "files persist. To leave a server running, redirect its output to a file and end with &.",
     PROPERTIES({"command", KIND_TEXT, true, "The command line."}, RUN_INPUT), run_output},
    {"run_code", "Run code", tool_run_code, EFFECT_RUNS,
     "Run a program in the sandbox, and return what it prints. Each call is a new process; files "
     "persist and variables do not.",
     PROPERTIES({"language", KIND_TEXT, true, "Its interpreter must be installed in the sandbox.",
                 WORDS("python", "javascript", "node", "bash", "sh", "ruby", "perl")},
                {"code", KIND_TEXT, true, "The source."}, RUN_INPUT),
     run_output},
    {"read_file", "Read a file", tool_read_file, EFFECT_READS,
     "Read a file in the sandbox. A long one comes in parts, and a binary one as base64.",
     PROPERTIES(PATH, {"offset", KIND_NUMBER, false, "The first byte, from 0."},
                {"length", KIND_NUMBER, false, "At most this many bytes."}, SANDBOX),
     PROPERTIES({"content", KIND_TEXT, true},
                {"encoding", KIND_TEXT, true, NULL, WORDS("utf-8", "base64")},
                {"size", KIND_NUMBER, true, "Of the whole file, in bytes."},
                {"truncated", KIND_SWITCH, true, "More follows."},
                {"next_offset", KIND_NUMBER, true, "Where to go on reading."})},
    {"write_file", "Write a file", tool_write_file, EFFECT_REPLACES,
     "Create or replace a file in the sandbox, and any directories that it needs.",
     PROPERTIES(PATH, {"content", KIND_DATA, true, "What it is to hold."},
                {"encoding", KIND_TEXT, false, "Of the content. The default is utf-8.",
                 WORDS("utf-8", "base64")},
                {"append", KIND_SWITCH, false, "Add to its end instead."}, SANDBOX),
     PROPERTIES({"bytes", KIND_NUMBER, true, "How many were written."})},
    {"list_files", "List files", tool_list_files, EFFECT_READS,
     "List a directory in the sandbox. It follows no link below that, and does not enter .git.",
     PROPERTIES({"path", KIND_TEXT, false, "The default is the workspace."},
                {"depth", KIND_NUMBER, false, "How many levels. The default is 1."}, SANDBOX),
     PROPERTIES({"entries", KIND_OBJECTS, true,
                 "Each has a path, and a type: file, directory, link or other."},
                {"truncated", KIND_SWITCH, true})},
    {"diff", "Show the changes", tool_diff, EFFECT_READS,
     "Show what the sandbox has changed in the workspace, as a patch. The user reviews and applies "
     "these changes; you cannot.",
     PROPERTIES({"paths", KIND_TEXTS, false, "Only these paths or patterns."},
                {"stat", KIND_SWITCH, false, "A line for each file, instead of the patch."},
                {"since", KIND_TEXT, false, "Only what changed after this snapshot."}, SANDBOX),
     PROPERTIES({"diff", KIND_TEXT, true}, {"truncated", KIND_SWITCH, true},
                {"review", KIND_TEXT, true, "The command with which the user reviews it."})},
    {"snapshot", "Take a snapshot", tool_snapshot, EFFECT_ADDS,
     "Keep the sandbox's files as they are now, to rewind to or to fork from. /tmp is not kept.",
     PROPERTIES({"label", KIND_TEXT, false, "Its name. The default is a numbered one."}, SANDBOX),
     PROPERTIES({"label", KIND_TEXT, true})},
    {"rewind", "Rewind to a snapshot", tool_rewind, EFFECT_REPLACES,
     "Take the sandbox back to a snapshot. That ends its processes. The present is kept as another "
     "snapshot.",
     PROPERTIES({"label", KIND_TEXT, true, "The snapshot."}, SANDBOX),
     PROPERTIES({"label", KIND_TEXT, true},
                {"kept", KIND_TEXT, true, "The snapshot that takes this rewind back."})},
    {"fork", "Fork the sandbox", tool_fork, EFFECT_ADDS,
     "Make an independent copy of the sandbox, to try something else. Pass its name as `sandbox` to "
     "the other tools.",
     PROPERTIES({"name", KIND_TEXT, true, "A short name for the copy."},
                {"snapshot", KIND_TEXT, false, "Start from this one, instead of the present."},
                SANDBOX),
     PROPERTIES({"sandbox", KIND_TEXT, true})},
    {"list_sandboxes", "List forks and snapshots", tool_list_sandboxes, EFFECT_READS,
     "List your sandboxes and their snapshots.", (const struct property[]){{0}},
     PROPERTIES(
         {"sandboxes", KIND_OBJECTS, true,
          "Each has its name as sandbox, its snapshots, and the user's command to review it."})},
    {"delete_snapshot", "Delete a snapshot", tool_delete_snapshot, EFFECT_REPLACES,
     "Delete a snapshot, to make room for another.",
     PROPERTIES({"label", KIND_TEXT, true, "The snapshot."}, SANDBOX),
     PROPERTIES({"deleted", KIND_TEXT, true})},
    {"delete_fork", "Delete a fork", tool_delete_fork, EFFECT_REPLACES,
     "Throw one of your forks away, with its changes.",
     PROPERTIES({"sandbox", KIND_TEXT, true, "The fork."}),
     PROPERTIES({"deleted", KIND_TEXT, true})},
};

static const struct tool *find_tool(const char *name)
{
    for (size_t i = 0; i < COUNT(tools); i++)
        if (text_equal(tools[i].name, name))
            return &tools[i];
    return NULL;
}

bool tools_have(const char *name)
{
    return find_tool(name) != NULL;
}

static json_t *describe_property(const struct property *property)
{
    json_t *schema =
        json_pack("{ssss*}", "type", kind_types[property->kind], "description", property->help);
    AUTO_STRV choices = {0};

    if (property->kind == KIND_TEXTS || property->kind == KIND_OBJECTS)
        json_object_set_new(
            schema, "items",
            json_pack("{ss}", "type", property->kind == KIND_TEXTS ? "string" : "object"));
    if (property->choices) {
        strv_add_words(&choices, property->choices);
        json_object_set_new(schema, "enum", json_report_list(&choices));
    }
    return schema;
}

static json_t *describe_object(const struct property *property)
{
    json_t *properties = json_object();
    json_t *required = json_array();

    for (; property->name; property++) {
        json_object_set_new(properties, property->name, describe_property(property));
        if (property->required)
            json_array_append_new(required, json_string(property->name));
    }
    return json_pack("{sssososb}", "type", "object", "properties", properties, "required", required,
                     "additionalProperties", false);
}

json_t *tools_describe(void)
{
    json_t *list = json_array();

    for (const struct tool *tool = tools; tool < tools + COUNT(tools); tool++)
        json_array_append_new(list, json_pack("{sssssssosos{sbsbsb}}", "name", tool->name, "title",
                                              tool->title, "description", tool->help, "inputSchema",
                                              describe_object(tool->input), "outputSchema",
                                              describe_object(tool->output), "annotations",
                                              "readOnlyHint", tool->effect == EFFECT_READS,
                                              "destructiveHint", tool->effect >= EFFECT_REPLACES,
                                              "openWorldHint", tool->effect == EFFECT_RUNS));
    return list;
}

static bool is_text(const json_t *value)
{
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

static bool is_of_kind(const json_t *value, enum kind kind)
{
    double number = json_number_value(value);

    switch (kind) {
    case KIND_TEXT:
        return is_text(value);
    case KIND_DATA:
        return json_is_string(value);
    case KIND_NUMBER:
        return json_is_number(value) && number >= 0 && number <= NUMBER_MAX &&
               number == (double)(int64_t)number;
    case KIND_SWITCH:
        return json_is_boolean(value);
    default:
        for (size_t i = 0; i < json_array_size(value); i++)
            if (!is_text(json_array_get(value, i)))
                return false;
        return json_is_array(value);
    }
}

/* Models often send null for what they mean to leave out. */
static int check_argument(const struct property *property, const json_t *value, struct error *err)
{
    AUTO_STRV choices = {0};

    if (!value || json_is_null(value))
        return property->required ? FAIL(err, "the argument %s is missing", property->name) : 0;
    if (!is_of_kind(value, property->kind))
        return FAIL(err, "%s must be %s", property->name, kind_wishes[property->kind]);
    if (!property->choices || words_have(property->choices, json_string_value(value)))
        return 0;
    strv_add_words(&choices, property->choices);
    AUTO_FREE char *all = strv_join(&choices, ", ");
    return FAIL(err, "%s must be one of: %s", property->name, all);
}

static int attempt(const struct tool *tool, json_t *arguments, struct tool_call *call,
                   struct error *err)
{
    AUTO_STRV known = {0};

    for (const struct property *property = tool->input; property->name; property++)
        strv_add(&known, property->name);
    if (arguments)
        TRY(json_check_keys(arguments, strv_words(&known), err));
    for (const struct property *property = tool->input; property->name; property++)
        TRY(check_argument(property, json_object_get(arguments, property->name), err));
    TRY(family_open(call->family, tool_text(call, "sandbox"), &call->sandbox, err));
    /* A rewind or a fork would otherwise undo the pause. */
    if (text_equal(sandbox_state_name(&call->sandbox), "paused"))
        return FAIL(err, "the user has paused this sandbox");
    return tool->run(call, err);
}

json_t *tools_call(const struct family *family, const char *name, json_t *arguments, int cancel)
{
    struct tool_call call = {family, arguments, cancel, SANDBOX_INIT};
    struct error err = {0};

    if (attempt(find_tool(name), arguments, &call, &err) < 0) {
        call.failed = true;
        buf_add_text(&call.text, err.text);
    } else if (call.text.len == 0) {
        AUTO_FREE char *dumped = json_dumps(call.result, 0);

        buf_add_text(&call.text, dumped ? dumped : "");
    }
    json_t *answer = json_pack("{s[{ssso}]so*sb}", "content", "type", "text", "text",
                               json_report_text(buf_text(&call.text)), "structuredContent",
                               call.result, "isError", call.failed);
    sandbox_close(&call.sandbox);
    buf_free(&call.text);
    return answer;
}

const char *tool_text(const struct tool_call *call, const char *name)
{
    return json_string_value(json_object_get(call->arguments, name));
}

int64_t tool_number(const struct tool_call *call, const char *name, int64_t usual)
{
    const json_t *value = json_object_get(call->arguments, name);

    return json_is_number(value) ? (int64_t)json_number_value(value) : usual;
}

bool tool_switch(const struct tool_call *call, const char *name)
{
    return json_is_true(json_object_get(call->arguments, name));
}
