/* `mcp pin`: shows how a server differs from its pin, and accepts that. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/say.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cli/implementations.h"
#include "guard/fetch.h"
#include "rpc/rpc.h"
#include "sandbox/pins.h"
#include "sandbox/screening.h"
#include "workspace/textdiff.h"

#define ID_LEN 12

/* One line for each value, or for each line of a text, so that a diff of two reads well. */
static void flatten(json_t *value, const char *path, struct buf *out)
{
    const char *key;
    json_t *item;
    size_t index;
    AUTO_STRV keys = {0};

    json_object_foreach (value, key, item)
        strv_add(&keys, key);
    strv_sort(&keys);
    STRV_EACH (name, &keys) {
        AUTO_BUF deeper = {0};

        buf_printf(&deeper, "%s%s", path, *path ? "." : "");
        text_escape(&deeper, name, strlen(name), "");
        flatten(json_object_get(value, name), deeper.data ?: "", out);
    }
    json_array_foreach (value, index, item) {
        AUTO_FREE char *deeper = text_format("%s[%zu]", path, index);

        flatten(item, deeper, out);
    }
    if (!value || keys.count > 0 || json_array_size(value) > 0)
        return;
    AUTO_FREE char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
    const char *line = dumped ? dumped : json_string_value(value);
    do {
        buf_printf(out, "%s: %.*s\n", path, (int)strcspn(line, "\n"), line);
        line = strchr(line, '\n');
    } while (line++);
}

static int show_change(const char *title, json_t *pinned, json_t *now, struct error *err)
{
    AUTO_BUF before = {0};
    AUTO_BUF after = {0};
    AUTO_BUF hunks = {0};
    AUTO_STRV lines = {0};

    flatten(pinned, json_is_object(now) ? "" : "text", &before);
    flatten(now, json_is_object(now) ? "" : "text", &after);
    TRY(textdiff_hunks(&before, &after, &hunks, err));
    print_line("%s %s", title, pinned ? "has changed:" : "is new:");
    strv_split(&lines, buf_text(&hunks), "\n");
    STRV_EACH (line, &lines)
        if (line[0] == '+' || line[0] == '-')
            print_line("  %c %s", line[0], line + 1);
    return 0;
}

static int show_changes(json_t *pin, json_t *withheld, const struct strv *findings,
                        struct error *err)
{
    const char *name;
    json_t *tool;

    if (json_object_get(withheld, "package"))
        TRY(show_change("the package", json_object_get(pin, "package"),
                        json_object_get(withheld, "package"), err));
    if (json_object_get(withheld, "instructions"))
        TRY(show_change("the text of the instructions", json_object_get(pin, "instructions"),
                        json_object_get(withheld, "instructions"), err));
    json_object_foreach (json_object_get(withheld, "tools"), name, tool) {
        AUTO_FREE char *title = text_format("the tool %s", name);

        TRY(show_change(title, json_object_get(json_object_get(pin, "tools"), name), tool, err));
    }
    STRV_EACH (finding, findings)
        print_line("finding: %s", finding);
    return 0;
}

static size_t count_withheld(const json_t *pin)
{
    const json_t *withheld = json_object_get(pin, "withheld");

    return json_object_size(json_object_get(withheld, "tools")) +
           !!json_object_get(withheld, "package") + !!json_object_get(withheld, "instructions");
}

static char *describe(const char *name, const json_t *pin)
{
    const json_t *package = json_object_get(pin, "package");
    size_t tools = json_object_size(json_object_get(pin, "tools"));

    return text_format("%-16s %s%s%s, %zu tool%s, %zu withheld", name,
                       rpc_text(package, "name") ?: "", rpc_text(package, "version") ? "@" : "",
                       rpc_text(package, "version") ?: "", tools, text_plural(tools),
                       count_withheld(pin));
}

static int list(struct invocation *call, struct error *err)
{
    AUTO_JSON *report = json_array();
    AUTO_STRV names = {0};

    pins_list(&call->state, &names);
    STRV_EACH (name, &names) {
        AUTO_JSON *pin = NULL;

        TRY(pin_read(&call->state, name, &pin, err));
        AUTO_FREE char *line = describe(name, pin);
        json_object_set_new(pin, "name", json_report_text(name));
        json_array_append(report, pin);
        if (!cli_has(call, "json"))
            print_line("%s", line);
    }
    if (cli_has(call, "json"))
        json_print(report);
    return 0;
}

static int find_findings(struct invocation *call, json_t *withheld, struct strv *findings,
                         struct error *err)
{
    AUTO_JSON *tools = json_array();
    const char *name;
    json_t *tool;

    json_object_foreach (json_object_get(withheld, "tools"), name, tool)
        json_array_append(tools, tool);
    if (json_is_string(json_object_get(withheld, "instructions")))
        json_array_append_new(tools, json_pack("{sssO}", "name", "instructions", "description",
                                               json_object_get(withheld, "instructions")));
    if (json_array_size(tools) == 0)
        return 0;
    TRY(project_load_guarded_policy(&call->project, &call->state, NULL, NULL, NULL, err));
    return screening_describe_tools(&call->state, &call->project.policy, tools, findings, err);
}

static char *id_of(const json_t *withheld)
{
    AUTO_FREE char *text = json_dumps(withheld, JSON_SORT_KEYS);
    AUTO_FREE char *hash = sha256_hex(text, strlen(text));

    return text_slice(hash, ID_LEN);
}

/* A server that runs can change what is withheld, so only what was shown is accepted. */
static int accept_changes(const struct state *state, const char *name, const char *id,
                          struct error *err)
{
    AUTO_JSON *pin = NULL;
    AUTO_FD turn = pin_take(state, name, &pin, err);

    TRY(turn);
    json_t *withheld = json_object_get(pin, "withheld");
    AUTO_FREE char *now = withheld ? id_of(withheld) : NULL;
    if (!text_equal(now, id))
        return FAIL(err, "what %s offers is no longer the change %.20s; look at it again", name,
                    id);
    json_object_update(json_object_get(pin, "tools"), json_object_get(withheld, "tools"));
    json_object_del(withheld, "tools");
    json_object_update(pin, withheld);
    json_object_clear(withheld);
    json_object_set_new(pin, "pinned", json_string(units_iso_time(clock_wall()).text));
    return pin_write(state, name, pin, err);
}

static bool is_agreed(const struct invocation *call)
{
    char answer[16] = "";

    if (cli_has(call, "yes") || cli_has(call, "accept"))
        return true;
    if (cli_has(call, "json") || !isatty(STDIN_FILENO))
        return false;
    fflush(stdout);
    fputs("Accept this? [y/N] ", stderr);
    return fgets(answer, sizeof(answer), stdin) && (answer[0] | 0x20) == 'y';
}

static int review(struct invocation *call, const char *name, json_t *pin, struct error *err)
{
    json_t *withheld = json_object_get(pin, "withheld");
    AUTO_FREE char *id = count_withheld(pin) > 0 ? id_of(withheld) : NULL;
    AUTO_FREE char *line = describe(name, pin);
    AUTO_STRV findings = {0};

    if (find_findings(call, withheld, &findings, err) < 0)
        strv_printf(&findings, "this could not be scanned: %s", err->text);
    if (!cli_has(call, "json") && id)
        TRY(show_changes(pin, withheld, &findings, err));
    else if (!cli_has(call, "json"))
        print_line("%s", line);
    bool accepts = id && is_agreed(call);
    if (accepts)
        TRY(accept_changes(&call->state, name,
                           cli_has(call, "accept") ? cli_value(call, "accept") : id, err));
    json_object_update_new(pin, json_pack("{ssss?sbso}", "name", name, "change", id, "accepted",
                                          accepts, "findings", json_report_list(&findings)));
    call->status = id && !accepts ? EXIT_REFUSED : 0;
    if (cli_has(call, "json"))
        json_print(pin);
    else if (accepts)
        say("%s is pinned as it is now", name);
    else if (id)
        say("this stays withheld; to accept it: berm mcp pin %s --accept %s", name, id);
    return 0;
}

static int drop(struct invocation *call, const char *name, struct error *err)
{
    bool forgets = cli_has(call, "forget");
    size_t copies = fetch_forget(&call->state, name);
    AUTO_JSON *report = json_pack("{sssb}", "name", name, forgets ? "forgotten" : "updating", true);

    if (forgets)
        TRY(pin_remove(&call->state, name, err));
    else if (copies == 0)
        return FAIL(err, "berm has fetched no package for %s; update it where it is installed",
                    name);
    if (cli_has(call, "json"))
        json_print(report);
    else if (forgets)
        say("%s will be pinned afresh at its next start", name);
    else
        say("the next start of %s fetches it again, and withholds it if it has changed", name);
    return 0;
}

int mcp_pin_command(struct invocation *call, struct error *err)
{
    const char *name = strv_words(&call->names)[0];
    AUTO_STRV names = {0};
    AUTO_JSON *pin = NULL;

    TRY(cli_open(call, err));
    if (!name && call->flags.count > cli_has(call, "json")) {
        error_set(err, 0, "name the server");
        return cli_usage_error(call, err);
    }
    if (!name)
        return list(call, err);
    pins_list(&call->state, &names);
    if (!strv_has(&names, name)) {
        error_set(err, 0, "no server named %s has been guarded yet", name);
        return HINT(err, "`berm mcp pin` lists them");
    }
    if (cli_has(call, "forget") || cli_has(call, "update"))
        return drop(call, name, err);
    TRY(pin_read(&call->state, name, &pin, err));
    return review(call, name, pin, err);
}
