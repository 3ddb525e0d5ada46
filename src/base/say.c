#include "base/say.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "base/doubt.h"
#include "base/text.h"

PRINTF(3, 0) static void write_line(FILE *out, const char *prefix, const char *format, va_list args)
{
    AUTO_BUF raw = {0};
    AUTO_BUF line = {0};
    struct termios modes;

    buf_vprintf(&raw, format, args);
    buf_add_text(&line, prefix);
    text_escape(&line, raw.data, raw.len, "");
    /* A notice can arrive while the terminal is in raw mode for the command. */
    if (out == stderr && tcgetattr(STDERR_FILENO, &modes) == 0 && !(modes.c_oflag & OPOST))
        buf_add_char(&line, '\r');
    buf_add_char(&line, '\n');
    fwrite(line.data, 1, line.len, out);
}

void say(const char *format, ...)
{
    va_list args;

    fflush(stdout);
    va_start(args, format);
    write_line(stderr, "berm: ", format, args);
    va_end(args);
}

void say_more(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    write_line(stderr, "      ", format, args);
    va_end(args);
}

void say_error(const struct error *err)
{
    say_error_with(err, &(struct strv){0});
}

void say_error_with(const struct error *err, const struct strv *details)
{
    struct error cause;

    say("%s", err->text);
    if (doubt_check(&cause) < 0 && !strstr(err->text, strerror(cause.code)))
        say_more("the cause may be this: %s", cause.text);
    STRV_EACH (line, details)
        say_more("  %s", line);
    for (size_t i = 0; i < ERROR_HINTS && err->hints[i][0]; i++)
        say_more("%s", err->hints[i]);
}

void print_line(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    write_line(stdout, "", format, args);
    va_end(args);
}

bool say_in_colour(int fd)
{
    const char *no_colour = getenv("NO_COLOR");

    return isatty(fd) && !(no_colour && *no_colour) && !text_equal(getenv("TERM"), "dumb");
}
