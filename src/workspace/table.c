#include "workspace/table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"

#define MAGIC "bermtab1"

struct header {
    char magic[8];
    uint64_t count;
};

_Static_assert(sizeof(struct table_record) == 80, "records are a stored format");

int table_open_data(int dir, const char *name)
{
    AUTO_FREE char *data = text_format("%s.data", name);

    return file_open_beneath(dir, data, O_RDWR | O_CREAT, 0600);
}

int table_open(int dir, const char *name, struct table *table, struct error *err)
{
    AUTO_FREE char *data = text_format("%s.data", name);
    AUTO_FD fd = file_open_regular(dir, name);
    struct stat st;

    table_close(table);
    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd < 0 || fd_stat(fd, &st) < 0)
        return FAIL_ERRNO(err, "cannot open the table %s", name);
    size_t size = (size_t)st.st_size;
    if (size <= sizeof(struct header))
        return FAIL(err, "the table %s is damaged", name);
    void *map = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (map == MAP_FAILED)
        return FAIL_ERRNO(err, "cannot read the table %s", name);
    table->map = map;
    table->map_size = size;

    const struct header *header = map;
    size_t room = (size - sizeof(*header) - 1) / sizeof(struct table_record);
    if (memcmp(header->magic, MAGIC, sizeof(header->magic)) != 0 || header->count > room ||
        ((const char *)map)[size - 1] != '\0')
        return FAIL(err, "the table %s is damaged, or of a later format", name);
    table->count = header->count;
    table->records = (const void *)(header + 1);
    table->names = (const char *)(table->records + table->count);
    table->names_size = size - (size_t)(table->names - (const char *)map);
    table->data = file_open_regular(dir, data);
    return 0;
}

void table_close(struct table *table)
{
    if (table->map)
        munmap(table->map, table->map_size);
    fd_close(&table->data);
    *table = (struct table)TABLE_INIT;
}

const char *table_path(const struct table *table, size_t index)
{
    return table->names + LESSER(table->records[index].name, table->names_size - 1);
}

size_t table_seek(const struct table *table, const char *path)
{
    size_t low = 0;

    for (size_t high = table->count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(table_path(table, middle), path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct entry *table_find(const struct table *table, const char *path)
{
    size_t index = table_seek(table, path);

    if (index == table->count || !text_equal(table_path(table, index), path))
        return NULL;
    return &table->records[index].entry;
}

void table_list(const struct table *table, const char *path, struct strv *names)
{
    AUTO_FREE char *prefix = text_format("%s%s", path, *path ? "/" : "");
    size_t len = strlen(prefix);

    for (size_t at = table_seek(table, prefix); at < table->count; at++) {
        const char *below = table_path(table, at);

        if (strncmp(below, prefix, len) != 0)
            break;
        if (below[len] && !strchr(below + len, '/') &&
            table->records[at].entry.type != ENTRY_ABSENT)
            strv_add(names, below + len);
    }
}

void table_draft_add(struct table_draft *draft, const char *path, const struct entry *entry)
{
    struct table_row row = {text_copy(path), *entry, draft->count};

    *APPEND(draft) = row;
}

void table_draft_add_all(struct table_draft *draft, const struct table *table)
{
    for (size_t i = 0; i < table->count; i++)
        table_draft_add(draft, table_path(table, i), &table->records[i].entry);
}

static int compare_rows(const void *a, const void *b)
{
    const struct table_row *left = a;
    const struct table_row *right = b;
    int order = strcmp(left->path, right->path);

    return order ? order : (left->order > right->order) - (left->order < right->order);
}

int table_draft_write(struct table_draft *draft, int dir, const char *name, bool durable,
                      struct error *err)
{
    struct header header = {.count = 0};
    AUTO_BUF out = {0};
    AUTO_BUF names = {0};

    memory_sort(draft->items, draft->count, sizeof(*draft->items), compare_rows);
    buf_add(&out, &header, sizeof(header));
    for (size_t i = 0; i < draft->count; i++) {
        const struct table_row *row = &draft->items[i];
        struct table_record record = {names.len, row->entry};

        if (i + 1 < draft->count && text_equal(row->path, row[1].path))
            continue;
        buf_add(&out, &record, sizeof(record));
        buf_add(&names, row->path, strlen(row->path) + 1);
        header.count++;
    }
    memcpy(header.magic, MAGIC, sizeof(header.magic));
    memcpy(out.data, &header, sizeof(header));
    buf_add(&out, buf_text(&names), names.len + 1);
    if (file_replace(dir, name, out.data, out.len, durable) < 0)
        return FAIL_ERRNO(err, "cannot write the table %s", name);
    return 0;
}

void table_draft_free(struct table_draft *draft)
{
    FOR_EACH (row, draft)
        free(row->path);
    free(TAKE(draft->items));
    draft->count = 0;
}

static void note_stored(struct entry *entry, off_t offset)
{
    entry->offset = (uint64_t)offset;
    entry->flags = (entry->flags & ENTRY_HASHED) | ENTRY_STORED;
}

static void end_turn(const int *data)
{
    flock(*data, LOCK_UN);
}

int table_store_range(int data, int from, uint64_t offset, struct entry *entry)
{
    AUTO(end_turn) int turn = data;
    off_t end = flock(turn, LOCK_EX) < 0 ? -1 : lseek(data, 0, SEEK_END);

    TRY(end);
    TRY(file_copy_range(from, offset, data, (uint64_t)end, entry->size));
    note_stored(entry, end);
    return 0;
}

int table_store_bytes(int data, const struct buf *bytes, struct entry *entry)
{
    AUTO(end_turn) int turn = data;
    off_t end = flock(turn, LOCK_EX) < 0 ? -1 : lseek(data, 0, SEEK_END);

    TRY(end);
    TRY(fd_write_all(data, bytes->data, bytes->len));
    entry->size = bytes->len;
    note_stored(entry, end);
    return 0;
}

int table_store_file(int data, int dir, const char *name, struct entry *entry)
{
    struct entry stored = *entry;
    struct entry now;

    if (entry->type == ENTRY_LINK) {
        AUTO_BUF target = {0};

        TRY(file_read_link(dir, name, &target));
        TRY(table_store_bytes(data, &target, &stored));
    } else {
        AUTO_FD file = file_open_regular(dir, name);

        TRY(file);
        TRY(table_store_range(data, file, 0, &stored));
    }
    TRY(entry_read(dir, name, &now));
    if (!entry_untouched(entry, &now)) {
        errno = ESTALE;
        return -1;
    }
    *entry = stored;
    return 0;
}
