/*
 * Asks berm-scan, as a child, what it finds in something, for the gates and for diff's marks. Only
 * the policy can suppress a finding here: no comment in what is read does.
 */
#pragma once

#include "sandbox/project.h"
#include "sandbox/sandbox.h"
#include "scan/batch.h"
#include "scan/finding.h"

/* In `err->code` when a gate refuses over findings, as opposed to being unable to look. */
#define SCREENING_REFUSED EKEYREJECTED

static inline bool screening_is_on(const struct policy *policy)
{
    return policy_number(policy, KEY_SCAN_GATE) != SCAN_OFF;
}

/* Returns 0 if the gate is off or passes. It also fails if the code could not be scanned. */
int screening_check_code(const struct state *state, const struct policy *policy, const char *label,
                         const char *code, size_t len, struct error *err);

/*
 * The same before a sandbox starts: for what an agent would load from the workspace, for `command`,
 * which may be empty, and for the scripts that it names. `details` gets a line for each finding.
 */
int screening_check_start(const struct state *state, const struct project *project, const char *dir,
                          const struct strv *command, struct strv *details, struct error *err);

/* Adds a line for each finding in an array of MCP tools, whatever the gate. */
int screening_describe_tools(const struct state *state, const struct policy *policy,
                             const json_t *tools, struct strv *lines, struct error *err);

/* The gate for such an array, as screening_check_code is for code. */
int screening_check_tools(const struct state *state, const struct policy *policy,
                          const json_t *tools, struct error *err);

/* Writes the failure of a gate to the sandbox's log. */
void screening_record(const struct sandbox *sandbox, const struct error *refusal);

/* Adds all findings in a batch, sorted. */
int screening_run(const struct state *state, const struct policy *policy, const struct buf *batch,
                  struct findings *findings, struct error *err);
