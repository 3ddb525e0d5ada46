/* Forms, Connect's envelopes and a sandbox's responses read the same, however they are cut up. */
#include <string.h>

/* Only download.c's parser is called, so the rest of envd need not be linked. */
#pragma weak files_resolve
#pragma weak files_fail

#include "envd/download.c" /* NOLINT(bugprone-suspicious-include) */
#include "envd/multipart.h"
#include "fuzz.h"
#include "http/reply.h"

struct feed {
    const uint8_t *data;
    size_t size, step;
};

static ssize_t take(void *context, void *bytes, size_t len)
{
    struct feed *feed = context;

    len = LESSER(len, LESSER(feed->size, feed->step));
    memcpy(bytes, feed->data, len);
    feed->data += len;
    feed->size -= len;
    return (ssize_t)len;
}

static void read_form(struct feed feed, struct buf *out)
{
    AUTO_MULTIPART form = {0};
    struct error err;
    char piece[61];
    ssize_t got = 0;

    REQUIRE(multipart_open(&form, "multipart/form-data; boundary=\"b\"", take, &feed, &err) == 0);
    while (got == 0 && multipart_next(&form, &err) > 0) {
        buf_printf(out, "%s;%s;", form.name ?: "", form.filename ?: "");
        while ((got = multipart_read(&form, piece, sizeof(piece))) > 0)
            buf_add(out, piece, (size_t)got);
    }
}

static void read_envelopes(struct feed feed, struct buf *out)
{
    AUTO_JSON *message = NULL;
    struct error err;

    while (connect_read(take, &feed, &message, &err) > 0)
        buf_printf(out, "%zu;%s;", json_object_size(message), connect_text(message, "watcherId"));
}

static void read_response(struct feed feed, struct buf *out)
{
    AUTO_REPLY reply = {0};
    char piece[4096];

    reply_open(&reply, false);
    for (ssize_t got = 1; got > 0 && !reply.complete;) {
        got = take(&feed, piece, sizeof(piece));
        if (!reply_feed(&reply, piece, (size_t)got))
            return;
    }
    REQUIRE(reply.status == 101 || (reply.status >= 200 && reply.status <= 599));
    FOR_EACH (field, &reply.fields)
        REQUIRE(!strpbrk(field->name, "\r\n: ") && !strpbrk(field->value, "\r\n"));
    if (reply.status == 101)
        buf_add(&reply.body, feed.data, feed.size);
    buf_add(out, buf_text(&reply.body), reply.body.len);
}

/* A range that is granted lies within the file. */
static void read_range(const uint8_t *data, size_t size)
{
    AUTO_FREE char *range = text_slice(size ? (const char *)data : "", size);
    int64_t first = 0;
    int64_t len = 0;

    if (choose_range(range, 100, &first, &len) == 206)
        REQUIRE(first >= 0 && len > 0 && len <= 100 - first);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const readers[])(struct feed, struct buf *) = {read_form, read_envelopes,
                                                                 read_response};

    for (size_t i = 0; i < COUNT(readers); i++) {
        AUTO_BUF whole = {0};
        AUTO_BUF cut = {0};

        readers[i]((struct feed){data, size, SIZE_MAX}, &whole);
        readers[i]((struct feed){data, size, 1 + size % 7}, &cut);
        REQUIRE(buf_equal(&whole, &cut));
    }
    read_range(data, size);
    return 0;
}
