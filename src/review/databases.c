#include "review/databases.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "review/merger.h"
#include "review/sqlite_files.h"
#include "sandbox/upkeep.h"

static char *branch_in(const char *layer, const char *name)
{
    return text_format("%s/" LAYER_DATABASES "/%s", layer, name);
}

static char *job_of(const struct review *review, const char *name)
{
    return text_format("%s/" DATABASE_JOBS "/%s", review->databases.present, name);
}

/* Makes the layer at its first use, and returns its directory. */
static int open_layer(struct review *review, char **layer, struct error *err)
{
    if (review->layers.dir < 0)
        TRY(layers_open(review->sandbox->state, &review->layers, err));
    if (!*layer)
        return layers_make(&review->layers, NULL, layer, err);
    int dir = dir_open_beneath(review->layers.dir, *layer);
    return dir < 0 ? FAIL_ERRNO(err, "cannot open the layer %s", *layer) : dir;
}

int databases_open_present(struct review *review, struct error *err)
{
    return open_layer(review, &review->databases.present, err);
}

/* Puts a branch that is the same as the base of the one in `after` into the pristine layer. */
static int make_pristine(struct review *review, const char *name, const char *after,
                         struct error *err)
{
    AUTO_FREE char *branch = branch_in(after, name);
    AUTO_FD layer = open_layer(review, &review->databases.pristine, err);
    AUTO_DATABASE database = {0};

    TRY(layer);
    AUTO_FD all = dir_make(layer, LAYER_DATABASES, 0700);
    TRY(database_of_branch(review->sandbox->state, review->layers.dir, branch, &database, err));
    return offshoot_make(&database, all, name, err);
}

int databases_add_job(struct review *review, const char *name, const char *before,
                      const char *after, struct error *err)
{
    AUTO_FD present = databases_open_present(review, err);

    TRY(present);
    if (!before)
        TRY(make_pristine(review, name, after, err));
    AUTO_FREE char *path = job_of(review, name);
    AUTO_FD job = dir_make(review->layers.dir, path, 0700);
    TRY(layers_set_reference(job, DATABASE_BEFORE, before ? before : review->databases.pristine,
                             false, err));
    TRY(layers_set_reference(job, DATABASE_AFTER, after, false, err));
    *APPEND(&review->databases) = (struct reviewed_database){text_copy(name)};
    return 0;
}

static void open_merger(const struct review *review, struct merger *merger)
{
    merger->jobs = text_format("%s/" STATE_LAYERS "/%s/" DATABASE_JOBS,
                               review->sandbox->state->path, review->databases.present);
}

static int propose(struct review *review, struct error *err)
{
    AUTO_MERGER merger = MERGER_INIT;

    TRY(sqlite_files_add_jobs(review, err));
    if (review->databases.count == 0)
        return 0;
    open_merger(review, &merger);
    TRY(merger_ask(&merger, MSG_PROPOSE, NULL, NULL, err));
    FOR_EACH (database, &review->databases) {
        AUTO_FREE char *path = job_of(review, database->name);
        AUTO_FD job = dir_open_beneath(review->layers.dir, path);

        TRY(proposal_read(&database->proposal, job, false, err));
        database->changed = database->selected = !proposal_is_empty(&database->proposal);
    }
    sqlite_files_judge(review);
    return 0;
}

static int capture(struct review *review, const char *name, struct error *err)
{
    AUTO_FD present = databases_open_present(review, err);

    TRY(present);
    return offshoot_capture(review->sandbox, name, present, err);
}

static void refuse_if_merged_by_twin(const struct sandbox *sandbox,
                                     struct reviewed_database *database)
{
    AUTO_FREE char *twin = database->changed ? lineage_find_twin(sandbox, database->name) : NULL;

    if (twin)
        proposal_refuse(
            &database->proposal,
            "%1$s has been applied, and changes from before the fork would be merged twice; `berm undo %1$s` takes that back",
            twin);
}

int databases_review(struct review *review, struct error *err)
{
    struct sandbox *sandbox = review->sandbox;
    AUTO_STRV names = {0};

    offshoots_list(sandbox->dir, SANDBOX_LAYER, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *merged = offshoot_merged(sandbox, name);

        if (offshoot_is_unchanged(sandbox, name))
            continue;
        TRY(capture(review, name, err));
        TRY(databases_add_job(review, name, merged, review->databases.present, err));
    }
    TRY(propose(review, err));
    FOR_EACH (database, &review->databases)
        refuse_if_merged_by_twin(sandbox, database);
    if (review->running || review->databases.count == 0)
        return 0;
    FOR_EACH (database, &review->databases)
        if (!database->file && !database->changed &&
            json_array_size(proposal_list(&database->proposal, "notes")) == 0)
            offshoot_mark(sandbox, database->name, true);
    return review_store_standing(review, sandbox->standing == STANDING_APPLIED, false, err);
}

static bool has_same_base(const struct review *review, const char *one, const char *other,
                          const char *name)
{
    AUTO_FREE char *first = text_format("%s/" LAYER_DATABASES "/%s/" DATABASE_BASE, one, name);
    AUTO_FREE char *second = text_format("%s/" LAYER_DATABASES "/%s/" DATABASE_BASE, other, name);
    AUTO_FREE char *first_base = layers_read_reference(review->layers.dir, first);
    AUTO_FREE char *second_base = layers_read_reference(review->layers.dir, second);

    return text_equal(first_base, second_base);
}

int databases_review_between(struct review *review, const char *from, const char *to,
                             struct error *err)
{
    AUTO_STRV names = {0};

    offshoots_list(to ? review->layers.dir : review->sandbox->dir, to ? to : SANDBOX_LAYER, &names);
    STRV_EACH (name, &names) {
        if (!to)
            TRY(capture(review, name, err));
        const char *after = to ? to : review->databases.present;
        TRY(databases_add_job(review, name, has_same_base(review, from, after, name) ? from : NULL,
                              after, err));
        AUTO_FREE char *mark = text_format("%s/" DATABASE_JOBS "/%s/" DATABASE_SHOWN_ONLY,
                                           review->databases.present, name);
        file_create(review->layers.dir, mark, "", 0, 0600);
    }
    return propose(review, err);
}

size_t databases_count(const struct review *review, bool selected)
{
    size_t count = 0;

    FOR_EACH (database, &review->databases)
        count += selected ? database->selected : database->changed && !database->file;
    return count;
}

int databases_script(const struct review *review, const struct reviewed_database *database,
                     struct buf *script, struct error *err)
{
    AUTO_FREE char *path = job_of(review, database->name);
    AUTO_FD job = dir_open_beneath(review->layers.dir, path);
    AUTO_PROPOSAL proposal = {0};
    size_t at = 0;

    TRY(proposal_read(&proposal, job, true, err));
    buf_add_text(script, "BEGIN;\n");
    for (const char *sql; (sql = buf_next_field(&proposal.script, &at));) {
        AUTO_FREE char *copy = text_copy(sql);

        buf_printf(script, "%s\n", text_trim(copy));
    }
    buf_add_text(script, "COMMIT;\n");
    return 0;
}

/* The newest base has what others have done since. One from before the last merge lacks that merge.
 */
static int start_afresh(const struct review *review, const char *name, int into, struct error *err)
{
    const struct sandbox *sandbox = review->sandbox;
    AUTO_FREE char *own = branch_in(SANDBOX_LAYER, name);
    AUTO_FREE char *merged = offshoot_merged(sandbox, name);
    AUTO_DATABASE base = {0};
    AUTO_DATABASE newest = {0};

    TRY(database_of_branch(sandbox->state, sandbox->dir, own, &base, err));
    if (database_find(sandbox->state, name, &newest, err) == 0 && newest.added == base.added &&
        (!merged || newest.taken > layers_time(merged)))
        return offshoot_make(&newest, into, name, err);
    if (!merged)
        return offshoot_make(&base, into, name, err);
    AUTO_FREE char *path = text_format(STATE_LAYERS "/%s/" LAYER_DATABASES "/%s", merged, name);
    AUTO_FD branch = dir_open_beneath(sandbox->state->dir, path);
    return offshoot_copy(branch, into, name, err);
}

int databases_rehearse_on(const struct review *review, const struct reviewed_database *database,
                          const char *branch, struct error *err)
{
    AUTO_MERGER merger = MERGER_INIT;

    open_merger(review, &merger);
    return merger_ask(&merger, MSG_REHEARSE, WORDS(database->name, branch), NULL, err);
}

int databases_rehearse(const struct review *review, const struct sandbox *trial, struct strv *names,
                       struct error *err)
{
    offshoots_list(review->sandbox->dir, SANDBOX_LAYER, names);
    if (names->count == 0)
        return 0;
    AUTO_FD into = dir_make(trial->dir, SANDBOX_LAYER "/" LAYER_DATABASES, 0700);
    STRV_EACH (name, names)
        TRY(start_afresh(review, name, into, err));
    FOR_EACH (database, &review->databases) {
        AUTO_FREE char *branch = offshoot_path(trial, database->name);

        if (database->selected && strv_has(names, database->name))
            TRY(databases_rehearse_on(review, database, branch, err));
    }
    return 0;
}

int databases_hand_over(struct review *review, const struct journal *journal, struct error *err)
{
    struct reviewed_databases *all = &review->databases;

    if (databases_count(review, true) == 0)
        return 0;
    AUTO_FD jobs = dir_make(journal->dir, DATABASE_JOBS, 0700);
    FOR_EACH (database, all) {
        AUTO_FREE char *path = job_of(review, database->name);

        if (database->selected && renameat(review->layers.dir, path, jobs, database->name) < 0)
            return FAIL_ERRNO(err, "cannot write the journal");
        if (database->selected && database->layer)
            TRY(layers_flush(&review->layers, database->layer, err));
    }
    all->kept = true;
    TRY(layers_flush(&review->layers, all->present, err));
    if (all->pristine)
        TRY(layers_flush(&review->layers, all->pristine, err));
    return upkeep_flush_tree(jobs) < 0 || fsync(journal->dir) < 0
               ? FAIL_ERRNO(err, "cannot write the journal")
               : 0;
}

int databases_note_merged(struct review *review, struct error *err)
{
    AUTO_FD own = dir_open_beneath(review->sandbox->dir, SANDBOX_LAYER);

    FOR_EACH (database, &review->databases) {
        if (!database->selected || database->file)
            continue;
        TRY(offshoot_set_merged(review->sandbox, database->name, review->databases.present, err));
        TRY(lineage_add(own, database->name, review->databases.present, err));
        offshoot_mark(review->sandbox, database->name, !review->running);
        database->changed = false;
    }
    return 0;
}

int databases_note_undone(const struct sandbox *sandbox, const struct journal *journal,
                          struct error *err)
{
    AUTO_FD jobs = dir_open_beneath(journal->dir, DATABASE_JOBS);
    AUTO_STRV names = {0};

    dir_list(jobs, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FD job = dir_open_beneath(jobs, name);
        AUTO_FREE char *before = layers_read_reference(job, DATABASE_BEFORE);
        AUTO_FREE char *after = layers_read_reference(job, DATABASE_AFTER);
        AUTO_FREE char *reference = path_join(SANDBOX_MERGED, name);
        AUTO_FREE char *merged = layers_read_reference(sandbox->dir, reference);

        if (merged && text_equal(merged, after))
            TRY(offshoot_set_merged(sandbox, name, before, err));
    }
    return 0;
}

void databases_close(struct review *review)
{
    struct reviewed_databases *all = &review->databases;

    FOR_EACH (database, all) {
        if (database->layer && !all->kept)
            dir_remove(review->layers.dir, database->layer);
        free(database->layer);
        free(database->name);
        proposal_free(&database->proposal);
    }
    if (all->present && !all->kept)
        dir_remove(review->layers.dir, all->present);
    if (all->pristine && !all->kept)
        dir_remove(review->layers.dir, all->pristine);
    free(all->items);
    free(all->present);
    free(all->pristine);
    *all = (struct reviewed_databases){0};
}
