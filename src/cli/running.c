#include "cli/running.h"

#include <string.h>

#include "audit/event.h"
#include "base/file.h"
#include "base/text.h"
#include "sandbox/control.h"
#include "sandbox/record.h"

#define STATUS_SECONDS 3
#define ANSWER_SECONDS 60

int running_connect(const struct state *state, const char *name, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;

    TRY(sandbox_open(state, name, &sandbox, err));
    if (!sandbox_is_running(&sandbox))
        return FAIL(err, "%s is not running", name);
    return control_connect(&sandbox, err);
}

static int ask(const struct state *state, const char *name, const struct message *request,
               int seconds, struct message *answer, struct error *err)
{
    AUTO_FD channel = running_connect(state, name, err);

    TRY(channel);
    TRY(message_send(channel, request, err));
    return control_await(channel, request->type == MSG_END ? MSG_ENDED : MSG_DONE, seconds, answer,
                         err);
}

json_t *running_list(const struct state *state, bool measured)
{
    AUTO_SANDBOXES all = {0};
    json_t *list = json_array();
    struct error ignored;

    sandboxes_list(state, NULL, &all, &ignored);
    FOR_EACH (sandbox, &all) {
        AUTO_MESSAGE request = {.type = MSG_STATUS};
        AUTO_MESSAGE answer = {0};

        if (!sandbox_is_running(sandbox))
            continue;
        message_put_number(&request, measured);
        bool answered = ask(state, sandbox->name, &request, STATUS_SECONDS, &answer, &ignored) == 0;
        AUTO_JSON *status = answered ? json_loads(message_text(&answer), 0, NULL) : NULL;
        AUTO_FREE char *log = record_path(sandbox);
        json_t *entry = json_pack("{sssssoso}", "name", sandbox->name, "log", log, "workspace",
                                  json_report_text(sandbox->workspace), "argv",
                                  json_report_list(&sandbox->command));
        json_object_update_missing(entry, status);
        json_array_append_new(list, entry);
    }
    return list;
}

int running_ask(const struct state *state, const char *name, enum message_type type,
                const char *text, uint64_t number, struct error *err)
{
    AUTO_MESSAGE request = {.type = type};
    AUTO_MESSAGE answer = {0};

    if (text)
        message_put_text(&request, text);
    message_put_number(&request, number);
    return ask(state, name, &request, ANSWER_SECONDS, &answer, err);
}

/* Each line of the sandbox's text is marked, so that none can pass for one of berm's. */
static void add_quoted(struct strv *lines, const char *label, const char *text)
{
    for (const char *at = text; *at; at += *at == '\n') {
        AUTO_FREE char *line = text_slice(at, strcspn(at, "\n"));

        strv_printf(lines, "  %-8s | %s", at == text ? label : "", line);
        at += strlen(line);
    }
}

void running_describe_approval(const json_t *approval, struct strv *lines)
{
    const char *query = event_text(approval, "query");
    uint64_t left = (uint64_t)json_stored_number(approval, "seconds_left");

    strv_printf(lines, "%s  %s  %s %s%s%s", event_text(approval, "id"),
                event_text(approval, "sandbox"), event_text(approval, "kind"),
                event_text(approval, "action"), *query ? "?" : "", query);
    if (*event_text(approval, "program"))
        strv_printf(lines, "  runs       %s, in %s", event_text(approval, "program"),
                    event_text(approval, "dir"));
    if (*event_text(approval, "also_as"))
        strv_printf(lines, "  WARNING    the server may take it for %s",
                    event_text(approval, "also_as"));
    add_quoted(lines, "body", event_text(approval, "body"));
    if (json_is_false(json_object_get(approval, "body_is_whole")))
        strv_printf(
            lines, "  %-8s   and more, %s in all", "",
            json_object_get(approval, "length")
                ? units_format(UNIT_BYTES, (uint64_t)json_stored_number(approval, "length")).text
                : "an unknown amount");
    add_quoted(lines, "headers", event_text(approval, "headers"));
    strv_printf(lines, "  because    %s", event_text(approval, "rule"));
    if (left > 0)
        strv_printf(lines, "  denied in  %s", units_format(UNIT_MILLISECONDS, left * 1000).text);
}
