/* Comparing and merging the content of files in memory, with libgit2. It opens no repository. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Larger files are neither shown in a patch nor merged. */
#define TEXTDIFF_MAX ((uint64_t)64 << 20)

bool textdiff_is_binary(const struct buf *bytes);

/* Appends the hunks of a unified diff, or git's binary patch, without the file's header. */
int textdiff_hunks(const struct buf *before, const struct buf *after, struct buf *out,
                   struct error *err);

/* Appends the id that git gives to this content. */
void textdiff_blob_id(const struct buf *bytes, struct buf *out);

/* Returns 1 for a clean merge, and 0 for one that has conflict markers. */
int textdiff_merge(const struct buf *base, const struct buf *host, const struct buf *sandbox,
                   struct buf *merged, struct error *err);

/* A digest for textdiff_similarity, or NULL if there is too little content to make one. */
struct likeness *textdiff_likeness(const struct buf *bytes);
unsigned textdiff_similarity(const struct likeness *a, const struct likeness *b);
void textdiff_likeness_free(struct likeness *likeness);
