/* Which port of which sandbox a request is for, and whether the caller may reach it. */
#include "server/ports.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "server/moving.h"
#include "server/worker.h"

#define ID_MAX 63
#define SIGNERS_MAX 20000 /* leases tried for a signed URL that names none */

struct address {
    char id[ID_MAX + 1]; /* empty if only a signature tells */
    uint16_t port;       /* 0 if it is malformed */
    bool by_host;
};

static uint16_t parse_port(const char *text, size_t len)
{
    unsigned long port =
        len <= 5 && strspn(text, "0123456789") == len ? strtoul(text, NULL, 10) : 0;

    return port <= UINT16_MAX ? (uint16_t)port : 0;
}

static bool parse_host(const struct server *server, const char *host, struct address *address)
{
    size_t digits = strspn(host, "0123456789");

    if (digits == 0 || host[digits] != '-' || !server->domain)
        return false;
    const char *id = host + digits + 1;
    size_t len = strcspn(id, ".:");
    if (len == 0 || len > ID_MAX || id[len] != '.')
        return false;
    const char *domain = id + len + 1;
    size_t domain_len = strcspn(server->domain, ":");
    if (strcspn(domain, ":") != domain_len || strncasecmp(domain, server->domain, domain_len) != 0)
        return false;
    *address = (struct address){.port = parse_port(host, digits), .by_host = true};
    memcpy(address->id, id, len);
    return true;
}

static bool is_signed(const struct http *http)
{
    AUTO_FREE char *signature =
        text_equal(http->path, "/files") ? http_query(http, "signature") : NULL;

    return signature != NULL;
}

static bool find_address(const struct server *server, const struct http *http,
                         struct address *address)
{
    const char *id = fields_get(&http->fields, "e2b-sandbox-id");
    const char *port = fields_get(&http->fields, "e2b-sandbox-port");

    if (parse_host(server, fields_get(&http->fields, "host") ?: "", address))
        return true;
    *address = (struct address){.port = id && port ? parse_port(port, strlen(port)) : PORT_ENVD};
    if (id && text_is_name(id, "", ID_MAX))
        memcpy(address->id, id, strlen(id));
    else if (id)
        address->port = 0;
    return id || is_signed(http);
}

bool ports_are_addressed(const struct server *server, const struct http *http)
{
    return find_address(server, http, &(struct address){0});
}

char *ports_named_id(const struct server *server, const struct http *http)
{
    struct address address;

    return find_address(server, http, &address) && address.port ? text_copy(address.id) : NULL;
}

static bool has_signed(const struct http *http, const struct lease *lease)
{
    AUTO_FREE char *given = http_query(http, "signature");
    AUTO_FREE char *path = http_query(http, "path");
    AUTO_FREE char *user = http_query(http, "username");
    AUTO_FREE char *expiry = http_query(http, "signature_expiration");
    bool writes = text_equal(http->method, "POST");
    unsigned char hash[crypto_hash_sha256_BYTES];

    if (!lease->envd_token || !(writes || words_have(WORDS("GET", "HEAD"), http->method)))
        return false;
    AUTO_FREE char *text =
        text_format("%s:%s:%s:%s%s%s", path ?: "", writes ? "write" : "read", user ?: "",
                    lease->envd_token, expiry ? ":" : "", expiry ?: "");
    crypto_hash_sha256(hash, (const unsigned char *)text, strlen(text));
    AUTO_FREE char *encoded = base64_encode(hash, sizeof(hash));
    AUTO_FREE char *expected = text_format("v1_%.*s", (int)strcspn(encoded, "="), encoded);
    return api_key_matches(given, expected);
}

static int check_expiry(const struct http *http, struct error *err)
{
    AUTO_FREE char *expiry = http_query(http, "signature_expiration");

    if (expiry && strtoll(expiry, NULL, 10) < clock_wall() / NS_PER_SECOND)
        return HTTP_FAIL(err, 401, "signature is already expired");
    return 0;
}

/* The SDK leaves the sandbox out of a signed URL when it has one address for all of them. */
static int find_signer(const struct call *call, struct address *address, struct error *err)
{
    AUTO_STRV ids = {0};

    TRY(check_expiry(call->http, err));
    leases_list(call->server, NULL, &ids);
    for (size_t i = 0; i < LESSER(ids.count, SIGNERS_MAX); i++) {
        AUTO_LEASE lease = {0};

        /* Anyone can send this, so the store is asked only about the one that has signed. */
        if (lease_load(call->server, ids.items[i], &lease, err) == 0 &&
            has_signed(call->http, &lease) && !moving_has_left(call->server, &lease)) {
            memcpy(address->id, lease.id, strnlen(lease.id, ID_MAX));
            return 0;
        }
    }
    return HTTP_FAIL(err, 401, "invalid signature");
}

int ports_find_signer(const struct call *call, char **id, struct error *err)
{
    struct address address = {0};

    TRY(find_signer(call, &address, err));
    *id = text_copy(address.id);
    return 0;
}

/* The SDK sends its access token with code, and not with the calls that manage contexts. */
static bool manages_contexts(const struct http *http)
{
    AUTO_STRV id = {0};

    /* Whatever listens there may resolve dots and escapes, and so reach another route. */
    if (http_matches(http, "/contexts/*", &id) || http_matches(http, "/contexts/*/restart", &id))
        return text_is_name(id.items[0], "-_", ID_MAX);
    return text_equal(http->path, "/contexts");
}

static int admit(struct http *http, const struct lease *lease, uint16_t port, struct error *err)
{
    const char *traffic = fields_get(&http->fields, "e2b-traffic-access-token");
    const char *token = fields_get(&http->fields, "x-access-token");

    if (port == PORT_INTERPRETER ? !token && manages_contexts(http) : port != PORT_ENVD) {
        if (!lease->traffic_token || api_key_matches(traffic, lease->traffic_token))
            return 0;
        return HTTP_FAIL(err, 403, "this sandbox needs %s E2B-Traffic-Access-Token",
                         traffic ? "another" : "an");
    }
    if (api_key_matches(token, lease->envd_token)) {
        fields_remove(&http->fields, WORDS("x-access-token"));
        return 0;
    }
    if (token || port != PORT_ENVD || !is_signed(http))
        return HTTP_FAIL(err, 401,
                         "unauthorized access: a valid access token or signature is needed");
    if (!has_signed(http, lease))
        return HTTP_FAIL(err, 401, "invalid signature");
    /* The signature covers the user in the query, and no other. Such URLs are made for browsers. */
    fields_remove(&http->fields, WORDS("authorization"));
    fields_set(&http->reply, "Access-Control-Allow-Origin", "*");
    return check_expiry(http, err);
}

static int reach(struct call *call, const struct address *address, struct error *err)
{
    struct http *http = call->http;
    AUTO_LEASE lease = {0};
    AUTO_BUF body = {0};

    if (lease_read(call->server, address->id, &lease, err) < 0) {
        if (worker_reconsider(call) == 0)
            return 0;
        return err->code == 404 ? HTTP_FAIL(err, 502, "The sandbox was not found") : -1;
    }
    /* It is open to all, so without a token it neither starts nor wakes anything. */
    if (address->port == PORT_ENVD && text_equal(http->path, "/health") &&
        !fields_get(&http->fields, "x-access-token")) {
        if ((lease.paused && !lease.drained) || lease_is_dead(call->server, &lease))
            return HTTP_FAIL(err, 502, "The sandbox was not found");
        http_reply_json(http, 204, NULL);
        return 0;
    }
    TRY(admit(http, &lease, address->port, err));
    TRY(ports_screen(call, &lease, address->port, &body, err));
    if (http->status)
        return 0;
    AUTO_FD inner = ports_dial(call, &lease, address->port, err);
    if (inner < 0)
        return worker_reconsider(call);
    return ports_relay(call, &body, inner, !address->by_host, err);
}

int ports_serve(struct call *call, struct error *err)
{
    struct address address;

    if (!find_address(call->server, call->http, &address) || address.port == 0)
        return HTTP_FAIL(err, 400, "the sandbox's id or port is malformed");
    if (!*address.id)
        TRY(find_signer(call, &address, err));
    if (reach(call, &address, err) == 0)
        return 0;
    if (err->code != 502 || call->http->status)
        return -1;
    http_reply_json(call->http, 502,
                    json_pack("{sssosisi}", "sandboxId", address.id, "message",
                              json_report_text(err->text), "port", address.port, "code", 502));
    return 0;
}
