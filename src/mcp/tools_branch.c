/* The tools that berm's own commands do. A client's word is a checked label, or follows "--". */
#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"
#include "mcp/excerpt.h"
#include "mcp/tools.h"
#include "sandbox/snapshots.h"

#define PATHS_MAX 256

static json_t *review_command(const struct sandbox *sandbox)
{
    return json_sprintf("berm diff %s", sandbox->name);
}

static int check_snapshot(const struct tool_call *call, const char *label, struct error *err)
{
    AUTO_FREE char *layer = NULL;

    TRY(family_check_label("snapshot", label, err));
    if (snapshot_find(&call->sandbox, label, &layer, err) < 0)
        return FAIL(err, "there is no snapshot named %s; list_sandboxes shows them", label);
    return 0;
}

int tool_diff(struct tool_call *call, struct error *err)
{
    const json_t *paths = json_object_get(call->arguments, "paths");
    const char *since = tool_text(call, "since");
    AUTO_EXCERPT excerpt = {.limit = call->family->service->output_max};
    AUTO_STRV words = {0};
    AUTO_BUF patch = {0};

    if (json_array_size(paths) > PATHS_MAX)
        return FAIL(err, "paths takes at most %d", PATHS_MAX);
    /* Without --peek, a client could make its later changes pass for what the user has reviewed. */
    strv_add_words(&words, WORDS("diff", call->sandbox.name, "--peek",
                                 tool_switch(call, "stat") ? "--stat" : NULL));
    if (since) {
        TRY(check_snapshot(call, since, err));
        strv_add_words(&words, WORDS("--from", since));
    }
    strv_add(&words, "--");
    for (size_t i = 0; i < json_array_size(paths); i++)
        strv_add(&words, json_string_value(json_array_get(paths, i)));
    TRY(family_run_berm(call->family, strv_words(&words), &patch, err));
    excerpt_add(&excerpt, buf_text(&patch), patch.len);
    json_t *text = excerpt_text(&excerpt);
    buf_printf(&call->text, "%s[berm: the user reviews this with `berm diff %s`]",
               patch.len ? json_string_value(text) : "No changes.\n", call->sandbox.name);
    call->result = json_pack("{sosbso}", "diff", text, "truncated", excerpt_is_cut(&excerpt),
                             "review", review_command(&call->sandbox));
    return 0;
}

/* Runs a command of berm's that adds a snapshot, unless there are `most` already. */
static int add_snapshot(struct tool_call *call, const char *verb, size_t most, struct error *err)
{
    AUTO_FD turn = family_hold(&call->sandbox, err);
    AUTO_SNAPSHOTS all = {0};
    AUTO_BUF report = {0};

    TRY(turn);
    snapshots_list(&call->sandbox, &all);
    if (all.count >= most)
        return FAIL(
            err, "this sandbox has %zu snapshots, which is the limit; delete_snapshot makes room",
            all.count);
    TRY(family_run_berm(call->family,
                        WORDS(verb, "--json", call->sandbox.name, tool_text(call, "label")),
                        &report, err));
    AUTO_JSON *parsed = json_loads(buf_text(&report), 0, NULL);
    call->result = json_pack("{sOsO*}", "label", json_object_get(parsed, "label"), "kept",
                             json_object_get(parsed, "kept"));
    return call->result ? 0 : FAIL(err, "berm %s did not name the snapshot", verb);
}

int tool_snapshot(struct tool_call *call, struct error *err)
{
    if (tool_text(call, "label"))
        TRY(family_check_label("snapshot", tool_text(call, "label"), err));
    return add_snapshot(call, "snapshot", TOOL_SNAPSHOTS_MAX, err);
}

int tool_rewind(struct tool_call *call, struct error *err)
{
    TRY(check_snapshot(call, tool_text(call, "label"), err));
    return add_snapshot(call, "rewind", TOOL_SNAPSHOTS_MAX + TOOL_REWINDS_BEYOND, err);
}

int tool_delete_snapshot(struct tool_call *call, struct error *err)
{
    const char *label = tool_text(call, "label");

    TRY(check_snapshot(call, label, err));
    TRY(family_run_berm(call->family, WORDS("snapshot", call->sandbox.name, label, "--delete"),
                        NULL, err));
    call->result = json_pack("{ss}", "deleted", label);
    return 0;
}

int tool_fork(struct tool_call *call, struct error *err)
{
    const char *snapshot = tool_text(call, "snapshot");

    if (snapshot)
        TRY(check_snapshot(call, snapshot, err));
    TRY(family_fork(call->family, &call->sandbox, snapshot, tool_text(call, "name"), err));
    call->result = json_pack("{ss}", "sandbox", tool_text(call, "name"));
    return 0;
}

int tool_delete_fork(struct tool_call *call, struct error *err)
{
    const char *label = tool_text(call, "sandbox");

    if (text_equal(label, FAMILY_MAIN))
        return FAIL(err, FAMILY_MAIN " is no fork, and only the user can discard it");
    TRY(family_run_berm(call->family, WORDS("discard", call->sandbox.name, "--force"), NULL, err));
    call->result = json_pack("{ss}", "deleted", label);
    return 0;
}

int tool_list_sandboxes(struct tool_call *call, struct error *err)
{
    AUTO_JSON *list = json_array();
    AUTO_STRV labels = {0};

    family_list(call->family, &labels);
    STRV_EACH (label, &labels) {
        AUTO_SANDBOX sandbox = SANDBOX_INIT;
        AUTO_SNAPSHOTS all = {0};
        AUTO_STRV snapshots = {0};

        TRY(family_open(call->family, label, &sandbox, err));
        snapshots_list(&sandbox, &all);
        FOR_EACH (snapshot, &all)
            strv_add(&snapshots, snapshot->label);
        json_array_append_new(list, json_pack("{sssoso}", "sandbox", label, "snapshots",
                                              json_report_list(&snapshots), "review",
                                              review_command(&sandbox)));
    }
    call->result = json_pack("{sO}", "sandboxes", list);
    return 0;
}
