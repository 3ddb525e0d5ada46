#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

char *text_slice(const char *text, size_t len)
{
    return memcpy(memory_zeroed(len + 1, 1), text, len);
}

char *text_copy(const char *text)
{
    return text_slice(text, strlen(text));
}

char *text_format(const char *format, ...)
{
    struct buf text = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    return buf_take(&text);
}

void text_replace(char **slot, const char *text)
{
    char *copy = text ? text_copy(text) : NULL;

    free(*slot);
    *slot = copy;
}

bool text_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool text_equal_folded(const char *text, const char *word)
{
    for (; *word; word++) {
        int letter = tolower((unsigned char)*word);
        const char *twin = letter == 's' ? "\u017f" : letter == 'k' ? "\u212a" : NULL;

        if (twin && text_starts(text, twin))
            text += strlen(twin);
        else if (tolower((unsigned char)*text++) != letter)
            return false;
    }
    return !*text;
}

bool text_starts(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends(const char *text, const char *suffix)
{
    size_t len = strlen(text);
    size_t suffix_len = strlen(suffix);

    return len >= suffix_len && strcmp(text + len - suffix_len, suffix) == 0;
}

bool text_is_name(const char *text, const char *marks, size_t len_max)
{
    size_t len = 0;

    while (isalnum((unsigned char)text[len]) || (len > 0 && text[len] && strchr(marks, text[len])))
        len++;
    return len > 0 && len <= len_max && !text[len];
}

char *text_trim(char *text)
{
    size_t len = strlen(text);

    while (len > 0 && isspace((unsigned char)text[len - 1]))
        text[--len] = '\0';
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

const char *text_plural(size_t count)
{
    return count == 1 ? "" : "s";
}

size_t text_utf8_char(const char *bytes, size_t len, uint32_t *code_point)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    uint32_t c = (unsigned char)bytes[0];
    size_t need = c < 0x80 ? 1 : c < 0xc0 ? 0 : c < 0xe0 ? 2 : c < 0xf0 ? 3 : c < 0xf8 ? 4 : 0;

    if (need == 0 || need > len)
        return 0;
    if (need > 1)
        c &= 0x7fU >> need;
    for (size_t i = 1; i < need; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        c = c << 6 | (uint32_t)(bytes[i] & 0x3f);
    }
    if (c < smallest[need] || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff))
        return 0;
    *code_point = c;
    return need;
}

static bool is_deceptive(uint32_t c)
{
    static const uint32_t ranges[][2] = {
        {0x00, 0x1f},       /* controls */
        {0x7f, 0x9f},       /* more controls, among them a second way to start an escape */
        {0x061c, 0x061c},   /* Arabic letter mark */
        {0x200b, 0x200b},   /* zero-width space */
        {0x200e, 0x200f},   /* direction marks */
        {0x2028, 0x202e},   /* line separators and direction overrides */
        {0x2066, 0x2069},   /* direction isolates */
        {0xe0000, 0xe007f}, /* tags, which are invisible to people and not to models */
    };

    for (size_t i = 0; i < COUNT(ranges); i++)
        if (c >= ranges[i][0] && c <= ranges[i][1])
            return true;
    return false;
}

void text_escape(struct buf *out, const char *bytes, size_t len, const char *keep)
{
    for (size_t at = 0; at < len;) {
        uint32_t c = 0;
        size_t size = text_utf8_char(bytes + at, len - at, &c);
        bool kept = size == 1 && c != 0 && strchr(keep, (int)c);

        if (size > 0 && (kept || !is_deceptive(c))) {
            buf_add(out, bytes + at, size);
            at += size;
        } else {
            buf_printf(out, "\\x%02x", (unsigned char)bytes[at++]);
        }
    }
}

void text_quote_path(struct buf *out, const char *prefix, const char *path)
{
    AUTO_BUF inner = {0};
    size_t len = strlen(path);

    for (size_t at = 0; at < len;) {
        uint32_t c = 0;
        size_t size = text_utf8_char(path + at, len - at, &c);

        if (size == 0 || is_deceptive(c))
            buf_printf(&inner, "\\%03o", (unsigned char)path[at]);
        else if (c == '"' || c == '\\')
            buf_printf(&inner, "\\%c", path[at]);
        else
            buf_add(&inner, path + at, size);
        at += size == 0 || is_deceptive(c) ? 1 : size;
    }
    const char *quote = inner.len == len ? "" : "\"";
    buf_printf(out, "%s%s%s%s", quote, prefix, buf_text(&inner), quote);
}

char *text_shell_word(const char *word)
{
    struct buf quoted = {0};
    const char *at = word;

    while (*at && (isalnum((unsigned char)*at) || strchr("@%+=:,./-_", *at)))
        at++;
    if (*word && !*at)
        return text_copy(word);
    buf_add_char(&quoted, '\'');
    for (at = word; *at; at++) {
        if (*at == '\'')
            buf_add_text(&quoted, "'\\''");
        else
            buf_add_char(&quoted, *at);
    }
    buf_add_char(&quoted, '\'');
    return buf_take(&quoted);
}

#define WORD_MAX 40

/* Edits, a swap of neighbours counting as one, that turn `a` into `b` when case is ignored. */
static size_t distance(const char *a, const char *b)
{
    size_t cost[WORD_MAX + 1][WORD_MAX + 1];
    size_t rows = strlen(a);
    size_t columns = strlen(b);

    if (rows > WORD_MAX || columns > WORD_MAX)
        return SIZE_MAX;
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            bool differ = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            size_t best = LESSER(cost[i - 1][j], cost[i][j - 1]) + 1;

            best = LESSER(best, cost[i - 1][j - 1] + differ);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = LESSER(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

const char *text_closest(const char *word, const char *const *candidates)
{
    const char *closest = NULL;
    size_t best = strlen(word) < 5 ? 2 : 3;

    for (; *candidates; candidates++) {
        size_t edits = distance(word, *candidates);

        if (strlen(word) >= 3 && (text_starts(*candidates, word) || text_starts(word, *candidates)))
            edits = LESSER(edits, 1);
        if (edits < best) {
            best = edits;
            closest = *candidates;
        }
    }
    return closest;
}
