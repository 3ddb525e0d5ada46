#include "guard/ledger.h"

#include <sys/file.h>
#include <sys/mman.h>

#include "base/file.h"

#define SECONDS 60

struct account {
    uint64_t total;
    int64_t second; /* of the last look */
    uint32_t recent[SECONDS];
};

int ledger_open(struct ledger *ledger, const char *path, const struct tool_rules *rules,
                uint64_t rate, struct error *err)
{
    size_t count = rules->lists[RULING_ALLOW].count + 1;
    size_t size = count * sizeof(struct account);
    bool needed = rate > 0;

    FOR_EACH (rule, &rules->lists[RULING_ALLOW])
        needed |= rule->calls || rule->rate;
    if (!needed)
        return 0;
    ledger->file = path ? open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)
                        : memfd_create("ledger", MFD_CLOEXEC);
    void *mapped = ledger->file < 0 || (errno = posix_fallocate(ledger->file, 0, (off_t)size))
                       ? MAP_FAILED
                       : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ledger->file, 0);
    if (mapped == MAP_FAILED)
        return FAIL_ERRNO(err, "cannot keep count of the server's budgets");
    *ledger = (struct ledger){ledger->file, mapped, count, rate};
    return 0;
}

static uint64_t in_last_minute(struct account *account, int64_t second)
{
    uint64_t sum = 0;

    for (int64_t old = GREATER(account->second, second - SECONDS); old < second;)
        account->recent[++old % SECONDS] = 0;
    account->second = second;
    for (size_t i = 0; i < SECONDS; i++)
        sum += account->recent[i];
    return sum;
}

void ledger_charge(struct ledger *ledger, const struct tool_rules *rules,
                   const struct tool_call *call, struct decision *decision)
{
    if (!ledger->accounts || decision->ruling == RULING_DENY)
        return;
    AUTO_FREE bool *counts = memory_zeroed(ledger->count, sizeof(bool));
    flock(ledger->file, LOCK_EX);
    int64_t second = clock_steady() / NS_PER_SECOND;
    for (size_t i = 0; i < ledger->count; i++) {
        const struct tool_rule *rule =
            i + 1 < ledger->count ? &rules->lists[RULING_ALLOW].items[i] : NULL;
        struct account *account = &ledger->accounts[i];
        uint64_t rate = rule ? rule->rate : ledger->rate;

        counts[i] = rule ? tool_rule_counts(rule, call) : rate > 0;
        if (counts[i] && ((rate && in_last_minute(account, second) >= rate) ||
                          (rule && rule->calls && account->total >= rule->calls)))
            *decision =
                rule ? decision_deny("its budget is spent (tools.allow: %.300s)", rule->text)
                     : decision_deny("there were %llu calls in the last minute (limits.calls)",
                                     (unsigned long long)rate);
    }
    for (size_t i = 0; i < ledger->count && decision->ruling != RULING_DENY; i++) {
        ledger->accounts[i].total += counts[i];
        ledger->accounts[i].recent[second % SECONDS] += counts[i];
    }
    flock(ledger->file, LOCK_UN);
}

void ledger_close(struct ledger *ledger)
{
    if (ledger->accounts)
        munmap(TAKE(ledger->accounts), ledger->count * sizeof(struct account));
    fd_close(&ledger->file);
}
