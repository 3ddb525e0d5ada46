/* `log`: reading a sandbox's record. */
#include <stdio.h>
#include <string.h>

#include "audit/event.h"
#include "audit/verify.h"
#include "base/file.h"
#include "base/say.h"
#include "base/text.h"
#include "cli/digest.h"
#include "cli/implementations.h"
#include "sandbox/record.h"

#define FOLLOW_MICROSECONDS 100000

struct filter_flags {
    struct strv events;
    const char *text;
    bool denied, everything;
    int64_t since;
};

static int read_filters(struct invocation *call, struct filter_flags *filters, struct error *err)
{
    static const char *const known[] = {
        "start",    "end",        "command", "file",     "open",        "syscall",   "dns",
        "connect",  "connection", "request", "response", "unreachable", "secret",    "approval",
        "policy",   "limit",      "notice",  "alert",    "kill",        "pause",     "resume",
        "apply",    "undo",       "sync",    "discard",  "overflow",    "recovered", "snapshot",
        "rewind",   "fork",       "copy",    "home",     "stop",        "scan",      "tool",
        "withheld", NULL};
    uint64_t milliseconds = 0;

    FOR_EACH (given, &call->flags)
        if (text_equal(given->name, "event"))
            strv_split(&filters->events, given->value, ", ");
    STRV_EACH (name, &filters->events)
        if (!words_have(known, name))
            return FAIL(err, "--event: there is no event \"%.40s\"; `man berm` lists them", name);
    if (cli_has(call, "since") &&
        units_parse(UNIT_MILLISECONDS, cli_value(call, "since"), &milliseconds, err) < 0)
        return WRAP(err, "--since");
    filters->since =
        milliseconds
            ? clock_wall() -
                  (int64_t)LESSER(milliseconds, (uint64_t)clock_wall() / NS_PER_MS) * NS_PER_MS
            : 0;
    filters->text = cli_value(call, "grep");
    filters->denied = cli_has(call, "denied");
    filters->everything = cli_has(call, "json") || cli_has(call, "verbose") ||
                          filters->events.count > 0 || filters->text;
    return 0;
}

static bool passes(const struct filter_flags *filters, const json_t *event)
{
    AUTO_FREE char *text = filters->text ? event_describe(event) : NULL;

    return (filters->everything || !event_is_detail(event)) &&
           (!filters->denied || event_was_stopped(event)) &&
           (filters->events.count == 0 || strv_has(&filters->events, event_text(event, "event"))) &&
           (!filters->since || units_parse_iso_time(event_text(event, "time")) >= filters->since) &&
           (!text || strcasestr(text, filters->text));
}

static void print_event(const json_t *event, bool as_json)
{
    AUTO_FREE char *text =
        as_json ? json_dumps(event, JSON_COMPACT | JSON_ENSURE_ASCII) : event_describe(event);

    if (as_json)
        puts(text);
    else if (event_is(event, "start"))
        print_line("%s  %s: %.500s", digest_clock(event, true).text, event_text(event, "sandbox"),
                   text);
    else
        print_line("%s  %-11s %.500s", digest_clock(event, false).text, event_text(event, "event"),
                   text);
}

static int print_timeline(struct invocation *call, const struct log *log, struct error *err)
{
    AUTO_LOG_READER reader = {log->file};
    AUTO_DIGEST digest = {0};
    AUTO_STRV summary = {0};
    struct filter_flags filters = {0};
    int result = read_filters(call, &filters, err);
    AUTO_STRV events = filters.events;
    bool filtered = events.count > 0 || filters.text || filters.denied || filters.since;
    bool summarises = !cli_has(call, "json") && (cli_has(call, "summary") || !filtered);

    if (result < 0)
        return cli_usage_error(call, err);
    for (bool running = true; running && !ferror(stdout);) {
        running = cli_has(call, "follow") &&
                  record_has_sandbox(&call->state, log->path, &running) && running;
        for (json_t *event; (event = log_next_event(&reader)); json_decref(event)) {
            if (summarises)
                digest_add(&digest, event);
            if (!cli_has(call, "summary") && passes(&filters, event))
                print_event(event, cli_has(call, "json"));
        }
        if (running && fflush(stdout) == 0)
            usleep(FOLLOW_MICROSECONDS);
    }
    if (!summarises)
        return 0;
    digest_summarise(&digest, &summary);
    if (!cli_has(call, "summary"))
        putchar('\n');
    for (size_t i = 0; i < summary.count; i += 2)
        print_line("%-10s %.200s", summary.items[i], summary.items[i + 1]);
    return 0;
}

static void verify(struct invocation *call, const char *path, json_t *reports)
{
    static const char *const states[] = {"intact", "interrupted", "tampered"};
    struct verification result = {LOG_TAMPERED, .finding = "the log itself is missing"};
    AUTO_LOG log = LOG_INIT;
    struct error ignored;
    bool running;

    record_has_sandbox(&call->state, path, &running);
    if (log_open(call->state.dir, path, false, &log, &ignored) == 0)
        result = log_verify(&log, running);
    if (result.state == LOG_TAMPERED)
        call->status = EXIT_REFUSED;
    json_array_append_new(reports,
                          json_pack("{sssssIssss}", "sandbox", log_sandbox_name(path), "state",
                                    states[result.state], "events", (json_int_t)result.head.seq,
                                    "head", result.head.hash, "finding", result.finding));
    if (!cli_has(call, "json"))
        print_line("%s: %s: %s%s%llu events verify, up to %.16s", log_sandbox_name(path),
                   states[result.state], result.finding, *result.finding ? "; " : "",
                   (unsigned long long)result.head.seq, result.head.hash);
}

static void list(const struct invocation *call, const char *path, json_t *reports)
{
    AUTO_LOG log = LOG_INIT;
    struct error ignored;

    log_open(call->state.dir, path, false, &log, &ignored);
    AUTO_LOG_READER reader = {log.file};
    AUTO_JSON *first = log_next_event(&reader);
    AUTO_FREE char *command = event_subject(first);
    AUTO_FREE char *file = text_format("%s/" LOG_DIR "/%s.jsonl", call->state.path, path);
    json_array_append_new(
        reports, json_pack("{sssssssssO?so}", "sandbox", log_sandbox_name(path), "time",
                           event_text(first, "time"), "workspace", event_text(first, "workspace"),
                           "version", event_text(first, "version"), "command",
                           json_object_get(first, "argv"), "file", json_report_text(file)));
    if (!cli_has(call, "json"))
        print_line("%s  %-16s %.100s", digest_clock(first, true).text, log_sandbox_name(path),
                   command);
}

/* For --verify and --list, which can be about many logs. */
static int go_through_logs(struct invocation *call, struct error *err)
{
    AUTO_JSON *reports = json_array();
    AUTO_STRV paths = {0};
    bool many = cli_has(call, "all") || cli_has(call, "list");
    char *path = NULL;

    TRY(cli_open(call, err));
    AUTO_FREE char *key = state_key(call->project.workspace);
    if (many) {
        log_list(call->state.dir, cli_has(call, "all") ? NULL : key, &paths);
    } else {
        TRY(record_find(&call->state, call->project.workspace, strv_words(&call->names)[0], &path,
                        err));
        strv_add_owned(&paths, path);
    }
    STRV_EACH (listed, &paths) {
        if (cli_has(call, "verify"))
            verify(call, listed, reports);
        else
            list(call, listed, reports);
    }
    if (cli_has(call, "json"))
        json_print(many ? reports : json_array_get(reports, 0));
    return 0;
}

int log_command(struct invocation *call, struct error *err)
{
    AUTO_LOG log = LOG_INIT;
    bool running;

    if (cli_has(call, "send")) {
        TRY(cli_open(call, err));
        return record_ship(&call->state, NULL, true, err);
    }
    if (cli_has(call, "verify") || cli_has(call, "list") || cli_has(call, "all"))
        return go_through_logs(call, err);
    TRY(digest_open_log(call, &log, err));
    if (!cli_has(call, "html"))
        return print_timeline(call, &log, err);
    AUTO_FREE char *file = text_format("berm-%s.html", log_sandbox_name(log.path));
    if (isatty(STDOUT_FILENO)) {
        /* Never through a link, which the workspace may have. */
        unlink(file);
        if (!freopen(file, "wx", stdout))
            return FAIL_ERRNO(err, "cannot write %s", file);
        say("wrote %s", file);
    }
    record_has_sandbox(&call->state, log.path, &running);
    html_print_report(&log, running);
    return 0;
}
