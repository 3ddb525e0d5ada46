#include "gateway/screen.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/text.h"
#include "gateway/cursor.h"

#define PIECE_SIZE (64 * KIB)

/* With this, zlib tells gzip from deflate by itself. */
#define ANY_HEADER (MAX_WBITS + 32)

#define ENVELOPE_HEADER 5
#define ENVELOPE_COMPRESSED 1

#define FRAME_LAST 0x80
#define FRAME_RESERVED 0x70
#define FRAME_CONTROL 0x08
#define FRAME_MASKED 0x80
#define FRAME_SHORT_MAX 125

struct screen {
    const struct vault *vault;
    bool thorough; /* false where no secret is sent, but only a signature */
    bool decodes;  /* gzip is undone all the same, for a cassette */
    enum {
        FRAMING_NONE,
        FRAMING_ENVELOPES,
        FRAMING_WEBSOCKET
    } framing;
    z_stream *inflater;
    bool inflated_whole; /* nothing has come since the end of a compressed stream */
    struct masker masker;

    uint8_t header[10]; /* of the frame or envelope */
    size_t header_len;
    bool in_payload;
    uint64_t payload_left;
    uint8_t opcode;     /* for the next frame that is sent on */
    struct buf control; /* the payload of a control frame */
};

struct screen *screen_request(struct exchange *exchange)
{
    const struct gateway *gateway = exchange->connection->gateway;
    struct screen *screen = memory_zeroed(1, sizeof(*screen));
    struct fields *fields = &exchange->fields;

    static const struct vault empty;

    screen->vault = exchange->connection->scrutiny.secret ? &gateway->vault : &empty;
    bool only_aws = true;
    for (size_t i = 0; i < gateway->vault.count; i++) {
        const struct secret *secret = &gateway->egress->secrets.items[i];

        if (!decide_secret_fits(secret, &exchange->connection->place))
            continue;
        only_aws &= secret->place == PLACE_SIGV4;
        /* The last line of AWS's is the session token, if there is one. */
        screen->thorough |= !text_ends(gateway->vault.items[i].value, "\n");
    }
    screen->decodes = exchange->take && fields_have_token(fields, "accept-encoding", "gzip") &&
                      !fields_get(fields, "range");
    if (!screen->thorough && !screen->decodes)
        return screen;
    /* With ranges, a stored copy of a secret could be fetched a few bytes at a time. */
    if (!only_aws)
        fields_remove(fields, WORDS("range", "if-range"));
    fields_remove(fields, WORDS("sec-websocket-extensions", "grpc-accept-encoding",
                                "connect-accept-encoding"));
    fields_set(fields, "Accept-Encoding",
               fields_have_token(fields, "accept-encoding", "gzip") ? "gzip" : "identity");
    return screen;
}

static void mask_fields(const struct screen *screen, struct fields *fields)
{
    FOR_EACH (field, fields) {
        vault_mask(screen->vault, field->name, strlen(field->name));
        vault_mask(screen->vault, field->value, strlen(field->value));
    }
}

static int choose_decoding(struct screen *screen, struct fields *response, struct error *err)
{
    const char *coding = fields_get(response, "content-encoding");
    bool alone = fields_count(response, "content-encoding") == 1;

    if (!coding || (alone && (!*coding || strcasecmp(coding, "identity") == 0)))
        return 0;
    if (!alone || (strcasecmp(coding, "gzip") != 0 && strcasecmp(coding, "x-gzip") != 0 &&
                   strcasecmp(coding, "deflate") != 0))
        return FAIL(err, "the response is encoded with %.40s, which berm cannot search for secrets",
                    coding);
    screen->inflater = memory_zeroed(1, sizeof(*screen->inflater));
    screen->inflated_whole = true;
    fields_remove(response, WORDS("content-encoding", "content-length", "content-md5", "digest",
                                  "content-digest"));
    return inflateInit2(screen->inflater, ANY_HEADER) == Z_OK ? 0 : FAIL(err, "out of memory");
}

int screen_response(struct screen *screen, struct exchange *exchange, struct error *err)
{
    struct fields *response = &exchange->response;

    mask_fields(screen, response);
    if (exchange->phrase)
        vault_mask(screen->vault, exchange->phrase, strlen(exchange->phrase));
    const char *type = fields_get(response, "content-type");
    if (exchange->status == 101)
        screen->framing = FRAMING_WEBSOCKET;
    else if (type && !strstr(type, "-text") &&
             (text_starts(type, "application/grpc") || text_starts(type, "application/connect+")))
        screen->framing = FRAMING_ENVELOPES;
    if (!exchange_response_has_body(exchange) ||
        !(screen->thorough || (screen->decodes && fields_count(response, "content-encoding") == 1 &&
                               fields_have_token(response, "content-encoding", "gzip"))))
        return 0;
    return choose_decoding(screen, response, err);
}

static void send_frame(uint8_t first, struct evbuffer *payload, struct evbuffer *out)
{
    uint64_t len = evbuffer_get_length(payload);
    size_t extra = len > UINT16_MAX ? 8 : len > FRAME_SHORT_MAX ? 2 : 0;
    uint8_t header[10] = {first, extra == 8 ? 127 : extra == 2 ? 126 : (uint8_t)len};

    for (size_t i = 0; i < extra; i++)
        header[2 + i] = (uint8_t)(len >> 8 * (extra - 1 - i));
    evbuffer_add(out, header, 2 + extra);
    evbuffer_add_buffer(out, payload);
}

/* A message goes on in frames of the gateway's own cutting, since some of it may be held back. */
static void pass_frame_payload(struct screen *screen, struct cursor piece, struct evbuffer *out)
{
    struct evbuffer *payload = evbuffer_new();
    bool last = screen->payload_left == 0 && screen->header[0] & FRAME_LAST;

    if (screen->header[0] & FRAME_CONTROL) {
        buf_add(&screen->control, piece.at, piece.left);
        if (screen->payload_left == 0) {
            vault_mask(screen->vault, screen->control.data, screen->control.len);
            evbuffer_add(payload, buf_text(&screen->control), screen->control.len);
            send_frame(screen->header[0], payload, out);
            buf_free(&screen->control);
        }
    } else {
        masker_feed(&screen->masker, screen->vault, piece.at, piece.left, payload);
        if (last)
            masker_flush(&screen->masker, payload);
        if (last || evbuffer_get_length(payload) > 0) {
            send_frame((last ? FRAME_LAST : 0) | screen->opcode, payload, out);
            screen->opcode = 0;
        }
    }
    evbuffer_free(payload);
}

static size_t header_size(const struct screen *screen)
{
    uint8_t len = screen->header_len < 2 ? 0 : screen->header[1] & 0x7f;

    return screen->framing == FRAMING_ENVELOPES ? ENVELOPE_HEADER
           : len == 127                         ? 10
           : len == 126                         ? 4
                                                : 2;
}

static int read_header(struct screen *screen, struct evbuffer *out, struct error *err)
{
    struct cursor header = {screen->header, screen->header_len};
    uint8_t first = (uint8_t)cursor_number(&header, 1);

    screen->in_payload = true;
    if (screen->framing == FRAMING_ENVELOPES) {
        screen->payload_left = cursor_number(&header, 4);
        masker_feed(&screen->masker, screen->vault, screen->header, screen->header_len, out);
        return first & ENVELOPE_COMPRESSED && screen->thorough
                   ? FAIL(err, "a message is compressed, and berm cannot search it for secrets")
                   : 0;
    }
    uint8_t second = (uint8_t)cursor_number(&header, 1);
    screen->payload_left = header.left ? cursor_number(&header, header.left) : second & 0x7fU;
    if (first & FRAME_RESERVED || second & FRAME_MASKED ||
        (first & FRAME_CONTROL && screen->payload_left > FRAME_SHORT_MAX))
        return FAIL(err, "a WebSocket frame is compressed or malformed");
    if (!(first & FRAME_CONTROL) && first & 0x0f)
        screen->opcode = first & 0x0f;
    return 0;
}

static int pass(struct screen *screen, struct cursor input, struct evbuffer *out, struct error *err)
{
    if (screen->framing == FRAMING_NONE)
        masker_feed(&screen->masker, screen->vault, input.at, input.left, out);
    while (screen->framing != FRAMING_NONE && input.left > 0) {
        while (!screen->in_payload && input.left > 0) {
            screen->header[screen->header_len++] = (uint8_t)cursor_number(&input, 1);
            if (screen->header_len == header_size(screen))
                TRY(read_header(screen, out, err));
        }
        if (!screen->in_payload)
            break;
        struct cursor piece = cursor_take(&input, LESSER(input.left, screen->payload_left));
        screen->payload_left -= piece.left;
        if (screen->framing == FRAMING_WEBSOCKET)
            pass_frame_payload(screen, piece, out);
        else
            masker_feed(&screen->masker, screen->vault, piece.at, piece.left, out);
        if (screen->payload_left > 0)
            continue;
        if (screen->framing == FRAMING_ENVELOPES)
            masker_flush(&screen->masker, out);
        screen->in_payload = false;
        screen->header_len = 0;
    }
    return 0;
}

/* Returns how much it has put into `piece`. */
static ssize_t inflate_some(struct screen *screen, struct evbuffer *from, uint8_t *piece,
                            struct error *err)
{
    z_stream *inflater = screen->inflater;
    size_t len = LESSER(evbuffer_get_length(from), PIECE_SIZE / 4);

    if (len == 0 && screen->inflated_whole)
        return 0;
    inflater->next_in = len ? evbuffer_pullup(from, (ssize_t)len) : NULL;
    inflater->avail_in = (unsigned)len;
    inflater->next_out = piece;
    inflater->avail_out = PIECE_SIZE;
    int result = inflate(inflater, Z_SYNC_FLUSH);
    ssize_t made = (ssize_t)(PIECE_SIZE - inflater->avail_out);
    evbuffer_drain(from, len - inflater->avail_in);
    screen->inflated_whole = result == Z_STREAM_END;
    if (result == Z_STREAM_END)
        inflateReset(inflater);
    else if (result != Z_OK && result != Z_BUF_ERROR)
        return FAIL(err,
                    "the response cannot be decompressed, so berm cannot search it for secrets");
    return made;
}

int screen_body(struct screen *screen, struct exchange *exchange, struct error *err)
{
    static uint8_t piece[PIECE_SIZE];
    struct evbuffer *from = exchange->received.bytes;
    struct evbuffer *out = exchange->download.bytes;
    ssize_t len = screen->inflater ? inflate_some(screen, from, piece, err)
                                   : evbuffer_remove(from, piece, sizeof(piece));

    TRY(len);
    TRY(pass(screen, (struct cursor){piece, (size_t)len}, out, err));
    if (!exchange->received.ended || evbuffer_get_length(from) > 0 || len == PIECE_SIZE)
        return 0;
    if (screen->inflater && !screen->inflated_whole)
        return FAIL(err, "the compressed response is cut short");
    if (screen->framing != FRAMING_WEBSOCKET)
        masker_flush(&screen->masker, out);
    mask_fields(screen, &exchange->trailers);
    exchange->download.ended = true;
    return 0;
}

void screen_free(struct screen *screen)
{
    if (!screen)
        return;
    if (screen->inflater)
        inflateEnd(screen->inflater);
    free(screen->inflater);
    masker_free(&screen->masker);
    buf_free(&screen->control);
    free(screen);
}
