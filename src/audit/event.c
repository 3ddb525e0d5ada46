#include "audit/event.h"

#include <string.h>

#include "base/text.h"
#include "base/units.h"

const char *event_text(const json_t *event, const char *key)
{
    const char *text = json_string_value(json_object_get(event, key));

    return text ? text : "";
}

bool event_is(const json_t *event, const char *name)
{
    return text_equal(event_text(event, "event"), name);
}

uint64_t event_count(const json_t *event)
{
    return (uint64_t)GREATER(json_stored_number(event, "count"), 1);
}

bool event_was_stopped(const json_t *event)
{
    return text_equal(event_text(event, "decision"), "deny");
}

bool event_is_detail(const json_t *event)
{
    return json_object_get(event, "routine") ||
           (!event_was_stopped(event) &&
            (event_is(event, "dns") || event_is(event, "open") || event_is(event, "syscall") ||
             event_is(event, "secret") || text_equal(event_text(event, "decision"), "ask") ||
             (event_is(event, "response") && json_stored_number(event, "status") < 400)));
}

static char *command_line(const json_t *argv)
{
    AUTO_STRV words = {0};
    size_t index;
    json_t *word;

    json_array_foreach (argv, index, word)
        strv_add_owned(&words,
                       text_shell_word(json_is_string(word) ? json_string_value(word) : ""));
    return strv_join(&words, " ");
}

static char *network_subject(const json_t *event)
{
    const char *host = event_text(event, "host");
    const char *method = event_text(event, "method");
    int64_t port = json_stored_number(event, "port");
    struct buf out = {0};

    buf_printf(&out, strchr(host, ':') && port ? "%s%s[%s]" : "%s%s%s", method, *method ? " " : "",
               host);
    if (port && !(*method && (port == 80 || port == 443)))
        buf_printf(&out, ":%lld", (long long)port);
    buf_add_text(&out, event_text(event, "path"));
    return buf_take(&out);
}

char *event_subject(const json_t *event)
{
    static const char *const keys[] = {"action", "path", "call", "text", "rule"};

    if (json_object_get(event, "argv"))
        return command_line(json_object_get(event, "argv"));
    if (json_object_get(event, "host") && !event_is(event, "approval"))
        return network_subject(event);
    for (size_t i = 0; i < COUNT(keys); i++)
        if (*event_text(event, keys[i]))
            return text_copy(event_text(event, keys[i]));
    return text_copy("");
}

/* In these, $ is the subject, {key} a text or a number, <key> a size, and [key] a plural's s. */
static const char *const forms[][2] = {
    {"start", "$ (berm {version}, in {dir})"},
    {"end", "{text}"},
    {"snapshot", "{text}"},
    {"rewind", "{text}"},
    {"fork", "{text}"},
    {"copy", "{text}"},
    {"home", "{text}"},
    {"stop", "{text}"},
    {"file", "{change} $"},
    {"tool", "$ {arguments}"},
    {"dns", "$ {type}"},
    {"connection", "$: <sent> up, <received> down, {milliseconds} ms"},
    {"response", "$: {status}"},
    {"unreachable", "$: {reason}"},
    {"secret", "{name} went to $"},
    {"open", "$ to {mode}: {outcome}"},
    {"approval", "{id} {state}: $"},
    {"policy", "{change} $"},
    {"alert", "{detector}: {text} ({response})"},
    {"apply", "{state}: {files} file[files], {commits} commit[commits]"},
    {"overflow", "{count} {of} events were only counted"},
    {"recovered", "after a crash: {lost_events} event[lost_events] lost"},
};

static void fill_in(const char *form, const json_t *event, const char *subject, struct buf *out)
{
    for (const char *at = form; *at; at++) {
        AUTO_FREE char *key =
            strchr("{<[", *at) ? text_slice(at + 1, strcspn(at + 1, "}>]")) : NULL;

        if (!key) {
            buf_add_text(out, *at == '$' ? subject : (char[]){*at, '\0'});
            continue;
        }
        if (*at == '<')
            buf_add_text(out,
                         units_format(UNIT_BYTES, (uint64_t)json_stored_number(event, key)).text);
        else if (*at == '[')
            buf_add_text(out, text_plural((size_t)json_stored_number(event, key)));
        else if (json_is_integer(json_object_get(event, key)))
            buf_printf(out, "%lld", (long long)json_stored_number(event, key));
        else
            buf_add_text(out, event_text(event, key));
        at += strlen(key) + 1;
    }
}

char *event_describe(const json_t *event)
{
    AUTO_FREE char *subject = event_subject(event);
    const char *form = "$";
    struct buf out = {0};

    for (size_t i = 0; i < COUNT(forms); i++)
        form = event_is(event, forms[i][0]) ? forms[i][1] : form;
    fill_in(form, event, subject, &out);
    if (json_is_true(json_object_get(event, "protected")))
        buf_add_text(&out, " (protected)");
    if (json_object_get(event, "reported_by"))
        buf_add_text(&out, " (guest-reported)");
    if (event_count(event) > 1 && !event_is(event, "overflow"))
        buf_printf(&out, " (%llu more times)", (unsigned long long)event_count(event));
    if (event_was_stopped(event))
        buf_printf(&out, " -- DENIED: %s", event_text(event, "rule"));
    else if (text_equal(event_text(event, "decision"), "ask"))
        buf_printf(&out, " -- asks: %s", event_text(event, "rule"));
    return buf_take(&out);
}
