#include "workspace/journal.h"

#include <stdlib.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "workspace/table.h"

static int back_up(struct step *step, int workspace, int data)
{
    AUTO_CONTENT content = CONTENT_INIT;
    struct entry now;

    TRY(content_open(workspace, step->path, &step->from, &content));
    TRY(content_store(&content, data, &step->from));
    /* A merge was made from the file as the scan saw it, so that is the one that must be kept. */
    TRY(transition_look(workspace, step->path, &now));
    errno = ESTALE;
    return entry_untouched(&step->from, &now) ? 0 : -1;
}

static int hash_new(struct step *step)
{
    AUTO_CONTENT content = CONTENT_INIT;

    if (!entry_has_content(&step->to) || step->to.flags & ENTRY_HASHED)
        return 0;
    TRY(step_open(step, &content));
    return content_hash(&content, &step->to);
}

int journal_prepare(const struct journal *journal, struct transition *transition, int workspace,
                    struct error *err)
{
    AUTO_FD data = table_open_data(journal->dir, JOURNAL_BEFORE);
    AUTO_DRAFT before = {0};
    AUTO_DRAFT after = {0};

    FOR_EACH (step, transition) {
        if (entry_has_content(&step->from) && back_up(step, workspace, data) < 0)
            return errno == ESTALE ? FAIL(err, "%s is being changed on the host", step->path)
                                   : FAIL_ERRNO(err, "cannot back up %s", step->path);
        if (hash_new(step) < 0)
            return FAIL_ERRNO(err, "cannot read %s in the sandbox", step->path);
        table_draft_add(&before, step->path, &step->from);
        table_draft_add(&after, step->path, &step->to);
    }
    if (fsync(data) < 0)
        return FAIL_ERRNO(err, "cannot write the backup to disk");
    TRY(table_draft_write(&before, journal->dir, JOURNAL_BEFORE, true, err));
    return table_draft_write(&after, journal->dir, "after", true, err);
}

int journal_seal(const struct journal *journal, struct error *err)
{
    AUTO_JSON *object =
        json_pack("{sisososIsIsoso}", "version", JOURNAL_VERSION, "workspace",
                  json_store_text(journal->workspace), "sandbox", json_store_text(journal->sandbox),
                  "sandbox_created", (json_int_t)journal->sandbox_created, "sandbox_epoch",
                  (json_int_t)journal->sandbox_epoch, "base_head",
                  json_store_text(journal->base_head), "refs", refmoves_to_json(&journal->moves));
    return json_write_file(journal->dir, JOURNAL_FILE, object, true, err);
}

int journal_perform(const struct journal *journal, struct transition *transition, int workspace,
                    struct error *err)
{
    TRY(transition_stage(transition, workspace, journal->name, true, err));
    TRY(transition_commit(transition, workspace, journal->name, true, err));
    FOR_EACH (move, &journal->moves)
        TRY(refmove_go(move, MOVE_AFTER, err));
    return 0;
}

int journal_load(int parent, const char *name, struct journal *journal, struct error *err)
{
    AUTO_JSON *object = NULL;

    journal_free(journal);
    journal->dir = dir_open_beneath(parent, name);
    if (journal->dir < 0)
        return FAIL_ERRNO(err, "cannot open the journal %s", name);
    TRY(json_read_file(journal->dir, JOURNAL_FILE, JOURNAL_VERSION, &object, err));
    journal->name = text_copy(name);
    journal->workspace = json_stored_text(object, "workspace");
    journal->sandbox = json_stored_text(object, "sandbox");
    journal->sandbox_created = json_stored_number(object, "sandbox_created");
    journal->sandbox_epoch = json_stored_number(object, "sandbox_epoch");
    journal->base_head = json_stored_text(object, "base_head");
    if (!refmoves_from_json(json_object_get(object, "refs"), &journal->moves) ||
        !journal->workspace || !journal->sandbox)
        return FAIL(err, "the journal %s is damaged", name);
    return 0;
}

static int plan_path(const char *path, const struct entry *before, const struct entry *after,
                     int workspace, bool interrupted, int backup, struct transition *back)
{
    struct entry now;

    TRY(transition_look(workspace, path, &now));
    int as_before = content_matches(before, workspace, path, &now);
    int as_after = content_matches(after, workspace, path, &now);
    if (as_before < 0 || as_after < 0)
        return -1;
    bool half_done = interrupted && now.type == ENTRY_ABSENT && before->type != after->type;
    if (!as_before && (as_after || half_done))
        transition_add(back, path, &now, before, backup);
    else if (!as_before)
        transition_conflict(back, path,
                            now.type == ENTRY_ABSENT      ? "it has been deleted since"
                            : after->type == ENTRY_ABSENT ? "it has been made anew since"
                                                          : "it has been edited since");
    return 0;
}

int journal_plan_revert(const struct journal *journal, int workspace, bool interrupted,
                        struct transition *back, int *backup, struct error *err)
{
    AUTO_TABLE before = TABLE_INIT;
    AUTO_TABLE after = TABLE_INIT;
    AUTO_STRV paths = {0};

    TRY(table_open(journal->dir, JOURNAL_BEFORE, &before, err));
    TRY(table_open(journal->dir, "after", &after, err));
    if (!before.map || before.count != after.count)
        return FAIL(err, "the journal %s is damaged", journal->name);
    *backup = fd_take(&before.data);
    for (size_t i = 0; i < before.count; i++)
        strv_add(&paths, table_path(&before, i));
    if (interrupted)
        transition_sweep(workspace, &paths, journal->name);
    for (size_t i = 0; i < before.count; i++) {
        if (!path_is_plain(paths.items[i]))
            return FAIL(err, "the journal %s is damaged", journal->name);
        if (plan_path(paths.items[i], &before.records[i].entry, &after.records[i].entry, workspace,
                      interrupted, *backup, back) < 0)
            return FAIL_ERRNO(err, "cannot examine %s", paths.items[i]);
    }
    for (size_t i = 0; i < journal->moves.count && !interrupted; i++)
        TRY(refmove_check_undoable(&journal->moves.items[i], &back->conflicts, err));
    return transition_complete(back, workspace, err);
}

int journal_revert(const struct journal *journal, struct transition *back, int workspace,
                   struct error *err)
{
    TRY(transition_stage(back, workspace, journal->name, true, err));
    for (size_t i = journal->moves.count; i-- > 0;)
        TRY(refmove_go(&journal->moves.items[i], MOVE_BEFORE, err));
    return transition_commit(back, workspace, journal->name, true, err);
}

void journal_free(struct journal *journal)
{
    fd_close(&journal->dir);
    free(journal->name);
    free(journal->workspace);
    free(journal->sandbox);
    free(journal->base_head);
    refmoves_free(&journal->moves);
    *journal = (struct journal)JOURNAL_INIT;
}
