#include "gateway/exchange.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "gateway/credentials.h"
#include "gateway/screen.h"
#include "gateway/tape.h"

/* Of all the request bodies that are being gathered at one time. */
#define GATHERED_MAX (64 * MIB)

/* Of a request that needs approval. A body that is a stream may not come before the answer. */
#define SHOWN_MAX (2 * KIB)
#define SHOWN_PATIENCE (500 * NS_PER_MS)

struct exchange *exchange_new(struct connection *connection)
{
    struct exchange *exchange = memory_zeroed(1, sizeof(*exchange));

    exchange->connection = connection;
    exchange->request = connection->place;
    exchange->upload.bytes = evbuffer_new();
    exchange->received.bytes = evbuffer_new();
    exchange->download.bytes = evbuffer_new();
    LIST_INSERT_HEAD(&connection->exchanges, exchange, link);
    return exchange;
}

void exchange_free(struct exchange *exchange)
{
    if (!exchange)
        return;
    char *const texts[] = {exchange->method, exchange->target, exchange->authority,
                           exchange->phrase, exchange->path,   exchange->query,
                           exchange->details};
    taping_leave(exchange);
    playing_free(exchange->playback);
    for (size_t i = 0; i < COUNT(texts); i++)
        free(texts[i]);
    exchange->connection->gateway->gathered -= exchange->gathered;
    report_free_ticket(&exchange->connection->gateway->reports, &exchange->ticket);
    LIST_REMOVE(exchange, link);
    fields_free(&exchange->fields);
    fields_free(&exchange->response);
    fields_free(&exchange->trailers);
    evbuffer_free(exchange->upload.bytes);
    evbuffer_free(exchange->received.bytes);
    evbuffer_free(exchange->download.bytes);
    screen_free(exchange->screen);
    free(exchange->charged.items);
    free(exchange);
}

/* Returns whether that has made room. */
static bool discard(struct body *body)
{
    size_t len = evbuffer_get_length(body->bytes);

    evbuffer_drain(body->bytes, len);
    return len > 0;
}

bool exchange_response_has_body(const struct exchange *exchange)
{
    return !text_equal(exchange->method, "HEAD") && exchange->status != 204 &&
           exchange->status != 304;
}

static void explain(const struct exchange *exchange, const struct decision *decision,
                    struct buf *text)
{
    AUTO_FREE char *what = gateway_describe(&exchange->request);

    buf_printf(text, "berm %s %s: %s\n",
               decision->ruling == RULING_ALLOW ? "could not complete" : "blocked", what,
               decision->rule);
    if (exchange->details)
        buf_printf(text, "%s\n", exchange->details);
    if (*decision->remedy)
        buf_printf(text, "Whoever runs the sandbox can change that with: %s\n", decision->remedy);
}

void exchange_fail(struct exchange *exchange, int status, struct decision decision)
{
    AUTO_BUF text = {0};
    AUTO_BUF rule = {0};

    if (exchange->stage >= EXCHANGE_ANSWERED)
        return;
    taping_fail(exchange, status, &decision);
    if (exchange->ticket.state != TICKET_REFUSED)
        report_failure(&exchange->connection->gateway->reports, &exchange->request, &decision);
    report_free_ticket(&exchange->connection->gateway->reports, &exchange->ticket);
    exchange->stage = exchange->responded ? EXCHANGE_BROKEN : EXCHANGE_ANSWERED;
    if (exchange->responded)
        return;
    explain(exchange, &decision, &text);
    text_escape(&rule, decision.rule, strlen(decision.rule), "");
    AUTO_FREE char *length = text_format("%zu", text.len);
    fields_free(&exchange->response);
    fields_free(&exchange->trailers);
    fields_set(&exchange->response, "Content-Type", "text/plain; charset=utf-8");
    fields_set(&exchange->response, "X-Content-Type-Options", "nosniff");
    fields_set(&exchange->response, "Content-Length", length);
    fields_set(&exchange->response, "Berm-Rule", buf_text(&rule));
    if (status == 429)
        fields_set(&exchange->response, "Retry-After", "60");
    exchange->status = status;
    text_replace(&exchange->phrase, status == 502 ? "Bad Gateway" : "Blocked by berm");
    if (exchange_response_has_body(exchange))
        evbuffer_add(exchange->download.bytes, text.data, text.len);
    exchange->responded = exchange->download.ended = true;
}

void exchange_fail_to_reach(struct exchange *exchange)
{
    const struct decision *failure = &exchange->connection->route.failure;

    exchange->unreached = true;
    exchange_fail(exchange, failure->ruling == RULING_ALLOW ? 502 : 403, *failure);
}

/* Returns the status to refuse it with, or 0. */
static int check_authority(struct exchange *exchange, const char *authority, struct error *err)
{
    const struct request *place = &exchange->connection->place;
    struct host host;
    uint16_t port = 0;

    if (host_parse_authority(authority, &host, &port, err) < 0)
        return 400;
    if (!host_equal(&host, &place->host) || (port && port != place->port)) {
        error_set(err, 0, "the request is for another host, %s", host_format(&host, port).text);
        return 403;
    }
    text_replace(&exchange->authority, host_format(&host, port).text);
    return 0;
}

static int read_target(struct exchange *exchange, struct error *err)
{
    AUTO_URL url = {0};

    if (exchange->target[0] == '/')
        return url_parse_target(exchange->target, &exchange->path, &exchange->query, err) < 0 ? 400
                                                                                              : 0;
    if (url_parse(exchange->target, "", &url, err) < 0 || !text_starts(url.scheme, "http")) {
        error_set(err, 0, "the request's target is no path");
        return 400;
    }
    exchange->path = TAKE(url.path);
    exchange->query = TAKE(url.query);
    return check_authority(exchange, host_format(&url.host, url.port).text, err);
}

static int read_head(struct exchange *exchange, struct error *err)
{
    const char *host = fields_get(&exchange->fields, "host");
    const char *method = exchange->method;
    int status = 0;

    if (!method || !exchange->target || !*method ||
        method[strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")] ||
        words_have(WORDS("CONNECT", METHOD_WEBSOCKET), method)) {
        error_set(err, 0, "the method %.20s is never passed on", method ? method : "");
        return 403;
    }
    exchange->length = fields_length(&exchange->fields);
    if (exchange->length < -1 || (exchange->length > 0 && !exchange->has_body) ||
        fields_count(&exchange->fields, "host") > 1) {
        error_set(err, 0, "the request's length or host is ambiguous");
        return 400;
    }
    if (exchange->authority && (status = check_authority(exchange, exchange->authority, err)))
        return status;
    if ((host && (status = check_authority(exchange, host, err))) ||
        (status = read_target(exchange, err)))
        return status;
    if (!exchange->authority)
        exchange->authority =
            text_copy(host_format(&exchange->request.host, exchange->request.port).text);
    exchange->request.method = exchange->websocket ? METHOD_WEBSOCKET : method;
    exchange->request.path = exchange->path;
    exchange->request.query = exchange->query;
    return 0;
}

static void tidy_fields(struct exchange *exchange)
{
    struct fields *fields = &exchange->fields;
    bool trailers = fields_have_token(fields, "te", "trailers");
    AUTO_FREE char *length = text_format("%lld", (long long)exchange->length);

    fields_remove_hop(fields);
    /* With the last four, some servers take the request for one to another path or host. */
    fields_remove(fields, WORDS("host", "expect", "content-length", "x-original-url",
                                "x-rewrite-url", "x-forwarded-host", "x-host"));
    if (exchange->length >= 0)
        fields_set(fields, "Content-Length", length);
    if (trailers)
        fields_set(fields, "TE", "trailers");
}

static void decide_as(const struct exchange *exchange, const char *method, struct decision *worst)
{
    AUTO_FREE char *upper = text_slice(method, LESSER(strlen(method), 32));
    struct request request = exchange->request;

    for (char *c = upper; *c; c++)
        *c = (char)(isalpha((unsigned char)*c) ? toupper((unsigned char)*c) : ' ');
    request.method = text_trim(upper);
    struct decision decision = decide(exchange->connection->gateway->egress, &request);
    if (decision.ruling < worst->ruling)
        *worst = decision;
}

/* Frameworks let a request say that it means another method. */
static void find_other_methods(const struct exchange *exchange, struct strv *others)
{
    AUTO_URL_PARAMETER parameter = {0};

    FOR_EACH (field, &exchange->fields)
        if (field_is_any(field,
                         WORDS("x-http-method-override", "x-http-method", "x-method-override")))
            strv_split(others, field->value, ",");
    while (url_next_parameter(exchange->query, &parameter))
        if (strcasecmp(parameter.name, "_method") == 0)
            strv_add(others, parameter.value);
    strv_sort(others);
}

static struct decision judge(const struct exchange *exchange)
{
    struct decision worst = decide(exchange->connection->gateway->egress, &exchange->request);
    AUTO_STRV others = {0};

    find_other_methods(exchange, &others);
    if (others.count > 4)
        return decision_deny("it names too many methods");
    STRV_EACH (method, &others)
        decide_as(exchange, method, &worst);
    return worst;
}

struct decision exchange_decide_again(const struct exchange *exchange)
{
    struct exchange now = *exchange;

    if (exchange->stage != EXCHANGE_CLEARED && exchange->stage != EXCHANGE_HELD)
        return (struct decision){RULING_ALLOW};
    /* Its body has gone unread, and a new rule may care about that. */
    if (!now.judges_body && decide_scrutiny(now.connection->gateway->egress, &now.request).graphql)
        now.request.graphql = GRAPHQL_MUTATION;
    struct decision decision = judge(&now);
    if (decision.ruling == RULING_ASK && exchange->asked)
        decision.ruling = RULING_ALLOW;
    return decision;
}

static size_t head_size(const struct fields *fields)
{
    return fields->size + 4 * fields->count;
}

static bool spend(struct exchange *exchange, enum budget_kind kind, uint64_t now, uint64_t later)
{
    if (budget_left(&exchange->charged, kind) < now + later) {
        exchange_fail(exchange, kind == BUDGET_REQUESTS ? 429 : 403,
                      budget_denial(&exchange->charged, kind));
        return false;
    }
    connection_spend(exchange->connection, &exchange->charged, kind, now);
    return true;
}

bool exchange_may_send(struct exchange *exchange, size_t len)
{
    if (exchange->stage == EXCHANGE_CLEARED && spend(exchange, BUDGET_UPLOAD, len, 0))
        taping_upload(exchange, len);
    return exchange->stage == EXCHANGE_CLEARED;
}

static void classify_body(struct exchange *exchange)
{
    size_t len = evbuffer_get_length(exchange->upload.bytes);
    AUTO_BUF body = {0};

    exchange->request.graphql = GRAPHQL_MUTATION;
    if (!exchange->upload.ended && exchange->has_body)
        return;
    if (len > GRAPHQL_BODY_MAX || fields_get(&exchange->fields, "content-encoding") ||
        fields_count(&exchange->fields, "content-type") > 1)
        return;
    /* With an underscore it is no type to most servers, and they might take the body for a form. */
    FOR_EACH (field, &exchange->fields)
        if (field_is(field, "content-type") && strchr(field->name, '_'))
            return;
    evbuffer_copyout(exchange->upload.bytes, buf_reserve(&body, len), len);
    buf_set_len(&body, len);
    exchange->request.graphql =
        graphql_classify(exchange->query, fields_get(&exchange->fields, "content-type"), &body);
}

static void set_start_of(json_t *event, const char *key, const char *bytes, size_t len)
{
    AUTO_BUF text = {0};

    text_escape(&text, bytes, LESSER(len, SHOWN_MAX), "\n");
    json_object_set_new(event, key, json_report_text(buf_text(&text)));
}

/* What a person needs to see besides. No secret has been put in yet. */
static void add_details(const struct exchange *exchange, json_t *event)
{
    size_t len = evbuffer_get_length(exchange->upload.bytes);
    char body[SHOWN_MAX];
    AUTO_STRV others = {0};
    AUTO_BUF head = {0};

    find_other_methods(exchange, &others);
    AUTO_FREE char *methods = strv_join(&others, ",");
    if (*methods)
        set_start_of(event, "also_as", methods, strlen(methods));
    if (exchange->query)
        set_start_of(event, "query", exchange->query, strlen(exchange->query));
    FOR_EACH (field, &exchange->fields)
        buf_printf(&head, "%s: %s\n", field->name, field->value);
    set_start_of(event, "headers", head.data, head.len);
    if (!exchange->has_body)
        return;
    evbuffer_copyout(exchange->upload.bytes, body, sizeof(body));
    set_start_of(event, "body", body, len);
    json_object_set_new(event, "body_is_whole",
                        json_boolean(exchange->upload.ended && len <= SHOWN_MAX));
    if (exchange->length >= 0)
        json_object_set_new(event, "length", json_integer(exchange->length));
}

static void submit(struct exchange *exchange)
{
    struct gateway *gateway = exchange->connection->gateway;
    size_t head =
        head_size(&exchange->fields) + strlen(exchange->target) + strlen(exchange->method);

    exchange->judges_body = decide_scrutiny(gateway->egress, &exchange->request).graphql;
    if (exchange->judges_body)
        classify_body(exchange);
    struct decision decision = judge(exchange);
    exchange->asked = decision.ruling == RULING_ASK;
    if (exchange->asked && strlen(exchange->target) > SHOWN_MAX)
        decision = decision_deny("it is too long to be shown for approval (%.300s)", decision.rule);
    if (decision.ruling == RULING_DENY) {
        exchange_fail(exchange, 403, decision);
        return;
    }
    if (exchange->asked && exchange->has_body && exchange->stage == EXCHANGE_ARRIVING) {
        exchange->stage = EXCHANGE_GATHERING;
        exchange->gather_limit = SHOWN_MAX;
        exchange->gather_until = clock_steady() + SHOWN_PATIENCE;
        return;
    }
    budget_find(&gateway->meters, gateway->egress, &exchange->request, &exchange->charged);
    if (!spend(exchange, BUDGET_REQUESTS, 1, 0) || !spend(exchange, BUDGET_DOWNLOAD, 0, 1) ||
        !spend(exchange, BUDGET_UPLOAD, head, (uint64_t)GREATER(exchange->length, 0)))
        return;
    json_t *event = report_event("request", &exchange->request, &decision);
    if (exchange->asked)
        add_details(exchange, event);
    report_ticket(&gateway->reports, &exchange->ticket, event, exchange->connection->turn);
    exchange->stage = EXCHANGE_HELD;
}

static void clear(struct exchange *exchange)
{
    const struct connection *connection = exchange->connection;
    struct error err;

    if (exchange->ticket.state == TICKET_REFUSED) {
        struct decision refusal = judge(exchange);

        refusal.ruling = RULING_DENY;
        snprintf(refusal.rule, sizeof(refusal.rule), "%s", exchange->ticket.reason);
        exchange_fail(exchange, 403, refusal);
        return;
    }
    free(exchange->target);
    exchange->target = text_format("%s%s%s", exchange->path, exchange->query ? "?" : "",
                                   exchange->query ? exchange->query : "");
    if (connection->gateway->tape && tape_admit(exchange) != PROGRESS_DONE)
        return;
    if (!exchange->playback && (connection->scrutiny.secret || exchange->take)) {
        exchange->screen = screen_request(exchange);
        if (connection->scrutiny.secret && credentials_place(exchange, &err) < 0) {
            exchange_fail(exchange, 403, decision_deny("%s", err.text));
            return;
        }
    }
    exchange->stage = EXCHANGE_CLEARED;
}

void exchange_begin(struct exchange *exchange)
{
    const struct egress *egress = exchange->connection->gateway->egress;
    struct error err;
    int status = read_head(exchange, &err);

    if (status) {
        exchange_fail(exchange, status, decision_deny("%s", err.text));
        return;
    }
    tidy_fields(exchange);
    exchange->gather_limit =
        decide_scrutiny(egress, &exchange->request).graphql ? GRAPHQL_BODY_MAX : 0;
    exchange->gather_limit = GREATER(exchange->gather_limit, credentials_body_limit(exchange));
    if (exchange->connection->gateway->tape)
        tape_await_body(exchange);
    if (exchange->has_body && exchange->gather_limit > 0)
        exchange->stage = EXCHANGE_GATHERING;
    else
        submit(exchange);
}

void exchange_respond(struct exchange *exchange)
{
    struct fields *response = &exchange->response;
    struct error err;

    if (exchange->stage != EXCHANGE_CLEARED)
        return;
    json_t *event = report_event("response", &exchange->request, NULL);
    json_object_set_new(event, "status", json_integer(exchange->status));
    report_note(&exchange->connection->gateway->reports, event);
    fields_remove_hop(response);
    if (fields_length(response) < -1) {
        exchange_fail(exchange, 502, dial_failure("the response's length is ambiguous"));
        return;
    }
    if (exchange->screen && screen_response(exchange->screen, exchange, &err) < 0) {
        exchange_fail(exchange, 502, decision_deny("%s", err.text));
        return;
    }
    int64_t length = exchange_response_has_body(exchange) ? fields_length(response) : 0;
    if (spend(exchange, BUDGET_DOWNLOAD, head_size(response), (uint64_t)GREATER(length, 0)))
        taping_respond(exchange);
    exchange->responded = true;
}

static bool gather(struct exchange *exchange)
{
    struct gateway *gateway = exchange->connection->gateway;
    size_t len = evbuffer_get_length(exchange->upload.bytes);

    gateway->gathered += len - exchange->gathered;
    exchange->gathered = len;
    if (gateway->gathered > GATHERED_MAX)
        exchange_fail(exchange, 429,
                      decision_deny("too many large requests wait to be read whole"));
    else if (exchange->upload.ended || len > exchange->gather_limit ||
             (exchange->gather_until && clock_steady() >= exchange->gather_until))
        submit(exchange);
    if (exchange->stage == EXCHANGE_GATHERING && exchange->gather_until)
        exchange->connection->due = LESSER(exchange->connection->due, exchange->gather_until);
    return exchange->stage != EXCHANGE_GATHERING;
}

static bool pass_down(struct exchange *exchange)
{
    struct body *download = &exchange->download;
    size_t before = evbuffer_get_length(download->bytes);
    size_t waiting = evbuffer_get_length(exchange->received.bytes);
    struct error err;

    if (before >= connection_room(exchange->connection))
        return false;
    if (!exchange->screen) {
        evbuffer_add_buffer(download->bytes, exchange->received.bytes);
        download->ended = exchange->received.ended;
    } else if (screen_body(exchange->screen, exchange, &err) < 0) {
        exchange_fail(exchange, 502, decision_deny("%s", err.text));
    }
    size_t added = evbuffer_get_length(download->bytes) - before;
    spend(exchange, BUDGET_DOWNLOAD, added + (download->ended ? head_size(&exchange->trailers) : 0),
          0);
    taping_download(exchange, before);
    return added > 0 || download->ended || exchange->stage == EXCHANGE_BROKEN ||
           waiting != evbuffer_get_length(exchange->received.bytes);
}

bool exchange_advance(struct exchange *exchange)
{
    bool moved = exchange->stage == EXCHANGE_GATHERING && gather(exchange);

    if (exchange->stage == EXCHANGE_HELD && exchange->ticket.state != TICKET_WAITING) {
        clear(exchange);
        moved |= exchange->stage != EXCHANGE_HELD;
    }
    if (exchange->stage == EXCHANGE_CLEARED && exchange->playback)
        moved |= playing_advance(exchange);
    if (exchange->stage == EXCHANGE_CLEARED && exchange->responded && !exchange->download.ended)
        moved |= pass_down(exchange);
    if (exchange->stage >= EXCHANGE_ANSWERED) {
        moved |= discard(&exchange->upload);
        discard(&exchange->received);
    }
    if (exchange->stage == EXCHANGE_BROKEN)
        discard(&exchange->download);
    /* A gathered body counts until it has gone out. */
    size_t left = LESSER(exchange->gathered, evbuffer_get_length(exchange->upload.bytes));
    exchange->connection->gateway->gathered -= exchange->gathered - left;
    exchange->gathered = left;
    return moved;
}
