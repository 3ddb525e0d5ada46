/* Work that would hold up the supervisor, done in a child that answers with one number. */
#pragma once

#include <sys/types.h>

#include "base/memory.h"

struct chore {
    pid_t pid;  /* 0 while none runs */
    int answer; /* readable when it has ended */
};

#define CHORE_INIT                                                                                 \
    {                                                                                              \
        .answer = -1                                                                               \
    }

typedef uint64_t chore_work(void *context);

/* The child keeps only the `count` descriptors in `keep`. */
void chore_start(struct chore *chore, chore_work *work, void *context, const int *keep,
                 size_t count);

/* Waits for the answer. A chore that died, or never started, answers UINT64_MAX. */
uint64_t chore_finish(struct chore *chore);
void chore_cancel(struct chore *chore);
