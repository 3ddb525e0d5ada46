/* Writes one exchange into the cassette, each part before it goes on to whoever acts on it. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "gateway/tape.h"

#define CHUNK_MAX (128 * KIB)

/* One body on its way into the cassette. */
struct track {
    const char *type;
    struct buf held;
    bool whole; /* all of it so far is held, as it may turn out to be a document with tokens */
};

struct take {
    int64_t id;
    bool streamed;
    int64_t received;
    struct track up, down;
};

static json_t *new_record(const struct take *take, const char *type)
{
    return json_pack("{sssI}", "type", type, "id", (json_int_t)take->id);
}

/* Moves `at` back to the start of its character, so that text stays text on both sides of it. */
static size_t boundary(const struct buf *bytes, size_t at)
{
    uint32_t code_point;

    for (size_t back = 1; back <= LESSER(at, 3); back++)
        if ((unsigned char)bytes->data[at - back] >= 0xc0)
            return text_utf8_char(bytes->data + at - back, back, &code_point) ? at : at - back;
    return at;
}

/* What could be the start of a secret waits for more. No secret has a newline. */
static bool flush(struct exchange *exchange, struct track *track, bool last)
{
    struct gateway *gateway = exchange->connection->gateway;
    struct buf *held = &track->held;
    size_t reach = last ? 0 : GREATER(gateway->vault.longest, gateway->tape->scrubber.longest);
    size_t end = held->len;
    bool written = true;

    tape_mask(gateway, held->data, held->len);
    while (end > 0 && held->len - end < reach && held->data[end - 1] != '\n')
        end--;
    end = last ? end : boundary(held, end);
    for (size_t at = 0, next; at < end && written; at = next) {
        next = end - at > CHUNK_MAX + 4 ? boundary(held, at + CHUNK_MAX) : end;
        written = tape_write(gateway, new_record(exchange->take, track->type),
                             &(struct buf){held->data + at, next - at});
    }
    if (end > 0) {
        memmove(held->data, held->data + end, held->len - end);
        buf_set_len(held, held->len - end);
    }
    return written;
}

static void hold(struct track *track, struct evbuffer *bytes, size_t from, size_t len)
{
    struct evbuffer_ptr start;

    if (len == 0 || evbuffer_ptr_set(bytes, &start, from, EVBUFFER_PTR_SET) < 0)
        return;
    evbuffer_copyout_from(bytes, &start, buf_reserve(&track->held, len), len);
    buf_set_len(&track->held, track->held.len + len);
}

static void fail_to_write(struct exchange *exchange)
{
    exchange_fail(exchange, 502, dial_failure("the cassette cannot be written"));
}

/* Takes `ending`, which has the further fields of the last record. */
static bool finish(struct exchange *exchange, json_t *ending)
{
    struct gateway *gateway = exchange->connection->gateway;
    struct take *take = exchange->take;
    json_t *record = new_record(take, "done");

    if (take->down.whole)
        scrub_document(&gateway->tape->scrubber, fields_get(&exchange->response, "content-type"),
                       &take->down.held);
    json_object_update_new(record, ending);
    bool written = flush(exchange, &take->up, true) && flush(exchange, &take->down, true);
    if (written)
        written = tape_write(gateway, record, NULL);
    else
        json_decref(record);
    buf_free(&take->up.held);
    buf_free(&take->down.held);
    free(TAKE(exchange->take));
    return written;
}

bool taping_begin(struct exchange *exchange, json_t *request, const struct buf *body)
{
    struct gateway *gateway = exchange->connection->gateway;
    struct tape *tape = gateway->tape;
    bool streamed = json_object_get(request, "streamed");

    json_object_set_new(request, "id", json_integer(++tape->last_id));
    if (!tape_write(gateway, request, body))
        return false;
    /* Even after a power cut, a resumed run must know of each side effect. */
    if (!index_method_is_safe(exchange->method) && fdatasync(tape->writer.fd) < 0)
        return false;
    exchange->take = memory_zeroed(1, sizeof(*exchange->take));
    *exchange->take = (struct take){tape->last_id, streamed, 0, {"upload"}, {"chunk"}};
    tape->recorded++;
    return true;
}

void taping_upload(struct exchange *exchange, size_t len)
{
    if (!exchange->take || !exchange->take->streamed)
        return;
    hold(&exchange->take->up, exchange->upload.bytes, 0, len);
    if (!flush(exchange, &exchange->take->up, false))
        fail_to_write(exchange);
}

void taping_respond(struct exchange *exchange)
{
    struct gateway *gateway = exchange->connection->gateway;
    const char *type = fields_get(&exchange->response, "content-type") ?: "";

    if (!exchange->take)
        return;
    AUTO_FREE char *phrase = text_copy(exchange->phrase ?: "");
    json_t *headers = tape_describe_fields(gateway, &exchange->response);
    json_t *record = new_record(exchange->take, "response");
    tape_mask(gateway, phrase, strlen(phrase));
    json_object_update_new(record, json_pack("{sisoso}", "status", exchange->status, "phrase",
                                             json_report_text(phrase), "headers", headers));
    exchange->take->down.whole = !strcasestr(type, "event-stream") && !strcasestr(type, "ndjson");
    if (!tape_write(gateway, record, NULL))
        fail_to_write(exchange);
}

void taping_download(struct exchange *exchange, size_t from)
{
    struct evbuffer *bytes = exchange->download.bytes;
    struct take *take = exchange->take;
    bool written = true;

    if (!take)
        return;
    hold(&take->down, bytes, from, evbuffer_get_length(bytes) - from);
    take->received += (int64_t)(evbuffer_get_length(bytes) - from);
    take->down.whole &= take->down.held.len <= SCRUB_DOCUMENT_MAX;
    if (exchange->download.ended)
        written = finish(
            exchange,
            json_pack("{so*}", "trailers",
                      exchange->trailers.count
                          ? tape_describe_fields(exchange->connection->gateway, &exchange->trailers)
                          : NULL));
    else if (!take->down.whole)
        written = flush(exchange, &take->down, false);
    if (!written)
        fail_to_write(exchange);
}

/* Part of a JSON document cannot be searched for tokens, so none of it is kept. */
static void finish_early(struct exchange *exchange, json_t *ending)
{
    struct track *down = &exchange->take->down;
    const char *text = buf_text(&down->held);
    bool is_object = down->whole && text[strspn(text, " \t\r\n")] == '{';
    AUTO_JSON *document = is_object ? json_loadb(text, down->held.len, 0, NULL) : NULL;

    if (is_object && !document)
        buf_free(&down->held);
    finish(exchange, ending);
}

void taping_fail(struct exchange *exchange, int status, const struct decision *decision)
{
    if (exchange->take)
        finish_early(exchange,
                     json_pack("{sosisbsb}", "failed", json_report_text(decision->rule), "status",
                               status, "blocked", decision->ruling != RULING_ALLOW, "unsent",
                               exchange->stage != EXCHANGE_CLEARED || exchange->unreached));
}

void taping_leave(struct exchange *exchange)
{
    if (!exchange->take)
        return;
    /* In HTTP/2 a client can have all of the length before the server has ended the stream. */
    if (exchange->responded &&
        exchange->take->received ==
            (exchange_response_has_body(exchange) ? fields_length(&exchange->response) : 0))
        finish(exchange, json_object());
    else
        finish_early(exchange, json_pack("{sb}", "left", true));
}
