/* Who may call the server over HTTP. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "mcp/web.h"

#define METADATA_PATH "/.well-known/oauth-protected-resource"

int web_check_site(struct visit *visit, struct error *err)
{
    struct http *http = visit->http;
    const char *host = fields_get(&http->fields, "Host");
    const char *origin = fields_get(&http->fields, "Origin");
    AUTO_FREE char *reached =
        text_format("http%s://%s", visit->url.is_secure ? "s" : "", host ? host : "");
    AUTO_MCP_URL site = {0};

    /* Any port will do, because a tunnel or a proxy changes it. */
    if (mcp_url_parse(reached, &site, err) < 0 ||
        !(text_equal(site.host, visit->url.host) ||
          (mcp_host_is_loopback(site.host) && mcp_host_is_loopback(visit->server->host))))
        return HTTP_FAIL(err, 403, "the Host header does not name this server");
    if (!origin || text_equal(origin, site.origin) || text_equal(origin, visit->url.origin))
        return 0;
    if (!strv_has(&visit->web->origins, origin))
        return HTTP_FAIL(err, 403, "pages of that Origin may not call this server");
    fields_set(&http->reply, "Vary", "Origin");
    fields_set(&http->reply, "Access-Control-Allow-Origin", origin);
    fields_set(&http->reply, "Access-Control-Allow-Headers",
               "Authorization, Content-Type, MCP-Protocol-Version, Mcp-Method, Mcp-Name, "
               "Mcp-Session-Id");
    fields_set(&http->reply, "Access-Control-Expose-Headers", "WWW-Authenticate, Mcp-Session-Id");
    return 0;
}

json_t *web_metadata(const struct visit *visit)
{
    const struct web *web = visit->web;
    AUTO_FREE char *own = text_format(METADATA_PATH "%s", visit->url.path);

    if (!web->issuer || !words_have(WORDS(own, METADATA_PATH), visit->http->path))
        return NULL;
    return json_pack("{sss[s]s[s]ssso*}", "resource", visit->resource, "authorization_servers",
                     web->issuer, "bearer_methods_supported", "header", "resource_name", "berm",
                     "scopes_supported", web->scopes.count ? json_report_list(&web->scopes) : NULL);
}

/* `problem` is a code of RFC 6750, or NULL for a request that had no token. */
static int challenge(struct visit *visit, int status, const char *problem, struct error *err)
{
    AUTO_FREE char *scopes = strv_join(&visit->web->scopes, " ");
    AUTO_BUF value = {0};

    buf_printf(&value, "Bearer resource_metadata=\"%s" METADATA_PATH "%s\"", visit->url.origin,
               visit->url.path);
    if (*scopes)
        buf_printf(&value, ", scope=\"%s\"", scopes);
    if (problem)
        buf_printf(&value, ", error=\"%s\", error_description=\"%s\"", problem, err->text);
    fields_set(&visit->http->reply, "WWW-Authenticate", buf_text(&value));
    err->code = status;
    return -1;
}

int web_authenticate(struct visit *visit, struct error *err)
{
    const struct web *web = visit->web;
    const struct fields *fields = &visit->http->fields;
    const char *given = fields_get(fields, "Authorization");
    AUTO_TOKEN token = {0};

    if (!web->issuer)
        return 0;
    if (!given || strncasecmp(given, "Bearer ", 7) != 0) {
        error_set(err, 0, "this needs a bearer token");
        return challenge(visit, 401, NULL, err);
    }
    if (fields_count(fields, "Authorization") > 1) {
        error_set(err, 0, "there are two Authorization headers");
        return challenge(visit, 400, "invalid_request", err);
    }
    /* The claims come first, so that a token which is of no use causes no fetch. */
    if (token_parse(given + 7 + strspn(given + 7, " "), &token, err) < 0 ||
        token_check_claims(&token, web->issuer, web->audience ? web->audience : visit->resource,
                           clock_wall(), err) < 0)
        return challenge(visit, 401, "invalid_token", err);
    int is_signed = keyset_verify(&web->keys, &token, err);
    if (is_signed < 0) {
        server_log("keys", json_pack("{so}", "error", json_report_text(err->text)));
        return HTTP_FAIL(err, 503, "the issuer's keys cannot be had");
    }
    if (!is_signed) {
        error_set(err, 0, "no key of the issuer signed the token");
        return challenge(visit, 401, "invalid_token", err);
    }
    STRV_EACH (scope, &web->scopes) {
        if (token_has_scope(&token, scope))
            continue;
        error_set(err, 0, "the token lacks the scope %s", scope);
        return challenge(visit, 403, "insufficient_scope", err);
    }
    visit->subject = text_copy(token_subject(&token));
    return 0;
}
