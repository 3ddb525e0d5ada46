/* What the scanner finds in the lines that a review's changes add. */
#pragma once

#include "review/review.h"

/*
 * Fills in `review->marks` for the selected changes, without the ignored ones unless `ignored`.
 * What could not be scanned is said among the review's skipped things, and stops no diff.
 */
void marks_find(struct review *review, bool ignored);

/* Those of one change. They stay the review's. */
struct findings marks_of(const struct review *review, const struct change *change);
