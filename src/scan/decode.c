#include "scan/decode.h"

#include <string.h>

#include "base/base64.h"
#include "base/unicode.h"

static uint32_t unit_at(const char *bytes, bool big)
{
    return (uint32_t)(unsigned char)bytes[!big] << 8 | (unsigned char)bytes[big];
}

bool decode_is_utf16(const char *bytes, size_t len)
{
    return len >= 2 && (memcmp(bytes, "\xfe\xff", 2) == 0 || memcmp(bytes, "\xff\xfe", 2) == 0);
}

void decode_encoding(const char *bytes, size_t len, struct buf *text)
{
    size_t mark = len >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;

    if (!decode_is_utf16(bytes, len)) {
        buf_add(text, bytes + mark, len - mark);
        return;
    }
    bool big = bytes[0] == '\xfe';
    for (size_t at = 2; at + 2 <= len; at += 2) {
        uint32_t c = unit_at(bytes + at, big);

        if (at + 4 <= len && unicode_from_pair(c, unit_at(bytes + at + 2, big)))
            c = unicode_from_pair(c, unit_at(bytes + (at += 2), big));
        unicode_add(text, c);
    }
}

/* The length of the \uXXXX or \UXXXXXXXX at `at`, or 0. The text's last NUL stops it. */
static size_t read_escape(const char *at, uint32_t *c)
{
    size_t len = at[0] != '\\' ? 0 : at[1] == 'u' ? 6 : at[1] == 'U' ? 10 : 0;

    *c = 0;
    for (size_t i = 2; i < len; i++) {
        int digit = hex_digit(at[i]);

        if (digit < 0)
            return 0;
        *c = *c << 4 | (uint32_t)digit;
    }
    return len;
}

void decode_escapes(const struct buf *text, struct buf *plain)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\r\r\t";
    const char *at = buf_text(text);
    const char *end = at + text->len;

    for (const char *slash; at < end && (slash = memchr(at, '\\', (size_t)(end - at)));) {
        uint32_t c;
        uint32_t low;
        size_t len = read_escape(slash, &c);
        const char *letter = slash[1] ? strchr(letters, slash[1]) : NULL;

        buf_add(plain, at, (size_t)(slash - at));
        size_t more = len ? read_escape(slash + len, &low) : 0;
        if (more && unicode_from_pair(c, low)) {
            c = unicode_from_pair(c, low);
            len += more;
        }
        if (!len) {
            c = letter ? (uint32_t)meanings[letter - letters] : '\\';
            len = letter ? 2 : 1;
        }
        unicode_add(plain, c == '\n' ? '\r' : c);
        at = slash + len;
    }
    buf_add(plain, at, (size_t)(end - at));
}
