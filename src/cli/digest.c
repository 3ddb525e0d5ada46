#include "cli/digest.h"

#include <string.h>

#include "audit/event.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/record.h"

#define ENTRIES_MAX 20000
#define LISTED 5

static void add_to(json_t *table, const char *key, uint64_t amount)
{
    if (json_object_get(table, key) || json_object_size(table) < ENTRIES_MAX)
        json_object_set_new(table, key, json_integer(json_stored_sum(table, key, amount)));
}

static void add_stopped(struct digest *digest, json_t *event)
{
    AUTO_FREE char *subject = event_subject(event);
    AUTO_FREE char *key =
        text_format("%s\n%s\n%s", event_text(event, "event"), subject, event_text(event, "rule"));
    json_t *entry = json_object_get(digest->stopped, key);
    /* The second look-up of a pair is marked as routine, and the first may have been the AAAA. */
    bool twin = entry && event_is(event, "dns") && json_object_get(event, "routine");

    if (entry) {
        add_to(entry, "count", twin ? 0 : event_count(event));
    } else if (json_object_size(digest->stopped) < ENTRIES_MAX) {
        entry = json_copy(event);
        json_object_set_new(entry, "count", json_integer((json_int_t)event_count(event)));
        json_object_set_new(entry, "what", json_string(subject));
        json_object_set_new(digest->stopped, key, entry);
    } else {
        digest->left_out++;
    }
}

/* Without `audit: files`, this is all that is known of a program that missed a hidden file. */
static void add_hidden_arguments(struct digest *digest, const json_t *command)
{
    size_t index;
    json_t *hidden;

    json_array_foreach (json_object_get(command, "hidden"), index, hidden) {
        AUTO_JSON *event =
            json_pack("{sssssI}", "event", "open", "time", event_text(command, "time"), "count",
                      (json_int_t)event_count(command));

        json_object_update_missing(event, hidden);
        add_stopped(digest, event);
    }
}

/* Its text is "WHAT (limits.KEY, from ORIGIN): EFFECT", and the key is also the flag. */
static void add_limit(struct digest *digest, const json_t *limit)
{
    const char *text = event_text(limit, "text");
    const char *rule = strstr(text, " (limits.");
    const char *key = rule ? rule + strlen(" (limits.") : "";
    AUTO_FREE char *what = text_slice(text, rule ? (size_t)(rule - text) : strlen(text));
    AUTO_JSON *event =
        json_pack("{ssssssssso*}", "event", "limit", "time", event_text(limit, "time"), "text",
                  what, "rule", "limits", "remedy",
                  rule ? json_sprintf("--%.*s none", (int)strcspn(key, ",)"), key) : NULL);
    const char *effect = strstr(key, "): ");

    if (effect)
        json_object_set_new(event, "rule",
                            json_sprintf("limits.%.*s%s", (int)(effect - key), key, effect + 1));
    add_stopped(digest, event);
}

static void add_traffic(struct digest *digest, const json_t *event)
{
    AUTO_JSON *place = json_pack("{sOsO?}", "host", json_object_get(event, "host"), "port",
                                 json_object_get(event, "port"));
    AUTO_FREE char *key = event_subject(place);
    uint64_t count = event_count(event);

    if (!json_object_get(digest->hosts, key) && json_object_size(digest->hosts) < ENTRIES_MAX)
        json_object_set_new(digest->hosts, key, json_object());
    json_t *host = json_object_get(digest->hosts, key);
    add_to(host, event_is(event, "response") ? "requests" : "connections", count);
    add_to(host, "sent", (uint64_t)json_stored_number(event, "sent") * count);
    add_to(host, "received", (uint64_t)json_stored_number(event, "received") * count);
}

/* Keeps what a path's events come to, so that a change which was taken back is none. */
static void add_file(struct digest *digest, const json_t *event)
{
    const char *path = event_text(event, "path");
    const char *earlier = event_text(json_object_get(digest->files, path), "change");
    const char *change = event_text(event, "change");
    bool is_new = text_equal(earlier, "added");

    if (is_new ? text_equal(change, "deleted") : *earlier && json_object_get(event, "undone")) {
        json_object_del(digest->files, path);
        return;
    }
    json_t *net = json_copy((json_t *)event);
    if (is_new || (*earlier && text_equal(change, "added")))
        json_object_set_new(net, "change", json_string(is_new ? "added" : "modified"));
    json_object_set_new(digest->files, path, net);
}

void digest_add(struct digest *digest, json_t *event)
{
    json_t **const tables[] = {&digest->counts,   &digest->programs, &digest->files,
                               &digest->hosts,    &digest->secrets,  &digest->stopped,
                               &digest->approvals};
    uint64_t count = event_count(event);

    for (size_t i = 0; i < COUNT(tables); i++)
        *tables[i] = *tables[i] ? *tables[i] : json_object();
    digest->alerts = digest->alerts ? digest->alerts : json_array();
    add_to(digest->counts, event_text(event, "event"), count);
    if (event_is(event, "start") || event_is(event, "end")) {
        json_decref(TAKE(digest->end));
        if (event_is(event, "start"))
            json_decref(digest->start);
        *(event_is(event, "start") ? &digest->start : &digest->end) = json_incref(event);
    } else if (event_was_stopped(event)) {
        add_stopped(digest, event);
    } else if (event_is(event, "limit")) {
        add_limit(digest, event);
    } else if (event_is(event, "command")) {
        add_to(digest->programs, path_name(event_text(event, "program")), count);
        add_hidden_arguments(digest, event);
    } else if (event_is(event, "file") && json_object_size(digest->files) < ENTRIES_MAX) {
        add_file(digest, event);
    } else if ((event_is(event, "connection") && !json_object_get(event, "published")) ||
               event_is(event, "response")) {
        add_traffic(digest, event);
    } else if (event_is(event, "secret")) {
        add_to(digest->secrets, event_text(event, "name"), count);
    } else if (event_is(event, "alert") && json_array_size(digest->alerts) < ENTRIES_MAX) {
        json_array_append(digest->alerts, event);
    } else if (event_is(event, "overflow") || event_is(event, "file")) {
        digest->left_out += count;
    }
    if (event_is(event, "approval") && !text_equal(event_text(event, "state"), "asked"))
        add_to(digest->approvals, event_text(event, "state"), count);
}

void digest_read(const struct log *log, struct digest *digest)
{
    AUTO_LOG_READER reader = {log->file};

    for (json_t *event; (event = log_next_event(&reader)); json_decref(event))
        digest_add(digest, event);
}

void digest_free(struct digest *digest)
{
    json_t *const parts[] = {digest->start,  digest->end,      digest->counts,  digest->programs,
                             digest->files,  digest->hosts,    digest->secrets, digest->stopped,
                             digest->alerts, digest->approvals};

    for (size_t i = 0; i < COUNT(parts); i++)
        json_decref(parts[i]);
}

/* "git 12, make 3, and 4 more", with the largest first. */
static char *list_counts(json_t *table)
{
    AUTO_JSON *left = json_copy(table);
    struct buf out = {0};

    for (int listed = 0; listed < 8 && json_object_size(left) > 0; listed++) {
        const char *largest = NULL;
        const char *key;
        json_t *value;

        json_object_foreach (left, key, value)
            largest = !largest || json_integer_value(value) > json_stored_number(left, largest)
                          ? key
                          : largest;
        buf_printf(&out, "%s%.24s %lld", listed ? ", " : "", largest,
                   (long long)json_stored_number(left, largest));
        json_object_del(left, largest);
    }
    if (json_object_size(left) > 0)
        buf_printf(&out, ", and %zu more", json_object_size(left));
    return buf_take(&out);
}

static void add_line(struct strv *lines, const char *heading, size_t index, size_t total,
                     char *text)
{
    AUTO_FREE char *owned = text;

    if (index > LISTED || !*text)
        return;
    strv_add(lines, index == 0 ? heading : "");
    if (index == LISTED && total > LISTED + 1)
        strv_printf(lines, "and %zu more", total - LISTED);
    else
        strv_add_owned(lines, TAKE(owned));
}

/* Said whenever there is a write grant, since no list of what happened under one is whole. */
static void summarise_direct(const struct digest *digest, json_t *changes, struct strv *lines)
{
    const json_t *files = json_object_get(json_object_get(digest->start, "policy"), "filesystem");
    AUTO_FREE char *counts = list_counts(changes);

    if (*counts || json_array_size(json_object_get(files, "write")) > 0)
        add_line(lines, "--write", 0, 1,
                 text_format("%s; a deletion there shows only as a modified directory",
                             *counts ? counts : "no change was seen"));
}

static void summarise_files(const struct digest *digest, struct strv *lines)
{
    AUTO_JSON *changes = json_object();
    AUTO_JSON *direct = json_object();
    AUTO_STRV protected = {0};
    const char *path;
    json_t *event;

    json_object_foreach (digest->files, path, event) {
        add_to(json_object_get(event, "direct") ? direct : changes,
               json_object_get(event, "ignored") ? "ignored" : event_text(event, "change"), 1);
        if (json_object_get(event, "protected") && protected.count < LISTED)
            strv_add(&protected, path);
    }
    add_line(lines, "files", 0, 1, list_counts(changes));
    summarise_direct(digest, direct, lines);
    add_line(lines, "protected", 0, 1, strv_join(&protected, ", "));
}

static char *describe_traffic(const char *host, const json_t *sums)
{
    size_t connections = (size_t)json_stored_number(sums, "connections");
    size_t requests = (size_t)json_stored_number(sums, "requests");

    return text_format(
        "%s: %zu connection%s, %zu request%s, %s up, %s down", host, connections,
        text_plural(connections), requests, text_plural(requests),
        units_format(UNIT_BYTES, (uint64_t)json_stored_number(sums, "sent")).text,
        units_format(UNIT_BYTES, (uint64_t)json_stored_number(sums, "received")).text);
}

static char *describe_end(const json_t *end)
{
    uint64_t milliseconds = (uint64_t)json_stored_number(end, "milliseconds");
    uint64_t grain = milliseconds > 600000 ? 60000 : milliseconds > 10000 ? 1000 : 1;

    if (!end)
        return text_copy("not yet, or berm was killed");
    return text_format("%s, after %s", event_text(end, "text"),
                       units_format(UNIT_MILLISECONDS, milliseconds - milliseconds % grain).text);
}

void digest_summarise(const struct digest *digest, struct strv *lines)
{
    AUTO_JSON *stopped = json_array();
    size_t index = 0;
    const char *key;
    json_t *value;

    add_line(lines, "run", 0, 1, event_subject(digest->start));
    add_line(lines, "ended", 0, 1, describe_end(digest->end));
    add_line(lines, "commands", 0, 1, list_counts(digest->programs));
    summarise_files(digest, lines);
    json_object_foreach (digest->hosts, key, value)
        add_line(lines, "network", index++, json_object_size(digest->hosts),
                 describe_traffic(key, value));
    add_line(lines, "secrets", 0, 1, list_counts(digest->secrets));
    add_line(lines, "approvals", 0, 1, list_counts(digest->approvals));
    json_object_foreach (digest->stopped, key, value)
        if (!json_object_get(value, "routine"))
            json_array_append(stopped, value);
    json_array_foreach (stopped, index, value)
        add_line(lines, "stopped", index, json_array_size(stopped),
                 text_format("%.80s: %s", event_text(value, "what"), event_text(value, "rule")));
    json_array_foreach (digest->alerts, index, value)
        add_line(lines, "alerts", index, json_array_size(digest->alerts), event_describe(value));
    if (digest->left_out > 0)
        add_line(lines, "left out", 0, 1,
                 text_format("%llu events of a flood were only counted",
                             (unsigned long long)digest->left_out));
}

int digest_open_log(struct invocation *call, struct log *log, struct error *err)
{
    AUTO_FREE char *path = NULL;

    TRY(cli_open(call, err));
    TRY(record_find(&call->state, call->project.workspace, strv_words(&call->names)[0], &path,
                    err));
    return log_open(call->state.dir, path, false, log, err);
}

struct amount_text digest_clock(const json_t *event, bool with_date)
{
    time_t seconds = units_parse_iso_time(event_text(event, "time")) / NS_PER_SECOND;
    struct amount_text out = {""};
    struct tm fields;

    if (localtime_r(&seconds, &fields))
        strftime(out.text, sizeof(out.text), with_date ? "%Y-%m-%d %H:%M:%S" : "%H:%M:%S", &fields);
    return out;
}
