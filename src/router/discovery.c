#include "router/discovery.h"

#include <curl/curl.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "base/text_at.h"
#include "base/units.h"

#define NOMAD_USUAL "http://127.0.0.1:4646"
#define NOMAD_SECONDS 5L
#define NOMAD_ANSWER_MAX (16 * MIB)

/* The host of HOST:PORT, without brackets. NULL if that is not its form. */
static char *split_place(const char *place, uint16_t *port)
{
    const char *colon = strrchr(place, ':');
    size_t bracket = *place == '[' && colon && colon[-1] == ']';
    unsigned long number = colon ? strtoul(colon + 1, NULL, 10) : 0;

    if (number == 0 || number > UINT16_MAX || colon[1 + strspn(colon + 1, "0123456789")])
        return NULL;
    AUTO_FREE char *host = text_slice(place + bracket, (size_t)(colon - place) - 2 * bracket);
    *port = (uint16_t)number;
    return (bracket ? address_parse(host, &(struct address){0}) : text_is_name(host, "-_.", 254))
               ? TAKE(host)
               : NULL;
}

int discovery_parse(const char *text, struct discovery *discovery, struct error *err)
{
    bool is_good;
    uint16_t port;

    if (text_starts(text, "nomad:")) {
        discovery->service = text_copy(text + strlen("nomad:"));
        is_good = text_is_name(discovery->service, "-_.", 128);
    } else {
        strv_split(&discovery->places, text + (text_starts(text, "dns:") ? strlen("dns:") : 0),
                   ", ");
        is_good = discovery->places.count > 0;
    }
    STRV_EACH (place, &discovery->places) {
        AUTO_FREE char *host = split_place(place, &port);

        is_good &= host != NULL;
    }
    return is_good ? 0 : FAIL(err, "it takes nomad:SERVICE, dns:NAME:PORT or HOST:PORT,HOST:PORT");
}

static int resolve(const char *host, uint16_t port, struct endpoints *found, struct error *err)
{
    struct addrinfo *first = NULL;
    int problem = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &first);
    uint16_t ignored;

    if (problem)
        return FAIL(err, "cannot look up %s: %s", host, gai_strerror(problem));
    for (const struct addrinfo *each = first; each; each = each->ai_next)
        *APPEND(found) = (struct endpoint){address_from_socket(each->ai_addr, &ignored), port};
    freeaddrinfo(first);
    return 0;
}

static size_t keep_answer(const char *bytes, size_t size, size_t count, void *answer)
{
    buf_add(answer, bytes, size * count);
    return ((struct buf *)answer)->len <= NOMAD_ANSWER_MAX ? size * count : 0;
}

static const char *setting(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

/* It obeys the variables that Nomad's own command does. */
static int ask_nomad(const char *service, struct buf *answer, struct error *err)
{
    static const struct {
        const char *variable;
        CURLoption option;
    } files[] = {{"NOMAD_CACERT", CURLOPT_CAINFO},
                 {"NOMAD_CLIENT_CERT", CURLOPT_SSLCERT},
                 {"NOMAD_CLIENT_KEY", CURLOPT_SSLKEY}};
    const char *address = setting("NOMAD_ADDR") ?: NOMAD_USUAL;
    bool is_unix = text_starts(address, "unix://");
    const char *base = is_unix ? "http://localhost" : address;
    CURL *curl = curl_easy_init();
    char *space = curl_easy_escape(curl, setting("NOMAD_NAMESPACE") ?: "default", 0);
    AUTO_FREE char *url =
        text_format("%.*s/v1/service/%s?namespace=%s", (int)strlen(base) - text_ends(base, "/"),
                    base, service, space ?: "");
    AUTO_FREE char *token = text_format("X-Nomad-Token: %s", setting("NOMAD_TOKEN") ?: "");
    long status = 0;

    token[strcspn(token, "\r\n")] = '\0';
    struct curl_slist *fields = curl_slist_append(NULL, token);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, fields);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, NOMAD_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_answer);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, answer);
    if (is_unix)
        curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, address + strlen("unix://"));
    for (size_t i = 0; i < COUNT(files); i++)
        if (setting(files[i].variable))
            curl_easy_setopt(curl, files[i].option, setting(files[i].variable));
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_slist_free_all(fields);
    curl_free(space);
    curl_easy_cleanup(curl);
    if (result != CURLE_OK)
        return FAIL(err, "cannot reach Nomad at NOMAD_ADDR: %s", curl_easy_strerror(result));
    return status == 200 ? 0 : FAIL(err, "Nomad answers %ld: %.200s", status, buf_text(answer));
}

static int find_in_nomad(const char *service, struct endpoints *found, struct error *err)
{
    AUTO_BUF answer = {0};
    int result = 0;
    json_t *entry;
    size_t index;

    TRY(ask_nomad(service, &answer, err));
    AUTO_JSON *list = json_loadb(buf_text(&answer), answer.len, 0, NULL);
    if (!json_is_array(list))
        return FAIL(err, "Nomad's answer is no list of services");
    json_array_foreach (list, index, entry) {
        const char *host = text_at(entry, "Address");
        int64_t port = json_stored_number(entry, "Port");

        if (!host || port < 1 || port > UINT16_MAX)
            result = FAIL(err, "Nomad lists a %s without an address or a port", service);
        else if (resolve(host, (uint16_t)port, found, err) < 0)
            result = -1;
    }
    return result;
}

int discovery_find(const struct discovery *discovery, struct endpoints *found, struct error *err)
{
    int result = discovery->service ? find_in_nomad(discovery->service, found, err) : 0;

    STRV_EACH (place, &discovery->places) {
        uint16_t port = 0;
        AUTO_FREE char *host = split_place(place, &port);

        if (host && resolve(host, port, found, err) < 0)
            result = -1;
    }
    return result;
}

void discovery_free(struct discovery *discovery)
{
    free(TAKE(discovery->service));
    strv_free(&discovery->places);
}
