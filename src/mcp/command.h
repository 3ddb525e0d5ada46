/* One command inside a client's sandbox, as `berm exec` would run it. Its output is hostile. */
#pragma once

#include "mcp/excerpt.h"
#include "mcp/family.h"

#define COMMAND_TIMED_OUT 124
#define COMMAND_NOT_FOUND 127

struct mcp_command {
    const char *const *argv;
    const char *dir; /* relative to the workspace, or NULL */
    const char *input;
    size_t input_len;
    uint64_t timeout; /* in milliseconds */
    int cancel;       /* becomes readable when the answer is no longer wanted */

    int status;
    bool started, timed_out;
    struct excerpt out, errors; /* the caller sets their limits */
    struct strv notes;          /* what berm said meanwhile, such as what it blocked */
};

#define AUTO_COMMAND AUTO(mcp_command_free) struct mcp_command

/* Starts the sandbox if it is stopped. A time-out or a cancellation kills the command's group. */
int mcp_command_run(const struct family *family, const struct sandbox *sandbox,
                    struct mcp_command *command, struct error *err);
void mcp_command_free(struct mcp_command *command);
