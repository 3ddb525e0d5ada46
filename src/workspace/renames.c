/* Pairs deleted files with added ones. It only affects how changes are shown and grouped. */
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/units.h"
#include "workspace/changes.h"
#include "workspace/textdiff.h"

/* Comparing all with all is quadratic, so beyond this only identical files are paired. */
#define PAIRS_MAX 250000
#define ALIKE_SIZE_MAX MIB
#define ALIKE_PERCENT 60

struct candidate {
    struct change *change;
    struct entry *entry;
    enum side side;
    struct likeness *likeness;
};

struct candidates {
    struct candidate *items;
    size_t count;
};

static void candidates_free(struct candidates *candidates)
{
    FOR_EACH (candidate, candidates)
        textdiff_likeness_free(candidate->likeness);
    free(candidates->items);
}

static int compare_content(const struct candidate *a, const struct candidate *b)
{
    int order = memcmp(a->entry->hash, b->entry->hash, ENTRY_HASH_SIZE);

    return order ? order : a->entry->type - b->entry->type;
}

/* Among identical files, like names then meet. */
static int compare_candidates(const void *first, const void *second)
{
    const struct candidate *a = first;
    const struct candidate *b = second;
    int order = compare_content(a, b);

    if (order == 0)
        order = strcmp(path_name(a->change->path), path_name(b->change->path));
    return order ? order : strcmp(a->change->path, b->change->path);
}

static bool is_candidate(struct change *change, enum side side)
{
    const struct entry *entry = change_entry(change, side);

    return change->changed && !change->ignored_len && !change->in_git_dir && !change->hidden &&
           entry_has_content(entry) && entry->size > 0 &&
           change_entry(change, side == SIDE_AFTER ? SIDE_BEFORE : SIDE_AFTER)->type ==
               ENTRY_ABSENT;
}

static void collect(const struct branch *branch, const struct changes *changes, enum side side,
                    struct candidates *candidates)
{
    FOR_EACH (change, changes)
        if (is_candidate(change, side) && change_hash(branch, change, side) == 0)
            *APPEND(candidates) =
                (struct candidate){change, change_entry(change, side), side, NULL};
    memory_sort(candidates->items, candidates->count, sizeof(struct candidate), compare_candidates);
}

static void pair(struct change *deleted, struct change *added, unsigned similarity)
{
    deleted->partner = added;
    added->partner = deleted;
    added->similarity = similarity;
    /* Applying one half alone would lose the file. */
    deleted->protected = added->protected = deleted->protected || added->protected;
}

static size_t count_unpaired(const struct candidates *candidates)
{
    size_t count = 0;

    FOR_EACH (candidate, candidates)
        count += !candidate->change->partner;
    return count;
}

static void digest_unpaired(const struct branch *branch, const struct candidates *candidates)
{
    FOR_EACH (candidate, candidates) {
        AUTO_CONTENT content = CONTENT_INIT;

        if (!candidate->change->partner && candidate->entry->type == ENTRY_FILE &&
            change_open(branch, candidate->change, candidate->side, &content) == 0 &&
            content_load(&content, ALIKE_SIZE_MAX) == 0)
            candidate->likeness = textdiff_likeness(&content.bytes);
    }
}

static void pair_alike(const struct candidates *deleted, const struct candidates *added)
{
    FOR_EACH (target, added) {
        struct candidate *best = NULL;
        unsigned best_score = ALIKE_PERCENT - 1;

        for (size_t i = 0; target->likeness && i < deleted->count; i++) {
            struct candidate *source = &deleted->items[i];
            unsigned score = textdiff_similarity(source->likeness, target->likeness);

            if (!source->change->partner && score > best_score) {
                best = source;
                best_score = score;
            }
        }
        if (best)
            pair(best->change, target->change, LESSER(best_score, 99));
    }
}

void changes_find_renames(const struct branch *branch, struct changes *changes)
{
    AUTO(candidates_free) struct candidates deleted = {0};
    AUTO(candidates_free) struct candidates added = {0};
    bool any[2] = {false, false};

    FOR_EACH (change, changes) {
        any[0] |= is_candidate(change, SIDE_BEFORE);
        any[1] |= is_candidate(change, SIDE_AFTER);
    }
    if (!any[0] || !any[1])
        return;
    collect(branch, changes, SIDE_BEFORE, &deleted);
    collect(branch, changes, SIDE_AFTER, &added);
    for (size_t from = 0, to = 0; from < deleted.count && to < added.count;) {
        int order = compare_content(&deleted.items[from], &added.items[to]);

        if (order == 0)
            pair(deleted.items[from].change, added.items[to].change, 100);
        from += order <= 0;
        to += order >= 0;
    }
    size_t pairs = count_unpaired(&deleted) * count_unpaired(&added);
    if (pairs == 0 || pairs > PAIRS_MAX)
        return;
    digest_unpaired(branch, &deleted);
    digest_unpaired(branch, &added);
    pair_alike(&deleted, &added);
}
