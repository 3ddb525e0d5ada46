/* Base64 and hexadecimal, for berm itself too, which links no library that has them. */
#pragma once

#include "base/buf.h"

char *base64_encode(const void *bytes, size_t len) __attribute__((returns_nonnull));

/* Padding is optional. False for any other character than the standard alphabet's. */
bool base64_decode(const char *text, struct buf *out);

char *hex_encode(const void *bytes, size_t len) __attribute__((returns_nonnull));

/* The value of a digit in either case, or of the two that start `text`. Anything else is -1. */
int hex_digit(char c);
int hex_byte(const char *text);

/* The byte that a %XX at the start of `text` stands for, or -1. */
int hex_percent_escape(const char *text);
