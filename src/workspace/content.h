/*
 * The bytes of a file or the target of a link, wherever they are kept. Holes are skipped, so a huge
 * sparse file costs no more than its data. These behave like system calls: -1, and errno says why.
 */
#pragma once

#include "base/buf.h"
#include "workspace/entry.h"

struct content {
    int fd; /* -1 if it is in `bytes` */
    uint64_t offset, size;
    struct buf bytes;
};

#define CONTENT_INIT                                                                               \
    {                                                                                              \
        .fd = -1                                                                                   \
    }
#define AUTO_CONTENT AUTO(content_close) struct content

/* Opens what `entry` describes at `path` below `root`. */
int content_open(int root, const char *path, const struct entry *entry, struct content *content);
int content_open_stored(int data, const struct entry *entry, struct content *content);
void content_set_bytes(struct content *content, const struct buf *bytes);

/* Sets the entry's hash, its size and ENTRY_HASHED. */
int content_hash(const struct content *content, struct entry *entry);

/* Hashes the entry at `path` below `root`, unless it is hashed already or has no content. */
int content_hash_at(int root, const char *path, struct entry *entry);

/* Whether type, mode and size agree, so that only their hashes could tell them apart. */
bool content_alike(const struct entry *a, const struct entry *b);
bool content_same_hash(const struct entry *a, const struct entry *b);

/* Whether `known`, which is hashed, is what `now` finds at `path`. Returns 1, 0 or -1. */
int content_matches(const struct entry *known, int root, const char *path, struct entry *now);

/* Moves it into `bytes`. More than `limit` is EFBIG. */
int content_load(struct content *content, uint64_t limit);

/* Appends it to a table's data file, and sets the entry's offset and hash from what arrived. */
int content_store(const struct content *content, int data, struct entry *entry);

/* Makes a new file or link `name` with it. Fails with ESTALE if it lacks the hash `entry` has. */
int content_create(struct content *content, int dir, const char *name, struct entry *entry,
                   bool durable);

void content_close(struct content *content);
