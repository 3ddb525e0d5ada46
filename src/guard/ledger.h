/*
 * What has been spent of a server's budgets. The guards that one agent starts for one server share
 * it through a file, so that connecting again gains nothing.
 */
#pragma once

#include "policy/tool.h"

struct ledger {
    int file;
    struct account *accounts; /* one for each allow rule, and one for limits.calls */
    size_t count;
    uint64_t rate; /* of that last */
};

#define LEDGER_INIT                                                                                \
    {                                                                                              \
        .file = -1                                                                                 \
    }

/* `path` is NULL for one of its own. */
int ledger_open(struct ledger *ledger, const char *path, const struct tool_rules *rules,
                uint64_t rate, struct error *err);

/* Counts the call, or else turns `decision` into the denial of a budget that is spent. */
void ledger_charge(struct ledger *ledger, const struct tool_rules *rules,
                   const struct tool_call *call, struct decision *decision);
void ledger_close(struct ledger *ledger);
