/* The rules, which are YARA's. docs/scan.md says what berm reads from their metadata. */
#pragma once

#include "scan/finding.h"

struct rule_facts {
    char *id; /* NULL for a private rule */
    const char *reason;
    enum severity severity;
    unsigned kinds;
    bool is_secret; /* what it matches is never shown */
};

struct ruleset {
    struct YR_RULES *compiled;
    struct rule_facts *items; /* in YARA's order */
    size_t count;
};

/*
 * Each of `paths` is a file, or a directory of *.yar. Each file has a namespace, so that no global
 * rule in one can switch off another's. Compiling takes longer than most scans, so the result is
 * kept in the directory `cache`, if that is not -1.
 */
int ruleset_load(const struct strv *paths, int cache, struct ruleset *rules, struct error *err);
void ruleset_free(struct ruleset *rules);
