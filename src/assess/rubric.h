/* The rubric of `berm score`, which docs/assess.md publishes. Its points add up to 100. */
#pragma once

#include "assess/exposure.h"

/* A criterion gives all its points or none, and what meets it costs no other's. */
struct criterion {
    const char *area, *id;
    unsigned points;
    const char *text;
    const char *cure;

    /* Adds what stands in the way. */
    void (*check)(const struct exposure *exposure, struct strv *faults);
    enum key_id needs[3], shuns[3]; /* keys that must be set, and that must not; 0 ends them */
};

extern const struct criterion rubric[]; /* ends with a NULL id */

/* Whether it is met. If not, `faults` says why. */
bool criterion_check(const struct criterion *criterion, const struct exposure *exposure,
                     struct strv *faults);
char rubric_grade(unsigned score);
