/*
 * berm-remote makes a Streamable HTTP server look like one on standard input and output. It
 * runs in the server's sandbox, and has no credential: the gateway adds that.
 */
#include <curl/curl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/say.h"
#include "base/text.h"
#include "remote/headers.h"
#include "rpc/events.h"

#define CONNECT_SECONDS 30L
#define PARTING_SECONDS 1L
#define RESUMPTIONS_MAX 1000
#define RESUME_PAUSE NS_PER_SECOND

struct exchange {
    struct remote *remote;
    CURL *handle; /* NULL while it waits to be resumed */
    struct curl_slist *fields;
    struct rpc request; /* empty for the stream on which the server speaks unasked */
    struct events events;
    struct buf body;
    bool answered;
    unsigned resumed;
    int64_t due;
    char problem[CURL_ERROR_SIZE];
};

struct remote {
    const char *url;
    CURLM *multi;
    char *session, *revision; /* of the older revisions */
    json_t *schemas;
    struct {
        struct exchange **items;
        size_t count;
    } exchanges;
};

static void emit(json_t *message)
{
    AUTO_BUF line = {0};

    rpc_frame(message, &line);
    fd_write_all(STDOUT_FILENO, line.data, line.len);
    json_decref(message);
}

static void learn(struct remote *remote, const char *method, const json_t *result)
{
    size_t index;
    json_t *tool;

    if (text_equal(method, "initialize"))
        text_replace(&remote->revision, rpc_text(result, "protocolVersion"));
    if (text_equal(method, "tools/list"))
        json_array_foreach (json_object_get(result, "tools"), index, tool)
            json_object_set(remote->schemas, rpc_text(tool, "name"),
                            json_object_get(tool, "inputSchema"));
}

static void take_message(struct buf *text, void *context)
{
    struct exchange *exchange = context;
    const struct rpc *request = &exchange->request;
    AUTO_RPC message = {0};

    if (text->len == 0 || rpc_parse(text->data, text->len, &message, &(struct error){0}) < 0)
        return;
    bool answers = message.kind == RPC_RESPONSE && request->kind == RPC_REQUEST && request->id &&
                   (!message.id || json_equal(message.id, request->id));
    exchange->answered |= answers;
    if (answers)
        learn(exchange->remote, request->method, message.result);
    /* An error of the transport has no id. */
    if (answers && !message.id) {
        emit(json_pack("{sssOsO}", "jsonrpc", "2.0", "id", request->id, "error", message.error));
        return;
    }
    buf_add_char(text, '\n');
    fd_write_all(STDOUT_FILENO, text->data, text->len);
}

static bool is_stream(const struct exchange *exchange)
{
    const char *type = NULL;

    curl_easy_getinfo(exchange->handle, CURLINFO_CONTENT_TYPE, &type);
    return type && strncasecmp(type, "text/event-stream", strlen("text/event-stream")) == 0;
}

static size_t take_body(char *bytes, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    size_t len = size * count;

    if (is_stream(exchange))
        return events_feed(&exchange->events, bytes, len, take_message, exchange) ? len : 0;
    buf_add(&exchange->body, bytes, len);
    return exchange->body.len <= RPC_MESSAGE_MAX ? len : 0;
}

static size_t take_field(char *bytes, size_t size, size_t count, void *context)
{
    static const char name[] = "mcp-session-id:";
    struct exchange *exchange = context;
    AUTO_FREE char *line = text_slice(bytes, size * count);

    if (text_equal(exchange->request.method, "initialize") &&
        strncasecmp(line, name, strlen(name)) == 0)
        text_replace(&exchange->remote->session, text_trim(line + strlen(name)));
    return size * count;
}

/* With no `body` this is a GET. */
static void prepare(struct exchange *exchange, const char *body, size_t len)
{
    const struct remote *remote = exchange->remote;
    const char *revision = headers_revision(&exchange->request);
    CURL *handle = exchange->handle = curl_easy_init();
    AUTO_STRV fields = {0};

    strv_add_words(&fields, body ? WORDS("Accept: application/json, text/event-stream",
                                         "Content-Type: application/json", "Expect:")
                                 : WORDS("Accept: text/event-stream"));
    headers_add(&fields, "MCP-Protocol-Version", revision ? revision : remote->revision);
    headers_add(&fields, "Mcp-Session-Id", remote->session);
    headers_add(&fields, "Last-Event-ID", exchange->events.id.data);
    if (revision && body)
        headers_mirror(&exchange->request, remote->schemas, &fields);
    curl_slist_free_all(TAKE(exchange->fields));
    STRV_EACH (field, &fields)
        exchange->fields = curl_slist_append(exchange->fields, field);
    curl_easy_setopt(handle, CURLOPT_URL, remote->url);
    curl_easy_setopt(handle, CURLOPT_USERAGENT, "berm/" BERM_VERSION);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, exchange->fields);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, exchange->problem);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, exchange);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, take_field);
    curl_easy_setopt(handle, CURLOPT_HEADERDATA, exchange);
    if (getenv("CURL_CA_BUNDLE"))
        curl_easy_setopt(handle, CURLOPT_CAINFO, getenv("CURL_CA_BUNDLE"));
    if (body) {
        curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)len);
        curl_easy_setopt(handle, CURLOPT_COPYPOSTFIELDS, body);
    }
}

/* Takes `request`. */
static void begin(struct remote *remote, struct rpc request, const char *body, size_t len)
{
    struct exchange *exchange = memory_zeroed(1, sizeof(*exchange));

    *exchange = (struct exchange){remote, .request = request};
    *APPEND(&remote->exchanges) = exchange;
    prepare(exchange, body, len);
    curl_multi_add_handle(remote->multi, exchange->handle);
}

static void hang_up(struct exchange *exchange)
{
    if (exchange->handle)
        curl_multi_remove_handle(exchange->remote->multi, exchange->handle);
    curl_easy_cleanup(TAKE(exchange->handle));
}

static void forget(struct exchange *exchange)
{
    struct remote *remote = exchange->remote;

    FOR_EACH (slot, &remote->exchanges)
        if (*slot == exchange)
            *slot = remote->exchanges.items[--remote->exchanges.count];
    hang_up(exchange);
    curl_slist_free_all(exchange->fields);
    rpc_free(&exchange->request);
    events_free(&exchange->events);
    buf_free(&exchange->body);
    free(exchange);
}

static void explain(const struct exchange *exchange, long status)
{
    AUTO_FREE char *text =
        *exchange->problem ? text_format("berm cannot reach the server: %s", exchange->problem)
        : status == 401
            ? text_copy("the server wants a valid token (401); berm takes one with --token")
            : text_format("the server gave no answer (%ld): %.300s", status,
                          buf_text(&exchange->body));

    emit(rpc_error(exchange->request.id, RPC_INTERNAL_ERROR, text));
}

static void finish(struct exchange *exchange)
{
    const struct rpc *request = &exchange->request;
    bool is_owed = request->id && request->kind == RPC_REQUEST;
    long status = 0;

    curl_easy_getinfo(exchange->handle, CURLINFO_RESPONSE_CODE, &status);
    if (is_owed && status != 401 && status != 403)
        take_message(&exchange->body, exchange);
    /* In the older revision a server may close a stream, and expect the client to come back. */
    if (status == 200 && is_stream(exchange) && exchange->resumed++ < RESUMPTIONS_MAX &&
        (!request->whole || (is_owed && !exchange->answered && exchange->events.id.len > 0))) {
        hang_up(exchange);
        buf_free(&exchange->events.line);
        buf_free(&exchange->events.data);
        exchange->due = clock_steady() + RESUME_PAUSE;
        return;
    }
    if (is_owed && !exchange->answered)
        explain(exchange, status);
    if (text_equal(request->method, "notifications/initialized") && status / 100 == 2)
        begin(exchange->remote, (struct rpc){0}, NULL, 0);
    forget(exchange);
}

static void send_line(struct remote *remote, char *line, size_t len)
{
    struct rpc message = {0};
    bool passes = rpc_parse(line, len, &message, &(struct error){0}) == 0;

    /* In the newer revision, closing a request's stream is what cancels it. */
    if (passes && text_equal(message.method, "notifications/cancelled") && !remote->revision) {
        for (size_t i = remote->exchanges.count; i-- > 0;)
            if (json_equal(remote->exchanges.items[i]->request.id,
                           json_object_get(message.params, "requestId")))
                forget(remote->exchanges.items[i]);
        passes = false;
    }
    if (passes)
        begin(remote, message, line, len);
    else
        rpc_free(&message);
}

/* A pipe keeps order and HTTP does not, so nothing overtakes the handshake. */
static bool has_open(const struct remote *remote, bool *greeting)
{
    bool any = false;

    *greeting = false;
    FOR_EACH (slot, &remote->exchanges) {
        const char *method = (*slot)->request.method;

        any |= (*slot)->request.whole && !(*slot)->answered &&
               !text_equal(method, "subscriptions/listen");
        *greeting |= method && !(*slot)->answered &&
                     words_have(WORDS("initialize", "notifications/initialized"), method);
    }
    return any;
}

static void step(struct remote *remote)
{
    int left;

    FOR_EACH (slot, &remote->exchanges) {
        if ((*slot)->handle || clock_steady() < (*slot)->due)
            continue;
        prepare(*slot, NULL, 0);
        curl_multi_add_handle(remote->multi, (*slot)->handle);
    }
    curl_multi_perform(remote->multi, &left);
    for (CURLMsg *done; (done = curl_multi_info_read(remote->multi, &left));) {
        char *exchange = NULL;

        curl_easy_getinfo(done->easy_handle, CURLINFO_PRIVATE, &exchange);
        finish((struct exchange *)(void *)exchange);
    }
}

static void part(struct remote *remote)
{
    struct exchange exchange = {remote};

    while (remote->exchanges.count > 0)
        forget(remote->exchanges.items[0]);
    if (!remote->session)
        return;
    prepare(&exchange, NULL, 0);
    curl_easy_setopt(exchange.handle, CURLOPT_CUSTOMREQUEST, "DELETE");
    curl_easy_setopt(exchange.handle, CURLOPT_TIMEOUT, PARTING_SECONDS);
    curl_easy_perform(exchange.handle);
}

int main(void)
{
    struct remote remote = {getenv(RPC_URL_VARIABLE), curl_multi_init(), .schemas = json_object()};
    struct rpc_reader reader = {0};
    bool greeting = false;

    if (!remote.url || !remote.multi) {
        say("this is a helper; run `berm mcp guard --url URL`");
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    for (;;) {
        struct curl_waitfd input = {STDIN_FILENO, CURL_WAIT_POLLIN, 0};
        char *line = NULL;
        size_t len = 0;

        step(&remote);
        bool is_owed = has_open(&remote, &greeting);
        int got = greeting ? 0 : rpc_next_line(&reader, &line, &len, &(struct error){0});
        if (got > 0)
            send_line(&remote, line, len);
        if (got != 0)
            continue;
        if (reader.ended && !is_owed)
            break;
        curl_multi_poll(remote.multi, &input, !reader.ended && !greeting, 1000, NULL);
        /* libcurl does not report a pipe that has been closed. */
        if (!reader.ended && !greeting && poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) > 0)
            rpc_fill(&reader, STDIN_FILENO);
    }
    part(&remote);
    _exit(0);
}
