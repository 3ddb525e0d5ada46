/* The tools. One table gives their schemas and checks their arguments. */
#pragma once

#include "mcp/family.h"

#define TOOL_SNAPSHOTS_MAX 32

/* A rewind keeps the present as a snapshot, and is what a client needs most when it has no room. */
#define TOOL_REWINDS_BEYOND 8

struct tool_call {
    const struct family *family;
    const json_t *arguments; /* as the tool's schema has them */
    int cancel;              /* becomes readable when the answer is no longer wanted */
    struct sandbox sandbox;  /* the one that it is about */

    json_t *result;  /* as the tool's schema has it */
    struct buf text; /* the same for a model to read; if empty, the JSON is used */
    bool failed;     /* there is a result, but of a failure */
};

/* An error goes to the model as the tool's answer. */
typedef int tool_function(struct tool_call *call, struct error *err);

tool_function tool_run_command, tool_run_code, tool_read_file, tool_write_file, tool_list_files,
    tool_diff, tool_snapshot, tool_rewind, tool_fork, tool_list_sandboxes, tool_delete_snapshot,
    tool_delete_fork;

/* An argument, or NULL or `usual` if it was left out. */
const char *tool_text(const struct tool_call *call, const char *name);
int64_t tool_number(const struct tool_call *call, const char *name, int64_t usual);
bool tool_switch(const struct tool_call *call, const char *name);

json_t *tools_describe(void);
bool tools_have(const char *name);

/* Blocks, and returns a CallToolResult. `arguments` is an object, or NULL. */
json_t *tools_call(const struct family *family, const char *name, json_t *arguments, int cancel);
