/* SHA-256 of bytes that are in memory. A program that calls it must link libsodium. */
#pragma once

#include <stddef.h>

char *sha256_hex(const void *bytes, size_t len) __attribute__((returns_nonnull));
