#include "http/reply.h"

#define FRAMING_MAX ((size_t)2 * FIELDS_SIZE_MAX)

static int on_name(llhttp_t *parser, const char *at, size_t len)
{
    buf_add(&((struct reply *)parser->data)->name, at, len);
    return 0;
}

static int on_value(llhttp_t *parser, const char *at, size_t len)
{
    buf_add(&((struct reply *)parser->data)->value, at, len);
    return 0;
}

/* Trailers are dropped. */
static int on_field(llhttp_t *parser)
{
    struct reply *reply = parser->data;
    bool taken =
        reply->status || fields_receive(&reply->fields, buf_text(&reply->name), reply->name.len,
                                        buf_text(&reply->value), reply->value.len);

    buf_free(&reply->name);
    buf_free(&reply->value);
    return taken ? 0 : -1;
}

static int on_head(llhttp_t *parser)
{
    enum {
        GO_ON,
        NO_BODY,
        UPGRADE
    };
    struct reply *reply = parser->data;
    int status = parser->status_code;

    if (status < 100 || status > 599 || fields_length(&reply->fields) < -1)
        return -1;
    if (status < 200 && status != 101) {
        fields_free(&reply->fields);
        reply->fields = (struct fields){0};
        return NO_BODY;
    }
    reply->status = status;
    if (status == 101)
        return UPGRADE;
    /* A server may offer an upgrade in any response. */
    parser->upgrade = 0;
    return reply->is_for_head || status == 204 || status == 304 ? NO_BODY : GO_ON;
}

static int on_body(llhttp_t *parser, const char *at, size_t len)
{
    struct reply *reply = parser->data;

    reply->framing = 0;
    buf_add(&reply->body, at, len);
    return 0;
}

static int on_end(llhttp_t *parser)
{
    struct reply *reply = parser->data;

    reply->complete = reply->status != 0;
    return reply->complete ? HPE_PAUSED : 0;
}

void reply_open(struct reply *reply, bool is_for_head)
{
    static const llhttp_settings_t settings = {
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_header_value_complete = on_field,
        .on_headers_complete = on_head,
        .on_body = on_body,
        .on_message_complete = on_end,
    };

    *reply = (struct reply){.is_for_head = is_for_head};
    llhttp_init(&reply->parser, HTTP_RESPONSE, &settings);
    reply->parser.data = reply;
}

bool reply_feed(struct reply *reply, const char *bytes, size_t len)
{
    if (len == 0) {
        llhttp_finish(&reply->parser);
        return reply->complete;
    }
    reply->framing += len;
    llhttp_errno_t result = llhttp_execute(&reply->parser, bytes, len);
    if (reply->complete && reply->status == 101) {
        const char *rest = llhttp_get_error_pos(&reply->parser);

        buf_add(&reply->body, rest, (size_t)(bytes + len - rest));
    }
    return reply->complete || (result == HPE_OK && reply->framing <= FRAMING_MAX);
}

void reply_free(struct reply *reply)
{
    fields_free(&reply->fields);
    buf_free(&reply->body);
    buf_free(&reply->name);
    buf_free(&reply->value);
}
