/* The SQLite engine. What a sandbox wrote is copied aside, and parsed in a confined child. */
#include "database/sqlite.h"

#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/base64.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/text_at.h"
#include "database/engine.h"
#include "jail/confine.h"
#include "sqlite/merge.h"
#include "sqlite/plan.h"

/* A hostile file can make SQLite grind or swell, and that must end. */
#define PARSER_SECONDS 600
#define PARSER_MEMORY (8 * GIB)
#define PARSER_FILE_SIZE (64 * GIB)

#define BEFORE "before"
#define AFTER "after"

struct planning {
    struct sqlite_masks masks;
    bool undoing;
    struct proposal *proposal;
};

static int read_masks(const struct database *database, struct sqlite_masks *masks,
                      struct error *err)
{
    return sqlite_masks_parse(&database->masks, text_at(database->facts, "tag"), masks, err);
}

static int take(struct database *database, struct error *err)
{
    AUTO_FREE char *path = path_join(database->path, DATABASE_SQLITE_FILE);
    AUTO_FD base = dir_open(database->path);
    AUTO_FD data = dir_make(base, DATABASE_DATA, 0700);
    unsigned char random[SQLITE_TAG_LEN / 2];
    AUTO_SQLITE_MASKS masks = {0};
    AUTO_SQLITE *db = NULL;

    if (data < 0 || sodium_init() < 0)
        return FAIL_ERRNO(err, "cannot make a base");
    randombytes_buf(random, sizeof(random));
    AUTO_FREE char *tag = hex_encode(random, sizeof(random));
    json_object_set_new(database->facts, "tag", json_string(tag));
    text_replace(&database->shown, database->source);
    TRY(read_masks(database, &masks, err));
    /* For writing, since only then does SQLite remove the log's files that opening it makes. */
    if (sqlite_copy(database->source, SQLITE_OPEN_READWRITE, path, err) < 0)
        return WRAP(err, "cannot copy %s", database->source);
    TRY(sqlite_open(path, SQLITE_OPEN_READWRITE, &db, err));
    /* In WAL mode it could not be read from a read-only mount. */
    TRY(sqlite_do(db, err, "PRAGMA journal_mode = DELETE"));
    return sqlite_masks_apply(&masks, db, err);
}

/* 1 if the work was done, 0 if it broke a limit or crashed, or -1 with its own error. */
static int run_confined(int dir, int (*work)(const void *, struct error *), const void *context,
                        struct error *err)
{
    AUTO_FD report = memfd_create("error", MFD_CLOEXEC);

    fflush(NULL);
    pid_t pid = report < 0 || sodium_init() < 0 ? -1 : fork();
    if (pid < 0)
        return FAIL_ERRNO(err, "cannot fork");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
        process_reset_signals();
        process_silence();
        fd_close_others((int[]){dir, report}, 2);
        alarm(PARSER_SECONDS);
        bool failed = confine_to_directory(dir, PARSER_MEMORY, PARSER_FILE_SIZE, err) < 0 ||
                      work(context, err) < 0;
        if (failed)
            fd_write_all(report, err->text, strlen(err->text));
        _exit(failed);
    }
    char text[sizeof(err->text)] = "";
    if (process_wait(pid) == 0)
        return 1;
    return pread(report, text, sizeof(text) - 1, 0) > 0 ? FAIL(err, "%s", text) : 0;
}

/* 1, or 0 with a refusal. The -shm file is left, since SQLite makes it anew from the log. */
static int copy_aside(const char *branch, int scratch, const char *name, struct proposal *proposal,
                      struct error *err)
{
    AUTO_FD dir = dir_open(branch);

    if (dir < 0)
        return FAIL_ERRNO(err, "cannot open %s", branch);
    for (const char *const *suffix = WORDS("", "-wal", "-journal"); *suffix; suffix++) {
        AUTO_FREE char *from = text_format(DATABASE_SQLITE_FILE "%s", *suffix);
        AUTO_FREE char *to = text_format("%s%s", name, *suffix);
        AUTO_FD file = file_open_regular(dir, from);
        struct stat st;

        if (file < 0 && errno == ENOENT && **suffix)
            continue;
        if (file < 0) {
            proposal_refuse(proposal, "%s is missing, or is not a regular file", path_name(from));
            return 0;
        }
        AUTO_FD copy = file_open_beneath(scratch, to, O_WRONLY | O_CREAT | O_EXCL, 0600);
        if (copy < 0 || fstat(file, &st) < 0 ||
            file_copy_range(file, 0, copy, 0, (uint64_t)st.st_size) < 0)
            return FAIL_ERRNO(err, "cannot copy %s", path_name(from));
    }
    return 1;
}

static int plan_here(const void *context, struct error *err)
{
    const struct planning *planning = context;
    AUTO_FD here = dir_open(".");

    sqlite_plan(BEFORE, AFTER, &planning->masks, planning->undoing, planning->proposal);
    return proposal_write(planning->proposal, here, err);
}

/* Whose report it is, is not for the child to say. */
static int read_plan(int scratch, const struct database *database, struct proposal *proposal,
                     struct error *err)
{
    TRY(proposal_read(proposal, scratch, true, err));
    if (json_object_set_new(proposal->report, "name", json_report_text(database->name)) < 0 ||
        json_object_set_new(proposal->report, "engine", json_string(DATABASE_SQLITE)) < 0)
        return FAIL(err, "the comparison left no report");
    return 0;
}

static int propose(const struct comparison *comparison, struct proposal *proposal,
                   struct error *err)
{
    AUTO_SQLITE_MASKS masks = {0};
    AUTO_FD scratch = dir_open(comparison->scratch);

    proposal_begin(proposal, comparison->database->name, DATABASE_SQLITE);
    TRY(read_masks(comparison->database, &masks, err));
    int result = copy_aside(comparison->before, scratch, BEFORE, proposal, err);
    if (result > 0)
        result = copy_aside(comparison->after, scratch, AFTER, proposal, err);
    if (result <= 0)
        return result;
    result = run_confined(scratch, plan_here,
                          &(struct planning){masks, comparison->undoing, proposal}, err);
    if (result == 0)
        proposal_refuse(proposal, "it cannot be compared within %d seconds and %s of memory",
                        PARSER_SECONDS, units_format(UNIT_BYTES, PARSER_MEMORY).text);
    return result <= 0 ? result : read_plan(scratch, comparison->database, proposal, err);
}

static int prepare(struct merging *merging, struct error *err)
{
    merging->connection = memory_zeroed(1, sizeof(struct sqlite_runner));
    return sqlite_merge_begin(merging->connection, merging->database->source,
                              &merging->proposal->script, merging->undone, merging->receipt, err);
}

static int commit(struct merging *merging, struct error *err)
{
    return sqlite_merge_commit(merging->connection, err);
}

static void release(struct merging *merging)
{
    if (merging->connection)
        sqlite_merge_end(merging->connection);
    free(TAKE(merging->connection));
}

static int committed(const struct database *database, const json_t *receipt, struct error *err)
{
    return sqlite_merge_committed(database->source, receipt, err);
}

static int work_in(const char *path, int (*work)(const void *, struct error *), const void *context,
                   struct error *err)
{
    AUTO_FD dir = dir_open(path);
    int result =
        dir < 0 ? FAIL_ERRNO(err, "cannot open %s", path) : run_confined(dir, work, context, err);

    return result == 0 ? FAIL(err, "it cannot be read within the limits") : LESSER(result, 0);
}

static int merge_here(const void *script, struct error *err)
{
    AUTO(sqlite_merge_end) struct sqlite_runner runner = {0};
    AUTO_JSON *receipt = json_object();

    TRY(sqlite_merge_begin(&runner, path_name(DATABASE_SQLITE_FILE), script, NULL, receipt, err));
    return sqlite_merge_commit(&runner, err);
}

/* After an earlier merge, the branch is a copy of what the sandbox wrote. */
static int rehearse(const struct database *database, const struct proposal *proposal,
                    const char *branch, struct error *err)
{
    AUTO_FREE char *data = path_join(branch, DATABASE_DATA);

    (void)database;
    return work_in(data, merge_here, &proposal->script, err);
}

const struct engine engine_sqlite = {
    .name = DATABASE_SQLITE,
    .take = take,
    .propose = propose,
    .prepare = prepare,
    .commit = commit,
    .release = release,
    .committed = committed,
    .rehearse = rehearse,
};

/* Read-only, it rolls back no journal. One that came with a repository could name any file. */
int sqlite_file_copy(const char *from, const char *to, struct error *err)
{
    return sqlite_copy(from, SQLITE_OPEN_READONLY, to, err);
}

static int settle_here(const void *name, struct error *err)
{
    return sqlite_settle(name, err);
}

int sqlite_file_settle(const char *path, const char *name, struct error *err)
{
    return work_in(path, settle_here, name, err);
}
