#include "gateway/tape.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "cassette/coding.h"
#include "wire/protocol.h"

#define MISSES_TOLD 5
#define NAMED_MAX 256
#define STREAM_PATIENCE (500 * NS_PER_MS)

/* How long a new request waits for recorded ones that it may just have overtaken. */
#define OVERTAKING_PATIENCE (2 * NS_PER_SECOND)
#define OVERTAKING_POLL (50 * NS_PER_MS)

static void note(const struct tape *tape, char kind, const char *text)
{
    AUTO_FREE char *field = text_format("%c%s", kind, text);

    fd_write_all(tape->setup->notes, field, strlen(field) + 1);
}

void tape_note_fault(struct tape *tape, const char *headline, const struct strv *details)
{
    if (tape->missed++ >= MISSES_TOLD)
        return;
    note(tape, TAPE_NOTE_FAULT, headline);
    STRV_EACH (line, details)
        note(tape, TAPE_NOTE_DETAIL, line);
}

int tape_open(struct gateway *gateway, struct error *err)
{
    const struct tape_setup *setup = &gateway->setup.tape;

    if (setup->mode == TAPE_OFF)
        return 0;
    struct tape *tape = gateway->tape = memory_zeroed(1, sizeof(*tape));
    tape->setup = setup;
    tape->writer.fd = tape->index.fd = setup->cassette;
    tape->index.rules = &tape->rules;
    STRV_EACH (rule, &setup->rules)
        if (normal_add_rule(&tape->rules, rule, err) < 0)
            return WRAP(err, "replay.normalise: \"%.100s\"", rule);
    for (size_t i = 0; i < gateway->vault.count; i++) {
        const char *placeholder = gateway->vault.items[i].placeholder;
        const char *name = gateway->egress->secrets.items[i].name;

        aliases_add(&tape->index.aliases, scrub_add_placeholder(&tape->scrubber, name, placeholder),
                    placeholder);
    }
    if (tape_plays(gateway) && index_load(&tape->index, err) < 0)
        return WRAP(err, "the cassette cannot be used");
    tape->last_id = tape->index.count ? tape->index.items[tape->index.count - 1].id : 0;
    note(tape, TAPE_NOTE_BEGUN, "");
    return 0;
}

void tape_close(struct gateway *gateway)
{
    const struct tape *tape = gateway->tape;
    size_t unused = 0;

    if (!tape)
        return;
    FOR_EACH (recorded, &tape->index)
        unused += !recorded->used;
    AUTO_FREE char *tally =
        text_format("%zu %zu %zu %zu", tape->played, tape->recorded, tape->missed, unused);
    note(tape, TAPE_NOTE_TALLY, tally);
}

bool tape_plays(const struct gateway *gateway)
{
    return gateway->setup.tape.mode == TAPE_REPLAY || gateway->setup.tape.mode == TAPE_RESUME;
}

bool tape_forbids_network(const struct gateway *gateway)
{
    return gateway->setup.tape.mode == TAPE_REPLAY;
}

static char *place_of(const struct request *place, bool secure)
{
    uint16_t usual_port = secure ? 443 : 80;

    return text_format("http%s://%s", secure ? "s" : "",
                       host_format(&place->host, place->port == usual_port ? 0 : place->port).text);
}

int tape_http_version(const struct connection *connection, bool secure)
{
    if (!tape_plays(connection->gateway))
        return 0;
    AUTO_FREE char *place = place_of(&connection->place, secure);
    return (int)json_integer_value(
        json_object_get(connection->gateway->tape->index.versions, place));
}

bool tape_write(struct gateway *gateway, json_t *record, const struct buf *body)
{
    struct tape *tape = gateway->tape;
    struct error err;

    if (cassette_write(&tape->writer, record, body, &err) == 0)
        return true;
    if (!tape->closed)
        tape_note_fault(tape, err.text, &(struct strv){0});
    tape->closed = true;
    return false;
}

/* Tells the user, while the run goes on. Returns whether that is news. */
static bool name_once(struct gateway *gateway, const char *what, const char *to)
{
    AUTO_MESSAGE notice = {.type = MSG_NOTICE};
    struct strv *named = &gateway->tape->named;
    struct error text;

    error_set(&text, 0, "%s: %s", to, what);
    if (strv_has(named, text.text))
        return false;
    if (named->count < NAMED_MAX) {
        strv_add(named, text.text);
        message_put_error(&notice, &text);
        reports_send(&gateway->reports, &notice);
    }
    return true;
}

bool tape_had_other(const struct connection *connection)
{
    return tape_plays(connection->gateway) &&
           json_object_get(connection->gateway->tape->index.unrecorded,
                           host_format(&connection->place.host, connection->place.port).text);
}

bool tape_admit_other(struct connection *connection)
{
    struct gateway *gateway = connection->gateway;
    struct tape *tape = gateway->tape;
    AUTO_FREE char *to = gateway_describe(&connection->place);
    bool again = tape_had_other(connection) && !tape->setup->resends;

    if (tape_forbids_network(gateway) || again || tape->closed) {
        AUTO_FREE char *headline = text_format("a connection to %s cannot be replayed", to);
        AUTO_STRV details = {0};

        strv_add(&details, "it is not HTTP, so no cassette has what was said on it");
        if (again && !tape_forbids_network(gateway))
            strv_add(&details, "the recorded run made one too; --resend lets it be made again");
        tape_note_fault(tape, headline, &details);
        tape->closed = true;
        return false;
    }
    return !name_once(gateway, "this is not HTTP, so it is not recorded and will not replay", to) ||
           tape_write(gateway, json_pack("{ssss}", "type", "unrecorded", "to", to), NULL);
}

void tape_await_body(struct exchange *exchange)
{
    const char *type = fields_get(&exchange->fields, "content-type") ?: "";

    if (exchange->length < 0 && exchange->gather_limit == 0 &&
        (text_starts(type, "application/grpc") || text_starts(type, "application/connect+")))
        exchange->gather_until = clock_steady() + STREAM_PATIENCE;
    exchange->gather_limit = GREATER(exchange->gather_limit, CASSETTE_BODY_MAX);
}

void tape_mask(const struct gateway *gateway, char *bytes, size_t len)
{
    if (len > 0 && gateway->vault.count > 0)
        vault_mask(&gateway->vault, bytes, len);
    scrub_mask(&gateway->tape->scrubber, bytes, len);
}

json_t *tape_describe_fields(struct gateway *gateway, const struct fields *fields)
{
    AUTO_STRV lines = {0};

    FOR_EACH (field, fields)
        strv_add_owned(&lines, scrub_header(&gateway->tape->scrubber, field->name, field->value));
    STRV_EACH (line, &lines)
        tape_mask(gateway, line, strlen(line));
    return json_report_list(&lines);
}

/* The request as a cassette has it. A replay compares this form too, so both lack the same. */
static json_t *describe(struct exchange *exchange, const char *place, struct buf *body)
{
    struct gateway *gateway = exchange->connection->gateway;
    struct scrubber *scrubber = &gateway->tape->scrubber;
    const char *coding = fields_get(&exchange->fields, "content-encoding");
    size_t len = evbuffer_get_length(exchange->upload.bytes);
    bool streamed = exchange->has_body && (!exchange->upload.ended || len > CASSETTE_BODY_MAX);
    AUTO_FREE char *url = text_format("%s%s", place, exchange->target);
    json_t *headers = tape_describe_fields(gateway, &exchange->fields);

    if (!streamed && len > 0) {
        evbuffer_copyout(exchange->upload.bytes, buf_reserve(body, len), len);
        buf_set_len(body, len);
    }
    if (coding)
        coding_undo(coding, CASSETTE_BODY_MAX, body);
    scrub_url(scrubber, url);
    scrub_document(scrubber, fields_get(&exchange->fields, "content-type"), body);
    tape_mask(gateway, url + strlen(place), strlen(url) - strlen(place));
    tape_mask(gateway, body->data, body->len);
    json_t *request = json_pack("{sssisssosiso}", "type", "request", "id", 0, "method",
                                exchange->method, "url", json_report_text(url), "http",
                                1 + exchange->connection->http2, "headers", headers);
    if (streamed)
        json_object_set_new(request, "streamed", json_true());
    return request;
}

/* Clients try again after most other statuses, and would only miss again. */
static enum progress miss(struct exchange *exchange, const json_t *request, const char *reason,
                          const struct strv *details)
{
    struct tape *tape = exchange->connection->gateway->tape;
    AUTO_FREE char *headline =
        text_format("%s %.300s: %s", exchange->method, cassette_text(request, "url"), reason);

    tape_note_fault(tape, headline, details);
    tape->closed = true;
    exchange->details = strv_join(details, "\n");
    exchange_fail(exchange, 400, dial_failure("%s", reason));
    return PROGRESS_FAILED;
}

static enum progress play_or_resend(struct exchange *exchange, struct recorded *recorded,
                                    json_t *request, const struct normal *sent)
{
    struct gateway *gateway = exchange->connection->gateway;
    struct tape *tape = gateway->tape;
    bool resumes = tape->setup->mode == TAPE_RESUME;
    AUTO_STRV details = {0};

    /* To play back what a run died of would only kill this one too. */
    if (resumes ? recorded->settled : recorded->ending != ENDING_NONE) {
        index_use(&tape->index, recorded, sent);
        playing_begin(exchange, recorded);
        tape->played++;
        return PROGRESS_DONE;
    }
    bool harmless = index_tries_are_harmless(&tape->index, recorded);
    if (resumes && (harmless || tape->setup->resends)) {
        index_drop_tries(&tape->index, recorded);
        json_object_set_new(request, "replaces", json_integer(recorded->id));
        if (!harmless)
            name_once(gateway, "no good reply was recorded, so it is sent a second time",
                      cassette_text(request, "url"));
        return PROGRESS_DONE;
    }
    strv_printf(&details, "the request is on line %zu, and its server may have acted on it",
                recorded->line);
    strv_printf(&details, "to send it a second time, add %s--resend", resumes ? "" : "--resume ");
    return miss(exchange, request, "the recorded run sent it, and stopped without a good reply",
                &details);
}

/* Done without a playback, the request is to go to its server. */
static enum progress look_up(struct exchange *exchange, const char *place, json_t *request,
                             const struct buf *body)
{
    struct connection *connection = exchange->connection;
    struct tape *tape = connection->gateway->tape;
    AUTO_NORMAL sent = {0};
    AUTO_STRV details = {0};

    normal_make(&tape->rules, request, body, &sent);
    struct recorded *recorded = index_find(&tape->index, &sent);
    if (recorded)
        return play_or_resend(exchange, recorded, request, &sent);
    if (tape->setup->mode == TAPE_RESUME && !tape->closed) {
        const struct recorded *left =
            index_method_is_safe(exchange->method) ? NULL : index_effect_left(&tape->index, place);

        if (!left)
            return PROGRESS_DONE;
        exchange->held_until = exchange->held_until ?: clock_steady() + OVERTAKING_PATIENCE;
        connection->due = LESSER(connection->due, clock_steady() + OVERTAKING_POLL);
        if (clock_steady() < exchange->held_until)
            return PROGRESS_WAIT;
        strv_printf(&details, "it was not sent, since it could repeat the request on line %zu",
                    left->line);
    }
    index_explain(&tape->index, &sent, &details);
    return miss(exchange, request, "it is not in the recording", &details);
}

enum progress tape_admit(struct exchange *exchange)
{
    struct gateway *gateway = exchange->connection->gateway;
    AUTO_FREE char *place = place_of(&exchange->connection->place, exchange->connection->secure);
    AUTO_BUF body = {0};

    if (exchange->websocket) {
        name_once(gateway, "a WebSocket cannot be recorded, so the upgrade is refused", place);
        exchange_fail(exchange, 426, dial_failure("a WebSocket cannot be recorded or replayed"));
        return PROGRESS_FAILED;
    }
    AUTO_JSON *request = describe(exchange, place, &body);
    enum progress progress =
        tape_plays(gateway) ? look_up(exchange, place, request, &body) : PROGRESS_DONE;
    if (progress != PROGRESS_DONE || exchange->playback)
        return progress;
    if (json_object_get(request, "streamed"))
        name_once(gateway,
                  "a request's body is a stream or too large, so a replay will not compare it",
                  place);
    if (!gateway->tape->closed && taping_begin(exchange, TAKE(request), &body))
        return PROGRESS_DONE;
    exchange_fail(exchange, 502, dial_failure("it cannot be recorded, so it is not sent"));
    return PROGRESS_FAILED;
}
