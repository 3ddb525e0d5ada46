#include "cassette/coding.h"

#include <strings.h>
#include <zlib.h>
#include <zstd.h>

#include "base/units.h"

#define PIECE_SIZE (64 * KIB)
#define ANY_HEADER (MAX_WBITS + 32)

static bool undo_zlib(const struct buf *body, size_t limit, struct buf *out)
{
    z_stream stream = {.next_in = (Bytef *)body->data, .avail_in = (uInt)body->len};
    int result = inflateInit2(&stream, ANY_HEADER);

    while (result == Z_OK && out->len <= limit) {
        stream.next_out = (Bytef *)buf_reserve(out, PIECE_SIZE);
        stream.avail_out = PIECE_SIZE;
        result = inflate(&stream, Z_NO_FLUSH);
        buf_set_len(out, out->len + PIECE_SIZE - stream.avail_out);
    }
    inflateEnd(&stream);
    return result == Z_STREAM_END && stream.avail_in == 0;
}

static bool undo_zstd(const struct buf *body, size_t limit, struct buf *out)
{
    ZSTD_DCtx *context = ZSTD_createDCtx();
    ZSTD_inBuffer input = {body->data, body->len};
    size_t owed = 1;

    for (bool more = context; more && out->len <= limit;) {
        ZSTD_outBuffer output = {buf_reserve(out, PIECE_SIZE), PIECE_SIZE};

        owed = ZSTD_decompressStream(context, &output, &input);
        buf_set_len(out, out->len + output.pos);
        more =
            !ZSTD_isError(owed) && (input.pos < input.size || (owed && output.pos == PIECE_SIZE));
    }
    ZSTD_freeDCtx(context);
    return owed == 0 && input.pos == input.size;
}

bool coding_undo(const char *coding, size_t limit, struct buf *body)
{
    AUTO_BUF plain = {0};
    bool whole = false;

    if (strcasecmp(coding, "zstd") == 0)
        whole = undo_zstd(body, limit, &plain);
    else if (strcasecmp(coding, "gzip") == 0 || strcasecmp(coding, "x-gzip") == 0 ||
             strcasecmp(coding, "deflate") == 0)
        whole = undo_zlib(body, limit, &plain);
    if (!whole || plain.len > limit)
        return false;
    struct buf coded = *body;
    *body = plain;
    plain = coded;
    return true;
}
