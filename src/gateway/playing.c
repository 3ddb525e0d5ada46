/* Answers one exchange from the cassette, as fast as its client reads. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "gateway/tape.h"

/* A reset would destroy what the client has yet to read. */
#define FAILURE_DELAY (200 * NS_PER_MS)

/* The recorded client left at this point, and this one is given time to do the same. */
#define LEAVING_PATIENCE (10 * NS_PER_SECOND)

struct playback {
    const struct recorded *recorded;
    size_t next;
    bool renames;
    struct renaming renaming;
    int64_t breaks_at;
};

void playing_begin(struct exchange *exchange, const struct recorded *recorded)
{
    exchange->playback = memory_zeroed(1, sizeof(*exchange->playback));
    exchange->playback->recorded = recorded;
}

static void fail_on_damage(struct exchange *exchange)
{
    AUTO_FREE char *reason =
        text_format("the reply to the request on line %zu of the cassette is malformed",
                    exchange->playback->recorded->line);

    tape_note_fault(exchange->connection->gateway->tape, reason, &(struct strv){0});
    exchange_fail(exchange, 502, dial_failure("%s", reason));
}

static bool read_fields(const struct tape *tape, const json_t *lines, struct fields *fields)
{
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const char *line = json_string_value(json_array_get(lines, i)) ?: "";
        const char *value = strchr(line, ':');
        struct renaming renaming = {0};
        AUTO_BUF renamed = {0};

        if (!value)
            return false;
        size_t name_len = (size_t)(value - line);
        value += 1 + strspn(value + 1, " ");
        aliases_rename(&tape->index.aliases, &renaming, value, strlen(value), true, &renamed);
        buf_free(&renaming.held);
        if (!fields_receive(fields, line, name_len, buf_text(&renamed), renamed.len))
            return false;
    }
    return !lines || json_is_array(lines);
}

static bool is_textual(const struct fields *response)
{
    const char *type = fields_get(response, "content-type");

    return !fields_get(response, "content-encoding") && !fields_get(response, "content-range") &&
           (!type || ((text_starts(type, "text/") || strstr(type, "json") || strstr(type, "xml")) &&
                      !text_starts(type, "application/connect+") && !strstr(type, "grpc")));
}

static void respond(struct exchange *exchange)
{
    const struct tape *tape = exchange->connection->gateway->tape;
    struct playback *playback = exchange->playback;
    AUTO_JSON *record = cassette_read_at(tape->index.fd, playback->recorded->response);
    int64_t status = json_stored_number(record, "status");
    AUTO_BUF phrase = {0};

    if (status < 200 || status > 999 ||
        !read_fields(tape, json_object_get(record, "headers"), &exchange->response)) {
        fail_on_damage(exchange);
        return;
    }
    exchange->status = (int)status;
    text_escape(&phrase, cassette_text(record, "phrase"),
                strnlen(cassette_text(record, "phrase"), 200), "");
    exchange->phrase = buf_take(&phrase);
    playback->renames = tape->index.aliases.forward && is_textual(&exchange->response);
    if (exchange_response_has_body(exchange) &&
        (tape->setup->edited || (playback->renames && tape->index.aliases.resizes)))
        fields_remove(&exchange->response, WORDS("content-length"));
    /* An alias that another exchange adds meanwhile must not change a length that has been sent. */
    playback->renaming.keeps_length = fields_get(&exchange->response, "content-length");
    exchange_respond(exchange);
}

static void play_chunk(struct exchange *exchange)
{
    const struct cassette_index *index = &exchange->connection->gateway->tape->index;
    struct playback *playback = exchange->playback;
    const struct recorded *recorded = playback->recorded;
    AUTO_JSON *record = cassette_read_at(index->fd, recorded->chunks.items[playback->next++]);
    AUTO_BUF body = {0};
    AUTO_BUF renamed = {0};

    if (!record || !cassette_body(record, &body)) {
        fail_on_damage(exchange);
        return;
    }
    if (playback->renames)
        aliases_rename(&index->aliases, &playback->renaming, body.data, body.len,
                       playback->next == recorded->chunks.count, &renamed);
    const struct buf *played = playback->renames ? &renamed : &body;
    evbuffer_add(exchange->received.bytes, buf_text(played), played->len);
}

static bool play_ending(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    const struct tape *tape = connection->gateway->tape;
    struct playback *playback = exchange->playback;
    enum ending ending = playback->recorded->ending;

    if (ending == ENDING_LEFT || (ending == ENDING_FAILED && exchange->responded)) {
        if (!playback->breaks_at || evbuffer_get_length(exchange->download.bytes) > 0 ||
            stream_backlog(&connection->client) > 0)
            playback->breaks_at =
                clock_steady() + (ending == ENDING_LEFT ? LEAVING_PATIENCE : FAILURE_DELAY);
        connection->due = LESSER(connection->due, playback->breaks_at);
        if (clock_steady() < playback->breaks_at)
            return false;
    }
    AUTO_JSON *record = cassette_read_at(tape->index.fd, playback->recorded->done);
    int64_t status = json_stored_number(record, "status");
    if (ending == ENDING_LEFT)
        exchange_fail(exchange, 502, dial_failure("the recorded client left at this point"));
    else if (ending == ENDING_FAILED)
        exchange_fail(exchange, status >= 400 && status <= 599 ? (int)status : 502,
                      (json_is_true(json_object_get(record, "blocked"))
                           ? decision_deny
                           : dial_failure)("%s", cassette_text(record, "failed")));
    else if (read_fields(tape, json_object_get(record, "trailers"), &exchange->trailers))
        exchange->received.ended = true;
    else
        fail_on_damage(exchange);
    return true;
}

bool playing_advance(struct exchange *exchange)
{
    const struct playback *playback = exchange->playback;
    struct evbuffer *received = exchange->received.bytes;
    size_t sent = evbuffer_get_length(exchange->upload.bytes);
    bool moved = sent > 0;

    /* Budgets hold in a replay too. */
    if (!exchange_may_send(exchange, sent))
        return true;
    evbuffer_drain(exchange->upload.bytes, sent);
    if (!exchange->responded && playback->recorded->response.len) {
        respond(exchange);
        moved = true;
    }
    while (exchange->stage == EXCHANGE_CLEARED && !exchange->received.ended &&
           evbuffer_get_length(received) < connection_room(exchange->connection)) {
        if (playback->next == playback->recorded->chunks.count ||
            !exchange_response_has_body(exchange))
            return play_ending(exchange) || moved;
        play_chunk(exchange);
        moved = true;
    }
    return moved;
}

void playing_free(struct playback *playback)
{
    if (playback)
        buf_free(&playback->renaming.held);
    free(playback);
}
