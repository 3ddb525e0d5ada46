/* Which fields go into a sandbox with a request, and which come out with its response. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "http/relay.h"
#include "server/ports.h"
#include "server/worker.h"

/* A program inside may have keys of its own in the same fields, so berm's are told by their form.
 */
static bool stays_outside(bool shares_origin, const struct field *field)
{
    if (field_is_any(field, WORDS("x-api-key", "authorization")))
        return strstr(field->value, "e2b_") != NULL;
    return field_is_any(field, WORDS("e2b-traffic-access-token", "expect")) ||
           (shares_origin && field_is(field, "cookie"));
}

static bool stays_inside(bool shares_origin, const struct field *field)
{
    if (field_is_any(field, WORDS("strict-transport-security", "clear-site-data")) ||
        field_is_any(field, WORKER_FIELDS))
        return true;
    /* With a domain, it would reach the console and the other sandboxes. */
    if (field_is(field, "set-cookie")) {
        for (const char *at = strchr(field->value, ';'); at; at = strchr(at + 1, ';'))
            if (strncasecmp(at + 1 + strspn(at + 1, " \t"), "domain", strlen("domain")) == 0)
                return true;
        return shares_origin;
    }
    return shares_origin && field_is_any(field, WORDS("service-worker-allowed", "refresh", "link",
                                                      "nel", "report-to"));
}

static bool screen(const struct relay *relay, struct fields *response)
{
    bool shares_origin = *(const bool *)relay->context;
    struct fields passed = {0};

    FOR_EACH (field, response)
        if (!stays_inside(shares_origin, field))
            fields_add(&passed, field->name, field->value);
    fields_free(response);
    *response = passed;
    if (shares_origin) {
        fields_set(response, "Content-Security-Policy", "sandbox");
        fields_set(response, "X-Content-Type-Options", "nosniff");
        /* Or a cache would later give it out as the console's page of the same path. */
        fields_set(response, "Cache-Control", "no-store");
    }
    return true;
}

int ports_relay(const struct call *call, const struct buf *body, int inner, bool shares_origin,
                struct error *err)
{
    struct http *http = call->http;
    struct http far = {.fd = inner};
    AUTO_RELAY relay = {
        http, &far, "the sandbox", body, .screen = screen, .context = &shares_origin};
    AUTO(fields_free) struct fields fields = {0};

    FOR_EACH (field, &http->fields)
        if (!stays_outside(shares_origin, field))
            fields_add(&fields, field->name, field->value);
    fields_remove_hop(&fields);
    /* A worker's router has said how the client came. */
    if (!call->server->tag)
        fields_set(&fields, "X-Forwarded-Proto", http->cipher ? "https" : "http");
    return relay_run(&relay, &fields, err);
}
