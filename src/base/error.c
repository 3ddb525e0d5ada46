#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append(struct error *err, const char *text)
{
    size_t used = strlen(err->text);

    snprintf(err->text + used, sizeof(err->text) - used, ": %.*s", (int)sizeof(err->text), text);
}

void error_set(struct error *err, int code, const char *format, ...)
{
    va_list args;

    *err = (struct error){.code = code};
    va_start(args, format);
    /* A long path must leave room for the cause. */
    vsnprintf(err->text, sizeof(err->text) - 128, format, args);
    va_end(args);
    if (code)
        append(err, strerror(code));
}

void error_wrap(struct error *err, const char *format, ...)
{
    char cause[sizeof(err->text)];
    va_list args;

    memcpy(cause, err->text, sizeof(cause));
    va_start(args, format);
    vsnprintf(err->text, sizeof(err->text) / 2, format, args);
    va_end(args);
    append(err, cause);
}

void error_hint(struct error *err, const char *format, ...)
{
    va_list args;
    size_t line = 0;

    while (line < ERROR_HINTS - 1 && err->hints[line][0])
        line++;
    va_start(args, format);
    vsnprintf(err->hints[line], sizeof(err->hints[line]), format, args);
    va_end(args);
}
