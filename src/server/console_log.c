/* A sandbox's audit log, a page at a time. A page costs the same wherever it lies. */
#include "audit/event.h"
#include "base/file.h"
#include "base/text.h"
#include "sandbox/record.h"
#include "server/console.h"

#define PAGE_USUAL 200
#define PAGE_MAX 1000
#define PAGE_BYTES MIB /* no event begins after so many */
#define SEQ_MAX ((uint64_t)1 << 53)
#define SUMMARY_MAX 2000

/* Halving stops here, and the rest is read in order. */
#define NEAR (16 * KIB)

static uint64_t seq_of(const json_t *event)
{
    return (uint64_t)json_stored_number(event, "seq");
}

/* The offset of a line that is not far before event `seq`, or before the end. */
static uint64_t find_near(int file, uint64_t size, uint64_t seq)
{
    uint64_t low = 0;

    for (uint64_t high = size; high > low + NEAR;) {
        uint64_t middle = low + (high - low) / 2;
        AUTO_LOG_READER reader = {file, middle};
        size_t len;

        log_next_line(&reader, &len);
        uint64_t start = reader.offset;
        AUTO_JSON *event = log_next_event(&reader);
        if (event && seq_of(event) <= seq)
            low = start;
        else
            high = middle;
    }
    return low;
}

static uint64_t find_last(int file, uint64_t size)
{
    AUTO_LOG_READER reader = {file, find_near(file, size, SEQ_MAX)};
    uint64_t last = 0;

    for (json_t *event; (event = log_next_event(&reader)); json_decref(event))
        last = seq_of(event);
    return last;
}

/* The start of a run describes the host, and a key gets only what it knows already. */
static void drop_settings(json_t *event)
{
    const char *key;
    json_t *value;
    void *next;

    json_object_foreach_safe(event, next, key, value)
    {
        if (!words_have(WORDS("seq", "time", "sandbox", "version", "tier", "event"), key))
            json_object_del(event, key);
    }
}

static void present(const struct call *call, const struct sandbox *sandbox, json_t *event)
{
    bool is_private = !call->server->is_local && event_is(event, "start");

    if (is_private)
        drop_settings(event);
    console_conceal(call, sandbox, event);
    AUTO_FREE char *whole = is_private ? text_format("in the %s tier", event_text(event, "tier"))
                                       : event_describe(event);
    AUTO_FREE char *summary = text_format("%.*s", SUMMARY_MAX, whole);
    json_object_update_new(event, json_pack("{sosb}", "summary", json_report_text(summary),
                                            "detail", event_is_detail(event)));
}

int console_log(struct call *call, struct error *err)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_LOG log = LOG_INIT;
    uint64_t limit = PAGE_USUAL;
    uint64_t from = 0;
    struct stat st;

    TRY(console_choose(call, &sandbox, err));
    TRY(console_number(call, "from", 1, SEQ_MAX, &from, err));
    TRY(console_number(call, "limit", 1, PAGE_MAX, &limit, err));
    AUTO_FREE char *path = record_path(&sandbox);
    if (log_open(call->server->state->dir, path, false, &log, err) < 0)
        return err->code == ENOENT ? HTTP_FAIL(err, 404, "%s has no log yet", sandbox.name) : -1;
    if (fstat(log.file, &st) < 0)
        return FAIL_ERRNO(err, "cannot read the log of %s", sandbox.name);
    uint64_t last = find_last(log.file, (uint64_t)st.st_size);
    uint64_t next = from ? from : last - LESSER(last, limit) + 1;
    AUTO_LOG_READER reader = {log.file, find_near(log.file, (uint64_t)st.st_size, next)};
    uint64_t end = UINT64_MAX;
    json_t *events = json_array();

    while (json_array_size(events) < limit && reader.offset < end) {
        AUTO_JSON *event = log_next_event(&reader);

        if (!event)
            break;
        if (seq_of(event) < next)
            continue;
        end = LESSER(end, reader.offset + PAGE_BYTES);
        next = seq_of(event) + 1;
        present(call, &sandbox, event);
        json_array_append(events, event);
    }
    return console_reply(
        call, 200,
        json_pack("{sosIsb}", "events", events, "next", (json_int_t)next, "more", next <= last));
}
