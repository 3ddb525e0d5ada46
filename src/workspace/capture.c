#include "workspace/capture.h"

#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/doubt.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "workspace/ignore.h"
#include "workspace/table.h"

#define SMALL_BYTES (4 * MIB)

struct recorder {
    const struct capture *capture;
    struct table_draft draft;
    struct ignore ignore;
    struct table index; /* what git's index had, each entry presumed */
    struct strv dirty;
    struct buf path;
    int data;
    size_t entries_left;
    uint64_t bytes_left;
    bool small;
};

static bool index_has_below(const struct table *index, const char *dir)
{
    AUTO_FREE char *prefix = text_format("%s/", dir);
    size_t at = table_seek(index, prefix);

    return at < index->count && text_starts(table_path(index, at), prefix);
}

static int record_content(struct recorder *recorder, int dir, const char *name, struct entry *entry)
{
    const char *path = recorder->path.data;
    const struct entry *indexed = table_find(&recorder->index, path);

    if (entry->changed >= recorder->capture->since) {
        *entry = indexed ? *indexed : (struct entry){.type = ENTRY_UNKNOWN};
    } else if (indexed && !strv_search(&recorder->dirty, path)) {
        entry->flags = ENTRY_BLOB;
        memcpy(entry->hash, indexed->hash, sizeof(entry->hash));
    } else if (entry->size > LESSER(BASE_FILE_MAX, recorder->bytes_left)) {
        return recorder->small ? -1 : 0;
    } else if (!strv_search(recorder->capture->hidden, path)) {
        recorder->bytes_left -= entry->size;
        /* If this fails, the entry still tells whether the host's file is the base. */
        table_store_file(recorder->data, dir, name, entry);
    }
    return 0;
}

static int record_dir(struct recorder *recorder, int dir, bool ignored, unsigned depth);

static int record_entry(struct recorder *recorder, int dir, const char *name, bool in_ignored,
                        unsigned depth)
{
    const char *path = recorder->path.data;
    struct entry entry;

    if (entry_read(dir, name, &entry) < 0 || entry.type == ENTRY_ABSENT)
        return 0;
    bool ignored = in_ignored || ignore_matches(&recorder->ignore, path, entry.type == ENTRY_DIR);
    bool tracked = entry.type == ENTRY_DIR ? index_has_below(&recorder->index, path)
                                           : table_find(&recorder->index, path) != NULL;
    if (entry.type == ENTRY_DIR && (tracked || !ignored) && !text_equal(name, ".git") &&
        depth < DIR_DEPTH_MAX && !strv_search(recorder->capture->hidden, path)) {
        AUTO_FD child = dir_open_beneath(dir, name);

        if (child >= 0)
            return record_dir(recorder, child, ignored, depth + 1);
    }
    if (entry_has_content(&entry) && (tracked || !ignored))
        TRY(record_content(recorder, dir, name, &entry));
    else if (entry_has_content(&entry) && entry.changed >= recorder->capture->since)
        entry = (struct entry){.type = ENTRY_UNKNOWN};
    table_draft_add(&recorder->draft, path, &entry);
    return 0;
}

static int record_dir(struct recorder *recorder, int dir, bool ignored, unsigned depth)
{
    AUTO_STRV names = {0};
    struct stat st;

    TRY(dir_list(dir, recorder->entries_left, &names));
    TRY(fstat(dir, &st));
    recorder->entries_left -= names.count;
    struct entry entry = entry_from_stat(&st);
    entry.flags = ENTRY_LISTED | (entry.changed >= recorder->capture->since ? ENTRY_DOUBTFUL : 0);
    table_draft_add(&recorder->draft, buf_text(&recorder->path), &entry);

    struct ignore_mark mark = ignore_enter(&recorder->ignore, dir, buf_text(&recorder->path));
    STRV_EACH (name, &names) {
        size_t parent_len = path_push(&recorder->path, name);

        TRY(record_entry(recorder, dir, name, ignored, depth));
        buf_set_len(&recorder->path, parent_len);
    }
    ignore_leave(&recorder->ignore, mark);
    return 0;
}

static void recorder_free(struct recorder *recorder)
{
    table_draft_free(&recorder->draft);
    ignore_free(&recorder->ignore);
    table_close(&recorder->index);
    strv_free(&recorder->dirty);
    buf_free(&recorder->path);
    fd_close(&recorder->data);
}

static int record(struct recorder *recorder, struct error *err)
{
    const struct capture *capture = recorder->capture;
    /* Descriptors for one directory share a position, and the caller's may be in use elsewhere. */
    AUTO_FD top = dir_open_beneath(capture->workspace, "");

    ignore_begin(&recorder->ignore, capture->repo, NULL);
    recorder->data = table_open_data(capture->dir, BASE_MANIFEST);
    if (recorder->data < 0 || record_dir(recorder, top, false, 0) < 0)
        return FAIL_ERRNO(err, "cannot record the workspace");
    TRY(doubt_check(err));
    return table_draft_write(&recorder->draft, capture->dir, BASE_MANIFEST, false, err);
}

bool capture_small(const struct capture *capture)
{
    AUTO(recorder_free)
    struct recorder recorder = {.capture = capture,
                                .index = TABLE_INIT,
                                .data = -1,
                                .entries_left = CAPTURE_SMALL_ENTRIES,
                                .bytes_left = SMALL_BYTES,
                                .small = true};
    struct error ignored;

    return record(&recorder, &ignored) == 0;
}

void capture_index(const struct capture *capture, bool worth_a_copy)
{
    AUTO_FD git_dir = capture->repo->git_dir ? dir_open(capture->repo->git_dir) : -1;

    if (git_dir >= 0 && linkat(git_dir, "index", capture->dir, BASE_INDEX, 0) < 0 && worth_a_copy)
        file_copy(git_dir, "index", capture->dir, BASE_INDEX);
}

int capture_make_git_dir(const struct repo *repo, int dir, const char *name)
{
    static const char head[] = "ref: refs/heads/berm\n";
    AUTO_FREE char *alternates = text_format("%s/objects\n../../" BASE_HELD "\n", repo->common_dir);
    AUTO_BUF format = {0};
    AUTO_BUF config = {0};
    struct error ignored;

    repo_git(repo, WORDS("config", "extensions.objectformat"), NULL, &format, &ignored);
    buf_add_text(&config, "[core]\nrepositoryformatversion = 1\n");
    if (text_starts(buf_text(&format), "sha256"))
        buf_add_text(&config, "[extensions]\nobjectformat = sha256\n");
    AUTO_FD git_dir = dir_remove(dir, name) < 0 ? -1 : dir_make(dir, name, 0700);
    AUTO_FD info = dir_make(git_dir, "objects/info", 0700);
    AUTO_FD host = dir_open(repo->common_dir);
    TRY(info);
    TRY(mkdirat(git_dir, "refs", 0700));
    TRY(mkdirat(git_dir, "objects/pack", 0700));
    TRY(file_create(git_dir, "HEAD", head, strlen(head), 0600));
    TRY(file_create(git_dir, "config", config.data, config.len, 0600));
    TRY(file_create(info, "alternates", alternates, strlen(alternates), 0600));
    if (file_exists(host, "shallow"))
        TRY(file_copy(host, "shallow", git_dir, "shallow"));
    return fd_take(&git_dir);
}

static enum walk_step link_object(const struct walk_entry *entry, void *objects)
{
    int to = *(int *)objects;

    if (S_ISDIR(entry->st.st_mode)) {
        mkdirat(to, entry->path, 0700);
        return text_equal(entry->name, "info") ? WALK_SKIP : WALK_ON;
    }
    bool elsewhere = linkat(entry->dir, entry->name, to, entry->path, 0) < 0 && errno == EXDEV;
    return elsewhere ? WALK_STOP : WALK_ON;
}

/* Unlike a ref, links leave the user's repository as it is. */
void capture_hold_objects(const struct capture *capture)
{
    AUTO_FREE char *path = path_join(capture->repo->common_dir, "objects");
    AUTO_FD from = dir_open(path);
    AUTO_FD to = dir_make(capture->dir, BASE_HELD, 0700);

    dir_walk(from, link_object, &to);
}

static void copy_shared_indexes(const struct repo *repo, int git_dir)
{
    AUTO_FD host = dir_open(repo->git_dir);
    AUTO_STRV names = {0};

    dir_list(host, SIZE_MAX, &names);
    STRV_EACH (name, &names)
        if (text_starts(name, "sharedindex."))
            file_copy(host, name, git_dir, name);
}

/* Turns "MODE ID STAGE\tPATH" into an entry, unless it is a submodule or in conflict. */
static void add_index_line(struct table_draft *draft, const char *line)
{
    struct entry entry = {.flags = ENTRY_BLOB | ENTRY_PRESUMED};
    char *id;
    unsigned long mode = strtoul(line, &id, 8);
    size_t id_len = strcspn(++id, " ");

    if (!text_starts(id + id_len, " 0\t") || id_len > 2 * sizeof(entry.hash) ||
        (!S_ISREG(mode) && !S_ISLNK(mode)))
        return;
    entry.type = S_ISLNK(mode) ? ENTRY_LINK : ENTRY_FILE;
    entry.mode = S_ISLNK(mode) ? 0777 : (uint32_t)mode & 0777;
    for (size_t i = 0; i < id_len / 2; i++)
        entry.hash[i] = (unsigned char)hex_byte(id + 2 * i);
    table_draft_add(draft, id + id_len + 3, &entry);
}

/* With the private git directory, none of the user's filters or monitors can run. */
static int read_index(struct recorder *recorder, struct error *err)
{
    const struct capture *capture = recorder->capture;
    AUTO_FD git_dir = capture_make_git_dir(capture->repo, capture->dir, BASE_GIT);
    AUTO_FREE char *path = path_join(capture->dir_path, BASE_GIT);
    AUTO_DRAFT draft = {0};
    AUTO_BUF listing = {0};
    AUTO_BUF dirty = {0};
    const char *line;

    if (git_dir < 0 || file_copy(capture->dir, BASE_INDEX, git_dir, "index") < 0)
        return FAIL_ERRNO(err, "cannot keep git's index");
    capture_hold_objects(capture);
    copy_shared_indexes(capture->repo, git_dir);
    const char *top = capture->repo->top;
    if (repo_git_at(path, top, NULL, WORDS("ls-files", "-z", "-v", "--stage"), NULL, &listing,
                    err) ||
        repo_git_at(path, top, NULL,
                    WORDS("diff-files", "-z", "--name-only", "--ignore-submodules"), NULL, &dirty,
                    err))
        return -1;
    /* Any other tag marks a file that git was told not to look at. */
    for (size_t at = 0; (line = buf_next_field(&listing, &at));)
        if (text_starts(line, "H "))
            add_index_line(&draft, line + 2);
    strv_add_fields(&recorder->dirty, &dirty);
    strv_sort(&recorder->dirty);
    TRY(table_draft_write(&draft, git_dir, "table", false, err));
    return table_open(git_dir, "table", &recorder->index, err);
}

/* A tracked file that is gone was deleted before the run, unless its directory changed since. */
static void presume_missing(struct recorder *recorder)
{
    const struct capture *capture = recorder->capture;

    STRV_EACH (path, &recorder->dirty) {
        const struct entry *indexed = table_find(&recorder->index, path);
        AUTO_FREE char *holder = text_copy(path);
        struct stat st;

        while (file_stat(capture->workspace, holder, &st, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) <
                   0 &&
               *holder) {
            AUTO_FREE char *parent = path_parent(holder);

            text_replace(&holder, parent);
        }
        if (indexed && !text_equal(holder, path) &&
            clock_from_timespec(st.st_ctim) >= capture->since)
            table_draft_add(&recorder->draft, path, indexed);
    }
}

static int record_all(const struct capture *capture, struct error *err)
{
    AUTO(recorder_free)
    struct recorder recorder = {.capture = capture,
                                .index = TABLE_INIT,
                                .data = -1,
                                .entries_left = SIZE_MAX,
                                .bytes_left = BASE_TOTAL_MAX};

    /* Without the index, every file counts as one that git does not have, and is copied. */
    if (capture->repo->git_dir && file_exists(capture->dir, BASE_INDEX) &&
        read_index(&recorder, err) == 0)
        presume_missing(&recorder);
    return record(&recorder, err);
}

int capture_all(const struct capture *capture, bool anew, struct error *err)
{
    AUTO_FD lock = dir_open_beneath(capture->dir, "");

    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return FAIL_ERRNO(err, "cannot lock the base");
    if (anew) {
        capture_forget(capture->dir);
        capture_index(capture, true);
    }
    return file_exists(capture->dir, BASE_MANIFEST) ? 0 : record_all(capture, err);
}

void capture_forget(int dir)
{
    static const char *const names[] = {BASE_MANIFEST, BASE_MANIFEST ".data", BASE_INDEX, BASE_GIT};

    for (size_t i = 0; i < COUNT(names); i++)
        dir_remove(dir, names[i]);
}
