/*
 * The decision about a call to an MCP server. A rule is
 *
 *     NAME [.ARGUMENT=PATTERN | .ARGUMENT!=PATTERN]... [calls=N] [rate=N]
 *
 * where the name is a tool's, or a method's if it has a slash. docs/mcp-guard.md has the rest.
 */
#pragma once

#include "policy/decide.h"
#include "policy/policy.h"

#define TOOL_RULE_MAX 1024

struct tool_rule {
    char *text, *name;
    struct {
        struct tool_condition {
            struct strv path; /* empty for all arguments */
            char *pattern;
            bool negated;
        } * items;
        size_t count;
    } conditions;
    uint64_t calls, rate; /* in all and in a minute, or 0 */
};

#define AUTO_TOOL_RULE AUTO(tool_rule_free) struct tool_rule

int tool_rule_parse(const char *text, struct tool_rule *rule, struct error *err);
void tool_rule_free(struct tool_rule *rule);

struct tool_rules {
    struct {
        struct tool_rule *items;
        size_t count;
    } lists[RULING_ALLOW + 1];
    bool allows_all; /* no policy has a list of what is allowed */
};

int tool_rules_load(const struct policy *policy, struct tool_rules *rules, struct error *err);
void tool_rules_free(struct tool_rules *rules);

enum call_kind {
    CALL_TOOL,
    CALL_KNOWN_METHOD, /* it needs no allow rule */
    CALL_OTHER_METHOD, /* it needs one that names a method */
};

struct tool_call {
    enum call_kind kind;
    const char *name;
    json_t *arguments; /* or NULL */
};

struct decision decide_tool(const struct tool_rules *rules, const struct tool_call *call);

/* Whether the call counts against the budgets of an allow rule. */
bool tool_rule_counts(const struct tool_rule *rule, const struct tool_call *call);

/* Whether no call of that tool could pass, so that it need not be offered. */
bool tool_is_barred(const struct tool_rules *rules, const char *name);
