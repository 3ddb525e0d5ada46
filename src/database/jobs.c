#include "database/jobs.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "database/engine.h"
#include "wire/protocol.h"

#define RECEIPT_VERSION 1
#define SCRATCH "scratch"

static const struct direction {
    const char *receipt, *done;
} forth = {"receipt", "done"}, back = {"back.receipt", "back.done"};

struct job {
    char *name, *path;
    char *before, *after; /* the branches */
    int dir;
    struct database database;
    const struct engine *engine;
    struct proposal proposal;
    struct merging merging; /* with a receipt once it is under way */
    json_t *undone;
};

struct jobs {
    struct job *items;
    size_t count;
    const struct state *state;
    const struct direction *direction;
};

static void jobs_free(struct jobs *jobs)
{
    FOR_EACH (job, jobs) {
        if (job->merging.receipt)
            job->engine->release(&job->merging);
        json_decref(job->merging.receipt);
        json_decref(job->undone);
        proposal_free(&job->proposal);
        database_free(&job->database);
        fd_close(&job->dir);
        free(job->name);
        free(job->path);
        free(job->before);
        free(job->after);
    }
    free(TAKE(jobs->items));
    jobs->count = 0;
}

static char *branch_of(const struct state *state, const struct job *job, const char *side)
{
    AUTO_FREE char *layer = layers_read_reference(job->dir, side);

    return offshoot_stored_path(state, layer ? layer : "?", job->name);
}

static int open_jobs(struct jobs *jobs, const char *path, struct error *err)
{
    AUTO_FD all = dir_open(path);
    AUTO_STRV names = {0};

    jobs_free(jobs);
    if (dir_list(all, SIZE_MAX, &names) < 0)
        return FAIL_ERRNO(err, "cannot read %s", path);
    strv_sort(&names);
    STRV_EACH (name, &names) {
        struct job *job = APPEND(jobs);

        *job = (struct job){text_copy(name), path_join(path, name),
                            .dir = dir_open_beneath(all, name)};
        job->before = branch_of(jobs->state, job, DATABASE_BEFORE);
        job->after = branch_of(jobs->state, job, DATABASE_AFTER);
        TRY(database_of_branch(jobs->state, AT_FDCWD, job->after, &job->database, err));
        TRY(engine_find(&job->database, &job->engine, err));
    }
    return 0;
}

static int compare(struct job *job, bool undoing, struct error *err)
{
    AUTO_FREE char *scratch = path_join(job->path, SCRATCH);
    struct comparison comparison = {&job->database,
                                    undoing ? job->after : job->before,
                                    undoing ? job->before : job->after,
                                    scratch,
                                    !undoing && !file_exists(job->dir, DATABASE_SHOWN_ONLY) &&
                                        !lineage_descends(job->after, job->before),
                                    undoing};

    proposal_begin(&job->proposal, job->database.name, job->database.engine);
    if (dir_remove(job->dir, SCRATCH) < 0 || mkdirat(job->dir, SCRATCH, 0700) < 0)
        return FAIL_ERRNO(err, "cannot make %s", scratch);
    int result = job->engine->propose(&comparison, &job->proposal, err);
    dir_remove(job->dir, SCRATCH);
    return result;
}

/* One branch that cannot be read must not keep the files from being reviewed. */
static int propose(struct jobs *jobs, struct message *request, struct message *answer,
                   struct error *err)
{
    (void)request;
    (void)answer;
    FOR_EACH (job, jobs) {
        if (compare(job, false, err) < 0)
            proposal_refuse(&job->proposal, "its changes cannot be read: %s", err->text);
        json_object_set_new(job->proposal.report, "source", json_report_text(job->database.shown));
        TRY(proposal_write(&job->proposal, job->dir, err));
    }
    return 0;
}

/* Without the role, which may change with the credentials. */
static const char *place_of(const char *shown)
{
    const char *at = shown[0] == '/' ? NULL : strchr(shown, '@');

    return at ? at : shown;
}

static int read_receipt(const struct job *job, const struct direction *direction, json_t **receipt,
                        struct error *err)
{
    AUTO_FD file = file_open_regular(job->dir, direction->receipt);
    json_error_t problem;

    if (file < 0)
        return errno == ENOENT ? 0 : FAIL_ERRNO(err, "cannot read the receipt in %s", job->path);
    AUTO_BUF text = {0};
    fd_read_all(file, SIZE_MAX / 2, &text);
    json_decref(*receipt);
    *receipt = json_loadb(buf_text(&text), text.len, 0, &problem);
    if (json_stored_number(*receipt, "version") != RECEIPT_VERSION)
        return FAIL(err, "the receipt in %s is damaged, or of a later berm", job->path);
    AUTO_FREE char *then = json_stored_text(*receipt, "source");
    if (then && !text_equal(place_of(then), place_of(job->database.shown))) {
        error_set(err, 0, "it was merged into %s, and now names %s", then, job->database.shown);
        return HINT(err, "`berm db refresh %s URL` gives it the first again", job->database.name);
    }
    return 1;
}

/* The answer is written down, since a source forgets in time. */
static int was_committed(const struct job *job, const struct direction *direction,
                         struct error *err)
{
    AUTO_JSON *receipt = NULL;

    if (file_exists(job->dir, direction->done))
        return 1;
    int found = read_receipt(job, direction, &receipt, err);
    int committed = found <= 0 ? found : job->engine->committed(&job->database, receipt, err);
    if (committed > 0)
        file_replace(job->dir, direction->done, "", 0, true);
    return committed < 0 ? WRAP(err, "the database %s", job->database.name) : committed;
}

static int is_merged(const struct job *job, struct error *err)
{
    int merged = was_committed(job, &forth, err);
    int taken_back = merged <= 0 ? 0 : was_committed(job, &back, err);

    return merged < 0 || taken_back < 0 ? -1 : merged && !taken_back;
}

static int tell_outcome(struct jobs *jobs, struct message *request, struct message *answer,
                        struct error *err)
{
    bool all = true;

    (void)request;
    FOR_EACH (job, jobs) {
        int merged = is_merged(job, err);

        TRY(merged);
        all &= merged > 0;
    }
    message_put_number(answer, all);
    return 0;
}

static int prepare_one(struct job *job, bool undoing, struct error *err)
{
    if (undoing) {
        TRY(read_receipt(job, &forth, &job->undone, err));
        TRY(compare(job, true, err));
    } else {
        TRY(proposal_read(&job->proposal, job->dir, true, err));
    }
    const json_t *refusal = json_array_get(proposal_list(&job->proposal, "refused"), 0);
    if (refusal)
        return FAIL(err, "%s", json_string_value(refusal));
    job->merging = (struct merging){&job->database, &job->proposal, job->undone, json_object()};
    return job->engine->prepare(&job->merging, err);
}

static int prepare(struct jobs *jobs, struct message *request, struct message *answer,
                   struct error *err)
{
    bool undoing = message_number(request);

    (void)answer;
    jobs->direction = undoing ? &back : &forth;
    FOR_EACH (job, jobs) {
        int wanted = undoing ? is_merged(job, err) : 1;

        TRY(wanted);
        if (wanted && prepare_one(job, undoing, err) < 0)
            return WRAP(err, "the database %s", job->database.name);
    }
    return 0;
}

static int commit(struct jobs *jobs, struct message *request, struct message *answer,
                  struct error *err)
{
    (void)request;
    (void)answer;
    FOR_EACH (job, jobs) {
        if (!job->merging.receipt)
            continue;
        json_object_set_new(job->merging.receipt, "version", json_integer(RECEIPT_VERSION));
        json_object_set_new(job->merging.receipt, "source", json_store_text(job->database.shown));
        TRY(json_write_file(job->dir, jobs->direction->receipt, job->merging.receipt, true, err));
        if (job->engine->commit(&job->merging, err) < 0)
            return WRAP(err, "the database %s", job->database.name);
        file_replace(job->dir, jobs->direction->done, "", 0, true);
    }
    return 0;
}

static int rehearse(struct jobs *jobs, struct message *request, struct message *answer,
                    struct error *err)
{
    const char *name = message_text(request);
    const char *branch = message_text(request);
    AUTO_DATABASE fresh = {0};

    (void)answer;
    FOR_EACH (job, jobs) {
        if (!text_equal(job->name, name))
            continue;
        TRY(database_of_branch(jobs->state, AT_FDCWD, branch, &fresh, err));
        TRY(proposal_read(&job->proposal, job->dir, true, err));
        if (job->engine->rehearse(&fresh, &job->proposal, branch, err) < 0)
            return WRAP(err, "the database %s", job->database.name);
    }
    return 0;
}

static const struct {
    enum message_type type;
    int (*handle)(struct jobs *, struct message *, struct message *, struct error *);
} requests[] = {
    {MSG_PROPOSE, propose},      {MSG_PREPARE, prepare},   {MSG_COMMIT, commit},
    {MSG_OUTCOME, tell_outcome}, {MSG_REHEARSE, rehearse},
};

static int answer_one(struct jobs *jobs, struct message *request, struct message *answer,
                      struct error *err)
{
    const char *path = message_text(request);

    if (request->type != MSG_COMMIT)
        TRY(open_jobs(jobs, path, err));
    for (size_t i = 0; i < COUNT(requests); i++)
        if (requests[i].type == request->type)
            return requests[i].handle(jobs, request, answer, err);
    return FAIL(err, "unknown request %u", request->type);
}

int jobs_serve(const struct state *state, int channel, struct error *err)
{
    AUTO(jobs_free) struct jobs jobs = {.state = state};
    AUTO_MESSAGE request = {0};
    int got;

    while ((got = message_receive(channel, &request, err)) > 0) {
        AUTO_MESSAGE answer = {.type = MSG_DONE};

        if (answer_one(&jobs, &request, &answer, err) == 0) {
            TRY(message_send(channel, &answer, err));
            continue;
        }
        jobs_free(&jobs);
        TRY(message_send_error(channel, MSG_FAILED, 0, err));
    }
    return got;
}
