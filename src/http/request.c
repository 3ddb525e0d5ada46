/* Reads requests, with llhttp. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "http/socket.h"

#define CHUNK (64 * KIB)

/* Of a head, or of what lies between two pieces of a body. */
#define FRAMING_MAX (FIELDS_SIZE_MAX + HTTP_TARGET_MAX)

/* A body that nobody has read is passed over, unless it is longer or slower than this. */
#define SKIPPED_MAX MIB
#define SKIP_PATIENCE NS_PER_SECOND

static int refuse(struct http *http, int status)
{
    http->refusal = status;
    return -1;
}

static int on_name(llhttp_t *parser, const char *at, size_t len)
{
    buf_add(&((struct http *)parser->data)->name, at, len);
    return 0;
}

static int on_value(llhttp_t *parser, const char *at, size_t len)
{
    buf_add(&((struct http *)parser->data)->value, at, len);
    return 0;
}

static int on_target(llhttp_t *parser)
{
    struct http *http = parser->data;

    if (http->name.len > HTTP_TARGET_MAX)
        return refuse(http, 414);
    http->target = buf_take(&http->name);
    http->path = text_slice(http->target, strcspn(http->target, "?"));
    return *http->target == '/' ? 0 : refuse(http, 400);
}

/* Trailers are dropped. */
static int on_field(llhttp_t *parser)
{
    struct http *http = parser->data;
    bool taken =
        http->has_head || fields_receive(&http->fields, buf_text(&http->name), http->name.len,
                                         buf_text(&http->value), http->value.len);
    bool crowded = http->fields.count >= FIELDS_COUNT_MAX ||
                   http->fields.size + http->name.len + http->value.len >= FIELDS_SIZE_MAX;

    buf_free(&http->name);
    buf_free(&http->value);
    return taken ? 0 : refuse(http, crowded ? 431 : 400);
}

static int on_head(llhttp_t *parser)
{
    struct http *http = parser->data;
    const char *coding = fields_get(&http->fields, "Transfer-Encoding");

    if (parser->http_major != 1 || fields_count(&http->fields, "Host") != 1 ||
        fields_count(&http->fields, "Transfer-Encoding") > 1 ||
        (coding && strcasecmp(coding, "chunked") != 0))
        return refuse(http, 400);
    http->method = text_copy(llhttp_method_name((llhttp_method_t)parser->method));
    http->upgrades = parser->upgrade && !coding && parser->content_length == 0;
    http->closes = parser->upgrade || parser->http_minor == 0 || !llhttp_should_keep_alive(parser);
    http->awaits_leave = fields_have_token(&http->fields, "Expect", "100-continue");
    http->has_head = true;
    http->framing = 0;
    return 0;
}

static int on_body(llhttp_t *parser, const char *at, size_t len)
{
    struct http *http = parser->data;

    buf_add(&http->body, at, len);
    http->framing = 0;
    return 0;
}

static int on_complete(llhttp_t *parser)
{
    ((struct http *)parser->data)->complete = true;
    return HPE_PAUSED;
}

static void forget_request(struct http *http)
{
    static const llhttp_settings_t settings = {.on_url = on_name,
                                               .on_url_complete = on_target,
                                               .on_header_field = on_name,
                                               .on_header_value = on_value,
                                               .on_header_value_complete = on_field,
                                               .on_headers_complete = on_head,
                                               .on_body = on_body,
                                               .on_message_complete = on_complete};

    free(http->method);
    free(http->target);
    free(http->path);
    fields_free(&http->fields);
    fields_free(&http->reply);
    buf_free(&http->name);
    buf_free(&http->value);
    buf_free(&http->body);
    *http = (struct http){http->fd, http->cipher, http->session, .input = http->input,
                          .parsed = http->parsed};
    llhttp_init(&http->parser, HTTP_REQUEST, &settings);
    http->parser.data = http;
}

void http_open(struct http *http, int fd)
{
    *http = (struct http){.fd = fd};
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

static int fill(struct http *http, int64_t deadline)
{
    if (http->parsed < http->input.len)
        return 0;
    char *room = (buf_set_len(&http->input, http->parsed = 0), buf_reserve(&http->input, CHUNK));
    for (;;) {
        ssize_t got = http_pull(http, room, CHUNK);

        if (got > 0) {
            buf_set_len(&http->input, (size_t)got);
            return 0;
        }
        if (got == 0 || (errno != EAGAIN && errno != EINTR))
            return -1;
        if (http_await(http, POLLIN, deadline) < 0)
            return refuse(http, 408);
    }
}

static int advance(struct http *http, int64_t deadline)
{
    if (http->failed || fill(http, deadline) < 0) {
        http->failed = http->closes = true;
        return -1;
    }
    const char *start = http->input.data + http->parsed;
    size_t len = http->input.len - http->parsed;
    http->framing += len;
    llhttp_errno_t result = llhttp_execute(&http->parser, start, len);
    http->parsed += http->complete ? (size_t)(llhttp_get_error_pos(&http->parser) - start) : len;
    if (http->complete || (result == HPE_OK && http->framing <= FRAMING_MAX))
        return 0;
    http->failed = http->closes = true;
    return refuse(http, http->refusal ? http->refusal : result == HPE_OK ? 431 : 400);
}

static bool skip_body(struct http *http)
{
    int64_t deadline = clock_steady() + SKIP_PATIENCE;

    for (size_t skipped = 0; !http->complete; buf_free(&http->body))
        if (http->awaits_leave || (skipped += http->body.len) > SKIPPED_MAX ||
            advance(http, deadline) < 0)
            return false;
    return true;
}

bool http_next(struct http *http)
{
    int seconds = http->has_head ? HTTP_IDLE_SECONDS : HTTP_HEAD_SECONDS;

    if (http->has_head && (http->closes || !http->ended || !skip_body(http)))
        return false;
    forget_request(http);
    if (fill(http, clock_steady() + seconds * NS_PER_SECOND) < 0)
        return false;
    int64_t deadline = clock_steady() + HTTP_HEAD_SECONDS * NS_PER_SECOND;
    while (!http->has_head && advance(http, deadline) == 0)
        continue;
    if (http->failed && http->refusal)
        http_reply_error(http, http->refusal,
                         http->refusal == 400   ? "the request is malformed"
                         : http->refusal == 408 ? "the request came too slowly"
                                                : "the request's head is too large");
    return !http->failed;
}

ssize_t http_read(struct http *http, void *bytes, size_t len)
{
    static const char leave[] = "HTTP/1.1 100 Continue\r\n\r\n";
    int64_t deadline = clock_steady() + HTTP_PATIENCE * NS_PER_SECOND;

    if (http->awaits_leave && !http->status && !http->complete)
        TRY(http_send(http, leave, sizeof(leave) - 1));
    http->awaits_leave = false;
    if (http->taken == http->body.len) {
        http->taken = 0;
        buf_free(&http->body);
    }
    while (http->body.len == 0 && !http->complete)
        TRY(advance(http, deadline));
    size_t given = LESSER(len, http->body.len - http->taken);
    memcpy(bytes, buf_text(&http->body) + http->taken, given);
    http->taken += given;
    return (ssize_t)given;
}

int http_read_all(struct http *http, size_t limit, struct buf *body, struct error *err)
{
    int64_t deadline = clock_steady() + HTTP_PATIENCE * NS_PER_SECOND;
    ssize_t got = 1;

    while (got > 0 && body->len <= limit && fields_length(&http->fields) <= (int64_t)limit) {
        got = http_read(http, buf_reserve(body, CHUNK), CHUNK);
        buf_set_len(body, body->len + (size_t)GREATER(got, 0));
        if (got > 0 && clock_steady() > deadline)
            return HTTP_FAIL(err, 408, "the body came too slowly");
    }
    if (got > 0)
        return HTTP_FAIL(err, 413, "the body has more than %zu bytes", limit);
    return got < 0 ? HTTP_FAIL(err, 400, "the body is malformed or was cut short") : 0;
}

int http_read_object(struct http *http, size_t limit, json_t **object, struct error *err)
{
    AUTO_BUF body = {0};
    json_error_t problem;

    TRY(http_read_all(http, limit, &body, err));
    *object = body.len ? json_loadb(body.data, body.len, JSON_REJECT_DUPLICATES, &problem)
                       : json_object();
    if (!*object)
        return HTTP_FAIL(err, 400, "the body is not JSON: %s", problem.text);
    return json_is_object(*object) ? 0 : HTTP_FAIL(err, 400, "the body is not a JSON object");
}

/* Closing with bytes unread sends a reset, which can take the answer with it. */
static void linger(const struct http *http)
{
    int64_t deadline = clock_steady() + SKIP_PATIENCE;
    char bytes[16 * KIB];

    shutdown(http->fd, SHUT_WR);
    while (http_await(http, POLLIN, deadline) == 0 && recv(http->fd, bytes, sizeof(bytes), 0) > 0)
        continue;
}

void http_close(struct http *http)
{
    if (http->status && !http->complete)
        linger(http);
    forget_request(http);
    buf_free(&http->input);
}
