#include "envd/multipart.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define BOUNDARY_MAX 200
#define PIECE 65536
#define LINE_LEN_MAX 16384
#define LINES_MAX 64

/* The value of a field's parameter, or NULL. */
static char *parameter(const char *field, const char *name)
{
    for (const char *at = strchr(field, ';'); at; at = strchr(at, ';')) {
        AUTO_BUF value = {0};

        at += 1 + strspn(at + 1, " \t");
        size_t len = strcspn(at, "=;");
        bool wanted = len == strlen(name) && strncasecmp(at, name, len) == 0;
        at += len + (at[len] == '=');
        if (*at != '"')
            buf_add(&value, at, strcspn(at, "; \t"));
        else
            for (at++; *at && *at != '"'; at++) {
                at += at[0] == '\\' && (at[1] == '"' || at[1] == '\\');
                buf_add_char(&value, *at);
            }
        if (wanted)
            return buf_take(&value);
    }
    return NULL;
}

int multipart_open(struct multipart *form, const char *type, byte_source *source, void *context,
                   struct error *err)
{
    AUTO_FREE char *boundary = parameter(type, "boundary");

    if (!boundary || !*boundary || strlen(boundary) > BOUNDARY_MAX)
        return HTTP_FAIL(err, 400, "the form has no boundary");
    *form = (struct multipart){source, context, text_format("\r\n--%s", boundary)};
    /* So the first delimiter looks like the others. */
    buf_add_text(&form->held, "\r\n");
    return 0;
}

static size_t unread(const struct multipart *form)
{
    return form->held.len - form->taken;
}

/* Fails at the end too, which may only follow the last delimiter. */
static int fill(struct multipart *form)
{
    size_t len = unread(form);

    memmove(form->held.data, form->held.data + form->taken, len);
    buf_set_len(&form->held, len);
    form->taken = 0;
    ssize_t got = form->source(form->context, buf_reserve(&form->held, PIECE), PIECE);
    if (got <= 0)
        return -1;
    buf_set_len(&form->held, len + (size_t)got);
    return 0;
}

ssize_t multipart_read(void *context, void *bytes, size_t len)
{
    struct multipart *form = context;
    size_t delimiter_len = strlen(form->delimiter);

    while (unread(form) < delimiter_len)
        TRY(fill(form));
    const char *start = form->held.data + form->taken;
    size_t seen = LESSER(unread(form), len + delimiter_len);
    const char *found = memmem(start, seen, form->delimiter, delimiter_len);
    size_t clear = found ? (size_t)(found - start) : seen - delimiter_len + 1;
    len = LESSER(len, clear);
    memcpy(bytes, start, len);
    form->taken += len;
    return (ssize_t)len;
}

static char *take_line(struct multipart *form)
{
    for (;;) {
        const char *start = form->held.data + form->taken;
        const char *end = memmem(start, LESSER(unread(form), LINE_LEN_MAX), "\r\n", 2);

        if (end) {
            form->taken += (size_t)(end - start) + 2;
            return memchr(start, 0, (size_t)(end - start))
                       ? NULL
                       : text_slice(start, (size_t)(end - start));
        }
        if (unread(form) >= LINE_LEN_MAX || fill(form) < 0)
            return NULL;
    }
}

static int take_head(struct multipart *form)
{
    AUTO_FREE char *padding = take_line(form);

    for (int i = 0; padding && !*text_trim(padding) && i < LINES_MAX; i++) {
        AUTO_FREE char *line = take_line(form);

        if (!line || !*line)
            return line ? 1 : -1;
        if (!form->name && !form->filename &&
            strncasecmp(line, "content-disposition:", strlen("content-disposition:")) == 0) {
            form->name = parameter(line, "name");
            form->filename = parameter(line, "filename");
        }
    }
    return -1;
}

static int advance(struct multipart *form)
{
    char skipped[4096];

    for (ssize_t got = 1; got > 0;)
        TRY(got = multipart_read(form, skipped, sizeof(skipped)));
    form->taken += strlen(form->delimiter);
    while (unread(form) < 2)
        TRY(fill(form));
    return memcmp(form->held.data + form->taken, "--", 2) == 0 ? 0 : take_head(form);
}

int multipart_next(struct multipart *form, struct error *err)
{
    free(TAKE(form->name));
    free(TAKE(form->filename));
    int result = advance(form);
    return result < 0 ? HTTP_FAIL(err, 400, "the form is cut short or malformed") : result;
}

void multipart_free(struct multipart *form)
{
    free(TAKE(form->delimiter));
    free(TAKE(form->name));
    free(TAKE(form->filename));
    buf_free(&form->held);
}
