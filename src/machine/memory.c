#include "machine/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/text.h"
#include "base/units.h"

#define PAGE ((size_t)4096)
#define STRETCH_PAGES 64
#define STRETCH (STRETCH_PAGES * PAGE)
#define MAPS_MAX (16 * MIB)
#define PROC_ENTRIES_MAX 4096

/* In an entry of pagemap: the page is in memory, or swapped out. */
#define PAGE_EXISTS (3ULL << 62)

/* The lowest mapping comes first, and is that of the file's start. */
static uint64_t mapped_at(int process, const char *path)
{
    AUTO_FREE char *ending = text_format(" %s", path);
    AUTO_BUF maps = {0};
    AUTO_STRV lines = {0};

    file_read_beneath(process, "maps", MAPS_MAX, &maps);
    strv_split(&lines, buf_text(&maps), "\n");
    STRV_EACH (line, &lines)
        if (text_ends(line, ending))
            return strtoull(line, NULL, 16);
    return 0;
}

int guest_memory_find(struct guest_memory *memory, int proc, const char *path, struct error *err)
{
    AUTO_STRV names = {0};

    dir_list(proc, PROC_ENTRIES_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FD process = isdigit((unsigned char)*name) ? dir_open_beneath(proc, name) : -1;

        memory->address = process < 0 ? 0 : mapped_at(process, path);
        if (memory->address) {
            memory->process = fd_take(&process);
            return 0;
        }
    }
    error_set(err, 0, "the monitor did not map the guest's memory");
    return HINT(err, "it must be linked dynamically, so that it can load berm-memory.so");
}

/* One that cannot be looked up counts as touched. */
static bool is_touched(int pagemap, uint64_t address)
{
    uint64_t entries[STRETCH_PAGES];
    uint64_t any = 0;

    if (pread(pagemap, entries, sizeof(entries), (off_t)(address / PAGE * sizeof(*entries))) !=
        sizeof(entries))
        return true;
    for (size_t i = 0; i < COUNT(entries); i++)
        any |= entries[i];
    return any & PAGE_EXISTS;
}

static uint64_t next_data(int file, uint64_t from)
{
    off_t data = lseek(file, (off_t)from, SEEK_DATA);

    return data >= 0 ? (uint64_t)data : errno == ENXIO ? UINT64_MAX : from;
}

static int write_sparsely(int file, uint64_t offset, const char *bytes, size_t len)
{
    static const char zeros[PAGE];

    for (size_t start = 0; start < len;) {
        size_t end = start;

        while (end < len && memcmp(bytes + end, zeros, PAGE) != 0)
            end += PAGE;
        if (end > start && (lseek(file, (off_t)(offset + start), SEEK_SET) < 0 ||
                            fd_write_all(file, bytes + start, end - start) < 0))
            return -1;
        start = end + PAGE;
    }
    return 0;
}

/* What the guest has not touched, and the source has a hole for, is not even looked at. */
int guest_memory_save(const struct guest_memory *memory, int file, struct error *err)
{
    AUTO_FD mem = file_open_beneath(memory->process, "mem", O_RDONLY, 0);
    AUTO_FD pagemap = mem < 0 ? -1 : file_open_beneath(memory->process, "pagemap", O_RDONLY, 0);
    AUTO_FREE char *bytes = memory_zeroed(1, STRETCH);
    uint64_t data = 0;

    if (pagemap < 0)
        return FAIL_ERRNO(err, "cannot read the guest's memory");
    for (uint64_t at = 0; at < memory->len; at += STRETCH) {
        size_t len = LESSER(STRETCH, memory->len - at);

        if (data < at)
            data = next_data(memory->source, at);
        if (data >= at + len && !is_touched(pagemap, memory->address + at))
            continue;
        if (pread(mem, bytes, len, (off_t)(memory->address + at)) != (ssize_t)len)
            return FAIL(err, "the guest's memory has gone");
        if (write_sparsely(file, at, bytes, len) < 0)
            return FAIL_ERRNO(err, "cannot write the saved machine");
    }
    return 0;
}
