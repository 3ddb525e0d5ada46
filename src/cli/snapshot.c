/* `snapshot`, `snapshots`, `rewind`, `fork` and `image save`. */
#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "cli/stored.h"
#include "sandbox/homes.h"
#include "sandbox/outfit.h"
#include "sandbox/snapshots.h"

static int open_locked(struct invocation *call, size_t words, struct sandbox *sandbox,
                       struct error *err)
{
    TRY(stored_open(call, words, sandbox, err));
    TRY(cli_recover(call, err));
    TRY(state_override_modes(&call->state, err));
    TRY(snapshots_lock(sandbox, err));
    sandbox->files_only = cli_has(call, "files-only");
    return 0;
}

/* Takes `report`. Returns whether words are wanted instead. */
static bool wants_words(const struct invocation *call, json_t *report)
{
    if (cli_has(call, "json"))
        json_print(report);
    json_decref(report);
    return !cli_has(call, "json") && !cli_has(call, "quiet");
}

int snapshot_command(struct invocation *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    bool deletes = cli_has(call, "delete");

    TRY(open_locked(call, deletes ? 2 : 1, &sandbox, err));
    AUTO_FREE char *label = call->names.count > 1 ? text_copy(call->names.items[1])
                                                  : snapshot_next_label(&sandbox, "snapshot");
    TRY(deletes ? snapshot_remove(&sandbox, label, err) : snapshot_take(&sandbox, label, err));
    stored_record(&sandbox,
                  json_pack("{sssssb}", "event", "snapshot", "label", label, "deleted", deletes),
                  "%s%s", label, deletes ? " was deleted" : "");
    if (!wants_words(call, json_pack("{sssssb}", "sandbox", sandbox.name, "label", label, "deleted",
                                     deletes)))
        return 0;
    if (deletes)
        say("deleted the snapshot %s of %s", label, sandbox.name);
    else
        say("took the snapshot %2$s; to come back to it: berm rewind %1$s %2$s", sandbox.name,
            label);
    return 0;
}

int snapshots_command(struct invocation *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_SNAPSHOTS all = {0};
    AUTO_JSON *list = json_array();
    bool json = cli_has(call, "json");

    TRY(cli_open(call, err));
    TRY(cli_choose(call, strv_words(&call->names)[0], false, &sandbox, err));
    snapshots_list(&sandbox, &all);
    if (!json && all.count > 0)
        print_line("%-24s %-16s %s", "LABEL", "TAKEN", "LAYERS");
    FOR_EACH (snapshot, &all) {
        AUTO_STRV chain = {0};

        TRY(layers_chain(&call->state, snapshot->layer, &chain, err));
        json_array_append_new(list, json_pack("{sssssI}", "label", snapshot->label, "time",
                                              units_iso_time(snapshot->time).text, "layers",
                                              (json_int_t)chain.count));
        if (!json)
            print_line("%-24s %-16s %zu", snapshot->label, units_age(snapshot->time).text,
                       chain.count);
    }
    if (json)
        json_print(list);
    else if (all.count == 0)
        say("%s has no snapshots", sandbox.name);
    return 0;
}

int rewind_command(struct invocation *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_FREE char *layer = NULL;
    AUTO_FREE char *kept_as = NULL;

    TRY(open_locked(call, 2, &sandbox, err));
    const char *label = call->names.items[1];
    TRY(snapshot_find(&sandbox, label, &layer, err));
    if (sandbox_is_running(&sandbox) && !sandbox.lasting) {
        error_set(err, 0, "%s is running, and a rewind would end its command", sandbox.name);
        return HINT(err, "if you mean that, first: berm stop %s", sandbox.name);
    }
    TRY(stored_stop(&sandbox, err));
    TRY(snapshot_rewind(&sandbox, label, &kept_as, err));
    stored_record(&sandbox,
                  json_pack("{ssssss}", "event", "rewind", "label", label, "kept", kept_as),
                  "to %s; the present was kept as %s", label, kept_as);
    if (wants_words(call, json_pack("{ssssss}", "sandbox", sandbox.name, "label", label, "kept",
                                    kept_as))) {
        say("%s is back at %s, and stopped until the next exec", sandbox.name, label);
        say_more("to take that back: berm rewind %s %s", sandbox.name, kept_as);
    }
    return homes_publish(&sandbox, err);
}

int fork_command(struct invocation *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    const char *label = cli_value(call, "at");

    TRY(open_locked(call, 2, &sandbox, err));
    const char *name = call->names.items[1];
    TRY(snapshot_fork(&sandbox, label, name, true, err));
    stored_record(
        &sandbox,
        json_pack("{ssssssss?}", "event", "fork", "from", sandbox.name, "to", name, "label", label),
        "%s%s%s", name, label ? ", from " : "", label ? label : "");
    if (wants_words(call,
                    json_pack("{ssssss?}", "name", name, "from", sandbox.name, "label", label)))
        say("made %1$s from %2$s; to use it: berm exec %1$s -- CMD", name, sandbox.name);
    return 0;
}

int image_save_command(struct invocation *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    TRY(open_locked(call, 3, &sandbox, err));
    const char *name = call->names.items[2];
    TRY(image_check_name(name, err));
    if (!sandbox.image) {
        error_set(err, 0, "%s runs on the host's system, so it has no root to save", sandbox.name);
        return HINT(err, "to start from its files: berm fork %s NEW --at %s", sandbox.name,
                    call->names.items[1]);
    }
    int result = outfit_save_template(&sandbox, call->names.items[1], name, err);
    layers_collect_if_free(&call->state);
    TRY(result);
    if (wants_words(call, json_pack("{ss}", "name", name)))
        say("saved the image %1$s; to use it: berm create NAME --image %1$s", name);
    return 0;
}
