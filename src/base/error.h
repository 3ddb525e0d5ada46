/*
 * Failing. A function that can fail takes a `struct error` last, and returns -1 after filling it
 * in. Callers add context on the way up, and the front prints it once.
 */
#pragma once

#include <errno.h>

#include "base/memory.h"

#define ERROR_HINTS 4

struct error {
    int code; /* an errno value, or 0 */
    char text[1024];
    char hints[ERROR_HINTS][256]; /* what to do about it, a line each */
};

#define TRY(call)                                                                                  \
    do {                                                                                           \
        if ((call) < 0)                                                                            \
            return -1;                                                                             \
    } while (0)

/* Each of these evaluates to -1. FAIL_ERRNO appends what errno says; WRAP prepends context. */
#define FAIL(err, ...) (error_set(err, 0, __VA_ARGS__), -1)
#define FAIL_ERRNO(err, ...) (error_set(err, errno, __VA_ARGS__), -1)
#define WRAP(err, ...) (error_wrap(err, __VA_ARGS__), -1)
#define HINT(err, ...) (error_hint(err, __VA_ARGS__), -1)

void error_set(struct error *err, int code, const char *format, ...) PRINTF(3, 4);
void error_wrap(struct error *err, const char *format, ...) PRINTF(2, 3);
void error_hint(struct error *err, const char *format, ...) PRINTF(2, 3);
