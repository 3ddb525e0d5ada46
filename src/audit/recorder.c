#include "audit/recorder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "audit/event.h"
#include "base/text.h"

#define WINDOW (10 * NS_PER_SECOND)
#define OVERFLOW_PERIOD (300 * NS_PER_SECOND)
#define WINDOW_EVENTS_MAX 16384
#define PENDING_MAX (8 * MIB)
#define EVENT_MAX (64 * KIB)

#define RESERVE MIB
#define RESERVE_PER_SUBJECT 8
#define RESERVE_FIELD_MAX 200
#define SUBJECTS_MAX 65536
#define MINUTES_PER_DAY 1440

/* The time, the sandbox and the hash. */
#define LINE_OVERHEAD 160

/* Each has one room for what was let through and one for what was not. All else is berm's own. */
static const struct {
    const char *event, *subject;
    uint64_t room, room_if_denied;
    size_t listed; /* how many of the same are written out in one window */
} kinds[RECORDER_KINDS / 2] = {
    {"command", "program", 16 * MIB, 2 * MIB, 20},
    {"file", "change", 16 * MIB, 2 * MIB, 1},
    {"dns", "host", 2 * MIB, 2 * MIB, 1},
    {"connect", "host", 8 * MIB, 2 * MIB, 20},
    {"connection", "host", 8 * MIB, 0, 20},
    {"request", "host", 16 * MIB, 2 * MIB, 20},
    {"response", "host", 8 * MIB, 0, 20},
    {"unreachable", "host", 2 * MIB, 0, 1},
    {"secret", "name", 4 * MIB, 0, 20},
    {"open", "path", 64 * MIB, 4 * MIB, 1},
    {"syscall", "call", 64 * MIB, 2 * MIB, 1},
    {"approval", "state", 4 * MIB, 0, 20},
    {"tool", "action", 64 * MIB, 4 * MIB, 20},
    {"withheld", "server", 2 * MIB, 0, 1},
};

static size_t kind_of(const json_t *event)
{
    size_t i = 0;

    /* An answer counts only once it is written, and no sandbox can make a person give more. */
    if (json_object_get(event, "answered"))
        return RECORDER_KINDS;
    while (i < COUNT(kinds) && !event_is(event, kinds[i].event))
        i++;
    bool stands_out = event_was_stopped(event) || json_is_true(json_object_get(event, "protected"));
    return 2 * i + (i < COUNT(kinds) && stands_out && kinds[i].room_if_denied);
}

/* Rooms come back over a day, so that a sandbox which lives for weeks goes on being recorded. */
static void refill(struct room *room, uint64_t size)
{
    int64_t now = clock_steady() / NS_PER_SECOND / 60;
    uint64_t minutes = (uint64_t)(now - room->refilled);

    room->used -= LESSER(room->used, size / MINUTES_PER_DAY * minutes);
    room->reserve_used -= LESSER(room->reserve_used, RESERVE / MINUTES_PER_DAY * minutes);
    room->refilled = now;
}

static bool take(uint64_t *used, uint64_t size, const char *fields)
{
    size_t len = strlen(fields) + LINE_OVERHEAD;
    bool fits = *used + len <= size;

    *used += fits ? len : 0;
    return fits;
}

static bool take_room(struct recorder *recorder, size_t kind, const char *fields)
{
    uint64_t size = kind % 2 ? kinds[kind / 2].room_if_denied : kinds[kind / 2].room;

    refill(&recorder->rooms[kind], size);
    return take(&recorder->rooms[kind].used, size, fields);
}

bool recorder_has_room(struct recorder *recorder, const char *name)
{
    for (size_t i = 0; i < COUNT(kinds); i++) {
        if (!text_equal(kinds[i].event, name))
            continue;
        refill(&recorder->rooms[2 * i], kinds[i].room);
        return recorder->rooms[2 * i].used + EVENT_MAX <= kinds[i].room;
    }
    return true;
}

/* Cuts a text, or a list of them, down to what is `left`. Returns whether it had to. */
static bool cut_down(json_t *value, size_t *left)
{
    size_t len = json_string_length(value);
    bool cut = len > *left;
    size_t kept = 0;

    if (cut) {
        AUTO_FREE char *start = text_slice(json_string_value(value), *left);
        AUTO_JSON *text = json_report_text(start);

        json_string_set(value, json_string_value(text));
    }
    *left -= LESSER(*left, len + 1);
    while (*left > 0 && kept < json_array_size(value))
        cut |= cut_down(json_array_get(value, kept++), left);
    for (; json_array_size(value) > kept; cut = true)
        json_array_remove(value, json_array_size(value) - 1);
    return cut;
}

/* It starts from the masked `fields`, since the half of a secret would not be recognised. */
static char *abridge(const char *fields)
{
    AUTO_FREE char *text = text_format("{%s}", fields);
    AUTO_JSON *event = json_loads(text, 0, NULL);
    bool cut = json_object_del(event, "hidden") == 0;
    const char *key;
    json_t *value;

    json_object_foreach (event, key, value)
        cut |= cut_down(value, &(size_t){RESERVE_FIELD_MAX});
    if (cut)
        json_object_set_new(event, "cut", json_true());
    return log_fields(event);
}

/* Returns the fields as the reserve takes them: short, so that long ones cannot spend it. */
static char *take_reserve(struct recorder *recorder, size_t kind, const char *subject,
                          const char *fields)
{
    AUTO_FREE char *key = text_format("%zu %s", kind, subject);
    uint64_t *count = tally_of(&recorder->subjects, key, strlen(key), SUBJECTS_MAX);
    AUTO_FREE char *brief = count && ++*count <= RESERVE_PER_SUBJECT ? abridge(fields) : NULL;

    return brief && take(&recorder->rooms[kind].reserve_used, RESERVE, brief) ? TAKE(brief) : NULL;
}

static void mask_secrets(const struct recorder *recorder, char *fields)
{
    STRV_EACH (value, recorder->secrets) {
        AUTO_STRV lines = {0};

        strv_split(&lines, value, "\n");
        STRV_EACH (line, &lines) {
            AUTO_JSON *string = json_report_text(line);
            AUTO_FREE char *quoted = json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
            size_t len = strlen(quoted) - 2;

            /* Starting within an escape would leave half of that. */
            for (char *at = fields; (at = memmem(at, strlen(at), quoted + 1, len)); at++)
                if (at == fields || at[-1] != '\\' || (at - fields > 1 && at[-2] == '\\'))
                    memset(at, '*', len);
        }
    }
}

/* Returns whether the event is only counted. */
static bool count_repeat(struct recorder *recorder, size_t kind, const char *fields)
{
    uint64_t *place = tally_of(&recorder->seen, fields, strlen(fields), WINDOW_EVENTS_MAX);

    if (!place)
        return false;
    if (*place == 0) {
        APPEND(&recorder->repeats)->kind = kind;
        *place = recorder->repeats.count;
    }
    struct repeat *repeat = &recorder->repeats.items[*place - 1];
    recorder->last_place = *place;
    if (++repeat->count == kinds[kind / 2].listed)
        repeat->fields = text_copy(fields);
    return repeat->count > kinds[kind / 2].listed;
}

void recorder_name_last(struct recorder *recorder, const void *key, size_t len)
{
    uint64_t *place = tally_of(&recorder->keys, key, len, WINDOW_EVENTS_MAX);

    if (place)
        *place = recorder->last_place;
}

bool recorder_count_again(struct recorder *recorder, const void *key, size_t len)
{
    const uint64_t *place = tally_of(&recorder->keys, key, len, 0);
    struct repeat *repeat = place && *place ? &recorder->repeats.items[*place - 1] : NULL;

    if (!repeat || !repeat->fields)
        return false;
    repeat->count++;
    return true;
}

/* Takes `fields`, and returns them as they are to be written, or NULL if they are only counted. */
static char *admit(struct recorder *recorder, size_t kind, const char *subject, char *fields)
{
    AUTO_FREE char *whole = fields;
    bool keeps_up = recorder->pending.len <= PENDING_MAX;

    if (!recorder->window_end)
        recorder->window_end = clock_steady() + WINDOW;
    if (count_repeat(recorder, kind, whole))
        return NULL;
    if (keeps_up && take_room(recorder, kind, whole))
        return TAKE(whole);
    char *brief = keeps_up ? take_reserve(recorder, kind, subject, whole) : NULL;
    recorder->rooms[kind].left_out += !brief;
    return brief;
}

void recorder_note(struct recorder *recorder, json_t *event)
{
    json_t *pid = json_incref(json_object_get(event, "pid"));
    size_t kind = kind_of(event);

    /* It is the same event, whichever process had it. */
    json_object_del(event, "pid");
    AUTO_FREE char *fields = log_fields(event);
    if (pid)
        json_object_set_new(event, "pid", pid);
    recorder->last_place = 0;
    mask_secrets(recorder, fields);
    if (kind < RECORDER_KINDS)
        fields = admit(recorder, kind, event_text(event, kinds[kind / 2].subject), fields);
    if (!fields)
        return;
    AUTO_FREE char *whole =
        pid ? text_format("%s,\"pid\":%" PRId64, fields, (int64_t)json_integer_value(pid)) : NULL;
    log_stamp(&recorder->log, whole ? whole : fields, &recorder->pending);
}

int recorder_flush(struct recorder *recorder, bool durable, struct error *err)
{
    if (recorder->pending.len > 0 || durable)
        TRY(log_append(&recorder->log, &recorder->pending, durable, err));
    buf_free(&recorder->pending);
    return 0;
}

static void write_overflows(struct recorder *recorder)
{
    for (size_t kind = 0; kind < RECORDER_KINDS; kind++) {
        struct room *room = &recorder->rooms[kind];
        AUTO_FREE char *fields =
            text_format("\"event\":\"overflow\",\"of\":\"%s\",\"stopped\":%s,\"count\":%" PRIu64,
                        kinds[kind / 2].event, kind % 2 ? "true" : "false", room->left_out);

        if (room->left_out == 0)
            continue;
        log_stamp(&recorder->log, fields, &recorder->pending);
        room->left_out = 0;
        recorder->overflow_due = clock_steady() + OVERFLOW_PERIOD;
    }
}

void recorder_settle(struct recorder *recorder, bool ending)
{
    int64_t now = clock_steady();

    if (!ending && (!recorder->window_end || now < recorder->window_end))
        return;
    FOR_EACH (repeat, &recorder->repeats) {
        AUTO_FREE char *fields = repeat->fields;
        size_t more = fields ? repeat->count - kinds[repeat->kind / 2].listed : 0;
        AUTO_FREE char *counted = more ? text_format("%s,\"count\":%zu", fields, more) : NULL;

        if (counted && take_room(recorder, repeat->kind, counted))
            log_stamp(&recorder->log, counted, &recorder->pending);
        else if (counted)
            recorder->rooms[repeat->kind].left_out += more;
    }
    free(TAKE(recorder->repeats.items));
    recorder->repeats.count = 0;
    tally_free(&recorder->seen);
    tally_free(&recorder->keys);
    recorder->last_place = 0;
    recorder->window_end = 0;
    if (ending || now >= recorder->overflow_due)
        write_overflows(recorder);
}

void recorder_free(struct recorder *recorder)
{
    FOR_EACH (repeat, &recorder->repeats)
        free(repeat->fields);
    free(recorder->repeats.items);
    tally_free(&recorder->seen);
    tally_free(&recorder->keys);
    tally_free(&recorder->subjects);
    buf_free(&recorder->pending);
    log_close(&recorder->log);
}
