/*
 * berm's own words, which go to standard error. Each call writes one line, and everything in it is
 * escaped, so a name that a sandbox chose cannot forge a line or drive the terminal.
 */
#pragma once

#include "base/error.h"
#include "base/strv.h"

void say(const char *format, ...) PRINTF(1, 2);

/* A further line of the last message, indented under it. */
void say_more(const char *format, ...) PRINTF(1, 2);

void say_error(const struct error *err);

/* The same, with `details` between the error and its hints. */
void say_error_with(const struct error *err, const struct strv *details);

/* One line of a report, on standard output. */
void print_line(const char *format, ...) PRINTF(1, 2);

/* Whether `fd` is a terminal on which colour is welcome. */
bool say_in_colour(int fd);
