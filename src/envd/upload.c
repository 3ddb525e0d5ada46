/* POST /files: one file as it is, or a form of several. Either may be gzipped. */
#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <sys/xattr.h>
#include <zlib.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "envd/multipart.h"

#define PIECE 65536
#define FILES_MAX 10000
#define METADATA_FIELD "x-metadata-"
#define METADATA_TOTAL_MAX 4096

struct body {
    struct http *http;
    bool gzipped, whole; /* the second: it is at the end of a gzip member */
    z_stream stream;
    Bytef packed[PIECE];
};

static void body_free(struct body *body)
{
    if (body->gzipped)
        inflateEnd(&body->stream);
}

static ssize_t read_body(void *context, void *bytes, size_t len)
{
    struct body *body = context;
    z_stream *stream = &body->stream;

    if (!body->gzipped)
        return http_read(body->http, bytes, len);
    stream->next_out = bytes;
    stream->avail_out = (uInt)len;
    while (stream->avail_out == len) {
        if (stream->avail_in == 0) {
            ssize_t got = http_read(body->http, body->packed, sizeof(body->packed));

            if (got <= 0)
                return got == 0 && body->whole ? 0 : -1;
            stream->next_in = body->packed;
            stream->avail_in = (uInt)got;
        }
        int result = inflate(stream, Z_NO_FLUSH);
        body->whole = result == Z_STREAM_END;
        if ((body->whole ? inflateReset(stream) : result) != Z_OK)
            return -1;
    }
    return (ssize_t)(len - stream->avail_out);
}

static bool is_metadata(const struct field *field)
{
    return strncasecmp(field->name, METADATA_FIELD, strlen(METADATA_FIELD)) == 0;
}

static int check_metadata(const struct http *http, struct error *err)
{
    size_t total = 0;

    FOR_EACH (field, &http->fields) {
        if (!is_metadata(field))
            continue;
        size_t len = strlen(field->name) - strlen(METADATA_FIELD);
        total += strlen(METADATA_PREFIX) + len + strlen(field->value);
        if (len == 0 || strlen(METADATA_PREFIX) + len > XATTR_NAME_MAX ||
            total > METADATA_TOTAL_MAX)
            return HTTP_FAIL(err, 400,
                             "metadata may have keys of 1 to 246 bytes, and 4096 bytes in all");
    }
    return 0;
}

/* It replaces what the file had. */
static int write_metadata(const struct http *http, int fd)
{
    char names[XATTR_LIST_MAX];
    ssize_t len = flistxattr(fd, names, sizeof(names));

    for (const char *name = names; name - names < len; name += strlen(name) + 1)
        if (text_starts(name, METADATA_PREFIX))
            TRY(fremovexattr(fd, name));
    FOR_EACH (field, &http->fields) {
        if (!is_metadata(field))
            continue;
        AUTO_FREE char *name =
            text_format(METADATA_PREFIX "%s", field->name + strlen(METADATA_FIELD));
        for (char *at = name; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        TRY(fsetxattr(fd, name, field->value, strlen(field->value), 0));
    }
    return 0;
}

static int write_file(const struct request *request, const char *path, byte_source *source,
                      void *context, struct error *err)
{
    AUTO_FREE char *parent = path_parent(path);
    char piece[PIECE];
    ssize_t got;

    TRY(files_make_dirs(request, parent, err));
    /* A FIFO that nobody reads is not waited for. */
    AUTO_FD fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666);
    if (fd < 0)
        return errno == EISDIR ? HTTP_FAIL(err, 400, "path is a directory: %s", path)
                               : files_fail("create", path, err);
    struct stat st;
    if (fstat(fd, &st) < 0 || fcntl(fd, F_SETFL, 0) < 0 ||
        (S_ISREG(st.st_mode) && fchown(fd, request->user.uid, request->user.gid) < 0))
        return files_fail("give away", path, err);
    while ((got = source(context, piece, sizeof(piece))) > 0)
        if (fd_write_all(fd, piece, (size_t)got) < 0)
            return files_fail("write", path, err);
    if (got < 0)
        return HTTP_FAIL(err, 400, "the upload is cut short or malformed");
    return write_metadata(request->http, fd) < 0 ? files_fail("set the metadata of", path, err) : 0;
}

/* `written` has an entry for each path, in their order. */
static int store(const struct request *request, const char *given, byte_source *source,
                 void *context, json_t *written, struct error *err)
{
    AUTO_FREE char *path = NULL;

    TRY(files_resolve(request, given, &path, err));
    if (json_object_size(written) == FILES_MAX)
        return HTTP_FAIL(err, 400, "an upload may have %d files", FILES_MAX);
    if (json_object_get(written, path))
        return HTTP_FAIL(err, 400, "'%s' is twice in one upload; only the first was written", path);
    TRY(write_file(request, path, source, context, err));
    json_object_set_new_nocheck(written, path,
                                json_pack("{so so ss so*}", "path", json_report_text(path), "name",
                                          json_report_text(path_name(path)), "type", "file",
                                          "metadata", files_metadata(path)));
    return 0;
}

static int store_form(const struct request *request, const char *path, struct body *body,
                      json_t *written, struct error *err)
{
    AUTO_MULTIPART form = {0};
    int more;

    TRY(multipart_open(&form, fields_get(&request->http->fields, "content-type"), read_body, body,
                       err));
    while ((more = multipart_next(&form, err)) > 0)
        if (text_equal(form.name, "file"))
            TRY(store(request, path ?: form.filename ?: "", multipart_read, &form, written, err));
    for (char rest[256]; more == 0 && http_read(request->http, rest, sizeof(rest)) > 0;)
        continue;
    return more;
}

static json_t *values_of(json_t *object)
{
    json_t *values = json_array();
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value)
        json_array_append(values, value);
    return values;
}

int files_upload(struct request *request, struct error *err)
{
    const struct fields *fields = &request->http->fields;
    const char *encoding = fields_get(fields, "content-encoding") ?: "identity";
    AUTO(body_free) struct body body = {request->http, strcasecmp(encoding, "gzip") == 0};
    AUTO_FREE char *path = http_query(request->http, "path");
    AUTO_JSON *written = json_object();

    if (!body.gzipped && strcasecmp(encoding, "identity") != 0)
        return HTTP_FAIL(err, 400, "unsupported Content-Encoding: only gzip is known");
    if (body.gzipped && inflateInit2(&body.stream, 16 + MAX_WBITS) != Z_OK)
        return FAIL(err, "cannot start zlib");
    TRY(check_metadata(request->http, err));
    if (fields_have_token(fields, "content-type", "multipart/form-data"))
        TRY(store_form(request, path, &body, written, err));
    else if (!fields_have_token(fields, "content-type", "application/octet-stream"))
        return HTTP_FAIL(
            err, 400,
            "unsupported content type: send multipart/form-data or application/octet-stream");
    else if (!path)
        return HTTP_FAIL(err, 400, "path query parameter is required for raw body upload");
    else
        TRY(store(request, path, read_body, &body, written, err));
    http_reply_json(request->http, 200, values_of(written));
    return 0;
}
