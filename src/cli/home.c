/* `home ls`, `home diff`, `home rewind` and `home rm`. */
#include <stdlib.h>
#include <unistd.h>

#include "base/say.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "cli/report.h"

#define LISTED_MAX 3

static int open_named(struct invocation *call, size_t words, struct home *home, struct error *err)
{
    TRY(cli_need_names(call, words, err));
    TRY(cli_open(call, err));
    TRY(state_override_modes(&call->state, err));
    return home_open(&call->state, call->project.workspace, call->names.items[0], false, home, err);
}

/* Version 0 is the empty home, and gives NULL. */
static int find_version(const struct home *home, const char *typed,
                        const struct home_version **found, struct error *err)
{
    uint64_t number = 0;

    *found = NULL;
    if (units_parse(UNIT_COUNT, typed, &number, err) == 0) {
        FOR_EACH (version, home)
            *found = version->number == number ? version : *found;
        if (*found || number == 0)
            return 0;
    }
    error_set(err, 0, "there is no version %.40s of that home", typed);
    return HINT(err, "`berm home ls` lists them");
}

static const struct home_version *before(const struct home *home,
                                         const struct home_version *version)
{
    return version && version > home->items ? version - 1 : NULL;
}

static int list_version(const struct invocation *call, const char *name, const struct home *home,
                        const struct home_version *version, json_t *list, struct error *err)
{
    AUTO_DIFFERENCE difference = {0};
    AUTO_BUF paths = {0};
    size_t listed = 0;

    TRY(home_compare(home, before(home, version), version, &difference, err));
    json_array_append_new(list,
                          json_pack("{sssissss?so}", "home", name, "version", (int)version->number,
                                    "time", units_iso_time(version->time).text, "sandbox",
                                    *version->sandbox ? version->sandbox : NULL, "files",
                                    report_changes_json(&difference.changes)));
    FOR_EACH (change, &difference.changes)
        if (listed++ <= LISTED_MAX)
            buf_printf(&paths, "%s%s", paths.len ? ", " : "",
                       listed > LISTED_MAX ? "..." : change->path);
    if (cli_has(call, "json"))
        return 0;
    if (json_array_size(list) == 1)
        print_line("%-12s %-8s %-16s %-16s %s", "HOME", "VERSION", "MADE", "BY",
                   "INSTRUCTIONS, HOOKS AND SETTINGS");
    print_line("%-12s %-8u %-16s %-16s %s", name, version->number, units_age(version->time).text,
               *version->sandbox ? version->sandbox : "(a rewind)", paths.len ? paths.data : "-");
    return 0;
}

int home_ls_command(struct invocation *call, struct error *err)
{
    AUTO_JSON *list = json_array();

    TRY(cli_open(call, err));
    TRY(state_override_modes(&call->state, err));
    if (call->names.count == 0)
        homes_list(&call->state, call->project.workspace, &call->names);
    STRV_EACH (name, &call->names) {
        AUTO_HOME home = HOME_INIT;

        TRY(home_open(&call->state, call->project.workspace, name, false, &home, err));
        FOR_EACH (version, &home)
            TRY(list_version(call, name, &home, version, list, err));
    }
    if (cli_has(call, "json"))
        json_print(list);
    else if (json_array_size(list) == 0)
        say("no named home of %s has anything in it", call->project.workspace);
    return 0;
}

int home_diff_command(struct invocation *call, struct error *err)
{
    AUTO_HOME home = HOME_INIT;
    AUTO_DIFFERENCE difference = {0};

    TRY(open_named(call, 1, &home, err));
    const struct home_version *to = home.count > 0 ? &home.items[home.count - 1] : NULL;
    if (cli_has(call, "to"))
        TRY(find_version(&home, cli_value(call, "to"), &to, err));
    const struct home_version *from = before(&home, to);
    if (cli_has(call, "from"))
        TRY(find_version(&home, cli_value(call, "from"), &from, err));
    TRY(home_compare(&home, from, to, &difference, err));
    AUTO_JSON *report = json_pack("{so}", "files", report_changes_json(&difference.changes));
    if (cli_has(call, "json")) {
        json_print(report);
        return 0;
    }
    struct rendering how = {stdout, isatty(STDOUT_FILENO), say_in_colour(STDOUT_FILENO)};
    return report_home(&difference, false, &how, err);
}

int home_rewind_command(struct invocation *call, struct error *err)
{
    AUTO_HOME home = HOME_INIT;
    const struct home_version *version = NULL;

    TRY(open_named(call, 2, &home, err));
    TRY(find_version(&home, call->names.items[1], &version, err));
    TRY(home_rewind(&home, version, err));
    AUTO_JSON *report = json_pack("{sssi}", "home", call->names.items[0], "version",
                                  version ? (int)version->number : 0);
    if (cli_has(call, "json")) {
        json_print(report);
        return 0;
    }
    say("new sandboxes get the home %s as it was at version %s", call->names.items[0],
        call->names.items[1]);
    say_more("one that exists keeps what it has, and writes back only what it changes from now on");
    return 0;
}

int home_rm_command(struct invocation *call, struct error *err)
{
    AUTO_HOME home = HOME_INIT;

    TRY(open_named(call, 1, &home, err));
    home_close(&home);
    TRY(home_remove(&call->state, call->project.workspace, call->names.items[0], err));
    AUTO_JSON *report = json_pack("{ss}", "removed", call->names.items[0]);
    if (cli_has(call, "json"))
        json_print(report);
    else
        say("removed the home %s", call->names.items[0]);
    return 0;
}
