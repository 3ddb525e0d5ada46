/* Writes responses. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "http/http.h"

static const char *reason_for(int status)
{
    static const struct {
        int status;
        const char *text;
    } reasons[] = {{101, "Switching Protocols"},
                   {200, "OK"},
                   {201, "Created"},
                   {204, "No Content"},
                   {400, "Bad Request"},
                   {401, "Unauthorized"},
                   {403, "Forbidden"},
                   {404, "Not Found"},
                   {409, "Conflict"},
                   {429, "Too Many Requests"},
                   {500, "Internal Server Error"},
                   {502, "Bad Gateway"},
                   {503, "Service Unavailable"}};

    for (size_t i = 0; i < COUNT(reasons); i++)
        if (reasons[i].status == status)
            return reasons[i].text;
    return "";
}

static bool has_body(const struct http *http)
{
    return !text_equal(http->method, "HEAD") && http->status >= 200 && http->status != 204 &&
           http->status != 304;
}

/* A value that could start another line is left out. */
static void add_field(struct buf *head, const char *name, const char *value)
{
    if (!strpbrk(name, "\r\n: ") && !strpbrk(value, "\r\n"))
        buf_printf(head, "%s: %s\r\n", name, value);
}

static void make_head(struct http *http, int status, const char *type, int64_t length,
                      struct buf *head)
{
    bool is_old = http->parser.http_minor == 0;

    http->status = status;
    http->closes |=
        is_old || status == 101 || status == 413 || (http->awaits_leave && !http->complete);
    http->chunked = length < 0 && has_body(http) && !is_old;
    http->owed = has_body(http) ? length : 0;
    buf_printf(head, "HTTP/1.1 %d %s\r\n", status, reason_for(status));
    if (type)
        add_field(head, "Content-Type", type);
    if (http->chunked)
        add_field(head, "Transfer-Encoding", "chunked");
    if (length >= 0 && status >= 200 && status != 204)
        buf_printf(head, "Content-Length: %lld\r\n", (long long)length);
    if (http->closes && status != 101)
        add_field(head, "Connection", "close");
    else if (status != 101)
        buf_printf(head, "Keep-Alive: timeout=%d\r\n", HTTP_IDLE_SECONDS);
    FOR_EACH (field, &http->reply)
        add_field(head, field->name, field->value);
    buf_add_text(head, "\r\n");
}

int http_begin(struct http *http, int status, const char *type, int64_t length)
{
    AUTO_BUF head = {0};

    make_head(http, status, type, length, &head);
    return http_send(http, head.data, head.len);
}

int http_write(struct http *http, const void *bytes, size_t len)
{
    AUTO_BUF chunk = {0};

    if (len == 0 || !has_body(http))
        return 0;
    /* What goes beyond the length would be taken for the next response. */
    if (http->owed >= 0 && len > (uint64_t)http->owed) {
        http->closes = true;
        return -1;
    }
    http->owed -= http->owed >= 0 ? (int64_t)len : 0;
    if (!http->chunked)
        return http_send(http, bytes, len);
    buf_printf(&chunk, "%zx\r\n", len);
    buf_add(&chunk, bytes, len);
    buf_add_text(&chunk, "\r\n");
    return http_send(http, chunk.data, chunk.len);
}

int http_end(struct http *http)
{
    static const char last[] = "0\r\n\r\n";

    if (http->ended)
        return 0;
    http->ended = true;
    http->closes |= http->owed > 0;
    return http->chunked ? http_send(http, last, sizeof(last) - 1) : 0;
}

int http_reply(struct http *http, int status, const char *type, const void *bytes, size_t len)
{
    AUTO_BUF whole = {0};

    make_head(http, status, type, (int64_t)len, &whole);
    buf_add(&whole, len ? bytes : "", has_body(http) ? len : 0);
    http->owed = 0;
    http->ended = true;
    return http_send(http, whole.data, whole.len);
}

int http_reply_json(struct http *http, int status, json_t *value)
{
    AUTO_JSON *taken = value;
    AUTO_FREE char *text = taken ? json_dumps(taken, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;

    return http_reply(http, status, text ? "application/json" : NULL, text,
                      text ? strlen(text) : 0);
}

int http_reply_error(struct http *http, int status, const char *message)
{
    if (http->status) {
        http->closes = true;
        return -1;
    }
    return http_reply_json(
        http, status, json_pack("{siso}", "code", status, "message", json_report_text(message)));
}
