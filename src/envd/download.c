/* GET /files, with one range or with gzip. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "envd/envd.h"

#define PIECE 65536
#define GZIP_MIN 1024
#define DATE_FORMAT "%a, %d %b %Y %H:%M:%S GMT"

static const char *type_of(const char *path)
{
    static const char *const types[][2] = {
        {".txt", "text/plain; charset=utf-8"},
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".csv", "text/csv; charset=utf-8"},
        {".json", "application/json"},
        {".pdf", "application/pdf"},
        {".png", "image/png"},
        {".jpg", "image/jpeg"},
        {".jpeg", "image/jpeg"},
        {".gif", "image/gif"},
        {".svg", "image/svg+xml"},
        {".webp", "image/webp"},
        {".mp4", "video/mp4"},
    };

    for (size_t i = 0; i < COUNT(types); i++)
        if (text_ends(path, types[i][0]))
            return types[i][1];
    return "application/octet-stream";
}

static void name_file(struct http *http, const char *name)
{
    AUTO_BUF encoded = {0};

    for (const unsigned char *at = (const unsigned char *)name; *at; at++)
        buf_printf(&encoded, isalnum(*at) || strchr("-._", *at) ? "%c" : "%%%02X", *at);
    AUTO_FREE char *value =
        text_format("inline; filename%s%s", encoded.len == strlen(name) ? "=" : "*=utf-8''",
                    buf_text(&encoded));
    fields_set(&http->reply, "Content-Disposition", value);
}

/* Returns the status. Several ranges are answered with the whole. */
static int choose_range(const char *range, int64_t size, int64_t *first, int64_t *len)
{
    char *end;

    if (!range || strchr(range, ',') || size == 0)
        return 200;
    if (!text_starts(range, "bytes="))
        return 416;
    range += strlen("bytes=");
    bool is_suffix = *range == '-';
    if (!isdigit((unsigned char)range[is_suffix]))
        return 416;
    int64_t number = strtoll(range + is_suffix, &end, 10), last = size - 1;
    *first = is_suffix ? size - LESSER(number, size) : number;
    if (!is_suffix && *end++ != '-')
        return 416;
    if (!is_suffix && isdigit((unsigned char)*end))
        last = strtoll(end, &end, 10);
    if (*end || *first >= size || last < *first)
        return 416;
    *len = LESSER(last, size - 1) - *first + 1;
    return 206;
}

/* A `len` of -1 is all that there is. */
static int send_plain(struct http *http, int fd, int64_t len)
{
    char piece[PIECE];

    while (len != 0) {
        ssize_t got = read(fd, piece, len < 0 ? sizeof(piece) : LESSER(sizeof(piece), (size_t)len));

        if (got <= 0)
            return got == 0 && len < 0 ? 0 : -1;
        TRY(http_write(http, piece, (size_t)got));
        len -= len < 0 ? 0 : got;
    }
    return 0;
}

static void end_deflating(z_stream *stream)
{
    deflateEnd(stream);
}

static int send_gzipped(struct http *http, int fd)
{
    AUTO(end_deflating) z_stream stream = {0};
    Bytef piece[PIECE], packed[PIECE];

    if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY) !=
        Z_OK)
        return -1;
    for (ssize_t got = 1; got > 0;) {
        TRY(got = read(fd, piece, sizeof(piece)));
        stream.next_in = piece;
        stream.avail_in = (uInt)got;
        do {
            stream.next_out = packed;
            stream.avail_out = sizeof(packed);
            deflate(&stream, got > 0 ? Z_NO_FLUSH : Z_FINISH);
            if (stream.avail_out < sizeof(packed))
                TRY(http_write(http, packed, sizeof(packed) - stream.avail_out));
        } while (stream.avail_out == 0);
    }
    return 0;
}

static int send_file(struct http *http, int fd, const struct stat *st, const char *path,
                     struct error *err)
{
    const char *unless = fields_get(&http->fields, "if-range");
    char date[64];
    /* The kernel's own files claim to be empty, or to fill a page. */
    int64_t first = 0, len = st->st_blocks == 0 && st->st_size <= 4096 ? -1 : st->st_size;

    if (st->st_size == 0 && pread(fd, date, 1, 0) == 0)
        len = 0;
    strftime(date, sizeof(date), DATE_FORMAT,
             gmtime_r(&st->st_mtime, &(struct tm){0}) ?: &(struct tm){0});
    fields_set(&http->reply, "Last-Modified", date);
    fields_set(&http->reply, "Accept-Ranges", "bytes");
    fields_set(&http->reply, "Vary", "Accept-Encoding");
    if (text_equal(fields_get(&http->fields, "if-modified-since"), date))
        return http_reply_json(http, 304, NULL), 0;
    int status = choose_range(
        !unless || text_equal(unless, date) ? fields_get(&http->fields, "range") : NULL,
        st->st_size, &first, &len);
    AUTO_FREE char *range = status == 206
                                ? text_format("bytes %lld-%lld/%lld", (long long)first,
                                              (long long)(first + len - 1), (long long)st->st_size)
                                : text_format("bytes */%lld", (long long)st->st_size);
    if (status != 200)
        fields_set(&http->reply, "Content-Range", range);
    if (status == 416)
        return HTTP_FAIL(err, 416, "the range is malformed, or outside the file");
    bool gzips = status == 200 && len >= GZIP_MIN &&
                 fields_have_token(&http->fields, "accept-encoding", "gzip");
    if (gzips)
        fields_set(&http->reply, "Content-Encoding", "gzip");
    name_file(http, path_name(path));
    if ((first > 0 && lseek(fd, first, SEEK_SET) < 0) ||
        http_begin(http, status, type_of(path), gzips ? -1 : len) < 0 ||
        (!text_equal(http->method, "HEAD") &&
         (gzips ? send_gzipped(http, fd) : send_plain(http, fd, len)) < 0))
        return FAIL(err, "cannot send '%s'", path);
    http_end(http);
    return 0;
}

int files_download(struct request *request, struct error *err)
{
    AUTO_FREE char *given = http_query(request->http, "path");
    AUTO_FREE char *path = NULL;
    struct stat st;

    TRY(files_resolve(request, given ?: "", &path, err));
    AUTO_FD fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &st) < 0)
        return files_fail("read", path, err);
    if (!S_ISREG(st.st_mode))
        return HTTP_FAIL(err, 400, "path '%s' is %s", path,
                         S_ISDIR(st.st_mode) ? "a directory" : "not a regular file");
    return send_file(request->http, fd, &st, path, err);
}
