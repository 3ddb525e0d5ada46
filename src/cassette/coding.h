/* Undoes the Content-Encoding of a request, so that it can be read and compared. */
#pragma once

#include "base/buf.h"

/* False, with `body` as it was, unless it is whole gzip, deflate or zstd of at most `limit` bytes.
 */
bool coding_undo(const char *coding, size_t limit, struct buf *body);
