#include "envd/connect.h"

#include <ctype.h>
#include <endian.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define STREAM_TYPE "application/connect+json"
#define FLAG_END 2
#define QUIET_SECONDS 90

struct __attribute__((packed)) envelope {
    uint8_t flags;
    uint32_t len;
};

static ssize_t read_fully(byte_source *source, void *context, void *bytes, size_t len)
{
    size_t done = 0;

    for (ssize_t got = 1; done < len && got > 0; done += (size_t)got)
        TRY(got = source(context, (char *)bytes + done, len - done));
    return (ssize_t)done;
}

int connect_read(byte_source *source, void *context, json_t **message, struct error *err)
{
    struct envelope envelope;
    AUTO_BUF body = {0};
    ssize_t got = read_fully(source, context, &envelope, sizeof(envelope));

    if (got == 0)
        return 0;
    if (got != sizeof(envelope) || envelope.flags != 0)
        return HTTP_FAIL(err, 400, "an envelope is cut short or compressed");
    size_t len = be32toh(envelope.len);
    if (len > CONNECT_MESSAGE_MAX)
        return HTTP_FAIL(err, 413, "a message may have 16M");
    if (read_fully(source, context, buf_reserve(&body, len), len) != (ssize_t)len)
        return HTTP_FAIL(err, 400, "a message is cut short");
    json_release(message);
    *message = json_loadb(body.data, len, 0, NULL);
    return json_is_object(*message) ? 1 : HTTP_FAIL(err, 400, "a message is not a JSON object");
}

static ssize_t read_body(void *http, void *bytes, size_t len)
{
    return http_read(http, bytes, len);
}

int connect_receive(struct request *request, struct error *err)
{
    return connect_read(read_body, request->http, &request->input, err);
}

static int send_envelope(struct http *http, uint8_t flags, const char *text, struct error *err)
{
    struct envelope envelope = {flags, htobe32((uint32_t)strlen(text))};
    AUTO_BUF framed = {0};

    buf_add(&framed, &envelope, sizeof(envelope));
    buf_add_text(&framed, text);
    if ((!http->status && http_begin(http, 200, STREAM_TYPE, -1) < 0) ||
        http_write(http, framed.data, framed.len) < 0)
        return FAIL(err, "the client has gone");
    return 0;
}

int connect_send_text(struct request *request, const char *text, struct error *err)
{
    return send_envelope(request->http, 0, text, err);
}

int connect_send(struct request *request, json_t *message, struct error *err)
{
    AUTO_JSON *taken = message;
    AUTO_FREE char *text = json_dumps(taken, JSON_COMPACT);

    return text ? connect_send_text(request, text, err) : FAIL(err, "cannot encode a message");
}

int connect_await(struct request *request, int fd, const char *keepalive, struct error *err)
{
    for (;;) {
        struct pollfd watched[] = {{fd, POLLIN, 0}, {request->http->fd, POLLRDHUP, 0}};
        int64_t left = request->deadline - clock_steady();
        int ready = left > 0 ? poll(watched, COUNT(watched),
                                    (int)(LESSER(left, request->quiet) / NS_PER_MS) + 1)
                             : 0;

        if (clock_steady() >= request->deadline)
            return HTTP_FAIL(err, 504, "context deadline exceeded");
        if (watched[1].revents)
            return FAIL(err, "the client has gone");
        if (watched[0].revents)
            return 0;
        if (ready == 0)
            TRY(connect_send_text(request, keepalive, err));
    }
}

json_t *connect_field(const json_t *message, const char *name)
{
    AUTO_BUF snake = {0};

    for (const char *at = name; *at; at++)
        buf_printf(&snake, "%s%c", isupper(*at) ? "_" : "", tolower(*at));
    json_t *value = json_object_get(message, name) ?: json_object_get(message, buf_text(&snake));
    return json_is_null(value) ? NULL : value;
}

const char *connect_text(const json_t *message, const char *name)
{
    return json_string_value(connect_field(message, name)) ?: "";
}

int64_t connect_number(const json_t *message, const char *name)
{
    const json_t *value = connect_field(message, name);

    return json_is_string(value) ? strtoll(json_string_value(value), NULL, 10)
                                 : json_integer_value(value);
}

/* Also leaves in `err->code` the status that Connect pairs with the code. */
static json_t *describe_failure(struct error *err)
{
    static const struct {
        int given, status;
        const char *code;
    } codes[] = {
        {400, 400, "invalid_argument"},
        {401, 401, "unauthenticated"},
        {403, 403, "permission_denied"},
        {404, 404, "not_found"},
        {409, 409, "already_exists"},
        {413, 429, "resource_exhausted"},
        {429, 429, "resource_exhausted"},
        {507, 429, "resource_exhausted"},
        {501, 501, "unimplemented"},
        {504, 504, "deadline_exceeded"},
        {0, 500, "internal"},
    };
    size_t i = 0;

    while (codes[i].given && codes[i].given != err->code)
        i++;
    err->code = codes[i].status;
    return json_pack("{ssso}", "code", codes[i].code, "message", json_report_text(err->text));
}

static int64_t number_in_field(const struct http *http, const char *name, int64_t most)
{
    int64_t number = strtoll(fields_get(&http->fields, name) ?: "", NULL, 10);

    return LESSER(number, most);
}

static int take_input(struct request *request, enum call_kind kind, struct error *err)
{
    int64_t timeout = number_in_field(request->http, "connect-timeout-ms", 9999999999);
    int64_t quiet = number_in_field(request->http, "keepalive-ping-interval", 1800);

    request->deadline = timeout > 0 ? clock_steady() + timeout * NS_PER_MS : INT64_MAX;
    request->quiet = (quiet > 0 ? quiet : QUIET_SECONDS) * NS_PER_SECOND;
    if (kind == CALL_UNARY)
        return http_read_object(request->http, CONNECT_MESSAGE_MAX, &request->input, err);
    int got = connect_receive(request, err);
    TRY(got);
    if (got == 0 || (kind == CALL_STREAMS_OUT && http_read(request->http, &(char){0}, 1) != 0))
        return HTTP_FAIL(err, 400, "this call takes one message");
    return 0;
}

void connect_serve(struct request *request, enum call_kind kind, envd_handler *handle)
{
    struct http *http = request->http;
    struct error err;

    if (!fields_have_token(&http->fields, "content-type",
                           kind == CALL_UNARY ? "application/json" : STREAM_TYPE)) {
        http_reply_error(http, 415, "this envd speaks Connect with JSON only");
        return;
    }
    bool failed = take_input(request, kind, &err) < 0 || handle(request, &err) < 0;
    if (kind == CALL_UNARY) {
        json_t *answer = failed ? describe_failure(&err) : TAKE(request->output);

        http_reply_json(http, failed ? err.code : 200, answer);
        return;
    }
    AUTO_JSON *end = failed ? json_pack("{so}", "error", describe_failure(&err)) : json_object();
    AUTO_FREE char *text = json_dumps(end, JSON_COMPACT);
    if (text && send_envelope(http, FLAG_END, text, &err) == 0)
        http_end(http);
}
