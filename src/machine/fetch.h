/* Getting the distribution's kernel where the host has none that can be read. */
#pragma once

#include "base/error.h"

/*
 * Downloads and unpacks the current kernel package in the empty directory `scratch`, and moves what
 * a guest needs of it to `target`. Nothing is installed, and none of the package's scripts is run.
 */
int fetch_kernel(const char *scratch, const char *target, struct error *err);
