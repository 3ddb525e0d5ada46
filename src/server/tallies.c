#include "server/tallies.h"

#include <stdatomic.h>
#include <sys/mman.h>

#include "base/units.h"

static const int64_t bounds_ms[TALLY_BUCKETS] = {1, 5, 15, 50, 150, 500, 2000, 10000};

struct tallies *tallies_make(struct error *err)
{
    void *made = mmap(NULL, sizeof(struct tallies), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (made != MAP_FAILED)
        return made;
    error_set(err, errno, "cannot share memory");
    return NULL;
}

void server_count(const struct server *server, enum counter counter)
{
    server->tallies->counters[counter]++;
}

void tallies_note_request(struct tallies *tallies, int status, int64_t duration)
{
    size_t bucket = 0;

    while (bucket < TALLY_BUCKETS && duration > bounds_ms[bucket] * NS_PER_MS)
        bucket++;
    tallies->statuses[LESSER(status / 100, 5)]++;
    tallies->durations[bucket]++;
    tallies->total_duration += (uint64_t)duration;
}

bool tallies_admit(struct tallies *tallies, const struct api_key *key, int64_t now)
{
    _Atomic int64_t *rested = &tallies->rested[key->number % TALLY_KEYS];
    int64_t cost = key->rate ? NS_PER_SECOND / (int64_t)LESSER(key->rate, 1000000) : 0;
    int64_t before = *rested;

    do {
        if (GREATER(before, now) + cost > now + NS_PER_SECOND)
            return false;
    } while (!atomic_compare_exchange_weak(rested, &before, GREATER(before, now) + cost));
    return true;
}

void tallies_describe(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP berm_%s %s\n# TYPE berm_%s %s\n", name, help, name, type);
}

static void print_one(struct buf *out, const char *name, const char *type, const char *help,
                      uint64_t value)
{
    tallies_describe(out, name, type, help);
    buf_printf(out, "berm_%s %llu\n", name, (unsigned long long)value);
}

void tallies_print_traffic(const struct tallies *tallies, struct buf *out)
{
    unsigned long long count = 0;

    print_one(out, "connections", "gauge", "Open connections.", tallies->connections);
    tallies_describe(out, "requests_total", "counter", "Requests, by the class of their status.");
    for (int digit = 1; digit <= 5; digit++)
        buf_printf(out, "berm_requests_total{status=\"%dxx\"} %llu\n", digit,
                   (unsigned long long)tallies->statuses[digit]);
    tallies_describe(out, "request_seconds", "histogram",
                     "From a request's head to its response's end.");
    for (size_t i = 0; i < TALLY_BUCKETS; i++)
        buf_printf(out, "berm_request_seconds_bucket{le=\"%g\"} %llu\n",
                   (double)bounds_ms[i] / 1000, count += tallies->durations[i]);
    count += tallies->durations[TALLY_BUCKETS];
    buf_printf(out,
               "berm_request_seconds_bucket{le=\"+Inf\"} %llu\nberm_request_seconds_count %llu\n"
               "berm_request_seconds_sum %.6f\n",
               count, count, (double)tallies->total_duration / NS_PER_SECOND);
}

void tallies_print(const struct tallies *tallies, size_t sandboxes, struct buf *out)
{
    static const char *const counters[COUNTER_COUNT][2] = {
        [COUNTER_CREATED] = {"sandboxes_created_total", "Sandboxes handed out."},
        [COUNTER_FROM_POOL] = {"sandboxes_from_pool_total", "Those that were warm."},
        [COUNTER_KILLED] = {"sandboxes_killed_total", "Sandboxes removed on request."},
        [COUNTER_EXPIRED] = {"sandboxes_expired_total", "Sandboxes whose time ran out."},
        [COUNTER_OVERLOADS] = {"overloads_total", "Requests that were told to come back."},
    };

    print_one(out, "sandboxes", "gauge", "Sandboxes of all keys, running or paused.", sandboxes);
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        print_one(out, counters[i][0], "counter", counters[i][1], tallies->counters[i]);
    tallies_print_traffic(tallies, out);
}
