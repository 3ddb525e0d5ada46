/* The addresses in 127.64.0.0/16 that stand for names inside. None is ever given out twice. */
#pragma once

#include "base/loopback.h"
#include "policy/decide.h"

#define NAMES_FIRST (LOOPBACK_NAMES + 1)
#define NAMES_MAX 16384

/* Each name that is dialled reaches a resolver, and so can carry a few bytes out. */
#define NAMES_UNDER_WILDCARDS_MAX 256

struct names {
    struct host *items;
    size_t count;
    size_t under_wildcards;
};

/* Decides about a look-up. If it is allowed, `*address` stands for the name from now on. */
struct decision names_admit(struct names *names, const struct egress *egress,
                            const struct host *host, struct address *address);

bool names_could_be(struct address address);

/* NULL if the address has not been given out. */
const struct host *names_find(const struct names *names, struct address address);
