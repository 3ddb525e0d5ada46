/*
 * Carries bytes between one of berm's own descriptors and the sandbox. The sandbox never gets
 * berm's own: through /proc/self/fd it could open a file, or even a pipe, for the other direction.
 */
#pragma once

#include <poll.h>
#include <sys/types.h>

#include "base/memory.h"

struct pump {
    int from, to; /* both owned; -1 once it is done */
    char *buffer;
    size_t len, done;
    int failure; /* the errno of a read or a write that failed */
    char mark;   /* if not 0, `saw_mark` tells whether this byte has passed */
    bool saw_mark;
    bool strip_returns; /* for a terminal that adds its own */

    /*
     * Input that the command does not read must stay for whoever reads next, as in a `while read`
     * loop. A file is wound back. From a pipe, the first bytes are only copied, and are taken once
     * the command has read them.
     */
    int inner; /* the sandbox's end, to see how much is left; else -1 */
    off_t start;
    bool peeking;
    size_t peeked;
};

#define PUMP_INIT                                                                                  \
    {                                                                                              \
        .from = -1, .to = -1, .inner = -1                                                          \
    }

/* Each returns the end that the command is to have. */
int pump_open_input(struct pump *pump, int from);
int pump_open_output(struct pump *pump, int to);

/* What it waits for; `fd` is -1 once it is done. */
struct pollfd pump_wants(const struct pump *pump);
void pump_step(struct pump *pump);

/* Passes on all that is there to be read now. */
void pump_drain(struct pump *pump);

/* If a process inside can still write, leaves a child to drop that, or it would die of SIGPIPE. */
void pump_abandon(const struct pump *pump);

void pump_close(struct pump *pump);
