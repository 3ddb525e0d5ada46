#include "mcp/family.h"

#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/process.h"
#include "base/say.h"
#include "base/sha256.h"
#include "base/text.h"

#define MARK "mcp-client.json"
#define MARK_VERSION 1
#define REPORT_MAX (64 * MIB)

char *family_digest(const char *const *words)
{
    AUTO_BUF all = {0};

    for (; *words; words++)
        buf_add(&all, *words, strlen(*words) + 1);
    return sha256_hex(buf_text(&all), all.len);
}

int family_check_label(const char *what, const char *label, struct error *err)
{
    if (text_is_name(label, "-_.", FAMILY_LABEL_MAX))
        return 0;
    return FAIL(err,
                "\"%.40s\" cannot name a %s: use up to %d letters, digits, \"-\", \"_\" and \".\", "
                "starting with a letter or digit",
                label, what, FAMILY_LABEL_MAX);
}

static char *name_of(const struct family *family, const char *label)
{
    const struct mcp_service *service = family->service;
    AUTO_BUF name = {0};

    buf_add_text(&name, service->name);
    if (family->subject) {
        AUTO_FREE char *hash = family_digest(WORDS(service->digest, family->subject));

        buf_printf(&name, "-%.16s", hash);
    }
    if (!text_equal(label, FAMILY_MAIN))
        buf_printf(&name, ".%s", label);
    return buf_take(&name);
}

/* NULL unless this service made the sandbox. */
static json_t *read_mark(const struct mcp_service *service, const char *name)
{
    AUTO_FREE char *path = text_format(STATE_SANDBOXES "/%s/" MARK, name);
    AUTO_JSON *mark = NULL;
    struct error ignored;

    if (json_read_file(service->state->dir, path, MARK_VERSION, &mark, &ignored) < 0 ||
        !text_equal(json_string_value(json_object_get(mark, "service")), service->digest))
        return NULL;
    return TAKE(mark);
}

static bool owns(const struct family *family, const char *name)
{
    AUTO_JSON *mark = read_mark(family->service, name);

    return mark && text_equal(json_string_value(json_object_get(mark, "subject")), family->subject);
}

static int adopt(const struct family *family, const char *name, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_JSON *mark = json_pack("{sissss?}", "version", MARK_VERSION, "service",
                                family->service->digest, "subject", family->subject);

    TRY(sandbox_open(family->service->state, name, &sandbox, err));
    return json_write_file(sandbox.dir, MARK, mark, true, err);
}

static void list_served(const struct mcp_service *service, struct strv *names)
{
    AUTO_SANDBOXES all = {0};
    struct error ignored;

    sandboxes_list(service->state, service->project->workspace, &all, &ignored);
    FOR_EACH (sandbox, &all) {
        AUTO_JSON *mark = read_mark(service, sandbox->name);

        if (mark)
            strv_add(names, sandbox->name);
    }
    strv_sort(names);
}

void family_list(const struct family *family, struct strv *labels)
{
    AUTO_FREE char *first = name_of(family, FAMILY_MAIN);
    size_t len = strlen(first);
    AUTO_STRV names = {0};

    list_served(family->service, &names);
    STRV_EACH (name, &names)
        if (text_starts(name, first) && owns(family, name))
            strv_add(labels, name[len] ? name + len + 1 : FAMILY_MAIN);
}

int family_hold(const struct sandbox *sandbox, struct error *err)
{
    AUTO_FD mark = file_open_regular(sandbox->dir, MARK);

    if (mark < 0 || flock(mark, LOCK_EX) < 0)
        return FAIL_ERRNO(err, "cannot lock %s", sandbox->name);
    return fd_take(&mark);
}

/* Held while sandboxes are counted and then made. */
static int take_turn(const struct family *family, struct error *err)
{
    return state_take_turn(family->service->state, "mcp-serve.lock", err);
}

int family_run_berm(const struct family *family, const char *const *words, struct buf *output,
                    struct error *err)
{
    const struct project *project = family->service->project;
    AUTO_STRV argv = {0};
    AUTO_BUF unwanted = {0};

    strv_add(&argv, family->service->berm);
    strv_add_words(&argv, words);
    /* The user's paths are relative to where they were given, and a client's to the workspace. */
    struct program berm = {.argv = strv_words(&argv),
                           .dir = text_equal(*words, "create") ? project->cwd : project->workspace,
                           .output_max = REPORT_MAX};
    return process_capture(berm, NULL, output ? output : &unwanted, err) == 0 ? 0 : -1;
}

static int check_room(const struct mcp_service *service, struct error *err)
{
    AUTO_STRV names = {0};

    list_served(service, &names);
    if (names.count < service->sandboxes_max)
        return 0;
    return FAIL(err, "this server has %zu sandboxes, which is its limit; its user can discard some",
                names.count);
}

int family_check_name(const struct family *family, struct error *err)
{
    AUTO_FREE char *name = name_of(family, FAMILY_MAIN);
    AUTO_FREE char *path = text_format(STATE_SANDBOXES "/%s/" SANDBOX_FILE, name);

    if (!file_exists(family->service->state->dir, path) || owns(family, name))
        return 0;
    error_set(err, 0,
              "the sandbox %s was not made by `mcp serve` with this workspace and these flags",
              name);
    return HINT(err, "choose another --name, or review it and then: berm discard %s", name);
}

static int make_main(const struct family *family, const char *name, struct error *err)
{
    AUTO_FD turn = take_turn(family, err);
    AUTO_STRV words = {0};

    TRY(turn);
    if (owns(family, name))
        return 0;
    TRY(family_check_name(family, err));
    TRY(check_room(family->service, err));
    strv_add_words(&words, WORDS("create", name, "--quiet"));
    strv_add_words(&words, strv_words(&family->service->flags));
    TRY(family_run_berm(family, strv_words(&words), NULL, err));
    return adopt(family, name, err);
}

int family_open(const struct family *family, const char *label, struct sandbox *sandbox,
                struct error *err)
{
    label = label ? label : FAMILY_MAIN;
    TRY(family_check_label("sandbox", label, err));
    AUTO_FREE char *name = name_of(family, label);
    if (!owns(family, name)) {
        if (!text_equal(label, FAMILY_MAIN))
            return FAIL(err, "you have no sandbox named %s; list_sandboxes shows yours", label);
        TRY(make_main(family, name, err));
    }
    return sandbox_open(family->service->state, name, sandbox, err);
}

int family_fork(const struct family *family, const struct sandbox *from, const char *snapshot,
                const char *label, struct error *err)
{
    AUTO_STRV labels = {0};

    TRY(family_check_label("sandbox", label, err));
    if (snapshot)
        TRY(family_check_label("snapshot", snapshot, err));
    AUTO_FD turn = take_turn(family, err);
    TRY(turn);
    family_list(family, &labels);
    strv_add_once(&labels, FAMILY_MAIN);
    if (strv_has(&labels, label))
        return FAIL(err, "you have a sandbox named %s already", label);
    if (labels.count > FAMILY_FORKS_MAX)
        return FAIL(err, "you have %d forks, which is the limit; delete_fork makes room",
                    FAMILY_FORKS_MAX);
    TRY(check_room(family->service, err));
    AUTO_FREE char *name = name_of(family, label);
    TRY(family_run_berm(
        family, WORDS("fork", from->name, name, "--quiet", snapshot ? "--at" : NULL, snapshot),
        NULL, err));
    return adopt(family, name, err);
}

static int part_with(const struct mcp_service *service, const char *name, struct error *err)
{
    struct family anyone = {service};
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    /* This also settles whether it has changes. */
    TRY(family_run_berm(&anyone, WORDS("stop", name, "--quiet"), NULL, err));
    TRY(sandbox_open(service->state, name, &sandbox, err));
    if (sandbox.standing == STANDING_PENDING || sandbox.standing == STANDING_UNSETTLED)
        say("review: berm diff %1$s    accept: berm apply %1$s    drop: berm discard %1$s", name);
    else if (service->comes_back || sandbox_has_snapshots(&sandbox) ||
             !sandbox_is_untouched(&sandbox, LAYER_WORKSPACE))
        say("%1$s has nothing to review, and is kept until: berm discard %1$s", name);
    else
        return family_run_berm(&anyone, WORDS("discard", name), NULL, err);
    return 0;
}

void families_part(const struct mcp_service *service)
{
    AUTO_STRV names = {0};
    struct error err;

    list_served(service, &names);
    STRV_EACH (name, &names)
        if (part_with(service, name, &err) < 0)
            say_error(&err);
}
