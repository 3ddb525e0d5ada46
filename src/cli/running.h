/* Asking the supervisors of running sandboxes, for the commands that oversee them. */
#pragma once

#include "cli/invocation.h"
#include "sandbox/standing.h"
#include "wire/protocol.h"

/*
 * An object for each running sandbox, newest first: its name, log, workspace, command, approvals,
 * whether it is paused and, if `measured`, what it uses.
 */
json_t *running_list(const struct state *state, bool measured);

/* Returns a channel to its supervisor. It fails if the sandbox is not running. */
int running_connect(const struct state *state, const char *name, struct error *err);

/* Sends a request, with `text` unless that is NULL and then `number`, and waits until it is done.
 */
int running_ask(const struct state *state, const char *name, enum message_type type,
                const char *text, uint64_t number, struct error *err);

/* The lines that show an approval. They may hold any character. */
void running_describe_approval(const json_t *approval, struct strv *lines);
