/* The addresses that the user gives: of this server, of its issuer and of the issuer's keys. */
#pragma once

#include "base/error.h"

struct mcp_url {
    char *
        origin; /* as a browser sends it: in lower case, and without a port that is the usual one */
    char *host; /* an IPv6 address has its brackets */
    char *path; /* without a slash at its end, so it may be empty */
    bool is_secure;
};

#define AUTO_MCP_URL AUTO(mcp_url_free) struct mcp_url

/* Only http and https, and nothing that would need escaping in a header. */
int mcp_url_parse(const char *text, struct mcp_url *url, struct error *err);
void mcp_url_free(struct mcp_url *url);

/* By its spelling alone, since a name can be made to lead anywhere. */
bool mcp_host_is_loopback(const char *host);
