/* Rebases a sandbox onto the host as it is now: its files by a merge, and its commits by git. */
#pragma once

#include "review/review.h"

struct syncing {
    bool markers; /* write conflicts into the files, and go on */
    bool keep;    /* settle those that cannot be marked for the sandbox */
    size_t files, commits;
    bool head_moved;
    struct strv conflicts, marked, left; /* what refused it; what has markers; what is unsettled */
};

/* On a conflict it fails, lists them, and changes nothing. A running sandbox is frozen meanwhile.
 */
int sync_sandbox(struct review *review, struct syncing *syncing, struct error *err);
