/*
 * An inspected connection in HTTP/2, with nghttp2: a session towards each side, and a stream in
 * each for every exchange. A window opens again only when its bytes have gone on, which bounds
 * memory.
 */
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "gateway/tape.h"
#include "gateway/tls.h"

#define STREAMS_MAX 100
#define READ_MAX (128 * KIB)

/* With its header, a frame then fits one TLS record. */
#define DATA_MAX (16384 - 9)

#define HEAD_PATIENCE (60 * NS_PER_SECOND)

/* Streams that nobody reads must never use up the connection's window, so only theirs bound memory.
 */
#define CONNECTION_WINDOW (128 * MIB)
#define LARGE_WINDOW (256 * KIB)
#define SMALL_WINDOW (32 * KIB)
#define WINDOWS_MAX (512 * MIB)

/* A download that has its connection to itself gets this instead. */
#define LONE_WINDOW (4 * MIB)

enum side {
    CLIENT,
    SERVER,
    SIDES
};

struct half {
    int32_t id; /* 0 until the stream exists on this side */
    bool closed;
    bool deferred;    /* nghttp2 waits to be told that there is more to send */
    size_t unsettled; /* received, and its window not yet given back */
};

struct pair {
    LIST_ENTRY(pair) link;
    struct exchange *exchange;
    struct half halves[SIDES];
    bool answered; /* the response's head, or a reset, has been submitted */
    bool cancelled;
    bool malformed;
    bool client_done; /* its stream closed in good order */
    int64_t began;
    size_t windows;
};

struct http2 {
    struct connection *connection;
    nghttp2_session *sessions[SIDES];
    LIST_HEAD(, pair) pairs;
    size_t server_streams;
    bool client_gone;
    bool leaving; /* the server takes no new streams, and the client has been told */
};

static enum side side_of(const struct http2 *http2, const nghttp2_session *session)
{
    return session == http2->sessions[CLIENT] ? CLIENT : SERVER;
}

static struct stream *stream_of(const struct http2 *http2, enum side side)
{
    return side == CLIENT ? &http2->connection->client : &http2->connection->server;
}

/* What has been received from `side`. */
static struct body *body_from(const struct pair *pair, enum side side)
{
    return side == CLIENT ? &pair->exchange->upload : &pair->exchange->received;
}

static int on_begin_fields(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct http2 *http2 = context;

    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct pair *pair = memory_zeroed(1, sizeof(*pair));
    pair->exchange = exchange_new(http2->connection);
    pair->halves[CLIENT].id = frame->hd.stream_id;
    pair->began = clock_steady();
    pair->windows = 2 * (http2->connection->roomy ? LARGE_WINDOW : SMALL_WINDOW);
    http2->connection->gateway->windows += pair->windows;
    LIST_INSERT_HEAD(&http2->pairs, pair, link);
    return nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, pair);
}

/* nghttp2 has checked the pseudo-fields, and that no name or value has a NUL. */
static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name_bytes,
                    size_t name_len, const uint8_t *value_bytes, size_t value_len, uint8_t flags,
                    void *context)
{
    struct pair *pair = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    bool from_client = side_of(context, session) == CLIENT;
    const char *name = (const char *)name_bytes;
    const char *value = (const char *)value_bytes;

    (void)flags;
    if (!pair || pair->exchange->stage != (from_client ? EXCHANGE_ARRIVING : EXCHANGE_CLEARED))
        return 0;
    struct exchange *exchange = pair->exchange;
    struct fields *into = from_client           ? &exchange->fields
                          : exchange->responded ? &exchange->trailers
                                                : &exchange->response;
    if (text_equal(name, ":method"))
        text_replace(&exchange->method, value);
    else if (text_equal(name, ":path"))
        text_replace(&exchange->target, value);
    else if (text_equal(name, ":authority"))
        text_replace(&exchange->authority, value);
    else if (text_equal(name, ":status"))
        exchange->status = (int)strtol(value, NULL, 10);
    else if (name[0] != ':')
        pair->malformed |= !fields_receive(into, name, name_len, value, value_len);
    return 0;
}

static void on_head(struct pair *pair, enum side side, bool ends)
{
    struct exchange *exchange = pair->exchange;

    if (pair->malformed) {
        exchange_fail(exchange, side == CLIENT ? 400 : 502,
                      decision_deny("a field is malformed, or there are too many"));
    } else if (exchange->stage == EXCHANGE_ARRIVING) {
        exchange->has_body = !ends;
        if (exchange->connection->gateway->windows > WINDOWS_MAX)
            exchange_fail(exchange, 429, decision_deny("too many requests are open at once"));
        else
            exchange_begin(exchange);
    } else if (side == SERVER && !exchange->responded && exchange->status < 200) {
        fields_free(&exchange->response);
    } else if (side == SERVER && !exchange->responded) {
        exchange_respond(exchange);
    }
}

static void leave(struct http2 *http2)
{
    nghttp2_session *client = http2->sessions[CLIENT];

    if (!http2->leaving)
        nghttp2_submit_goaway(client, 0, nghttp2_session_get_last_proc_stream_id(client),
                              NGHTTP2_NO_ERROR, NULL, 0);
    http2->leaving = true;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct pair *pair = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    enum side side = side_of(context, session);
    bool ends = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

    if (frame->hd.type == NGHTTP2_GOAWAY && side == SERVER)
        leave(context);
    if (!pair || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    body_from(pair, side)->ended |= ends;
    if (frame->hd.type == NGHTTP2_HEADERS)
        on_head(pair, side, ends);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t len, void *context)
{
    struct pair *pair = nghttp2_session_get_stream_user_data(session, id);
    enum side side = side_of(context, session);

    (void)flags;
    if (!pair)
        return nghttp2_session_consume(session, id, len);
    pair->halves[side].unsettled += len;
    return evbuffer_add(body_from(pair, side)->bytes, bytes, len);
}

static void reset_client_stream(struct http2 *http2, struct pair *pair, uint32_t code)
{
    if (!pair->halves[CLIENT].closed && !pair->cancelled)
        nghttp2_submit_rst_stream(http2->sessions[CLIENT], 0, pair->halves[CLIENT].id, code);
    if (code != NGHTTP2_NO_ERROR)
        taping_fail(pair->exchange, 502, &(struct decision){RULING_ALLOW, "the stream was reset"});
    pair->exchange->stage = EXCHANGE_BROKEN;
    pair->answered = pair->cancelled = true;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    struct pair *pair = nghttp2_session_get_stream_user_data(session, id);
    enum side side = side_of(context, session);

    ((struct http2 *)context)->server_streams -= side == SERVER;
    if (!pair)
        return 0;
    pair->halves[side].closed = true;
    pair->client_done |= side == CLIENT && code == NGHTTP2_NO_ERROR && pair->exchange->upload.ended;
    /* The code tells a client whether it may try again. */
    if (side == SERVER && pair->exchange->stage == EXCHANGE_CLEARED &&
        !pair->exchange->received.ended)
        reset_client_stream(context, pair, code ? code : NGHTTP2_INTERNAL_ERROR);
    return 0;
}

static nghttp2_nv *add_pair(nghttp2_nv *next, const char *name, const char *value)
{
    *next = (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value)};
    return next + 1;
}

/*
 * `pseudo` has names and values in turn. Towards the server nothing goes into the compression
 * table: a client could otherwise guess at a secret by the size of what is sent.
 */
static nghttp2_nv *list_fields(const char *const *pseudo, const struct fields *fields, bool guarded,
                               size_t *count)
{
    nghttp2_nv *list = memory_zeroed(fields->count + 4, sizeof(*list));
    nghttp2_nv *next = list;

    for (; pseudo && *pseudo; pseudo += 2)
        next = add_pair(next, pseudo[0], pseudo[1]);
    FOR_EACH (field, fields)
        next = add_pair(next, field->name, field->value);
    *count = (size_t)(next - list);
    for (size_t i = 0; guarded && i < *count; i++)
        list[i].flags = NGHTTP2_NV_FLAG_NO_INDEX;
    return list;
}

static ssize_t provide(nghttp2_session *session, int32_t id, uint8_t *bytes, size_t room,
                       uint32_t *flags, nghttp2_data_source *source, void *context)
{
    struct pair *pair = nghttp2_session_get_stream_user_data(session, id);
    enum side side = side_of(context, session);
    size_t count = 0;

    (void)source;
    if (!pair)
        return NGHTTP2_ERR_DEFERRED;
    struct exchange *exchange = pair->exchange;
    struct body *body = side == CLIENT ? &exchange->download : &exchange->upload;
    size_t len = LESSER(LESSER(room, DATA_MAX), evbuffer_get_length(body->bytes));
    pair->halves[side].deferred = (len == 0 && !body->ended) ||
                                  exchange->stage == EXCHANGE_BROKEN ||
                                  (side == SERVER && !exchange_may_send(exchange, len));
    if (pair->halves[side].deferred)
        return NGHTTP2_ERR_DEFERRED;
    evbuffer_remove(body->bytes, bytes, len);
    if (body->ended && evbuffer_get_length(body->bytes) == 0)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (*flags & NGHTTP2_DATA_FLAG_EOF && side == CLIENT && exchange->trailers.count > 0) {
        AUTO_FREE nghttp2_nv *list = list_fields(NULL, &exchange->trailers, false, &count);

        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        nghttp2_submit_trailer(session, id, list, count);
    }
    return (ssize_t)len;
}

static const nghttp2_data_provider provider = {.read_callback = provide};

static void open_session(struct http2 *http2, enum side side)
{
    bool roomy = http2->connection->roomy;
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, roomy ? LARGE_WINDOW : SMALL_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, FIELDS_SIZE_MAX},
        side == CLIENT
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, STREAMS_MAX}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;

    if (nghttp2_session_callbacks_new(&callbacks) != 0 || nghttp2_option_new(&options) != 0)
        abort();
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_fields);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    nghttp2_option_set_max_send_header_block_length(options, 2 * (size_t)FIELDS_SIZE_MAX);
    if ((side == CLIENT ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
            &http2->sessions[side], callbacks, http2, options) != 0)
        abort();
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    nghttp2_submit_settings(http2->sessions[side], 0, settings, COUNT(settings));
    nghttp2_session_set_local_window_size(http2->sessions[side], 0, 0, CONNECTION_WINDOW);
}

static bool send_request(struct http2 *http2, struct pair *pair)
{
    struct connection *connection = http2->connection;
    struct exchange *exchange = pair->exchange;
    size_t count = 0;

    if (http2->leaving) {
        reset_client_stream(http2, pair, NGHTTP2_REFUSED_STREAM);
        return true;
    }
    enum progress progress = connection_reach(connection);
    if (progress == PROGRESS_DONE && connection->secure && !tls_chose_http2(&connection->server)) {
        connection->route.failure = dial_failure("the server does not speak HTTP/2");
        connection_drop_server(connection);
        progress = PROGRESS_FAILED;
    }
    if (progress == PROGRESS_FAILED)
        exchange_fail_to_reach(exchange);
    if (progress != PROGRESS_DONE)
        return progress == PROGRESS_FAILED;
    if (!http2->sessions[SERVER])
        open_session(http2, SERVER);
    /* What nghttp2 would have to queue waits here, where cancelling it frees it. */
    if (http2->server_streams >=
        LESSER(STREAMS_MAX, nghttp2_session_get_remote_settings(
                                http2->sessions[SERVER], NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS)))
        return false;
    AUTO_FREE nghttp2_nv *list = list_fields(
        WORDS(":method", exchange->method, ":scheme", connection->secure ? "https" : "http",
              ":authority", exchange->authority, ":path", exchange->target),
        &exchange->fields, connection->scrutiny.secret, &count);
    int32_t id = nghttp2_submit_request(http2->sessions[SERVER], NULL, list, count,
                                        exchange->has_body ? &provider : NULL, pair);
    pair->halves[SERVER].id = GREATER(id, 0);
    http2->server_streams += id > 0;
    if (id < 0)
        leave(http2);
    return true;
}

static void send_response(struct http2 *http2, struct pair *pair)
{
    const struct exchange *exchange = pair->exchange;
    AUTO_FREE char *status = text_format("%d", exchange->status);
    size_t count = 0;
    AUTO_FREE nghttp2_nv *list =
        list_fields(WORDS(":status", status), &exchange->response, false, &count);
    /* gRPC tells an error by a head that also ends the stream. */
    bool is_all = exchange->download.ended && evbuffer_get_length(exchange->download.bytes) == 0 &&
                  exchange->trailers.count == 0;

    nghttp2_submit_response(http2->sessions[CLIENT], pair->halves[CLIENT].id, list, count,
                            is_all ? NULL : &provider);
    pair->answered = true;
    if (http2->connection->roomy && http2->server_streams == 1 && !pair->halves[SERVER].closed &&
        pair->halves[SERVER].id && http2->sessions[SERVER])
        nghttp2_session_set_local_window_size(http2->sessions[SERVER], 0, pair->halves[SERVER].id,
                                              LONE_WINDOW);
}

/* Gives back the window for what has left the buffer, and wakes a sender that has more to send. */
static void settle(struct http2 *http2, struct pair *pair, enum side side, bool all)
{
    struct half *half = &pair->halves[side];
    const struct body *outgoing =
        side == CLIENT ? &pair->exchange->download : &pair->exchange->upload;
    size_t held =
        all ? 0 : LESSER(half->unsettled, evbuffer_get_length(body_from(pair, side)->bytes));

    if (!http2->sessions[side] || half->id == 0)
        return;
    if (half->unsettled > held)
        nghttp2_session_consume(http2->sessions[side], half->id, half->unsettled - held);
    half->unsettled = held;
    if (half->deferred && !half->closed &&
        (outgoing->ended || evbuffer_get_length(outgoing->bytes) > 0))
        half->deferred = nghttp2_session_resume_data(http2->sessions[side], half->id) != 0;
}

static void release_server_stream(struct http2 *http2, struct pair *pair)
{
    struct half *half = &pair->halves[SERVER];

    settle(http2, pair, SERVER, true);
    if (half->id == 0 || half->closed)
        return;
    nghttp2_session_set_stream_user_data(http2->sessions[SERVER], half->id, NULL);
    nghttp2_submit_rst_stream(http2->sessions[SERVER], 0, half->id, NGHTTP2_CANCEL);
    half->closed = true;
}

static void pair_free(struct pair *pair)
{
    pair->exchange->connection->gateway->windows -= pair->windows;
    LIST_REMOVE(pair, link);
    exchange_free(pair->exchange);
    free(pair);
}

static bool serve_pair(struct http2 *http2, struct pair *pair)
{
    struct exchange *exchange = pair->exchange;

    /* A server may answer first and read afterwards. */
    if (pair->client_done && exchange->stage == EXCHANGE_CLEARED && pair->halves[SERVER].id &&
        !pair->halves[SERVER].closed) {
        settle(http2, pair, SERVER, true);
        return false;
    }
    if (exchange->stage == EXCHANGE_ARRIVING)
        http2->connection->deadline = pair->began + HEAD_PATIENCE;
    if (pair->halves[CLIENT].closed) {
        release_server_stream(http2, pair);
        settle(http2, pair, CLIENT, true);
        pair_free(pair);
        return true;
    }
    bool moved = exchange_advance(exchange);
    if (exchange->stage == EXCHANGE_CLEARED && pair->halves[SERVER].id == 0 && !exchange->playback)
        moved |= send_request(http2, pair);
    if (exchange->stage >= EXCHANGE_ANSWERED)
        release_server_stream(http2, pair);
    if (exchange->stage == EXCHANGE_BROKEN)
        reset_client_stream(http2, pair, NGHTTP2_INTERNAL_ERROR);
    else if (exchange->responded && !pair->answered)
        send_response(http2, pair);
    /* The answer is out and nobody wants the rest of the request. Some clients wait to be told. */
    if ((pair->halves[SERVER].closed || exchange->stage == EXCHANGE_ANSWERED ||
         exchange->playback) &&
        nghttp2_session_get_stream_local_close(http2->sessions[CLIENT], pair->halves[CLIENT].id) ==
            1)
        reset_client_stream(http2, pair, NGHTTP2_NO_ERROR);
    if (pair->halves[SERVER].closed)
        evbuffer_drain(exchange->upload.bytes, evbuffer_get_length(exchange->upload.bytes));
    settle(http2, pair, CLIENT, exchange->stage == EXCHANGE_GATHERING);
    settle(http2, pair, SERVER, false);
    return moved;
}

/* These two return whether the side is still there. */
static bool receive(struct http2 *http2, enum side side, bool *moved)
{
    static uint8_t bytes[READ_MAX];
    ssize_t got = stream_read(stream_of(http2, side), bytes, sizeof(bytes));

    *moved |= got > 0;
    return got == PROGRESS_WAIT ||
           (got > 0 && nghttp2_session_mem_recv(http2->sessions[side], bytes, (size_t)got) >= 0);
}

static bool transmit(struct http2 *http2, enum side side, bool *moved)
{
    nghttp2_session *session = http2->sessions[side];
    struct stream *stream = stream_of(http2, side);
    const uint8_t *bytes = NULL;
    ssize_t len = 0;

    while (stream_backlog(stream) < connection_room(http2->connection) &&
           (len = nghttp2_session_mem_send(session, &bytes)) > 0) {
        stream_write(stream, bytes, (size_t)len);
        *moved = true;
    }
    *moved |= stream_flush(stream);
    return len >= 0 && (nghttp2_session_want_read(session) || nghttp2_session_want_write(session));
}

static void lose_server(struct http2 *http2)
{
    struct pair *pair;

    nghttp2_session_del(TAKE(http2->sessions[SERVER]));
    connection_drop_server(http2->connection);
    leave(http2);
    LIST_FOREACH(pair, &http2->pairs, link)
    {
        pair->halves[SERVER].closed = pair->halves[SERVER].id != 0;
        if (pair->halves[SERVER].closed && !pair->exchange->received.ended)
            exchange_fail(pair->exchange, 502,
                          dial_failure("the server closed the connection too soon"));
    }
}

static bool owes_server(const struct http2 *http2)
{
    for (const struct pair *pair = LIST_FIRST(&http2->pairs); pair; pair = LIST_NEXT(pair, link))
        if (pair->client_done && pair->halves[SERVER].id && !pair->halves[SERVER].closed)
            return true;
    return stream_backlog(&http2->connection->server) > 0;
}

static enum outcome http2_step(struct connection *connection)
{
    struct http2 *http2 = connection->session;
    struct pair *next = NULL;
    bool moved = false;

    connection->deadline = 0;
    if (!http2->sessions[SERVER] && connection->server_ready)
        open_session(http2, SERVER);
    http2->client_gone =
        http2->client_gone || !receive(http2, CLIENT, &moved) || connection->client.deaf;
    if (http2->client_gone && !owes_server(http2))
        return OUTCOME_CLOSE;
    if (http2->sessions[SERVER] && !receive(http2, SERVER, &moved))
        lose_server(http2);
    for (struct pair *pair = LIST_FIRST(&http2->pairs); pair; pair = next) {
        next = LIST_NEXT(pair, link);
        moved |= serve_pair(http2, pair);
    }
    if (http2->sessions[SERVER] && !transmit(http2, SERVER, &moved)) {
        lose_server(http2);
        moved = true;
    }
    if (!http2->client_gone && !transmit(http2, CLIENT, &moved) && !owes_server(http2))
        return connection_wind_down(connection);
    /* Sending can use up a budget without a byte having moved. */
    for (struct pair *pair = LIST_FIRST(&http2->pairs); pair; pair = LIST_NEXT(pair, link))
        moved |= pair->exchange->stage == EXCHANGE_ANSWERED
                     ? !pair->answered
                     : pair->exchange->stage == EXCHANGE_BROKEN && !pair->cancelled;
    return moved ? OUTCOME_MOVED : OUTCOME_IDLE;
}

static void http2_free(struct connection *connection)
{
    struct http2 *http2 = connection->session;

    nghttp2_session_del(http2->sessions[CLIENT]);
    nghttp2_session_del(http2->sessions[SERVER]);
    while (!LIST_EMPTY(&http2->pairs))
        pair_free(LIST_FIRST(&http2->pairs));
    free(http2);
}

void http2_begin(struct connection *connection)
{
    struct http2 *http2 = memory_zeroed(1, sizeof(*http2));

    http2->connection = connection;
    connection->session = http2;
    connection->free_session = http2_free;
    connection->phase = http2_step;
    open_session(http2, CLIENT);
}
