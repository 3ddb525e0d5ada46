#include "router/roster.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define BENEFIT (4 * NS_PER_SECOND)
#define PATIENCE (15 * NS_PER_SECOND)
#define SLOT_MASK 0xffffULL

struct roster *roster_make(struct error *err)
{
    struct roster *made =
        mmap(NULL, sizeof(*made), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (made == MAP_FAILED) {
        error_set(err, errno, "cannot share memory");
        return NULL;
    }
    /* It cannot know who was lost, or began to drain, just before it started. */
    made->doubts_until = clock_steady() + ROSTER_DOUBT;
    return made;
}

uint64_t roster_tag(const char *text)
{
    uint64_t tag = 0;

    memcpy(&tag, text, strnlen(text, SERVER_TAG_LEN));
    return tag;
}

static uint64_t hash_of(const char *id)
{
    static const uint8_t no_key[crypto_shorthash_KEYBYTES];
    uint64_t hash;

    crypto_shorthash((uint8_t *)&hash, (const uint8_t *)id, strlen(id), no_key);
    return hash;
}

struct worker *roster_home(struct roster *roster, const char *id)
{
    uint64_t hash = hash_of(id);
    uint64_t move = roster->moves[hash % ROSTER_MOVES];
    struct worker *found = NULL;

    if (move && (move ^ hash) <= SLOT_MASK && roster->items[move & SLOT_MASK].is_used)
        return &roster->items[move & SLOT_MASK];
    /* One that has been restarted may have a new address, and its old one is not yet forgotten. */
    FOR_EACH (worker, roster)
        if (worker->is_used && worker->tag == roster_tag(id) &&
            (!found || worker->heard > found->heard))
            found = worker;
    return found;
}

void roster_note_move(struct roster *roster, const char *id, const struct worker *worker)
{
    uint64_t hash = hash_of(id);

    roster->moves[hash % ROSTER_MOVES] = (hash & ~SLOT_MASK) | (uint64_t)(worker - roster->items);
}

bool worker_may_answer(const struct worker *worker)
{
    return worker->is_used &&
           (worker->is_up || (worker->tag && clock_steady() < worker->heard + BENEFIT));
}

bool worker_is_missed(const struct worker *worker)
{
    return worker->is_used && worker->tag && worker->stage != WORKER_DRAINED;
}

bool worker_is_lost(const struct worker *worker)
{
    return !worker->is_up && clock_steady() > worker->heard + PATIENCE;
}

void roster_gather(struct roster *roster, struct crew *crew)
{
    FOR_EACH (worker, roster)
        if (worker_may_answer(worker))
            *APPEND(crew) = worker;
}

struct ranked {
    struct worker *worker;
    double load;
};

static int by_load(const void *a, const void *b)
{
    double first = ((const struct ranked *)a)->load;
    double second = ((const struct ranked *)b)->load;

    return (first > second) - (first < second);
}

void roster_rank(struct roster *roster, struct crew *crew)
{
    struct {
        struct ranked *items;
        size_t count;
    } all = {0};

    FOR_EACH (worker, roster) {
        if (!worker->is_used || !worker->is_up || !worker->is_listed ||
            worker->stage != WORKER_READY)
            continue;
        /* Less than a sandbox's worth of chance, so that routers do not all choose alike. */
        double held =
            (double)(worker->sandboxes + worker->making) + randombytes_uniform(999) / 1000.0;
        int64_t room = worker->room;
        *APPEND(&all) = (struct ranked){worker, held / (double)GREATER(room, 1)};
    }
    memory_sort(all.items, all.count, sizeof(*all.items), by_load);
    FOR_EACH (each, &all)
        *APPEND(crew) = each->worker;
    free(all.items);
}

void crew_free(struct crew *crew)
{
    free(crew->items);
    *crew = (struct crew){0};
}
