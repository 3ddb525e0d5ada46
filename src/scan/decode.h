/* Turns a file into the text that its reader would get. Each line keeps its number. */
#pragma once

#include "base/buf.h"

/* Whether it starts with the byte order mark of UTF-16, in either order. */
bool decode_is_utf16(const char *bytes, size_t len);

/* Drops a byte order mark, and turns UTF-16 that has one into UTF-8. */
void decode_encoding(const char *bytes, size_t len, struct buf *text);

/* Undoes the escapes of JSON and TOML. An escaped line feed becomes a return, which ends no line.
 */
void decode_escapes(const struct buf *text, struct buf *plain);
