#include "http/relay.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/text.h"
#include "http/socket.h"

#define PIECE 65536
#define SILENCE_SECONDS 3600

void relay_free(struct relay *relay)
{
    buf_free(&relay->pending);
    reply_free(&relay->reply);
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

void relay_write_head(const char *method, const char *target, const struct fields *fields,
                      struct buf *out)
{
    buf_printf(out, "%s %s HTTP/1.1\r\n", method, target);
    FOR_EACH (field, fields)
        buf_printf(out, "%s: %s\r\n", field->name, field->value);
    buf_add_text(out, "\r\n");
}

static void compose_head(struct relay *relay, struct fields *fields)
{
    const struct http *http = relay->http;

    frame_body(relay, fields);
    if (http->upgrades)
        fields_set(fields, "Upgrade", fields_get(&http->fields, "upgrade") ?: "");
    if (http->upgrades || !relay->keeps)
        fields_set(fields, "Connection", http->upgrades ? "Upgrade" : "close");
    relay_write_head(http->method, http->target, fields, &relay->pending);
    relay->sends = !http->upgrades && !relay->is_whole;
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

    relay->has_taken = true;
    TRY(got);
    add_piece(relay, piece, (size_t)got);
    relay->sends = got > 0;
    return 0;
}

/* One that has stopped reading may still answer. */
static void send_pending(struct relay *relay)
{
    ssize_t done =
        http_push(relay->far, relay->pending.data + relay->sent, relay->pending.len - relay->sent);

    if (done < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    relay->is_cut |= done <= 0;
    relay->sends &= done > 0;
    relay->sent = done <= 0 ? relay->pending.len : relay->sent + (size_t)done;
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
    struct reply *reply = &relay->reply;
    int64_t length = fields_length(&reply->fields);
    AUTO_FREE char *protocol = text_copy(fields_get(&reply->fields, "upgrade") ?: "");

    relay->keeps &= !fields_have_token(&reply->fields, "connection", "close");
    fields_remove_hop(&reply->fields);
    fields_remove(&reply->fields, WORDS("content-length", "trailer"));
    relay->is_withheld = !relay->screen(relay, &reply->fields);
    if (relay->is_withheld)
        return 0;
    FOR_EACH (field, &reply->fields)
        fields_add(&http->reply, field->name, field->value);
    if (reply->status == 101) {
        fields_set(&http->reply, "Upgrade", protocol);
        return switch_protocols(relay);
    }
    if (length != (int64_t)reply->body.len)
        return http_begin(http, reply->status, NULL, length);
    AUTO_BUF whole = reply->body;
    reply->body = (struct buf){0};
    return http_reply(http, reply->status, NULL, whole.data, whole.len);
}

static int pass_response(struct relay *relay, struct error *err)
{
    struct reply *reply = &relay->reply;
    char piece[PIECE];
    ssize_t got = http_pull(relay->far, piece, sizeof(piece));

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    relay->was_unread = got == 0 && !relay->was_heard;
    relay->was_heard = true;
    if (got < 0 || !reply_feed(reply, piece, (size_t)got) ||
        (reply->status == 101 && !relay->http->upgrades))
        return HTTP_FAIL(err, 502, "%s's response is %s", relay->far_name,
                         got > 0 ? "malformed" : "cut short");
    if ((reply->status && !relay->http->status && !relay->is_withheld &&
         begin_response(relay) < 0) ||
        (reply->body.len > 0 && !relay->is_withheld &&
         (reply->status == 101 ? http_send : http_write)(relay->http, reply->body.data,
                                                         reply->body.len) < 0))
        return HTTP_FAIL(err, 499, "the client has gone");
    buf_free(&reply->body);
    return 0;
}

/* Returns -1 once the far end is lost, or after `seconds` in which nothing has happened. */
static int await_either(const struct relay *relay, struct pollfd watched[2], int seconds)
{
    int step = relay->is_lost ? 1 : seconds;

    for (int waited = step; poll(watched, 2, step * 1000) == 0; waited += step)
        if (waited >= seconds || (relay->is_lost && relay->is_lost(relay)))
            return -1;
    return 0;
}

/* After an upgrade. It lasts until the far side ends, which hears of the client's end. */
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
                shutdown(relay->far->fd, SHUT_WR);
            listens = got != 0;
        }
        bool has_pending = relay->pending.len > 0;
        struct pollfd watched[] = {{relay->far->fd, POLLIN | (has_pending ? POLLOUT : 0), 0},
                                   {http->fd, listens && !has_pending ? POLLIN : 0, 0}};
        if (await_either(relay, watched, listens ? SILENCE_SECONDS : HTTP_PATIENCE) < 0 ||
            watched[1].revents & (POLLERR | POLLHUP))
            return;
        if (watched[0].revents & POLLOUT)
            send_pending(relay);
        ssize_t got = http_pull(relay->far, piece, sizeof(piece));
        if (got == 0 || (got < 0 ? errno != EAGAIN : http_send(http, piece, (size_t)got) < 0))
            return;
    }
}

int relay_run(struct relay *relay, struct fields *fields, struct error *err)
{
    struct http *http = relay->http;

    reply_open(&relay->reply, text_equal(http->method, "HEAD"));
    compose_head(relay, fields);
    if (relay->body->len > 0)
        add_piece(relay, relay->body->data, relay->body->len);
    if (relay->is_whole)
        add_piece(relay, "", 0);
    send_pending(relay);
    while (!relay->reply.complete) {
        bool busy = relay->sends || relay->pending.len > 0;
        struct pollfd watched[] = {{relay->far->fd, POLLIN | (busy ? POLLOUT : 0), 0},
                                   {http->fd, relay->outlasts_client ? 0 : POLLRDHUP, 0}};

        if (await_either(relay, watched, SILENCE_SECONDS) < 0)
            return relay->is_lost && relay->is_lost(relay)
                       ? HTTP_FAIL(err, 502, "%s has stopped answering", relay->far_name)
                       : HTTP_FAIL(err, 504, "%s has been silent for an hour", relay->far_name);
        if (watched[0].revents & ~POLLOUT)
            TRY(pass_response(relay, err));
        else if (watched[1].revents)
            return HTTP_FAIL(err, 499, "the client has gone");
        else if (watched[0].revents && relay->pending.len > 0)
            send_pending(relay);
        else if (watched[0].revents && take_body(relay) < 0)
            return HTTP_FAIL(err, 400, "the request's body is cut short or malformed");
    }
    relay->is_fit = relay->keeps && !http->upgrades && !relay->sends && !relay->is_cut &&
                    relay->pending.len == 0;
    if (relay->is_withheld)
        return 0;
    if (relay->reply.status == 101)
        splice_both(relay);
    else
        http_end(http);
    return 0;
}
