/* A review in words, as a patch, and as JSON. Everything in these that a sandbox chose is escaped.
 */
#pragma once

#include <stdio.h>

#include "cli/invocation.h"
#include "review/review.h"

struct rendering {
    FILE *out;
    bool terminal; /* control characters are escaped, and binary content is left out */
    bool colour;
    bool ignored; /* ignored files are shown like the others */
    bool commits;
};

/* Whether a patch has it. */
bool report_shows(const struct change *change, const struct rendering *how);

/* These show the selected changes. */
int report_patch(struct review *review, const struct rendering *how, struct error *err);
int report_stat(struct review *review, const struct rendering *how, struct error *err);
json_t *report_json(struct review *review, const struct rendering *how);

/* Lists only the files that a patch would show, each with as much of its patch as has room. */
int report_add_patches(struct review *review, const struct rendering *how, json_t *report,
                       struct error *err);

int report_one_patch(const struct review *review, struct change *change,
                     const struct rendering *how, struct error *err);

/* A line that starts with "#", which `git apply` passes over. */
PRINTF(2, 3) void report_note(const struct rendering *how, const char *format, ...);

/* These are in report_databases.c. `brief` leaves out statements and samples. */
void report_databases(const struct review *review, const struct rendering *how, bool brief);
void report_database(const struct reviewed_database *database, const struct rendering *how,
                     bool brief);
void report_database_alarms(const struct review *review, struct strv *lines);
json_t *report_databases_json(const struct review *review);
int report_sql(const struct review *review, const struct rendering *how, struct error *err);

/* The changes in a home. `as_notes` keeps them out of what `git apply` would apply. */
int report_home(const struct difference *home, bool as_notes, const struct rendering *how,
                struct error *err);

/* The selected ones. */
json_t *report_changes_json(const struct changes *changes);

/* "M src/main.c  [protected]" */
char *report_line(const struct change *change);

/* Turns the paths after "--" into paths of the workspace, and selects the changes at them. */
int report_select(const struct invocation *call, struct review *review, struct error *err);

/* Before a program of the user's choice starts: takes out of PATH what a sandbox could write to. */
int report_use_safe_path(const struct sandbox *sandbox, struct error *err);

/* Applies the review as `berm apply` does, with the flags of `call`. */
int report_apply(struct invocation *call, struct review *review, bool unreviewed,
                 struct error *err);
