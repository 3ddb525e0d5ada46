/*
 * What berm-scan is asked to read, on its standard input. Each piece is a letter for its type, a
 * label, a NUL, a length in eight bytes, and that many bytes. Both ends are of one build.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/units.h"

#define BATCH_MAX (512 * MIB)

enum piece_type {
    PIECE_CODE = 'c',
    PIECE_TOOLS = 't',     /* descriptions of MCP tools, in JSON */
    PIECE_FILE = 'f',      /* its label is a path, which tells its kind */
    PIECE_WORKSPACE = 'w', /* no bytes: what an agent would load from the directory in the label */
};

struct piece {
    enum piece_type type;
    const char *label, *bytes;
    size_t len;
};

void batch_add(struct buf *batch, const struct piece *piece);

/* Steps on from `*offset`. Returns 1 with a piece that points into `batch`, and 0 at the end. */
int batch_next(const struct buf *batch, size_t *offset, struct piece *piece, struct error *err);
