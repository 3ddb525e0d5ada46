/* A review as JSON. */
#include "cli/report.h"
#include "review/marks.h"
#include "workspace/patch.h"

#define JSON_PATCH_MAX MIB
#define JSON_PATCHES_MAX (8 * MIB)

static json_t *mode_to_json(const struct entry *entry)
{
    return entry_has_content(entry)
               ? json_sprintf("%06o", (entry_git_mode(entry) & S_IFMT) |
                                          (entry->type == ENTRY_FILE ? entry->mode : 0))
               : json_null();
}

static json_t *change_to_json(const struct change *change)
{
    const struct entry *before = &(change->partner ? change->partner : change)->before.entry;
    json_t *object = json_object();

    json_report_path(object, "path", change->path);
    json_object_update_new(
        object,
        json_pack("{sssbsbsbsssoso}", "change", change_kind(change), "protected", change->protected,
                  "ignored", change->ignored_len > 0, "install_script", change->install_script,
                  "type",
                  entry_type_name(change->after.type == ENTRY_ABSENT ? before : &change->after),
                  "old_mode", mode_to_json(before), "mode", mode_to_json(&change->after)));
    if (change->partner)
        json_report_path(object, "from", change->partner->path);
    return object;
}

json_t *report_changes_json(const struct changes *changes)
{
    json_t *files = json_array();

    FOR_EACH (change, changes)
        if (change->selected && change_is_listed(change))
            json_array_append_new(files, change_to_json(change));
    return files;
}

static json_t *marked_change_to_json(const struct review *review, const struct change *change)
{
    struct findings marks = marks_of(review, change);
    json_t *object = change_to_json(change);
    json_t *findings = json_array();

    FOR_EACH (finding, &marks)
        json_array_append_new(findings, finding_to_json(finding));
    json_object_set_new(object, "findings", findings);
    return object;
}

/* A NUL would end the text, and hide what follows it. */
static json_t *patch_to_json(const struct buf *text, size_t len)
{
    AUTO_BUF whole = {0};

    for (size_t i = 0; i < len; i++)
        if (text->data[i])
            buf_add_char(&whole, text->data[i]);
        else
            buf_add_text(&whole, "\u2400");
    return json_report_text(buf_text(&whole));
}

int report_add_patches(struct review *review, const struct rendering *how, json_t *report,
                       struct error *err)
{
    json_t *files = json_array();
    size_t room = JSON_PATCHES_MAX;
    json_int_t left_out = 0;

    json_object_set_new(report, "files", files);
    FOR_EACH (change, &review->changes) {
        AUTO(patch_free) struct patch patch = {0};

        if (!report_shows(change, how)) {
            left_out += change->selected && change_is_listed(change);
            continue;
        }
        TRY(patch_make(&review->branch, change, true, &patch, err));
        size_t len = LESSER(patch.text.len, LESSER(room, JSON_PATCH_MAX));
        json_t *file = marked_change_to_json(review, change);
        json_object_update_new(
            file, json_pack("{sosbsIsI}", "patch", patch_to_json(&patch.text, len), "cut",
                            len < patch.text.len, "added", (json_int_t)patch.added, "removed",
                            (json_int_t)patch.removed));
        json_array_append_new(files, file);
        room -= len;
    }
    json_object_set_new(report, "ignored_left_out", json_integer(left_out));
    return 0;
}

json_t *report_json(struct review *review, const struct rendering *how)
{
    json_t *commits = json_array();
    json_t *files = json_array();
    AUTO_STRV notes = {0};

    FOR_EACH (change, &review->changes)
        if (change->selected && change_is_listed(change))
            json_array_append_new(files, marked_change_to_json(review, change));
    FOR_EACH (incoming, &review->arrivals)
        for (const struct commit *commit = incoming->commits.items;
             how->commits && commit < incoming->commits.items + incoming->commits.count; commit++)
            json_array_append_new(
                commits,
                json_pack("{sssssososososbso}", "id", commit->id, "tree", commit->tree, "body",
                          json_report_text(commit->body), "author",
                          json_report_text(commit->author), "subject",
                          json_report_text(commit->subject), "repository",
                          json_report_text(*incoming->prefix ? incoming->prefix : "."), "protected",
                          commit->protected, "paths", json_report_list(&commit->paths)));
    strv_merge(&notes, &review->arrivals.stranded);
    strv_merge(&notes, &review->changes.skipped);
    return json_pack("{sssssososososo}", "sandbox", review->sandbox->name, "state",
                     sandbox_state_name(review->sandbox), "files", files, "commits", commits,
                     "databases", report_databases_json(review), "home",
                     report_changes_json(&review->home.changes), "notes", json_report_list(&notes));
}
