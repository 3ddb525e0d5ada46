#include "base/base64.h"

#include <string.h>

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

char *base64_encode(const void *bytes, size_t len)
{
    const uint8_t *at = bytes;
    char *out = memory_zeroed((len + 2) / 3 * 4 + 1, 1);

    for (size_t i = 0; i < len; i += 3) {
        uint32_t group = 0;

        for (size_t k = 0; k < 3; k++)
            group = group << 8 | (i + k < len ? at[i + k] : 0);
        for (size_t k = 0; k < 4; k++)
            out[i / 3 * 4 + k] = (char)(i + k <= len ? alphabet[group >> (18 - 6 * k) & 63] : '=');
    }
    return out;
}

bool base64_decode(const char *text, struct buf *out)
{
    size_t len = strspn(text, alphabet);
    char *next = buf_reserve(out, len);
    uint8_t values[128] = {0};
    uint32_t bits = 0;

    for (size_t i = 0; alphabet[i]; i++)
        values[(uint8_t)alphabet[i]] = (uint8_t)i;
    for (size_t i = 0; i < len; i++) {
        bits = bits << 6 | values[(uint8_t)text[i]];
        if (i % 4 > 0)
            *next++ = (char)(bits >> (6 - 2 * (i % 4)));
    }
    buf_set_len(out, (size_t)(next - out->data));
    return len % 4 != 1 && !text[len + strspn(text + len, "=")];
}

char *hex_encode(const void *bytes, size_t len)
{
    struct buf out = {0};

    for (size_t i = 0; i < len; i++)
        buf_printf(&out, "%02x", ((const uint8_t *)bytes)[i]);
    return buf_take(&out);
}

int hex_digit(char c)
{
    return c >= '0' && c <= '9'   ? c - '0'
           : c >= 'a' && c <= 'f' ? c - 'a' + 10
           : c >= 'A' && c <= 'F' ? c - 'A' + 10
                                  : -1;
}

int hex_byte(const char *text)
{
    return hex_digit(text[0]) < 0 || hex_digit(text[1]) < 0
               ? -1
               : hex_digit(text[0]) * 16 + hex_digit(text[1]);
}

int hex_percent_escape(const char *text)
{
    return text[0] == '%' ? hex_byte(text + 1) : -1;
}
