#include "workspace/content.h"

#include <limits.h>
#include <sodium.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "workspace/table.h"

#define BLOCK ((uint64_t)64 << 10)

int content_open(int root, const char *path, const struct entry *entry, struct content *content)
{
    content_close(content);
    if (entry->type == ENTRY_LINK) {
        AUTO_FD dir = dir_open_parent(root, path);

        TRY(dir);
        TRY(file_read_link(dir, path_name(path), &content->bytes));
        content->size = content->bytes.len;
        return 0;
    }
    content->size = entry->size;
    content->fd = file_open_regular(root, path);
    return content->fd < 0 ? -1 : 0;
}

int content_open_stored(int data, const struct entry *entry, struct content *content)
{
    struct stat st;

    content_close(content);
    TRY(fstat(data, &st));
    /* What a damaged table names beyond the end would otherwise be copied as a hole. */
    if (entry->size > (uint64_t)st.st_size || entry->offset > (uint64_t)st.st_size - entry->size) {
        errno = ENODATA;
        return -1;
    }
    content->offset = entry->offset;
    content->size = entry->size;
    content->fd = fd_copy(data);
    return content->fd < 0 ? -1 : 0;
}

void content_set_bytes(struct content *content, const struct buf *bytes)
{
    content_close(content);
    buf_add(&content->bytes, bytes->data, bytes->len);
    content->size = bytes->len;
}

/* A file that has shrunk meanwhile reads as zeros, and then has another hash. */
static int read_block(const struct content *content, uint64_t at, char *block, size_t len)
{
    if (content->fd < 0) {
        memcpy(block, content->bytes.data + at, len);
        return 0;
    }
    for (size_t done = 0; done < len;) {
        ssize_t got =
            pread(content->fd, block + done, len - done, (off_t)(content->offset + at + done));

        TRY(got);
        if (got == 0) {
            memset(block + done, 0, len - done);
            break;
        }
        done += (size_t)got;
    }
    return 0;
}

static uint64_t skip_hole(const struct content *content, uint64_t at)
{
    off_t data =
        content->fd < 0 ? -1 : lseek(content->fd, (off_t)(content->offset + at), SEEK_DATA);

    if (data < 0)
        return content->fd >= 0 && errno == ENXIO ? content->size : at;
    return ((uint64_t)data - content->offset) / BLOCK * BLOCK;
}

/* BLAKE2b of each block that is not all zeros, after its position, and lastly of the size. */
int content_hash(const struct content *content, struct entry *entry)
{
    static bool ready;
    crypto_generichash_state state;
    char block[BLOCK];

    if (!ready && sodium_init() < 0)
        return -1;
    ready = true;
    crypto_generichash_init(&state, NULL, 0, sizeof(entry->hash));
    for (uint64_t at = 0; at < content->size;) {
        size_t len = LESSER(BLOCK, content->size - at);

        TRY(read_block(content, at, block, len));
        if (block[0] == 0 && memcmp(block, block + 1, len - 1) == 0) {
            at = skip_hole(content, at + BLOCK);
            continue;
        }
        crypto_generichash_update(&state, (const unsigned char *)&at, sizeof(at));
        crypto_generichash_update(&state, (const unsigned char *)block, len);
        at += len;
    }
    crypto_generichash_update(&state, (const unsigned char *)&content->size, sizeof(content->size));
    crypto_generichash_final(&state, entry->hash, sizeof(entry->hash));
    entry->size = content->size;
    entry->flags = (entry->flags & ENTRY_STORED) | ENTRY_HASHED;
    return 0;
}

int content_hash_at(int root, const char *path, struct entry *entry)
{
    AUTO_CONTENT content = CONTENT_INIT;

    if (!entry_has_content(entry) || entry->flags & ENTRY_HASHED)
        return 0;
    TRY(content_open(root, path, entry, &content));
    return content_hash(&content, entry);
}

bool content_alike(const struct entry *a, const struct entry *b)
{
    return a->type == b->type && a->type != ENTRY_UNKNOWN &&
           (!entry_has_content(a) || (a->mode == b->mode && a->size == b->size));
}

bool content_same_hash(const struct entry *a, const struct entry *b)
{
    return a->flags & b->flags & ENTRY_HASHED && memcmp(a->hash, b->hash, sizeof(a->hash)) == 0;
}

int content_matches(const struct entry *known, int root, const char *path, struct entry *now)
{
    if (!content_alike(known, now))
        return 0;
    TRY(content_hash_at(root, path, now));
    return !entry_has_content(now) || content_same_hash(known, now);
}

int content_load(struct content *content, uint64_t limit)
{
    if (content->size > limit) {
        errno = EFBIG;
        return -1;
    }
    if (content->fd < 0)
        return 0;
    TRY(read_block(content, 0, buf_reserve(&content->bytes, content->size), content->size));
    buf_set_len(&content->bytes, content->size);
    fd_close(&content->fd);
    return 0;
}

int content_store(const struct content *content, int data, struct entry *entry)
{
    entry->size = content->size;
    TRY(content->fd < 0 ? table_store_bytes(data, &content->bytes, entry)
                        : table_store_range(data, content->fd, content->offset, entry));
    return content_hash(&(struct content){data, entry->offset, entry->size, {0}}, entry);
}

int content_create(struct content *content, int dir, const char *name, struct entry *entry,
                   bool durable)
{
    struct entry written = *entry;

    /* It is the copy that is hashed, since a running sandbox can change the original at any time.
     */
    if (entry->type == ENTRY_LINK || content->size <= BLOCK)
        TRY(content_load(content, BLOCK));
    if (content->fd < 0)
        TRY(content_hash(content, &written));
    if (entry->type == ENTRY_LINK) {
        TRY(symlinkat(buf_text(&content->bytes), dir, name));
    } else {
        AUTO_FD file = file_open_beneath(dir, name, O_RDWR | O_CREAT | O_EXCL, 0600);

        TRY(file);
        if (content->fd < 0) {
            TRY(fd_write_all(file, content->bytes.data, content->size));
        } else {
            TRY(file_copy_range(content->fd, content->offset, file, 0, content->size));
            TRY(content_hash(&(struct content){file, 0, content->size, {0}}, &written));
        }
        TRY(fchmod(file, entry->mode & 0777));
        TRY(durable ? fsync(file) : 0);
    }
    if (entry->flags & ENTRY_HASHED && !content_same_hash(entry, &written)) {
        errno = ESTALE;
        return -1;
    }
    *entry = written;
    return 0;
}

void content_close(struct content *content)
{
    fd_close(&content->fd);
    buf_free(&content->bytes);
    *content = (struct content)CONTENT_INIT;
}
