/* The end of what a guest and its monitor have printed. A thread reads it, and keeps little. */
#pragma once

#include "base/error.h"

/* Returns the descriptor that they are to write to. A process has one console. */
int console_open(struct error *err);

/* Adds the last lines to an error. Call it when the monitor has ended. */
void console_explain(struct error *err);
