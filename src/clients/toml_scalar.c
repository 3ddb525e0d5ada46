/* TOML's strings, numbers and dates. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/unicode.h"
#include "clients/syntax.h"

#define DIGITS "0123456789"

static bool take_newline(struct parser *parser)
{
    return parser_take(parser, "\n") || parser_take(parser, "\r\n");
}

/* A backslash at the end of a line swallows the white space after it. */
static bool take_continuation(struct parser *parser)
{
    size_t start = parser->at;
    bool found = false;

    for (;; found = true) {
        parser->at += strspn(parser->text + parser->at, " \t");
        if (!take_newline(parser))
            break;
    }
    if (!found)
        parser->at = start;
    return found;
}

static int read_escape(struct parser *parser, struct buf *out)
{
    static const char names[] = "\"\\bfnrt", meanings[] = "\"\\\b\f\n\r\t";
    char c = parser->text[parser->at];
    const char *name = memchr(names, c, sizeof(names) - 1);
    uint32_t code_point;

    if (!name && c != 'u' && c != 'U')
        return parser_fail(parser, "unknown escape in a string");
    parser->at++;
    if (name) {
        buf_add_char(out, meanings[name - names]);
        return 0;
    }
    TRY(parser_hex(parser, c == 'u' ? 4 : 8, &code_point));
    if (code_point > UNICODE_MAX || unicode_is_surrogate(code_point))
        return parser_fail(parser, "an escape names no character");
    parser_add_character(out, code_point);
    return 0;
}

int toml_string(struct parser *parser, bool may_span_lines, struct buf *out)
{
    char quote = parser->text[parser->at];
    const char *three = quote == '"' ? "\"\"\"" : "'''", *one = three + 2;
    bool spans = may_span_lines && parser_take(parser, three);

    if (spans)
        take_newline(parser);
    else
        parser->at++;
    while (!parser_take(parser, spans ? three : one)) {
        char c = parser->text[parser->at];

        if (spans && take_newline(parser)) {
            buf_add_char(out, '\n');
            continue;
        }
        if (iscntrl((unsigned char)c) && c != '\t')
            return parser_fail(parser, "a string does not end, or has a control character");
        parser->at++;
        if (c != '\\' || quote != '"')
            buf_add_char(out, c);
        else if (!spans || !take_continuation(parser))
            TRY(read_escape(parser, out));
    }
    for (int i = 0; spans && i < 2 && parser_take(parser, one); i++)
        buf_add_char(out, quote);
    return 0;
}

/* Copies a run of digits, without the single underscores that may part them. */
static bool take_digits(struct parser *parser, const char *digits, struct buf *out)
{
    do {
        size_t len = strspn(parser->text + parser->at, digits);

        if (!len)
            return false;
        buf_add(out, parser->text + parser->at, len);
        parser->at += len;
    } while (parser_take(parser, "_"));
    return true;
}

static void take_sign(struct parser *parser, struct buf *out)
{
    if (parser_take(parser, "-"))
        buf_add_char(out, '-');
    else
        parser_take(parser, "+");
}

static json_t *integer_of(const struct buf *digits, int base)
{
    errno = 0;
    long long number = strtoll(buf_text(digits), NULL, base);
    return errno ? NULL : json_integer(number);
}

static json_t *read_number(struct parser *parser)
{
    static const struct {
        const char *prefix, *digits;
        int base;
    } bases[] = {{"0x", DIGITS "abcdefABCDEF", 16}, {"0o", "01234567", 8}, {"0b", "01", 2}};
    AUTO_BUF text = {0};
    size_t start = parser->at;

    for (size_t i = 0; i < COUNT(bases); i++)
        if (parser_take(parser, bases[i].prefix))
            return take_digits(parser, bases[i].digits, &text) ? integer_of(&text, bases[i].base)
                                                               : NULL;
    take_sign(parser, &text);
    if (parser_take(parser, "inf") || parser_take(parser, "nan"))
        return json_stringn(parser->text + start, parser->at - start);
    if (parser_take(parser, "0"))
        buf_add_char(&text, '0');
    else if (!take_digits(parser, DIGITS, &text))
        return NULL;
    size_t whole = text.len;
    if (parser_take(parser, ".")) {
        buf_add_char(&text, '.');
        if (!take_digits(parser, DIGITS, &text))
            return NULL;
    }
    if (parser_take(parser, "e") || parser_take(parser, "E")) {
        buf_add_char(&text, 'e');
        take_sign(parser, &text);
        if (!take_digits(parser, DIGITS, &text))
            return NULL;
    }
    if (text.len == whole)
        return integer_of(&text, 10);
    double number = strtod(buf_text(&text), NULL);
    return isinf(number) ? json_string(number < 0 ? "-inf" : "inf") : json_real(number);
}

/* A field of a date, of exactly `width` digits. Returns -1 unless it is from `least` to `most`. */
static int take_field(struct parser *parser, int width, int least, int most)
{
    int number = 0;

    for (; width; width--, parser->at++) {
        if (!isdigit((unsigned char)parser->text[parser->at]))
            return -1;
        number = number * 10 + parser->text[parser->at] - '0';
    }
    return number >= least && number <= most ? number : -1;
}

static bool take_hour_and_minute(struct parser *parser)
{
    return take_field(parser, 2, 0, 23) >= 0 && parser_take(parser, ":") &&
           take_field(parser, 2, 0, 59) >= 0;
}

static bool take_time(struct parser *parser)
{
    if (!take_hour_and_minute(parser) || !parser_take(parser, ":") ||
        take_field(parser, 2, 0, 60) < 0)
        return false;
    if (!parser_take(parser, "."))
        return true;
    size_t len = strspn(parser->text + parser->at, DIGITS);
    parser->at += len;
    return len > 0;
}

static bool take_date(struct parser *parser)
{
    static const int days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    int year = take_field(parser, 4, 0, 9999);
    int month = parser_take(parser, "-") ? take_field(parser, 2, 1, 12) : -1;
    bool leaps = month == 2 && year % 4 == 0 && (year % 100 || year % 400 == 0);

    if (month < 1 || !parser_take(parser, "-") ||
        take_field(parser, 2, 1, days[month - 1] + leaps) < 0)
        return false;
    const char *rest = parser->text + parser->at;
    if (!*rest || !strchr("Tt ", *rest) || !isdigit((unsigned char)rest[1]))
        return true;
    parser->at++;
    if (!take_time(parser))
        return false;
    if (parser_take(parser, "+") || parser_take(parser, "-"))
        return take_hour_and_minute(parser);
    if (!parser_take(parser, "Z"))
        parser_take(parser, "z");
    return true;
}

int toml_scalar(struct parser *parser, json_t **value)
{
    const char *start = parser->text + parser->at;
    size_t digits = strspn(start, DIGITS);
    AUTO_BUF text = {0};

    if (*start == '"' || *start == '\'') {
        TRY(toml_string(parser, true, &text));
        *value = json_string_nocheck(buf_text(&text));
    } else if (parser_take(parser, "true") || parser_take(parser, "false")) {
        *value = json_boolean(*start == 't');
    } else if ((digits == 4 && start[4] == '-') || (digits == 2 && start[2] == ':')) {
        if (!(digits == 4 ? take_date(parser) : take_time(parser)))
            return parser_fail(parser, "no such date or time");
        *value = json_stringn(start, (size_t)(parser->text + parser->at - start));
    } else {
        *value = read_number(parser);
    }
    return *value ? 0 : parser_fail(parser, "expected a value, or a number of at most 64 bits");
}
