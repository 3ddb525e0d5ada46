/*
 * A stored map from paths to entries, sorted, so that a look-up costs no more in a large one.
 *
 * Format 1, little-endian: the eight bytes "bermtab1", a 64-bit count, that many records (a 64-bit
 * offset into the names, then a `struct entry`), and the names, each ending in NUL. Content is in a
 * second file, NAME.data, which only grows, and which snapshots and forks share.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"
#include "workspace/entry.h"

struct table_record {
    uint64_t name;
    struct entry entry;
};

struct table {
    void *map;
    size_t map_size;
    const struct table_record *records;
    size_t count;
    const char *names;
    size_t names_size;
    int data; /* -1 if it has no data file */
};

#define TABLE_INIT                                                                                 \
    {                                                                                              \
        .data = -1                                                                                 \
    }
#define AUTO_TABLE AUTO(table_close) struct table

/* A table that does not exist is empty. */
int table_open(int dir, const char *name, struct table *table, struct error *err);
void table_close(struct table *table);

const char *table_path(const struct table *table, size_t index);
const struct entry *table_find(const struct table *table, const char *path);

/* The index of the first path that does not sort before `path`. */
size_t table_seek(const struct table *table, const char *path);

/* Adds the names that it has in the directory `path`, without those that are ENTRY_ABSENT. */
void table_list(const struct table *table, const char *path, struct strv *names);

struct table_row {
    char *path;
    struct entry entry;
    size_t order;
};

struct table_draft {
    struct table_row *items;
    size_t count;
};

#define AUTO_DRAFT AUTO(table_draft_free) struct table_draft

/* Of two entries for one path, the later holds. */
void table_draft_add(struct table_draft *draft, const char *path, const struct entry *entry);
void table_draft_add_all(struct table_draft *draft, const struct table *table);
int table_draft_write(struct table_draft *draft, int dir, const char *name, bool durable,
                      struct error *err);
void table_draft_free(struct table_draft *draft);

/* Opens the data file of the table `name`, making it if need be. */
int table_open_data(int dir, const char *name);

/* Appends `size` bytes of `from` at `offset` to a data file, and notes in `entry` where they are.
 */
int table_store_range(int data, int from, uint64_t offset, struct entry *entry);
int table_store_bytes(int data, const struct buf *bytes, struct entry *entry);

/* Stores the file or link `name` of `dir`. Fails with ESTALE if it is no longer `entry`. */
int table_store_file(int data, int dir, const char *name, struct entry *entry);
