/* A growing run of bytes. It starts zeroed, and keeps a NUL after its last byte. */
#pragma once

#include <stdarg.h>

#include "base/memory.h"

struct buf {
    char *data;
    size_t len;
    size_t capacity;
};

#define AUTO_BUF AUTO(buf_free) struct buf

void buf_add(struct buf *buf, const void *bytes, size_t len);
void buf_add_text(struct buf *buf, const char *text);
void buf_add_char(struct buf *buf, char c);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF(2, 3);
void buf_vprintf(struct buf *buf, const char *format, va_list args) PRINTF(2, 0);

/* Returns room for `len` more bytes. Fill some of it, then call buf_set_len. */
char *buf_reserve(struct buf *buf, size_t len);
void buf_set_len(struct buf *buf, size_t len);

/* The contents as a string, never NULL. buf_take hands the memory to the caller. */
const char *buf_text(const struct buf *buf) __attribute__((returns_nonnull));
char *buf_take(struct buf *buf) __attribute__((returns_nonnull));

bool buf_equal(const struct buf *a, const struct buf *b);
void buf_free(struct buf *buf);

/* Steps through NUL-separated fields from `*offset`. Returns NULL after the last. */
const char *buf_next_field(const struct buf *buf, size_t *offset);
