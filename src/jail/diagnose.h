/* Why a host refuses user namespaces, and what cures it. */
#pragma once

#include "base/error.h"

/* Adds the cause and the cure to `err`, judging by the files under `proc`, which is "/proc". */
void diagnose_namespaces(const char *proc, struct error *err);
