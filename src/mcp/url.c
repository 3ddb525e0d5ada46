#include "mcp/url.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "policy/address.h"

static char *part_of(CURLU *parsed, CURLUPart part)
{
    char *found = NULL;

    curl_url_get(parsed, part, &found, CURLU_NO_DEFAULT_PORT);
    char *copy = text_copy(found ? found : "");
    curl_free(found);
    return copy;
}

int mcp_url_parse(const char *text, struct mcp_url *url, struct error *err)
{
    CURLU *parsed = curl_url();
    bool is_valid =
        !strpbrk(text, "\"\\#") && curl_url_set(parsed, CURLUPART_URL, text, 0) == CURLUE_OK;
    AUTO_FREE char *scheme = part_of(parsed, CURLUPART_SCHEME);
    AUTO_FREE char *user = part_of(parsed, CURLUPART_USER);
    AUTO_FREE char *port = part_of(parsed, CURLUPART_PORT);

    url->host = part_of(parsed, CURLUPART_HOST);
    url->path = part_of(parsed, CURLUPART_PATH);
    url->is_secure = text_equal(scheme, "https");
    curl_url_cleanup(parsed);
    for (const char *at = text; *at; at++)
        is_valid &= *at > ' ' && *at <= '~';
    if (!is_valid || *user || (!url->is_secure && !text_equal(scheme, "http")))
        return FAIL(err,
                    "\"%.200s\" is not an http or https URL in ASCII, without a user or a fragment",
                    text);
    for (char *at = url->host; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (text_ends(url->path, "/"))
        url->path[strlen(url->path) - 1] = '\0';
    url->origin = text_format("%s://%s%s%s", scheme, url->host, *port ? ":" : "", port);
    return 0;
}

void mcp_url_free(struct mcp_url *url)
{
    free(TAKE(url->origin));
    free(TAKE(url->host));
    free(TAKE(url->path));
}

bool mcp_host_is_loopback(const char *host)
{
    size_t bracket = *host == '[' && text_ends(host, "]");
    AUTO_FREE char *bare = text_slice(host + bracket, strlen(host) - 2 * bracket);
    struct address address;

    return strcasecmp(host, "localhost") == 0 ||
           (address_parse(bare, &address) && address_kind(address) == ADDRESS_LOOPBACK);
}
