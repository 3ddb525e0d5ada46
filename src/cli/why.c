/* `why`: what was denied to a sandbox, by which rule, and what would allow it. */
#include "audit/event.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/digest.h"
#include "cli/implementations.h"

int why_command(struct invocation *call, struct error *err)
{
    AUTO_LOG log = LOG_INIT;
    AUTO_DIGEST digest = {0};
    AUTO_JSON *denials = json_array();
    size_t routine = 0;
    const char *key;
    json_t *event;

    TRY(digest_open_log(call, &log, err));
    digest_read(&log, &digest);
    json_object_foreach (digest.stopped, key, event) {
        if (json_object_get(event, "routine") && !cli_has(call, "verbose")) {
            routine++;
            continue;
        }
        json_array_append_new(
            denials,
            json_pack("{sssssIsssO?ss}", "event", event_text(event, "event"), "what",
                      event_text(event, "what"), "count", (json_int_t)event_count(event), "rule",
                      event_text(event, "rule"), "remedy", json_object_get(event, "remedy"), "time",
                      event_text(event, "time")));
        if (cli_has(call, "json"))
            continue;
        AUTO_FREE char *times =
            text_format(" (%llu times)", (unsigned long long)event_count(event));
        print_line("%s  %s %.300s%s", digest_clock(event, false).text,
                   event_text(event, event_is(event, "approval") ? "kind" : "event"),
                   event_text(event, "what"), event_count(event) > 1 ? times : "");
        print_line("          because:  %s", event_text(event, "rule"));
        if (*event_text(event, "remedy"))
            print_line("          to allow: %s", event_text(event, "remedy"));
    }
    if (cli_has(call, "json"))
        json_print(denials);
    else if (json_array_size(denials) == 0)
        say("nothing was denied to %s", log_sandbox_name(log.path));
    if (routine > 0 && !cli_has(call, "json"))
        say("%zu more are probes that ordinary programs make; --verbose shows them", routine);
    if (digest.left_out > 0)
        say("%llu events of a flood were only counted", (unsigned long long)digest.left_out);
    return 0;
}
