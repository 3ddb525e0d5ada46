/* What a scan found. This file and batch.h need no libyara, so berm itself can use them. */
#pragma once

#include "base/json.h"
#include "base/units.h"

/* A larger file is not read, and that is itself a finding. */
#define SCAN_FILE_MAX (16 * MIB)

#define SCAN_TO_THE_END INT32_MAX /* as a last line */

enum severity {
    SEVERITY_LOW,
    SEVERITY_MEDIUM,
    SEVERITY_HIGH
};

/* By severity, and ending in NULL. */
extern const char *const severity_names[];

bool severity_parse(const char *name, enum severity *severity);

struct finding {
    char *rule, *reason;
    char *path;
    char *excerpt; /* short, escaped, and without secrets */
    enum severity severity;
    size_t line, end_line; /* from 1; the second is the last that it covers */
    size_t piece;          /* of a batch, from 0 */
};

struct findings {
    struct finding *items;
    size_t count;
};

#define AUTO_FINDINGS AUTO(findings_free) struct findings

/* Adds a copy. */
void findings_add(struct findings *findings, const struct finding *finding);

/* By piece, path, line and rule. */
void findings_sort(struct findings *findings);
void findings_free(struct findings *findings);
void finding_free(struct finding *finding);

/* "path:line: high: reason [rule]: excerpt", with nothing in it that a terminal would obey. */
char *finding_describe(const struct finding *finding);

/* For reports. */
json_t *finding_to_json(const struct finding *finding);

/* For the way from berm-scan to whoever started it. */
json_t *findings_store(const struct findings *findings);
int findings_load(const json_t *stored, struct findings *findings, struct error *err);
