#include "sandbox/recording.h"

#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/say.h"
#include "base/text.h"
#include "sandbox/homes.h"
#include "sandbox/layout.h"
#include "sandbox/manifest.h"

#define DEFAULT_RULES "../presets/replay.rules"
#define LINES_SHOWN 20

struct tally {
    size_t played, recorded, missed, unused;
    bool begun, ended;
};

bool recording_replays(const struct recording *recording)
{
    return recording && recording->tape.mode == TAPE_REPLAY;
}

static json_t *of_first_run(const struct recording *recording, const char *key)
{
    return json_object_get(json_array_get(recording->survey.starts, 0), key);
}

/* A link in a tree that a repository or a sandbox filled could lead to any file of the user's. */
static int find_file(struct recording *recording, const struct state *state,
                     const struct project *project, struct error *err)
{
    AUTO_FREE char *path = path_absolute(project->cwd, recording->name);
    AUTO_FREE char *parent = path_parent(path);
    AUTO_STRV untrusted = {0};

    if (recording_replays(recording)) {
        recording->path = path_resolve(path);
        return 0;
    }
    state_written(state, &untrusted);
    strv_add(&untrusted, project->workspace);
    STRV_EACH (granted, policy_list(&project->policy, KEY_WRITE))
        strv_add_owned(&untrusted, path_resolve(granted));
    AUTO_FREE char *real = layout_resolve(NULL, parent, &untrusted, false);
    if (!real)
        return errno == ELOOP ? FAIL(err, "the way to it has a link that a sandbox could have made")
                              : FAIL_ERRNO(err, "cannot open its directory");
    recording->path = path_join(real, path_name(path));
    return 0;
}

static int open_file(struct recording *recording, struct error *err)
{
    bool writes = !recording_replays(recording);
    int flags = O_NONBLOCK | (writes ? O_RDWR | O_APPEND : O_RDONLY);
    AUTO_FD root = dir_open("/");
    int *fd = &recording->tape.cassette;
    struct stat st;

    if (recording->tape.mode == TAPE_RECORD)
        *fd = file_open_beneath(root, recording->path + 1, flags | O_CREAT | O_EXCL, 0600);
    recording->made = *fd >= 0;
    if (*fd < 0 && (recording->tape.mode != TAPE_RECORD || errno == EEXIST))
        *fd = file_open_beneath(root, recording->path + 1, flags, 0);
    if (*fd < 0 || fstat(*fd, &st) < 0)
        return errno == ELOOP ? FAIL(err, "it is a link, and berm writes through none")
                              : FAIL_ERRNO(err, "cannot open it");
    if (!S_ISREG(st.st_mode))
        return FAIL(err, "it is not a regular file");
    if (writes && st.st_nlink > 1)
        return FAIL(err, "it has a second name, by which a sandbox could change it");
    if (flock(*fd, (writes ? LOCK_EX : LOCK_SH) | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return FAIL(err, "another run is using it");
    if (recording->tape.mode == TAPE_RECORD && st.st_size > 0 && !cassette_is_one(*fd))
        return FAIL(err, "it exists and is not a cassette, so it is not replaced");
    return writes && fchmod(*fd, 0600) < 0 ? FAIL_ERRNO(err, "cannot make it private") : 0;
}

static int survey(struct recording *recording, struct error *err)
{
    struct cassette_survey *found = &recording->survey;

    TRY(cassette_survey(recording->tape.cassette, !recording->tape.edited, found, err));
    json_t *manifest = of_first_run(recording, "manifest");
    json_t *outcome = json_object_get(found->end, "outcome");
    if (manifest)
        TRY(manifest_check(manifest, err));
    if (outcome)
        TRY(outcome_check(outcome, err));
    if (found->end && !found->cut)
        return 0;
    say("%s is cut off %s line %zu: its run did not end, or the rest is lost", recording->name,
        found->cut ? "in" : "after", found->lines + found->cut);
    if (recording_replays(recording))
        say_more("what it has is replayed; --resume would go on from there");
    return 0;
}

int recording_open(struct recording *recording, const struct state *state,
                   const struct project *project, struct error *err)
{
    if (recording->tape.mode == TAPE_OFF)
        return 0;
    if (find_file(recording, state, project, err) < 0 || open_file(recording, err) < 0 ||
        (recording->tape.mode != TAPE_RECORD && survey(recording, err) < 0))
        return WRAP(err, "%s", recording->name);
    recording->tape.notes = memfd_create("notes", MFD_CLOEXEC);
    return recording->tape.notes < 0 ? FAIL_ERRNO(err, "cannot make a file in memory") : 0;
}

json_t *recording_keys(const struct recording *recording)
{
    return of_first_run(recording, "keys");
}

/* An agent sends its model what it remembers, and the recorded run has added to that. */
int recording_attach_home(const struct recording *recording, struct sandbox *sandbox,
                          const struct policy *policy, struct error *err)
{
    const char *layer = json_string_value(of_first_run(recording, "home_version"));
    const char *name = policy_word(policy, KEY_HOME);

    if (!layer || !name || policy_number(policy, KEY_PROFILE) == PROFILE_STRICT)
        return 0;
    int found = homes_attach_earlier(sandbox, name, layer, err);
    if (found == 0)
        say("the home %s is not here as it was when the recording began, so requests may differ",
            name);
    return found < 0 ? -1 : 0;
}

static int add_default_rules(struct strv *rules, struct error *err)
{
    AUTO_FREE char *helper = NULL;
    AUTO_BUF text = {0};
    AUTO_STRV lines = {0};

    TRY(process_find_helper("berm-gateway", &helper, err));
    AUTO_FREE char *path = path_absolute(helper, DEFAULT_RULES);
    if (file_read(AT_FDCWD, path, MIB, &text) < 0)
        return FAIL_ERRNO(err, "cannot read %s", path);
    strv_split(&lines, buf_text(&text), "\r\n");
    STRV_EACH (line, &lines)
        if (line[0] != '#')
            strv_add(rules, line);
    return 0;
}

/* Where the runs differ in `key`, any one's value stands for any other's in all of them. */
static void add_rule_for(const struct recording *recording, const char *key, const char *own,
                         struct strv *rules)
{
    const json_t *starts = recording->survey.starts;
    AUTO_STRV values = {0};
    AUTO_BUF pattern = {0};

    strv_add(&values, own);
    for (size_t i = 0; i < json_array_size(starts) && values.count < 64; i++) {
        const char *value = cassette_text(json_array_get(starts, i), key);

        if (strlen(value) > 1 && strlen(value) <= 256)
            strv_add_once(&values, value);
    }
    strv_sort(&values);
    /* Backwards, so that a value comes before any that it starts with. */
    for (size_t i = values.count; values.count > 1 && i-- > 0;) {
        buf_add_text(&pattern, pattern.len ? "|" : "");
        for (const char *c = values.items[i]; *c; c++)
            buf_printf(&pattern, "\\x%02x", (unsigned char)*c);
    }
    if (pattern.len > 0)
        strv_printf(rules, "id (?:(?<![A-Za-z0-9])|(?<=\\\\n))(?:%s)(?![A-Za-z0-9])", pattern.data);
}

int recording_equip(const struct recording *recording, const struct sandbox *sandbox,
                    const struct policy *policy, struct tape_setup *tape, struct error *err)
{
    if (!recording || recording->tape.mode == TAPE_OFF)
        return 0;
    *tape = recording->tape;
    tape->cassette = fd_copy(tape->cassette);
    tape->notes = fd_copy(tape->notes);
    if (tape->cassette < 0 || tape->notes < 0)
        return FAIL_ERRNO(err, "cannot hand on the cassette");
    strv_merge(&tape->rules, policy_list(policy, KEY_NORMALISE));
    add_rule_for(recording, "workspace", sandbox->workspace, &tape->rules);
    add_rule_for(recording, "home", sandbox->state->home, &tape->rules);
    add_rule_for(recording, "sandbox", sandbox->name, &tape->rules);
    return add_default_rules(&tape->rules, err);
}

static void say_list(const char *headline, const struct strv *lines)
{
    if (lines->count > 0)
        say("%s", headline);
    for (size_t i = 0; i < LESSER(lines->count, LINES_SHOWN); i++)
        say_more("%s", lines->items[i]);
    if (lines->count > LINES_SHOWN)
        say_more("and %zu more", lines->count - LINES_SHOWN);
}

static json_t *describe_start(const struct launch *launch, json_t *manifest)
{
    const struct sandbox *sandbox = launch->sandbox;
    AUTO_FREE char *layer = layers_read_reference(sandbox->dir, SANDBOX_HOME);

    return json_pack(
        "{sssssssososs*sO*sO}", "type", "start", "time", units_iso_time(clock_wall()).text,
        "sandbox", sandbox->name, "workspace", json_report_text(sandbox->workspace), "home",
        json_report_text(sandbox->state->home), "home_version", sandbox->home ? layer ?: "" : NULL,
        "keys", json_object_get(launch->project->agent, "held"), "manifest", manifest);
}

int recording_start(struct recording *recording, const struct launch *launch,
                    const struct session *session, struct error *err)
{
    const struct sandbox *sandbox = launch->sandbox;
    struct cassette_writer writer = {recording->tape.cassette};
    json_t *recorded = of_first_run(recording, "manifest");
    AUTO_JSON *manifest = NULL;
    AUTO_STRV drift = {0};

    if (recording->tape.mode == TAPE_OFF)
        return 0;
    TRY(manifest_take(sandbox, launch->project, session, WORDS(recording->path), &manifest, err));
    if (recorded)
        TRY(manifest_compare(recorded, manifest, &drift, err));
    say_list("this run's environment has drifted from the recorded one:", &drift);
    if (recording_replays(recording))
        return 0;
    if (recording->tape.mode == TAPE_RECORD)
        TRY(cassette_begin(&writer, err));
    else if (ftruncate(writer.fd, (off_t)recording->survey.whole) < 0)
        return FAIL_ERRNO(err, "cannot write %s", recording->name);
    recording->made = false;
    return cassette_write(&writer, describe_start(launch, manifest), NULL, err);
}

static struct tally say_notes(const struct recording *recording)
{
    struct tally tally = {0};
    size_t *const counts[] = {&tally.played, &tally.recorded, &tally.missed, &tally.unused};
    AUTO_BUF notes = {0};
    size_t offset = 0;
    size_t told = 0;

    if (lseek(recording->tape.notes, 0, SEEK_SET) == 0)
        fd_read_all(recording->tape.notes, MIB, &notes);
    for (const char *note; (note = buf_next_field(&notes, &offset));) {
        char *rest = (char *)note + 1;

        tally.begun |= note[0] == TAPE_NOTE_BEGUN;
        tally.ended |= note[0] == TAPE_NOTE_TALLY;
        told += note[0] == TAPE_NOTE_FAULT;
        if (note[0] == TAPE_NOTE_FAULT || note[0] == TAPE_NOTE_DETAIL)
            (note[0] == TAPE_NOTE_FAULT ? say : say_more)("%s", rest);
        for (size_t i = 0; note[0] == TAPE_NOTE_TALLY && i < COUNT(counts); i++)
            *counts[i] = strtoull(rest, &rest, 10);
    }
    if (tally.missed > told)
        say("%zu more failed in such ways", tally.missed - told);
    if (tally.begun && !tally.ended)
        say("the gateway died, so not all of this run went through %s", recording->name);
    return tally;
}

static void say_tally(const struct recording *recording, const struct tally *tally)
{
    AUTO_BUF text = {0};
    size_t first = recording->tape.mode == TAPE_RECORD ? tally->recorded : tally->played;

    buf_printf(&text, "%s %zu exchange%s %s %s",
               recording->tape.mode == TAPE_RECORD ? "recorded" : "replayed", first,
               text_plural(first), recording->tape.mode == TAPE_RECORD ? "in" : "from",
               recording->name);
    if (recording->tape.mode == TAPE_RESUME)
        buf_printf(&text, ", and recorded %zu more", tally->recorded);
    if (tally->unused > 0)
        buf_printf(&text, "; %zu in it went unused", tally->unused);
    say("%s", text.data);
}

static int compare_outcome(const struct recording *recording, json_t *outcome, bool quiet,
                           struct error *err)
{
    json_t *recorded = json_object_get(recording->survey.end, "outcome");
    AUTO_STRV drift = {0};
    AUTO_STRV differences = {0};

    if (!recorded)
        return 0;
    TRY(outcome_compare(recorded, outcome, &drift, &differences, err));
    say_list("programs have drifted from the recorded run's:", &drift);
    say_list("the result differs from the recorded run's:", &differences);
    if (differences.count == 0 && !quiet)
        say("the result is identical to the recorded run's");
    return 0;
}

int recording_finish(struct recording *recording, const struct sandbox *sandbox,
                     const struct project *project, const struct session *session, bool quiet,
                     int *status, struct error *err)
{
    struct cassette_writer writer = {recording->tape.cassette};
    AUTO_JSON *outcome = NULL;
    int own_status = *status;

    if (recording->tape.mode == TAPE_OFF)
        return 0;
    struct tally tally = say_notes(recording);
    if (*status == 0 && (tally.missed > 0 || tally.begun != tally.ended))
        *status = EXIT_FAILURE;
    if (!quiet && tally.begun == tally.ended)
        say_tally(recording, &tally);
    TRY(outcome_take(sandbox, project, session, own_status, &outcome, err));
    if (recording_replays(recording))
        return compare_outcome(recording, outcome, quiet, err);
    if (tally.begun != tally.ended)
        return 0;
    TRY(cassette_write(&writer, json_pack("{sssO}", "type", "end", "outcome", outcome), NULL, err));
    return fdatasync(writer.fd) < 0 ? FAIL_ERRNO(err, "cannot write %s", recording->name) : 0;
}

void recording_free(struct recording *recording)
{
    if (recording->made)
        unlink(recording->path);
    /* The supervisor, which may be a while yet, has the file open too. */
    if (recording->tape.cassette >= 0)
        flock(recording->tape.cassette, LOCK_UN);
    tape_setup_free(&recording->tape);
    cassette_survey_free(&recording->survey);
    free(TAKE(recording->path));
}
