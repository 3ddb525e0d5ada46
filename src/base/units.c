#include "base/units.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* No real limit comes near this, and arithmetic on values below it cannot overflow. */
#define VALUE_MAX 4e15

struct unit {
    const char *names; /* the first is the one that berm writes */
    uint64_t scale;
};

static const struct {
    const char *example;
    uint64_t bare; /* the scale of a number without a unit */
    struct unit units[6];
} kinds[] = {
    [UNIT_COUNT] = {"a whole number such as 256", 1, {{0}}},
    [UNIT_THOUSANDTHS] = {"a number such as 2 or 0.5", 1000, {{0}}},
    [UNIT_BYTES] = {"a size such as 512M or 2G",
                    1,
                    {{"T TB Ti TiB", GIB << 10},
                     {"G GB Gi GiB", GIB},
                     {"M MB Mi MiB", MIB},
                     {"K KB Ki KiB", KIB},
                     {"B bytes", 1}}},
    [UNIT_MILLISECONDS] = {"a duration such as 90s, 10m or 1h30m",
                           1000,
                           {{"d day days", 86400000},
                            {"h hr hour hours", 3600000},
                            {"m min minute minutes", 60000},
                            {"s sec second seconds", 1000},
                            {"ms", 1}}},
};

static uint64_t scale_of(enum unit_kind kind, const char *name, size_t len)
{
    for (const struct unit *unit = kinds[kind].units; unit->names; unit++) {
        for (const char *at = unit->names; *at; at += strspn(at, " ")) {
            size_t name_len = strcspn(at, " ");

            if (name_len == len && strncasecmp(at, name, len) == 0)
                return unit->scale;
            at += name_len;
        }
    }
    return 0;
}

/* Reads one number and its unit from `*text`. Returns a negative amount if there is none. */
static double parse_term(enum unit_kind kind, const char **text, bool first)
{
    size_t len = strspn(*text, kind == UNIT_COUNT ? "0123456789" : "0123456789.");
    AUTO_FREE char *digits = text_slice(*text, len);
    char *end;
    double number = strtod(digits, &end);

    if (len == 0 || *end)
        return -1;
    const char *name = *text + len + strspn(*text + len, " ");
    for (len = 0; isalpha((unsigned char)name[len]);)
        len++;
    *text = name + len + strspn(name + len, " ");
    uint64_t scale = len > 0 ? scale_of(kind, name, len) : first && !**text ? kinds[kind].bare : 0;
    return scale ? number * (double)scale : -1;
}

int units_parse(enum unit_kind kind, const char *text, uint64_t *value, struct error *err)
{
    const char *at = text + strspn(text, " ");
    double total = 0;

    for (bool first = true; first || *at; first = false) {
        double term = parse_term(kind, &at, first);

        if (term < 0 || (*at && kind != UNIT_MILLISECONDS))
            return FAIL(err, "\"%.40s\" is not %s", text, kinds[kind].example);
        total += term;
    }
    if (total > VALUE_MAX)
        return FAIL(err, "\"%.40s\" is too large", text);
    *value = (uint64_t)total + (total - (double)(uint64_t)total >= 0.5);
    return 0;
}

struct amount_text units_format(enum unit_kind kind, uint64_t value)
{
    const struct unit *unit = kinds[kind].units;
    struct amount_text out;

    if (!unit->names) {
        snprintf(out.text, sizeof(out.text), "%.15g", (double)value / (double)kinds[kind].bare);
        return out;
    }
    /* Durations are written exactly, and sizes to four figures. */
    while (unit->scale > 1 && (value < unit->scale || (kind != UNIT_BYTES && value % unit->scale)))
        unit++;
    snprintf(out.text, sizeof(out.text), "%.*g%.*s", kind == UNIT_BYTES ? 4 : 15,
             (double)value / (double)unit->scale, (int)strcspn(unit->names, " "), unit->names);
    return out;
}

struct amount_text units_format_exactly(enum unit_kind kind, uint64_t value)
{
    struct amount_text out = units_format(kind, value);
    uint64_t again = 0;
    struct error ignored;

    if (units_parse(kind, out.text, &again, &ignored) < 0 || again != value)
        snprintf(out.text, sizeof(out.text), "%llu", (unsigned long long)value);
    return out;
}

/* Not gmtime, which reads the time zone's file although it has no use for it. */
struct amount_text units_iso_time(int64_t time)
{
    static const int lengths[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    int days = (int)(time / NS_PER_DAY);
    int milliseconds = (int)(time % NS_PER_DAY / NS_PER_MS);
    int year = 1970;
    int month = 0;
    struct amount_text out;

    for (; days >= 365 + __isleap(year); year++)
        days -= 365 + __isleap(year);
    for (int length; days >= (length = lengths[month] + (month == 1 && __isleap(year)));
         days -= length)
        month++;
    snprintf(out.text, sizeof(out.text), "%04d-%02d-%02dT%02d:%02d:%02d.%03dZ", year, month + 1,
             days + 1, milliseconds / 3600000, milliseconds / 60000 % 60, milliseconds / 1000 % 60,
             milliseconds % 1000);
    return out;
}

int64_t units_parse_iso_time(const char *text)
{
    struct tm fields = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S.", &fields);

    /* Nanoseconds in 64 bits reach 292 years each way from 1970. */
    if (!rest || fields.tm_year < -200 || fields.tm_year >= 300)
        return 0;
    int64_t time = timegm(&fields) * NS_PER_SECOND;
    for (int64_t worth = 100; worth > 0 && isdigit((unsigned char)*rest); worth /= 10)
        time += (*rest++ - '0') * worth * NS_PER_MS;
    return time;
}

struct amount_text units_age(int64_t then)
{
    static const struct unit spans[] = {{"day", 86400}, {"hour", 3600}, {"minute", 60}};
    int64_t seconds = (clock_wall() - then) / NS_PER_SECOND;
    struct amount_text out = {"just now"};

    for (size_t i = 0; i < COUNT(spans) && seconds > 0; i++) {
        size_t count = (size_t)seconds / spans[i].scale;

        if (count > 0) {
            snprintf(out.text, sizeof(out.text), "%u %s%s ago", (unsigned)count, spans[i].names,
                     text_plural(count));
            break;
        }
    }
    return out;
}

int64_t clock_from_timespec(struct timespec time)
{
    /* A file's times can be set to anything, so this must be free to wrap. */
    return (int64_t)((uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec);
}

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return clock_from_timespec(now);
}

int64_t clock_wall(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t clock_steady(void)
{
    return read_clock(CLOCK_MONOTONIC);
}
