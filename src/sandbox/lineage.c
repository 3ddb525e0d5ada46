/*
 * What a database's branch has in its past. Its file `lineage` has a line for each merge of it,
 * which is the layer that was merged, and one for each fork that shares changes with it.
 */
#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "sandbox/databases.h"
#include "workspace/journal.h"

#define LINEAGE "lineage"
#define FORK_MARK "fork-"

static void read_lineage(const char *branch, struct strv *lines)
{
    AUTO_FREE char *path = path_join(branch, LINEAGE);
    AUTO_BUF text = {0};

    if (file_read(AT_FDCWD, path, 16 * MIB, &text) == 0)
        strv_split(lines, buf_text(&text), "\n");
}

int lineage_add(int own_layer, const char *name, const char *line, struct error *err)
{
    AUTO_FREE char *path = text_format(LAYER_DATABASES "/%s/" LINEAGE, name);
    AUTO_FREE char *text = text_format("%s\n", line);
    AUTO_FD file = file_open_beneath(own_layer, path, O_WRONLY | O_CREAT | O_APPEND, 0600);

    if (file < 0 ? errno != ENOENT : fd_write_all(file, text, strlen(text)) < 0 || fsync(file) < 0)
        return FAIL_ERRNO(err, "cannot write in the branch of %s", name);
    return 0;
}

int lineage_fork(const struct sandbox *sandbox, int fork_layer, struct error *err)
{
    AUTO_FREE char *mark = text_format(FORK_MARK "%llx", (unsigned long long)clock_wall());
    AUTO_FD own = dir_open_beneath(sandbox->dir, SANDBOX_LAYER);
    AUTO_STRV names = {0};

    offshoots_list(fork_layer, "", &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *unchanged = text_format(LAYER_DATABASES "/%s/" DATABASE_UNCHANGED, name);

        if (file_exists(fork_layer, unchanged))
            continue;
        TRY(lineage_add(own, name, mark, err));
        TRY(lineage_add(fork_layer, name, mark, err));
    }
    return 0;
}

bool lineage_descends(const char *branch, const char *from)
{
    AUTO_FREE char *unchanged = path_join(from, DATABASE_UNCHANGED);
    AUTO_FREE char *databases = path_parent(from);
    AUTO_FREE char *layer = path_parent(databases);
    AUTO_STRV lines = {0};
    struct stat st;

    read_lineage(branch, &lines);
    return (file_stat(AT_FDCWD, unchanged, &st, 0) == 0 && st.st_size == 0) ||
           strv_has(&lines, path_name(layer));
}

char *lineage_find_twin(const struct sandbox *sandbox, const char *name)
{
    const struct state *state = sandbox->state;
    AUTO_FREE char *own = offshoot_path(sandbox, name);
    AUTO_FREE char *merged = offshoot_merged(sandbox, name);
    AUTO_FREE char *merged_branch = offshoot_stored_path(state, merged ? merged : "", name);
    AUTO_FREE char *job = text_format(DATABASE_JOBS "/%s/" DATABASE_AFTER, name);
    AUTO_FD applies = dir_open_beneath(state->dir, STATE_APPLIES);
    AUTO_JOURNAL journal = JOURNAL_INIT;
    AUTO_STRV lines = {0};
    AUTO_STRV settled = {0};
    AUTO_STRV journals = {0};

    read_lineage(own, &lines);
    read_lineage(merged_branch, &settled);
    if (lines.count > 0)
        dir_list(applies, SIZE_MAX, &journals);
    STRV_EACH (each, &journals) {
        AUTO_FREE char *after = journal_load(applies, each, &journal, &(struct error){0}) < 0
                                    ? NULL
                                    : layers_read_reference(journal.dir, job);
        AUTO_FREE char *branch =
            after && !strv_has(&lines, after) ? offshoot_stored_path(state, after, name) : NULL;
        AUTO_STRV theirs = {0};

        if (branch && journal.sandbox_created != sandbox->created)
            read_lineage(branch, &theirs);
        STRV_EACH (line, &theirs)
            if (text_starts(line, FORK_MARK) && strv_has(&lines, line) && !strv_has(&settled, line))
                return text_copy(journal.sandbox);
    }
    return NULL;
}
