#include "mcp/excerpt.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

#define REPLACEMENT "\xef\xbf\xbd"

void excerpt_add(struct excerpt *excerpt, const char *bytes, size_t len)
{
    struct buf *tail = &excerpt->tail;
    size_t first = LESSER(len, excerpt->limit - excerpt->head.len);

    excerpt->total += len;
    buf_add(&excerpt->head, bytes, first);
    buf_add(tail, bytes, len);
    /* Not at each call, so that a byte is moved only once. */
    if (tail->len > 2 * excerpt->limit) {
        memmove(tail->data, tail->data + tail->len - excerpt->limit, excerpt->limit);
        buf_set_len(tail, excerpt->limit);
    }
}

bool excerpt_is_cut(const struct excerpt *excerpt)
{
    return excerpt->total > excerpt->limit;
}

size_t excerpt_clean_len(const char *bytes, size_t len)
{
    size_t at = 0;
    uint32_t point;

    for (size_t step;
         at < len && bytes[at] && (step = text_utf8_char(bytes + at, len - at, &point));)
        at += step;
    return at;
}

static void add_text(struct buf *out, const char *bytes, size_t len)
{
    for (size_t at = 0; at < len; at++) {
        size_t clean = excerpt_clean_len(bytes + at, len - at);

        buf_add(out, bytes + at, clean);
        at += clean;
        if (at < len)
            buf_add_text(out, REPLACEMENT);
    }
}

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

json_t *excerpt_text(const struct excerpt *excerpt)
{
    const char *head = buf_text(&excerpt->head);
    const char *end = buf_text(&excerpt->tail) + excerpt->tail.len;
    size_t first = excerpt->limit / 2;
    size_t last = excerpt->limit / 2;
    AUTO_BUF text = {0};

    if (!excerpt_is_cut(excerpt)) {
        add_text(&text, head, excerpt->head.len);
        return json_string(buf_text(&text));
    }
    for (int i = 0; i < 3; i++) {
        first -= continues_character(head[first]);
        last -= continues_character(*(end - last));
    }
    add_text(&text, head, first);
    buf_printf(&text,
               "\n[berm: output truncated, %" PRIu64 " of %" PRIu64 " bytes left out here]\n",
               excerpt->total - first - last, excerpt->total);
    add_text(&text, end - last, last);
    return json_string(buf_text(&text));
}

void excerpt_free(struct excerpt *excerpt)
{
    buf_free(&excerpt->head);
    buf_free(&excerpt->tail);
}
