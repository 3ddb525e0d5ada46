/*
 * Any bytes from a client are read as requests within the limits, or refused. No field that is
 * echoed can start a line of its own in the response.
 */
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "fuzz.h"
#include "http/http.h"

#define BODY_MAX 4096

static const uint8_t *unread;
static size_t left, piece;
static size_t responses;

static ssize_t give(void *session, void *bytes, size_t len)
{
    size_t given = LESSER(LESSER(left, piece), len);

    (void)session;
    memcpy(bytes, unread, given);
    unread += given;
    left -= given;
    return (ssize_t)given;
}

static ssize_t take(void *session, const void *bytes, size_t len)
{
    (void)session;
    REQUIRE(len > 9 && memcmp(bytes, "HTTP/1.1 ", 9) == 0);
    REQUIRE(!memmem(bytes, len, "\nInjected", 9));
    responses += memcmp(bytes, "HTTP/1.1 100", 12) != 0;
    return (ssize_t)len;
}

static void answer(struct http *http)
{
    AUTO_FREE char *value = http_query(http, "a");
    AUTO_JSON *object = NULL;
    AUTO_STRV words = {0};
    struct error err;

    REQUIRE(*http->path == '/' && strlen(http->target) <= HTTP_TARGET_MAX);
    REQUIRE(fields_count(&http->fields, "Host") == 1 && http->fields.count <= FIELDS_COUNT_MAX);
    REQUIRE(words.count == 0 && http_matches(http, "/*/b/*", &words) == (words.count == 2));
    if (value)
        fields_set(&http->reply, "Echo", value);
    if (words.count == 0 && http_read_object(http, BODY_MAX, &object, &err) < 0)
        REQUIRE(http_reply_error(http, err.code, err.text) == 0 && err.code / 100 == 4);
    else
        http_reply_json(http, 200, json_incref(object));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct http_cipher cipher = {give, take};
    struct http http;
    size_t requests = 0;

    unread = data;
    left = size;
    piece = size % 2 ? 3 : SIZE_MAX;
    responses = 0;
    http_open(&http, -1);
    http.cipher = &cipher;
    for (; http_next(&http); requests++)
        answer(&http);
    REQUIRE(responses == requests || responses == requests + 1);
    /* Lingering would wait for a socket. */
    http.complete = true;
    http_close(&http);
    return 0;
}
