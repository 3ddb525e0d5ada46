/* Passes one request in and its response out. Each direction holds one piece at a time. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/text.h"
#include "server/ports.h"

#define PIECE 65536
#define SILENCE_MS (3600 * 1000)

struct relay {
    struct http *http;
    int inner;
    bool shares_origin, chunks;
    bool sends;         /* more of the request's body is to be read */
    struct buf pending; /* for the sandbox */
    size_t sent;
    struct port_reply reply;
};

static void relay_free(struct relay *relay)
{
    buf_free(&relay->pending);
    port_reply_free(&relay->reply);
}

/* A program inside may have keys of its own in the same fields, so berm's are told by their form.
 */
static bool stays_outside(const struct relay *relay, const struct field *field)
{
    if (field_is_any(field, WORDS("x-api-key", "authorization")))
        return strstr(field->value, "e2b_") != NULL;
    return field_is_any(field, WORDS("e2b-traffic-access-token", "expect")) ||
           (relay->shares_origin && field_is(field, "cookie"));
}

static bool stays_inside(const struct relay *relay, const struct field *field)
{
    if (field_is_any(field, WORDS("content-length", "trailer", "strict-transport-security",
                                  "clear-site-data")))
        return true;
    /* With a domain, it would reach the console and the other sandboxes. */
    if (field_is(field, "set-cookie")) {
        for (const char *at = strchr(field->value, ';'); at; at = strchr(at + 1, ';'))
            if (strncasecmp(at + 1 + strspn(at + 1, " \t"), "domain", strlen("domain")) == 0)
                return true;
        return relay->shares_origin;
    }
    return relay->shares_origin && field_is_any(field, WORDS("service-worker-allowed", "refresh",
                                                             "link", "nel", "report-to"));
}

/*
 * The body is framed just as it was read, whatever Connection names and however else a field is
 * spelt. Otherwise it could pass inside for a second request, which nobody has checked.
 */
static void frame_body(struct relay *relay, struct fields *fields)
{
    fields_remove(fields, WORDS("content-length"));
    FOR_EACH (field, &relay->http->fields) {
        relay->chunks |= strcasecmp(field->name, "transfer-encoding") == 0;
        if (strcasecmp(field->name, "content-length") == 0)
            fields_set(fields, "Content-Length", field->value);
    }
    if (relay->chunks) {
        fields_remove(fields, WORDS("content-length"));
        fields_set(fields, "Transfer-Encoding", "chunked");
    }
}

static void compose_head(struct relay *relay)
{
    const struct http *http = relay->http;
    AUTO(fields_free) struct fields fields = {0};

    FOR_EACH (field, &http->fields)
        if (!stays_outside(relay, field))
            *APPEND(&fields) = (struct field){text_copy(field->name), text_copy(field->value)};
    fields_remove_hop(&fields);
    frame_body(relay, &fields);
    if (http->upgrades)
        fields_set(&fields, "Upgrade", fields_get(&http->fields, "upgrade") ?: "");
    fields_set(&fields, "Connection", http->upgrades ? "Upgrade" : "close");
    fields_set(&fields, "X-Forwarded-Proto", http->cipher ? "https" : "http");
    buf_printf(&relay->pending, "%s %s HTTP/1.1\r\n", http->method, http->target);
    FOR_EACH (field, &fields)
        buf_printf(&relay->pending, "%s: %s\r\n", field->name, field->value);
    buf_add_text(&relay->pending, "\r\n");
    relay->sends = !http->upgrades;
}

static void add_piece(struct relay *relay, const char *piece, size_t len)
{
    if (relay->chunks)
        buf_printf(&relay->pending, "%zx\r\n", len);
    buf_add(&relay->pending, piece, len);
    if (relay->chunks)
        buf_add_text(&relay->pending, "\r\n");
}

static int take_body(struct relay *relay)
{
    char piece[PIECE];
    ssize_t got = http_read(relay->http, piece, sizeof(piece));

    TRY(got);
    add_piece(relay, piece, (size_t)got);
    relay->sends = got > 0;
    return 0;
}

/* One that has stopped reading may still answer. */
static void send_pending(struct relay *relay)
{
    ssize_t done = send(relay->inner, relay->pending.data + relay->sent,
                        relay->pending.len - relay->sent, MSG_NOSIGNAL | MSG_DONTWAIT);

    if (done < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    relay->sends &= done >= 0;
    relay->sent = done < 0 ? relay->pending.len : relay->sent + (size_t)done;
    if (relay->sent == relay->pending.len)
        buf_set_len(&relay->pending, relay->sent = 0);
}

static int switch_protocols(struct relay *relay)
{
    struct http *http = relay->http;
    AUTO_BUF head = {0};

    buf_add_text(&head, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n");
    FOR_EACH (field, &http->reply)
        buf_printf(&head, "%s: %s\r\n", field->name, field->value);
    buf_add_text(&head, "\r\n");
    http->status = 101;
    http->closes = http->ended = true;
    return http_send(http, head.data, head.len);
}

static int begin_response(struct relay *relay)
{
    struct http *http = relay->http;
    struct port_reply *reply = &relay->reply;
    int64_t length = fields_length(&reply->fields);
    AUTO_FREE char *protocol = text_copy(fields_get(&reply->fields, "upgrade") ?: "");

    fields_remove_hop(&reply->fields);
    FOR_EACH (field, &reply->fields)
        if (!stays_inside(relay, field))
            *APPEND(&http->reply) = (struct field){text_copy(field->name), text_copy(field->value)};
    if (relay->shares_origin) {
        fields_set(&http->reply, "Content-Security-Policy", "sandbox");
        fields_set(&http->reply, "X-Content-Type-Options", "nosniff");
        /* Or a cache would later give it out as the console's page of the same path. */
        fields_set(&http->reply, "Cache-Control", "no-store");
    }
    if (reply->status != 101)
        return http_begin(http, reply->status, NULL, length);
    fields_set(&http->reply, "Upgrade", protocol);
    return switch_protocols(relay);
}

static int pass_response(struct relay *relay, struct error *err)
{
    struct port_reply *reply = &relay->reply;
    char piece[PIECE];
    ssize_t got = recv(relay->inner, piece, sizeof(piece), MSG_DONTWAIT);

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (got < 0 || !port_reply_feed(reply, piece, (size_t)got) ||
        (reply->status == 101 && !relay->http->upgrades))
        return HTTP_FAIL(err, 502, "the sandbox's response is %s",
                         got > 0 ? "malformed" : "cut short");
    if ((reply->status && !relay->http->status && begin_response(relay) < 0) ||
        (reply->body.len > 0 && (reply->status == 101 ? http_send : http_write)(
                                    relay->http, reply->body.data, reply->body.len) < 0))
        return HTTP_FAIL(err, 499, "the client has gone");
    buf_free(&reply->body);
    return 0;
}

/* After an upgrade. It lasts until the sandbox's side ends, which hears of the client's end. */
static void splice_both(struct relay *relay)
{
    struct http *http = relay->http;
    char piece[PIECE];

    for (bool listens = true;;) {
        if (listens && relay->pending.len == 0) {
            ssize_t got = http_receive(http, piece, sizeof(piece));

            if (got < 0 && errno != EAGAIN)
                return;
            if (got > 0)
                buf_add(&relay->pending, piece, (size_t)got);
            if (got == 0)
                shutdown(relay->inner, SHUT_WR);
            listens = got != 0;
        }
        bool has_pending = relay->pending.len > 0;
        struct pollfd watched[] = {{relay->inner, POLLIN | (has_pending ? POLLOUT : 0), 0},
                                   {http->fd, listens && !has_pending ? POLLIN : 0, 0}};
        if (poll(watched, COUNT(watched), listens ? SILENCE_MS : HTTP_PATIENCE * 1000) == 0 ||
            watched[1].revents & (POLLERR | POLLHUP))
            return;
        if (watched[0].revents & POLLOUT)
            send_pending(relay);
        ssize_t got = recv(relay->inner, piece, sizeof(piece), MSG_DONTWAIT);
        if (got == 0 || (got < 0 ? errno != EAGAIN : http_send(http, piece, (size_t)got) < 0))
            return;
    }
}

int ports_relay(struct http *http, const struct buf *body, int inner, bool shares_origin,
                struct error *err)
{
    AUTO(relay_free) struct relay relay = {http, inner, shares_origin};

    port_reply_open(&relay.reply, text_equal(http->method, "HEAD"));
    compose_head(&relay);
    if (body->len > 0)
        add_piece(&relay, body->data, body->len);
    while (!relay.reply.complete) {
        bool busy = relay.sends || relay.pending.len > 0;
        struct pollfd watched[] = {{inner, POLLIN | (busy ? POLLOUT : 0), 0},
                                   {http->fd, POLLRDHUP, 0}};

        if (poll(watched, COUNT(watched), SILENCE_MS) == 0)
            return HTTP_FAIL(err, 504, "the sandbox has been silent for an hour");
        if (watched[0].revents & ~POLLOUT)
            TRY(pass_response(&relay, err));
        else if (watched[1].revents)
            return HTTP_FAIL(err, 499, "the client has gone");
        else if (watched[0].revents && relay.pending.len > 0)
            send_pending(&relay);
        else if (watched[0].revents && take_body(&relay) < 0)
            return HTTP_FAIL(err, 400, "the request's body is cut short or malformed");
    }
    if (relay.reply.status == 101)
        splice_both(&relay);
    else
        http_end(http);
    return 0;
}
