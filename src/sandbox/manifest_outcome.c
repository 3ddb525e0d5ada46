/*
 * What came of a run. berm-review says which paths changed and, from a jail, which commits were
 * made. The files are then hashed in the sandbox's layers, by a child to which modes are no
 * obstacle.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "audit/event.h"
#include "base/base64.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/manifest_entries.h"

static int ask_review(const struct sandbox *sandbox, json_t **report, struct error *err)
{
    AUTO_FREE char *helper = NULL;
    AUTO_BUF output = {0};

    TRY(process_find_helper("berm-review", &helper, err));
    struct program diff = {WORDS(helper, "diff", sandbox->name, "--json", "--peek", "--no-scan"),
                           .dir = sandbox->workspace};
    if (process_capture(diff, NULL, &output, err) != 0)
        return -1;
    *report = json_loadb(buf_text(&output), output.len, JSON_ALLOW_NUL, NULL);
    return text_equal(event_text(*report, "sandbox"), sandbox->name)
               ? 0
               : FAIL(err, "%s has been discarded", sandbox->name);
}

/* Undoes json_report_path. */
static char *exact_path(const json_t *file, const char *key)
{
    AUTO_FREE char *hex_key = text_format("%s_hex", key);
    const char *hex = event_text(file, hex_key);
    struct buf path = {0};

    for (; hex[0] && hex[1]; hex += 2)
        buf_add_char(&path, (char)hex_byte(hex));
    if (path.len == 0)
        buf_add_text(&path, event_text(file, key));
    return buf_take(&path);
}

static char *describe(const struct sandbox *sandbox, const struct stack *layers, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_STACK dir = {0};
    struct stat st;

    if (*parent && stack_enter(layers, parent, &dir) < 0)
        return text_copy("unreadable");
    const struct stack_dir *holder = stack_find(*parent ? &dir : layers, path_name(path), &st);
    return holder && !stack_is_whiteout(&st)
               ? entries_describe_file(sandbox->state, holder->dir, path_name(path), NULL)
               : text_copy("deleted");
}

struct hashing {
    const struct sandbox *sandbox;
    struct strv paths;
    int answer; /* gets a NUL-terminated description of each */
};

static void hashing_free(struct hashing *hashing)
{
    strv_free(&hashing->paths);
    fd_close(&hashing->answer);
}

static int hash_paths(void *context, struct error *err)
{
    const struct hashing *hashing = context;
    AUTO_STACK layers = {0};
    AUTO_BUF out = {0};

    TRY(state_override_modes(hashing->sandbox->state, err));
    TRY(sandbox_open_stack(hashing->sandbox, LAYER_WORKSPACE, &layers, err));
    STRV_EACH (path, &hashing->paths) {
        AUTO_FREE char *state = describe(hashing->sandbox, &layers, path);

        buf_add(&out, state, strlen(state) + 1);
    }
    return fd_write_all(hashing->answer, out.data, out.len) < 0
               ? FAIL_ERRNO(err, "cannot pass on the hashes")
               : 0;
}

/* Ignored files are left out: caches and build products hold the time at which they were made. */
static int add_files(const struct sandbox *sandbox, json_t *files, json_t *section,
                     struct error *err)
{
    AUTO(hashing_free)
    struct hashing hashing = {sandbox, .answer = memfd_create("hashes", MFD_CLOEXEC)};
    AUTO_BUF states = {0};
    AUTO_BUF rest = {0};
    size_t index;
    json_t *file;

    json_array_foreach (files, index, file) {
        if (!json_is_true(json_object_get(file, "ignored")))
            strv_add_owned(&hashing.paths, exact_path(file, "path"));
        if (json_object_get(file, "from"))
            strv_add_owned(&hashing.paths, exact_path(file, "from"));
    }
    strv_sort(&hashing.paths);
    if (hashing.paths.count == 0)
        return 0;
    TRY(process_in_child(hash_paths, &hashing, err));
    if (lseek(hashing.answer, 0, SEEK_SET) < 0 || fd_read_all(hashing.answer, GIB, &states) < 0)
        return FAIL_ERRNO(err, "cannot read the hashes");
    size_t at = 0;
    STRV_EACH (path, &hashing.paths) {
        const char *state = buf_next_field(&states, &at) ?: "unreadable";

        if (json_object_size(section) < MANIFEST_ENTRIES_MAX)
            entries_set(section, path, text_copy(state));
        else
            buf_printf(&rest, "%zu:%s%s\n", strlen(path), path, state);
    }
    if (rest.len > 0)
        entries_set(section, ENTRIES_REST, entries_hash_text(rest.data));
    return 0;
}

/* An id depends on the clock, so a commit is known by its place, its tree and its message. */
static void add_commits(json_t *commits, json_t *section)
{
    const char *earlier = NULL;
    size_t number = 0;
    size_t index;
    json_t *commit;

    json_array_foreach (commits, index, commit) {
        const char *repository = event_text(commit, "repository");
        bool nested = !text_equal(repository, ".");

        number = text_equal(repository, earlier) ? number + 1 : 1;
        earlier = repository;
        AUTO_FREE char *key =
            text_format("%zu%s%s", number, nested ? " in " : "", nested ? repository : "");
        AUTO_FREE char *body = entries_hash_text(event_text(commit, "body"));
        if (index < MANIFEST_ENTRIES_MAX)
            entries_set(section, key,
                        text_format("\"%s\" with tree %.12s %s", event_text(commit, "subject"),
                                    event_text(commit, "tree"), body));
    }
}

static int add_changes(const struct sandbox *sandbox, json_t *outcome, struct error *err)
{
    AUTO_JSON *report = NULL;
    size_t index;
    json_t *database;

    TRY(ask_review(sandbox, &report, err));
    add_commits(json_object_get(report, "commits"), json_object_get(outcome, "commits"));
    json_array_foreach (json_object_get(report, "databases"), index, database)
        entries_set(json_object_get(outcome, "databases"), event_text(database, "name"),
                    entries_hash_text(event_text(database, "digest")));
    return add_files(sandbox, json_object_get(report, "files"), json_object_get(outcome, "files"),
                     err);
}

int outcome_take(const struct sandbox *sandbox, const struct project *project,
                 const struct session *session, int status, json_t **outcome, struct error *err)
{
    AUTO_JSON *made = json_pack("{sis{}s{}s{}s{}s{}}", "version", MANIFEST_VERSION, "end", "files",
                                "commits", "databases", "programs");

    entries_set(json_object_get(made, "end"), "exit status", text_format("%d", status));
    if (entries_of_programs(sandbox, project, session, json_object_get(made, "programs"), err) < 0)
        return WRAP(err, "cannot tell which programs were run");
    if (session->kept && add_changes(sandbox, made, err) < 0)
        return WRAP(err, "cannot tell what the run changed");
    *outcome = TAKE(made);
    return 0;
}

int outcome_discard(struct sandbox *sandbox, struct session *session, struct error *err)
{
    /* Whoever killed it wants to see what it did. */
    if (!session->kept || session->imposed_status == 128 + SIGKILL ||
        sandbox_has_snapshots(sandbox))
        return 0;
    sandbox_lock(sandbox, LOCK_REVIEW, true);
    if (file_exists(AT_FDCWD, sandbox->path)) {
        TRY(sandbox_retire(sandbox, err));
        sandbox_erase(sandbox, SIZE_MAX);
    }
    session->kept = false;
    return 0;
}
