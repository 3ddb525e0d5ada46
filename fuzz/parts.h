/* For targets that need several inputs, which lines of dashes divide. */
#pragma once

#include <string.h>

#include "base/buf.h"
#include "fuzz.h"

#define DIVIDER "\n--------\n"
#define PARTS 4

/* The last has all the rest. Those that are missing are empty, and none has NULL as its data. */
struct parts {
    struct buf part[PARTS];
};

#define AUTO_PARTS AUTO(parts_free) struct parts

static inline struct parts parts_split(const uint8_t *data, size_t size)
{
    struct parts parts = {0};

    for (size_t i = 0, at = 0; i < PARTS; i++) {
        const uint8_t *end = at < size && i + 1 < PARTS
                                 ? memmem(data + at, size - at, DIVIDER, strlen(DIVIDER))
                                 : NULL;

        buf_reserve(&parts.part[i], 0);
        if (at < size)
            buf_add(&parts.part[i], data + at, end ? (size_t)(end - data) - at : size - at);
        at += parts.part[i].len + strlen(DIVIDER);
    }
    return parts;
}

static inline void parts_free(struct parts *parts)
{
    for (size_t i = 0; i < PARTS; i++)
        buf_free(&parts->part[i]);
}

static inline bool buf_has(const struct buf *buf, const char *text)
{
    return memmem(buf_text(buf), buf->len, text, strlen(text)) != NULL;
}
