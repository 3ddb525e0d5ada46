/* An inspected connection in HTTP/1: one exchange at a time, and then perhaps a WebSocket. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "gateway/reader.h"

#define HEAD_PATIENCE (60 * NS_PER_SECOND)

/* How far one side's message has been written to the other. */
struct writer {
    bool begun, chunked, done;
};

struct http1 {
    struct exchange *exchange;
    struct reader request, response;
    struct writer up, down;
    bool server_used; /* by an earlier exchange, so it may just have given up waiting */
    bool last;        /* the client's connection ends with this exchange */
};

static void begin_exchange(struct connection *connection)
{
    struct http1 *session = connection->session;

    exchange_free(session->exchange);
    session->exchange = exchange_new(connection);
    reader_reset(&session->request, true, session->exchange);
    reader_reset(&session->response, false, session->exchange);
    session->up = session->down = (struct writer){0};
}

static void drop_server(struct connection *connection)
{
    struct http1 *session = connection->session;

    connection_drop_server(connection);
    buf_free(&session->response.unread);
    session->server_used = false;
}

static void add_fields(struct buf *head, const struct fields *fields)
{
    FOR_EACH (field, fields)
        buf_printf(head, "%s: %s\r\n", field->name, field->value);
}

static bool write_body(struct writer *writer, struct body *body, const struct fields *trailers,
                       struct stream *to)
{
    size_t len = evbuffer_get_length(body->bytes);
    char size[24];

    if (writer->chunked && len > 0) {
        evbuffer_prepend(body->bytes, size, (size_t)snprintf(size, sizeof(size), "%zx\r\n", len));
        evbuffer_add(body->bytes, "\r\n", 2);
    }
    if (writer->chunked && body->ended) {
        AUTO_BUF end = {0};

        add_fields(&end, trailers);
        evbuffer_add_printf(body->bytes, "0\r\n%s\r\n", buf_text(&end));
    }
    stream_write_buffer(to, body->bytes);
    writer->done = body->ended;
    return len > 0 || writer->done;
}

static bool usually_has_no_body(const struct exchange *exchange)
{
    return words_have(WORDS("GET", "HEAD", "OPTIONS", "TRACE", "DELETE"), exchange->method);
}

static void write_request_head(struct connection *connection)
{
    struct http1 *session = connection->session;
    const struct exchange *exchange = session->exchange;
    const struct proxy *proxy = connection->route.forward;
    AUTO_BUF head = {0};

    session->up = (struct writer){true, exchange->has_body && exchange->length < 0};
    buf_printf(&head, "%s %s%s%s HTTP/1.1\r\nHost: %s\r\n", exchange->method,
               proxy ? "http://" : "",
               proxy ? host_format(&connection->place.host, connection->place.port).text : "",
               exchange->target, exchange->authority);
    add_fields(&head, &exchange->fields);
    if (proxy)
        proxy_authorize(proxy, &head);
    if (session->up.chunked)
        buf_add_text(&head, "Transfer-Encoding: chunked\r\n");
    if (exchange->websocket)
        buf_add_text(&head, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    /* A server that expects no body would take this one for a further request. */
    else if (exchange->has_body && usually_has_no_body(exchange))
        buf_add_text(&head, "Connection: close\r\n");
    buf_add_text(&head, "\r\n");
    stream_write(&connection->server, head.data, head.len);
}

static void write_response_head(struct connection *connection)
{
    struct http1 *session = connection->session;
    const struct exchange *exchange = session->exchange;
    const struct reader *request = &session->request;
    bool tunnel = exchange->status == 101;
    bool open_ended =
        !tunnel && exchange_response_has_body(exchange) && fields_length(&exchange->response) < 0;
    AUTO_BUF head = {0};

    session->down = (struct writer){true, open_ended && !request->is_old};
    session->last |= tunnel || request->is_old || request->awaits_leave ||
                     (request->complete && !request->keep_alive);
    buf_printf(&head, "HTTP/1.1 %d %s\r\n", exchange->status,
               exchange->phrase ? exchange->phrase : "");
    add_fields(&head, &exchange->response);
    if (session->down.chunked)
        buf_add_text(&head, "Transfer-Encoding: chunked\r\n");
    if (tunnel)
        buf_add_text(&head, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    else if (session->last)
        buf_add_text(&head, "Connection: close\r\n");
    buf_add_text(&head, "\r\n");
    stream_write(&connection->client, head.data, head.len);
    if (tunnel) {
        session->request.is_tunnel = true;
        session->exchange->upload.ended = session->up.done = false;
    }
}

static bool has_room(const struct connection *connection, const struct body *body)
{
    return !body->ended && evbuffer_get_length(body->bytes) < connection_room(connection);
}

/* Without TLS, a client may close its side and still wait for the answer, but not for ever. */
static enum outcome outlive_client(struct connection *connection)
{
    const struct http1 *session = connection->session;

    if (session->down.done && !connection->client.broken)
        return OUTCOME_IDLE;
    if (connection->secure || connection->client.broken ||
        (session->exchange->stage == EXCHANGE_HELD && session->exchange->asked))
        return OUTCOME_RESET;
    if (session->down.begun || !connection->deadline)
        connection->deadline = session->down.begun ? 0 : clock_steady() + HEAD_PATIENCE;
    return OUTCOME_IDLE;
}

static enum outcome read_request(struct connection *connection)
{
    struct http1 *session = connection->session;
    struct exchange *exchange = session->exchange;
    struct reader *reader = &session->request;

    if (reader->complete && !reader->is_tunnel)
        return reader_watch(reader, &connection->client) == PROGRESS_FAILED
                   ? outlive_client(connection)
                   : OUTCOME_IDLE;
    if (reader->problem || exchange->upload.ended ||
        (exchange->stage != EXCHANGE_GATHERING && !has_room(connection, &exchange->upload)) ||
        (!reader->begun && stream_backlog(&connection->client) >= connection_room(connection)))
        return OUTCOME_IDLE;
    enum progress progress = reader_read(reader, &connection->client, connection_room(connection));
    if (!reader->begun || reader->has_head)
        connection->deadline = 0;
    else if (!connection->deadline)
        connection->deadline = clock_steady() + HEAD_PATIENCE;
    if (progress != PROGRESS_FAILED)
        return progress == PROGRESS_DONE ? OUTCOME_MOVED : OUTCOME_IDLE;
    if (!reader->problem)
        return !reader->begun || session->down.done ? connection_wind_down(connection)
                                                    : OUTCOME_RESET;
    session->last = true;
    exchange_fail(exchange, 400, decision_deny("the request is malformed: %s", reader->problem));
    return OUTCOME_MOVED;
}

static bool send_request(struct connection *connection)
{
    struct http1 *session = connection->session;
    struct exchange *exchange = session->exchange;
    static const char leave[] = "HTTP/1.1 100 Continue\r\n\r\n";
    bool moved = false;

    if (session->request.awaits_leave &&
        (exchange->stage == EXCHANGE_GATHERING || exchange->stage == EXCHANGE_CLEARED)) {
        stream_write(&connection->client, leave, strlen(leave));
        session->request.awaits_leave = false;
    }
    if (exchange->stage != EXCHANGE_CLEARED || session->up.done || exchange->playback)
        return false;
    if (!session->up.begun) {
        enum progress progress = connection_reach(connection);

        if (progress == PROGRESS_FAILED)
            exchange_fail_to_reach(exchange);
        if (progress != PROGRESS_DONE)
            return progress == PROGRESS_FAILED;
        write_request_head(connection);
        moved = true;
    }
    if (stream_backlog(&connection->server) >= connection_room(connection))
        return moved;
    if (!exchange_may_send(exchange, evbuffer_get_length(exchange->upload.bytes)))
        return true;
    return write_body(&session->up, &exchange->upload, &(struct fields){0}, &connection->server) ||
           moved;
}

static enum outcome read_response(struct connection *connection)
{
    struct http1 *session = connection->session;
    struct exchange *exchange = session->exchange;
    struct reader *reader = &session->response;

    /* A server that speaks or leaves between requests is not used again. */
    if (!session->up.begun && connection->server_ready &&
        (reader_watch(reader, &connection->server) == PROGRESS_FAILED || reader->unread.len > 0))
        drop_server(connection);
    if (!session->up.begun || exchange->stage != EXCHANGE_CLEARED ||
        !has_room(connection, &exchange->received))
        return OUTCOME_IDLE;
    enum progress progress = reader_read(reader, &connection->server, connection_room(connection));
    if (progress != PROGRESS_FAILED)
        return progress == PROGRESS_DONE ? OUTCOME_MOVED : OUTCOME_IDLE;
    /* Clients know this from servers that gave up just as they asked, and try again. */
    if (!reader->begun && !reader->problem && session->server_used)
        return connection_wind_down(connection);
    exchange_fail(exchange, 502,
                  reader->problem ? dial_failure("the response is malformed: %s", reader->problem)
                                  : dial_failure("the server closed the connection too soon"));
    return OUTCOME_MOVED;
}

static bool send_response(struct connection *connection)
{
    struct http1 *session = connection->session;
    struct exchange *exchange = session->exchange;
    bool begins = !session->down.begun;

    if (!exchange->responded || session->down.done)
        return false;
    if (begins)
        write_response_head(connection);
    if (stream_backlog(&connection->client) >= connection_room(connection))
        return begins;
    return write_body(&session->down, &exchange->download, &exchange->trailers,
                      &connection->client) ||
           begins;
}

/* Once the response is out: lets go of the server if need be, and waits for the request to end. */
static enum outcome conclude(struct connection *connection)
{
    struct http1 *session = connection->session;
    struct exchange *exchange = session->exchange;
    bool clean = exchange->stage == EXCHANGE_CLEARED && session->up.done &&
                 session->response.keep_alive &&
                 !(exchange->has_body && usually_has_no_body(exchange));

    /* A server may answer first and read afterwards. */
    if (exchange->stage == EXCHANGE_CLEARED && exchange->status / 100 == 2 && !exchange->playback &&
        !connection->server.deaf && (!session->up.done || stream_backlog(&connection->server) > 0))
        return OUTCOME_IDLE;
    if (session->up.begun && !clean)
        drop_server(connection);
    session->server_used |= session->up.begun && clean;
    exchange->stage = EXCHANGE_ANSWERED;
    if (session->last || session->request.problem ||
        (session->request.complete && !session->request.keep_alive))
        return connection_wind_down(connection);
    if (!session->request.complete)
        return OUTCOME_IDLE;
    begin_exchange(connection);
    return OUTCOME_MOVED;
}

static enum outcome http1_step(struct connection *connection)
{
    struct http1 *session = connection->session;
    struct exchange *exchange = session->exchange;
    enum outcome outcome = read_request(connection);

    if (outcome >= OUTCOME_CLOSE || connection->phase != http1_step)
        return outcome;
    enum outcome downward = read_response(connection);
    if (connection->phase != http1_step)
        return downward;
    bool moved = outcome == OUTCOME_MOVED || downward == OUTCOME_MOVED;
    moved |= exchange_advance(exchange);
    moved |= send_request(connection);
    if (exchange->stage == EXCHANGE_BROKEN)
        return OUTCOME_RESET;
    moved |= send_response(connection);
    if (connection->server_ready)
        moved |= stream_flush(&connection->server);
    if (session->request.is_tunnel && session->up.done)
        stream_finish(&connection->server);
    moved |= stream_flush(&connection->client);
    if (connection->client.deaf)
        return OUTCOME_RESET;
    outcome = session->down.done ? conclude(connection) : OUTCOME_IDLE;
    return GREATER(outcome, moved ? OUTCOME_MOVED : OUTCOME_IDLE);
}

static void http1_free(struct connection *connection)
{
    struct http1 *session = connection->session;

    exchange_free(session->exchange);
    reader_free(&session->request);
    reader_free(&session->response);
    free(session);
}

void http1_begin(struct connection *connection)
{
    connection->session = memory_zeroed(1, sizeof(struct http1));
    connection->free_session = http1_free;
    connection->phase = http1_step;
    begin_exchange(connection);
}
