/* Code points, for readers that undo UTF-16 or escapes. text.h reads UTF-8. */
#pragma once

#include "base/buf.h"

#define UNICODE_MAX 0x10ffff
#define UNICODE_REPLACEMENT 0xfffd

bool unicode_is_surrogate(uint32_t unit);

/* The code point that two units of UTF-16 stand for, or 0 if they are no pair. */
uint32_t unicode_from_pair(uint32_t high, uint32_t low);

/* Appends it as UTF-8. What is no character becomes U+FFFD. */
void unicode_add(struct buf *out, uint32_t code_point);
