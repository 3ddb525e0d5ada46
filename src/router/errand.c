/* A client's request as a worker gets it, and the response as the client does. */
#include <string.h>

#include "base/text.h"
#include "router/router.h"

static void copy_fields(const struct worker_errand *errand, struct fields *fields)
{
    const struct http *http = errand->call->http;

    FOR_EACH (field, &http->fields)
        fields_add(fields, field->name, field->value);
    fields_remove_hop(fields);
    fields_remove(fields, WORKER_FIELDS);
    fields_remove(fields, WORDS("expect"));
    /* These decided the route, so no Connection field may take them away. */
    for (const char *const *name = WORDS("Host", "E2b-Sandbox-Id", "E2b-Sandbox-Port"); *name;
         name++)
        if (fields_get(&http->fields, *name))
            fields_set(fields, *name, fields_get(&http->fields, *name));
    fields_set(fields, WORKER_DOMAIN, errand->call->server->domain);
    fields_set(fields, "X-Forwarded-Proto", http->cipher ? "https" : "http");
}

void errand_compose(const struct worker_errand *errand, const char *method, const char *target,
                    struct buf *request)
{
    const struct http *http = errand->call->http;
    AUTO(fields_free) struct fields fields = {0};
    AUTO_FREE char *length = text_format("%zu", errand->body.len);

    copy_fields(errand, &fields);
    fields_set(&fields, "Content-Length", length);
    /* An answer is read with its body, which the client of a HEAD then does not get. */
    relay_write_head(method
                         ?: text_equal(http->method, "HEAD") ? "GET"
                                                             : http->method,
                     target ?: http->target, &fields, request);
    buf_add(request, buf_text(&errand->body), errand->body.len);
}

int errand_reply(const struct worker_errand *errand, struct answer *answer)
{
    struct http *http = errand->call->http;
    struct reply *reply = &answer->reply;

    fields_remove_hop(&reply->fields);
    fields_remove(&reply->fields, WORDS("content-length", WORKER_PLACES));
    FOR_EACH (field, &reply->fields)
        fields_set(&http->reply, field->name, field->value);
    fields_set(&http->reply, WORKER_NAME, answer->worker->name);
    http_reply(http, reply->status, NULL, reply->body.data, reply->body.len);
    return 0;
}

struct trip {
    const struct worker_errand *errand;
    const struct worker *worker;
};

static bool screen(const struct relay *relay, struct fields *response)
{
    const struct trip *trip = relay->context;

    if (fields_get(response, WORKER_REFUSAL))
        return false;
    fields_set(response, WORKER_NAME, trip->worker->name);
    if (trip->errand->conclude)
        trip->errand->conclude(trip->errand, trip->worker, relay->reply.status);
    return true;
}

static bool is_lost(const struct relay *relay)
{
    return worker_is_lost(((const struct trip *)relay->context)->worker);
}

int errand_relay(const struct worker_errand *errand, struct worker *worker, const char *id,
                 struct error *err)
{
    AUTO_LINK link = {0};
    AUTO_RELAY relay = {errand->call->http,
                        &link.wire,
                        "the worker",
                        &errand->body,
                        errand->is_whole,
                        .keeps = true,
                        .outlasts_client = !errand->is_for_port,
                        .screen = screen,
                        .is_lost = is_lost,
                        .context = &(struct trip){errand, worker}};
    AUTO(fields_free) struct fields fields = {0};

    if (link_open(errand->router, worker, &link) < 0)
        return 0;
    copy_fields(errand, &fields);
    if (id)
        fields_set(&fields, WORKER_SANDBOX, id);
    int result = relay_run(&relay, &fields, err);
    if (result == 0 && relay.is_fit)
        link_keep(errand->router, &link);
    if (result == 0 ? !relay.is_withheld : !relay.was_unread)
        return result == 0 ? 1 : -1;
    return relay.has_taken
               ? errand_put_off(errand, "the worker has just begun to drain; send this again", err)
               : 0;
}

int errand_put_off(const struct worker_errand *errand, const char *why, struct error *err)
{
    fields_set(&errand->call->http->reply, "Retry-After", "1");
    return HTTP_FAIL(err, 503, "%s", why);
}
