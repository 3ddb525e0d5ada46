/*
 * Hashes the host's programs that a run started. The log has their paths as the sandbox spelled
 * them, which may name anything on the host. So only executables are hashed, only in trees that a
 * sandbox is shown, and never through a link that one could have made.
 */
#include <stdlib.h>
#include <string.h>

#include "audit/event.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/layout.h"
#include "sandbox/manifest_entries.h"
#include "sandbox/outfit.h"
#include "sandbox/record.h"

#define PROGRAMS_MAX 4096

struct trees {
    struct strv shown, untrusted;
};

static void trees_free(struct trees *trees)
{
    strv_free(&trees->shown);
    strv_free(&trees->untrusted);
}

static void find_trees(const struct sandbox *sandbox, const struct policy *policy,
                       const struct session *session, struct trees *trees)
{
    AUTO_FREE char *home = path_resolve(sandbox->state->home);
    AUTO_STRV search = {0};

    strv_add_words(&trees->shown,
                   WORDS("/usr", "/bin", "/sbin", "/lib", "/lib64", "/opt", "/nix", "/snap"));
    strv_add_owned(&trees->shown, path_join(home, ".rustup"));
    STRV_EACH (path, policy_list(policy, KEY_READ))
        strv_add_owned(&trees->shown, path_resolve(path));
    STRV_EACH (path, policy_list(policy, KEY_WRITE))
        strv_add_owned(&trees->shown, path_resolve(path));
    /* A toolchain's bin is full of links into the directories beside it. */
    strv_split(&search, entries_variable(session, "PATH") ?: "", ":");
    STRV_EACH (dir, &search) {
        AUTO_FREE char *real = dir[0] == '/' ? path_resolve(dir) : NULL;
        AUTO_FREE char *prefix = real ? path_parent(real) : NULL;

        if (real && !path_below(home, real))
            strv_add(&trees->shown, path_below(home, prefix) ? real : prefix);
    }
    strv_add_words(&trees->untrusted, WORDS(sandbox->workspace, sandbox->state->path, "/proc"));
    state_written(sandbox->state, &trees->untrusted);
}

/* The log of a sandbox that was continued has several runs, and the last one counts. */
static int list_started(const struct sandbox *sandbox, struct strv *started, struct error *err)
{
    AUTO_FREE char *path = record_path(sandbox);
    AUTO_JSON *seen = json_object();
    AUTO_LOG log = LOG_INIT;

    TRY(log_open(sandbox->state->dir, path, false, &log, err));
    AUTO_LOG_READER reader = {log.file};
    for (;;) {
        AUTO_JSON *event = log_next_event(&reader);

        if (!event)
            return 0;
        if (event_is(event, "start")) {
            strv_free(started);
            json_object_clear(seen);
        }
        if (!event_is(event, "command") || event_was_stopped(event) ||
            started->count == PROGRAMS_MAX)
            continue;
        AUTO_FREE char *program =
            path_absolute(*event_text(event, "dir") == '/' ? event_text(event, "dir") : "/",
                          event_text(event, "program"));
        if (!json_object_get(seen, program) && json_object_set_new(seen, program, json_true()) == 0)
            strv_add(started, program);
    }
}

/* The kernel starts a script's interpreter without a further call, so the log does not have it. */
static bool is_program(int root, const char *path, struct strv *started)
{
    AUTO_FD file = file_open_regular(root, path);
    AUTO_STRV words = {0};
    char start[256] = {0};
    struct stat st;

    if (file < 0 || fstat(file, &st) < 0 || !(st.st_mode & 0111) ||
        read(file, start, sizeof(start) - 1) < 0)
        return false;
    if (!text_starts(start, "#!"))
        return text_starts(start, "\177ELF");
    strv_split(&words, start + 2, " \t\n");
    if (words.count > 0 && words.items[0][0] == '/' && started->count < PROGRAMS_MAX)
        strv_add_once(started, words.items[0]);
    return true;
}

int entries_of_programs(const struct sandbox *sandbox, const struct project *project,
                        const struct session *session, json_t *programs, struct error *err)
{
    AUTO(trees_free) struct trees trees = {0};
    AUTO_STRV started = {0};
    AUTO_IMAGE image = {0};
    AUTO_FD root = dir_open("/");

    if (sandbox->image)
        TRY(outfit_read_image(sandbox, &image, err));
    /* An image's programs are not the host's of the same name, and its digest pins them. */
    if (sandbox->image && !image.hosted)
        return 0;
    TRY(list_started(sandbox, &started, err));
    strv_sort(&started);
    find_trees(sandbox, &project->policy, session, &trees);
    for (size_t i = 0; i < started.count; i++) {
        AUTO_FREE char *real = layout_resolve(NULL, started.items[i], &trees.untrusted, false);

        if (!real || !path_below_any(real, &trees.shown) || path_below(real, sandbox->workspace) ||
            path_below(real, sandbox->state->path) || !is_program(root, real + 1, &started))
            continue;
        AUTO_FREE char *name = entries_normalise(sandbox, started.items[i]);
        entries_set(programs, name, entries_describe_file(sandbox->state, root, real + 1, real));
    }
    return 0;
}
