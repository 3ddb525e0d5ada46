#include "workspace/refmove.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

char *refmove_resolve(const struct repo *repo, const char *ref)
{
    return repo_git_line(repo, WORDS("rev-parse", "--quiet", "--verify", ref));
}

static int open_repo(const struct refmove *move, struct repo *repo, struct error *err)
{
    repo_open(move->top, repo);
    return repo->git_dir ? 0 : FAIL(err, "%s is no longer a git repository", move->top);
}

int refmove_go(const struct refmove *move, int to, struct error *err)
{
    AUTO_REPO repo = {0};
    AUTO_BUF entries = {0};

    TRY(open_repo(move, &repo, err));
    AUTO_FREE char *now = refmove_resolve(&repo, move->ref);
    const char *from = move->ids[!to];
    const char *target = move->ids[to];
    const char *reason = to == MOVE_AFTER ? "berm: apply" : "berm: undo";
    if (!text_equal(now, from) && !text_equal(now, target))
        return to == MOVE_AFTER ? FAIL(err, "%s moved at that very moment", move->ref) : 0;

    /* Going back after a failure, the index may never have changed, and may still be locked. */
    AUTO_STRV index = {0};
    if (move->entries[to].count > 0)
        TRY(refmove_read_index(&repo, &index, err));
    STRV_EACH (entry, &move->entries[to])
        if (!refmove_index_has(&index, entry))
            buf_add(&entries, entry, strlen(entry) + 1);
    if (entries.len > 0)
        TRY(repo_git_unfiltered(&repo, NULL, WORDS("update-index", "-z", "--index-info"), &entries,
                                NULL, err));
    if (text_equal(now, target))
        return 0;
    if (!target)
        return repo_git(&repo, WORDS("update-ref", "-d", move->ref, from), NULL, NULL, err) ? -1
                                                                                            : 0;
    return repo_git(&repo, WORDS("update-ref", "-m", reason, move->ref, target, from ? from : ""),
                    NULL, NULL, err)
               ? -1
               : 0;
}

int refmove_read_index(const struct repo *repo, struct strv *index, struct error *err)
{
    AUTO_BUF listing = {0};
    const char *line;

    if (repo_git(repo, WORDS("ls-files", "-z", "--stage"), NULL, &listing, err) != 0)
        return -1;
    for (size_t at = 0; (line = buf_next_field(&listing, &at));) {
        const char *tab = strchr(line, '\t');

        if (tab && tab - line > 2)
            strv_printf(index, "%s//%.*s", tab + 1, tab[-1] == '0' ? (int)(tab - line - 2) : 6,
                        line);
    }
    strv_sort(index);
    return 0;
}

static int compare_prefix(const void *prefix, const void *line)
{
    return strncmp(prefix, *(char *const *)line, strlen(prefix));
}

const char *refmove_index_entry(const struct strv *index, const char *path)
{
    AUTO_FREE char *prefix = text_format("%s//", path);
    char *const *line = index->count == 0 ? NULL
                                          : bsearch(prefix, index->items, index->count,
                                                    sizeof(char *), compare_prefix);

    return line ? *line + strlen(prefix) : NULL;
}

bool refmove_index_has(const struct strv *index, const char *entry)
{
    size_t len = strcspn(entry, "\t");
    const char *staged = refmove_index_entry(index, entry + len + 1);

    return staged ? strlen(staged) == len && strncmp(staged, entry, len) == 0 : entry[0] == '0';
}

static bool is_in_a_worktree(const struct repo *repo, const char *ref)
{
    AUTO_FREE char *listing =
        repo_git_line(repo, WORDS("for-each-ref", "--format=%(worktreepath)", ref));

    return listing && *listing;
}

int refmove_check_undoable(const struct refmove *move, struct strv *conflicts, struct error *err)
{
    AUTO_REPO repo = {0};
    AUTO_STRV index = {0};
    AUTO_FREE char *head = NULL;
    AUTO_FREE char *branch = NULL;

    TRY(open_repo(move, &repo, err));
    AUTO_FREE char *now = refmove_resolve(&repo, move->ref);
    repo_head(&repo, &head, &branch);
    if (!text_equal(now, move->ids[MOVE_AFTER]) && !text_equal(now, move->ids[MOVE_BEFORE]))
        strv_printf(conflicts, "%s: it has moved since", move->ref);
    else if (text_equal(branch ? branch : "HEAD", move->ref) != move->checked_out)
        strv_printf(conflicts, "%s: it is %s checked out", move->ref,
                    move->checked_out ? "no longer" : "now");
    else if (!move->checked_out && is_in_a_worktree(&repo, move->ref))
        strv_printf(conflicts, "%s: it is checked out in a worktree; remove that first", move->ref);
    TRY(refmove_read_index(&repo, &index, err));
    for (size_t i = 0; i < move->entries[MOVE_AFTER].count; i++) {
        const char *entry = move->entries[MOVE_AFTER].items[i];

        if (!refmove_index_has(&index, entry) &&
            !refmove_index_has(&index, move->entries[MOVE_BEFORE].items[i]))
            strv_printf(conflicts, "%s: another version has been staged since",
                        strchr(entry, '\t') + 1);
    }
    return 0;
}

json_t *refmoves_to_json(const struct refmoves *moves)
{
    json_t *array = json_array();

    FOR_EACH (move, moves)
        json_array_append_new(
            array, json_pack("{sososbsosososo}", "top", json_store_text(move->top), "ref",
                             json_store_text(move->ref), "checked_out", move->checked_out, "before",
                             json_store_text(move->ids[MOVE_BEFORE]), "after",
                             json_store_text(move->ids[MOVE_AFTER]), "index_before",
                             json_store_list(&move->entries[MOVE_BEFORE]), "index_after",
                             json_store_list(&move->entries[MOVE_AFTER])));
    return array;
}

static bool is_whole(const struct refmove *move)
{
    for (int side = MOVE_BEFORE; side <= MOVE_AFTER; side++)
        STRV_EACH (entry, &move->entries[side])
            if (!strchr(entry, '\t'))
                return false;
    return move->top && move->ref &&
           move->entries[MOVE_BEFORE].count == move->entries[MOVE_AFTER].count;
}

bool refmoves_from_json(const json_t *array, struct refmoves *moves)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *object = json_array_get(array, i);
        struct refmove *move = APPEND(moves);

        move->top = json_stored_text(object, "top");
        move->ref = json_stored_text(object, "ref");
        move->checked_out = json_is_true(json_object_get(object, "checked_out"));
        move->ids[MOVE_BEFORE] = json_stored_text(object, "before");
        move->ids[MOVE_AFTER] = json_stored_text(object, "after");
        json_stored_list(object, "index_before", &move->entries[MOVE_BEFORE]);
        json_stored_list(object, "index_after", &move->entries[MOVE_AFTER]);
        if (!is_whole(move))
            return false;
    }
    return true;
}

void refmoves_free(struct refmoves *moves)
{
    FOR_EACH (move, moves) {
        free(move->top);
        free(move->ref);
        for (int side = MOVE_BEFORE; side <= MOVE_AFTER; side++) {
            free(move->ids[side]);
            strv_free(&move->entries[side]);
        }
    }
    free(TAKE(moves->items));
    moves->count = 0;
}
