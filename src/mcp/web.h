/* The transport Streamable HTTP, as an OAuth 2.1 resource server, on the listener of `berm serve`.
 */
#pragma once

#include "mcp/keyset.h"
#include "mcp/service.h"
#include "mcp/url.h"
#include "server/server.h"

struct web {
    const struct mcp_service *service;
    const char *url;      /* by which clients know it, or NULL for where it listens */
    const char *issuer;   /* NULL takes every request, as that of one client */
    const char *audience; /* NULL for the URL */
    struct strv scopes;   /* a token needs all of them */
    struct strv origins;  /* of pages that may call it, beside its own */
    struct keyset keys;
    struct cancellations *cancellations; /* shared by all of its processes */
};

/* Returns once it has been told to end. */
int mcp_serve_http(struct web *web, struct server *server, struct tls_server *tls,
                   struct error *err);

/* The rest is shared between web.c and web_access.c. */

struct visit {
    const struct web *web;
    const struct server *server;
    struct http *http;
    char *resource; /* the server's URL */
    struct mcp_url url;
    char *subject;
    const char *tool; /* for the log */
};

/* Each of these leaves the status in `err->code`. */

/* Refuses a Host or an Origin that is not the server's, as after a DNS rebinding. */
int web_check_site(struct visit *visit, struct error *err);

/* Sets `subject`, or a challenge in the reply. */
int web_authenticate(struct visit *visit, struct error *err);

/* The document of RFC 9728, if the request is for that, or else NULL. */
json_t *web_metadata(const struct visit *visit);
