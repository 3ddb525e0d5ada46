/* `apply -i`: asks about each change on standard error, and reads the answers from standard input.
 */
#pragma once

#include "review/apply.h"

/* Narrows the selection to what the user accepts. Input that ends early is an error. */
int pick_changes(struct review *review, struct apply_options *options, struct error *err);
