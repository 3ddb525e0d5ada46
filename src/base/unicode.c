#include "base/unicode.h"

#define HIGH_FIRST 0xd800
#define LOW_FIRST 0xdc00
#define SURROGATES 0x400 /* of each half */

bool unicode_is_surrogate(uint32_t unit)
{
    return unit >= HIGH_FIRST && unit < LOW_FIRST + SURROGATES;
}

uint32_t unicode_from_pair(uint32_t high, uint32_t low)
{
    if (high < HIGH_FIRST || high >= LOW_FIRST || low < LOW_FIRST || low >= LOW_FIRST + SURROGATES)
        return 0;
    return 0x10000 + (high - HIGH_FIRST) * SURROGATES + (low - LOW_FIRST);
}

void unicode_add(struct buf *out, uint32_t code_point)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};

    if (code_point > UNICODE_MAX || unicode_is_surrogate(code_point))
        code_point = UNICODE_REPLACEMENT;
    unsigned more = code_point < 0x80 ? 0 : code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
    buf_add_char(out, (char)(leads[more] | code_point >> 6 * more));
    while (more-- > 0)
        buf_add_char(out, (char)(0x80 | (code_point >> 6 * more & 0x3f)));
}
