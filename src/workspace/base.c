#include "workspace/base.h"

#include <string.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/doubt.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

int base_open(struct base *base, struct error *err)
{
    TRY(table_open(base->capture.dir, BASE_PINS, &base->pins, err));
    return table_open(base->capture.dir, BASE_MANIFEST, &base->manifest, err);
}

void base_close(struct base *base)
{
    table_close(&base->pins);
    table_close(&base->manifest);
}

struct base_dir base_enter(const struct base *base, const struct base_dir *parent, const char *path,
                           const struct base_entry *self, int host)
{
    struct base_dir dir = {.self = *self, .recorded = table_find(&base->manifest, path)};
    struct stat st;

    if (parent) {
        dir.changed = parent->changed;
        dir.moved = parent->moved;
    }
    if (host >= 0 && fd_stat(host, &st) == 0) {
        int64_t changed = clock_from_timespec(st.st_ctim);

        dir.changed = changed >= base->capture.since;
        /* Adding an entry sets both times. A rename sets one, and changes the parent too. */
        dir.moved |=
            parent && parent->changed && dir.changed && changed != clock_from_timespec(st.st_mtim);
    }
    return dir;
}

static int read_blob(const struct base *base, const struct entry *entry, struct buf *bytes)
{
    AUTO_FREE char *git_dir = path_join(base->capture.dir_path, BASE_GIT);
    struct error ignored;
    /* A SHA-1 id leaves the rest of the field zero. */
    static const unsigned char zeros[ENTRY_HASH_SIZE - 20];
    size_t len = memcmp(entry->hash + 20, zeros, sizeof(zeros)) == 0 ? 20 : ENTRY_HASH_SIZE;
    AUTO_FREE char *id = hex_encode(entry->hash, len);

    return repo_git_at(git_dir, base->capture.repo->top, NULL, WORDS("cat-file", "blob", id), NULL,
                       bytes, &ignored) == 0
               ? 0
               : -1;
}

/*
 * The host changed a tracked file before it could be recorded, so its base is taken from the index.
 * If it now equals that, the change may have been to revert an edit, which must not come back.
 */
static void settle_presumed(const struct base *base, const char *path, const struct entry *host,
                            struct entry *entry)
{
    AUTO_CONTENT now = CONTENT_INIT;
    AUTO_BUF bytes = {0};

    if (read_blob(base, entry, &bytes) < 0 ||
        (entry_has_content(host) && content_open(base->capture.workspace, path, host, &now) == 0 &&
         content_load(&now, bytes.len) == 0 && buf_equal(&now.bytes, &bytes))) {
        *entry = (struct entry){.type = ENTRY_UNKNOWN};
        return;
    }
    entry->size = bytes.len;
    entry->flags = ENTRY_BLOB;
    if (entry_git_mode(entry) == entry_git_mode(host))
        entry->mode = host->mode;
}

static bool is_complete(const struct entry *dir)
{
    return dir->type != ENTRY_DIR || dir->flags & ENTRY_LISTED;
}

bool base_find(const struct base *base, const struct base_dir *dir, const char *path,
               const struct entry *host, bool copied_up, struct base_entry *found)
{
    const struct entry *known = table_find(&base->pins, path);

    *found = (struct base_entry){{.type = ENTRY_ABSENT}, FROM_PINS};
    if (known)
        found->entry = *known;
    if (known || (dir->self.source == FROM_PINS && is_complete(&dir->self.entry)))
        return true;

    found->source = FROM_MANIFEST;
    known = table_find(&base->manifest, path);
    if (known) {
        found->entry = *known;
        if (known->flags & ENTRY_PRESUMED)
            settle_presumed(base, path, host, &found->entry);
        return true;
    }
    if (dir->self.entry.type != ENTRY_DIR && !copied_up)
        return true;
    if (dir->recorded && is_complete(dir->recorded)) {
        if (copied_up && host->type == ENTRY_ABSENT && dir->recorded->flags & ENTRY_DOUBTFUL)
            found->entry.type = ENTRY_UNKNOWN;
        return true;
    }

    found->source = FROM_HOST;
    if (host->type == ENTRY_ABSENT) {
        if (copied_up && dir->changed)
            found->entry.type = ENTRY_UNKNOWN;
        return !dir->changed;
    }
    bool fresh = entry_has_content(host) && (host->changed >= base->capture.since || dir->moved);
    found->entry = fresh ? (struct entry){.type = ENTRY_UNKNOWN} : *host;
    return !fresh;
}

void base_list(const struct base *base, const char *path, bool only_pinned, struct strv *names)
{
    table_list(&base->pins, path, names);
    if (!only_pinned)
        table_list(&base->manifest, path, names);
}

/* git may have checked the file out with other line endings. Any other filter is not undone. */
static int open_blob(const struct base *base, const struct entry *entry, struct content *content)
{
    AUTO_BUF bytes = {0};
    AUTO_BUF crlf = {0};

    TRY(read_blob(base, entry, &bytes));
    for (size_t i = 0; i < bytes.len && bytes.len != entry->size; i++) {
        if (bytes.data[i] == '\n')
            buf_add_char(&crlf, '\r');
        buf_add_char(&crlf, bytes.data[i]);
    }
    content_set_bytes(content, bytes.len == entry->size ? &bytes : &crlf);
    return content->size == entry->size ? 0 : -1;
}

int base_content(const struct base *base, const char *path, const struct base_entry *found,
                 const struct entry *host, struct content *content)
{
    const struct table *table = found->source == FROM_PINS ? &base->pins : &base->manifest;

    if (found->entry.flags & ENTRY_STORED)
        return content_open_stored(table->data, &found->entry, content);
    if (entry_untouched(&found->entry, host))
        return content_open(base->capture.workspace, path, host, content);
    if (found->entry.flags & ENTRY_BLOB && open_blob(base, &found->entry, content) == 0)
        return 0;
    errno = ENOENT;
    return -1;
}

int base_pin(struct base *base, const struct table_draft *changes, bool durable, struct error *err)
{
    AUTO_DRAFT all = {0};
    AUTO_FD data = table_open_data(base->capture.dir, BASE_PINS);

    if (data < 0 || (durable && fsync(data) < 0))
        return FAIL_ERRNO(err, "cannot save the base");
    TRY(doubt_check(err));
    table_draft_add_all(&all, &base->pins);
    FOR_EACH (row, changes)
        table_draft_add(&all, row->path, &row->entry);
    TRY(table_draft_write(&all, base->capture.dir, BASE_PINS, durable, err));
    return table_open(base->capture.dir, BASE_PINS, &base->pins, err);
}

void base_reset(struct base *base)
{
    base_close(base);
    unlinkat(base->capture.dir, BASE_PINS, 0);
    unlinkat(base->capture.dir, BASE_PINS ".data", 0);
}
