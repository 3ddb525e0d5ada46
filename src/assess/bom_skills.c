#include <stdlib.h>
#include <string.h>

#include "assess/bom.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/sha256.h"
#include "base/text.h"

#define SKILLS_MAX 10000
#define SKILL_FILES_MAX 10000
#define SKILL_SIZE_MAX (256 * MIB)

struct listing {
    struct strv lines; /* PATH, a line end, and the hash */
    uint64_t size;
};

static enum walk_step list_file(const struct walk_entry *entry, void *context)
{
    struct listing *listing = context;
    AUTO_BUF content = {0};

    if (S_ISDIR(entry->st.st_mode))
        return text_equal(entry->name, ".git") ? WALK_SKIP : WALK_ON;
    if (listing->lines.count == SKILL_FILES_MAX ||
        (S_ISLNK(entry->st.st_mode)
             ? file_read_link(entry->dir, entry->name, &content)
             : file_read_beneath(entry->dir, entry->name, SKILL_SIZE_MAX - listing->size,
                                 &content)) < 0)
        return WALK_FAIL;
    AUTO_FREE char *hash = sha256_hex(buf_text(&content), content.len);
    listing->size = LESSER(listing->size + content.len, SKILL_SIZE_MAX);
    strv_printf(&listing->lines, "%s\n%s", entry->path, hash);
    return WALK_ON;
}

/* The hash of what sha256sum prints for its files, in the order of their paths. */
static char *hash_skill(int dir)
{
    struct listing listing = {0};
    int unread = dir_walk(dir, list_file, &listing);
    AUTO_STRV lines = listing.lines;
    AUTO_BUF text = {0};

    strv_sort(&lines);
    STRV_EACH (line, &lines) {
        const char *end = strrchr(line, '\n');

        buf_printf(&text, "%s  %.*s\n", end + 1, (int)(end - line), line);
    }
    return unread == 0 ? sha256_hex(buf_text(&text), text.len) : NULL;
}

static void add_skill(struct bom *bom, const struct client_file *file, const char *name)
{
    AUTO_FREE char *below = path_join(file->path, name);
    struct client_file skill = {file->client, file->holds, file->in_project, below};
    AUTO_FREE char *path =
        configs_locate(bom->exposure->state, bom->exposure->project->workspace, &skill);
    AUTO_FD dir = configs_open(path, O_DIRECTORY);

    if (dir < 0 && errno != ENOTDIR)
        strv_printf(&bom->gaps, "%s: it is a link, or cannot be opened", path);
    if (dir < 0 || !file_exists(dir, "SKILL.md"))
        return;
    json_t *item = bom_component(bom, "data", "skill", path, name);
    AUTO_FREE char *hash = hash_skill(dir);
    bom_note(item, "client", clients[file->client].name);
    bom_note(item, "path", path);
    bom_hash(item, hash);
    if (!hash)
        strv_printf(&bom->gaps, "%s: it has no hash, being too large or not all readable", path);
}

void bom_add_skills(struct bom *bom)
{
    for (const struct client_file *file = client_files; file->path; file++) {
        if (!(file->holds & HOLDS_SKILLS))
            continue;
        AUTO_FREE char *path =
            configs_locate(bom->exposure->state, bom->exposure->project->workspace, file);
        AUTO_FD dir = configs_open(path, O_DIRECTORY);
        AUTO_STRV names = {0};

        if ((dir < 0 || dir_list(dir, SKILLS_MAX, &names) < 0) && file_exists(AT_FDCWD, path))
            strv_printf(&bom->gaps, "%s: it is behind a link, or cannot be listed", path);
        strv_sort(&names);
        STRV_EACH (name, &names)
            add_skill(bom, file, name);
    }
}
