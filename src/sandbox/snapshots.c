/* Snapshots by their labels. */
#include "sandbox/snapshots.h"

#include <stdlib.h>
#include <string.h>

#include "base/dir.h"
#include "base/doubt.h"
#include "base/path.h"
#include "base/text.h"
#include "workspace/table.h"

#define LABEL_LEN_MAX 64

static int oldest_first(const void *first, const void *second)
{
    const struct snapshot *a = first;
    const struct snapshot *b = second;

    return (a->time > b->time) - (a->time < b->time);
}

void snapshots_list(const struct sandbox *sandbox, struct snapshots *list)
{
    AUTO_FD dir = dir_open_beneath(sandbox->dir, SANDBOX_SNAPSHOTS);
    AUTO_STRV labels = {0};

    dir_list(dir, SIZE_MAX, &labels);
    STRV_EACH (label, &labels) {
        char *layer = layers_read_reference(dir, label);

        if (layer)
            *APPEND(list) = (struct snapshot){text_copy(label), layer, layers_time(layer)};
    }
    memory_sort(list->items, list->count, sizeof(*list->items), oldest_first);
}

void snapshots_free(struct snapshots *list)
{
    FOR_EACH (snapshot, list) {
        free(snapshot->label);
        free(snapshot->layer);
    }
    free(TAKE(list->items));
    list->count = 0;
}

int snapshot_find(const struct sandbox *sandbox, const char *label, char **layer, struct error *err)
{
    AUTO_FD dir = dir_open_beneath(sandbox->dir, SANDBOX_SNAPSHOTS);
    AUTO_STRV labels = {0};

    *layer = text_is_name(label, "-_.", LABEL_LEN_MAX) ? layers_read_reference(dir, label) : NULL;
    if (*layer)
        return 0;
    dir_list(dir, SIZE_MAX, &labels);
    const char *closest = text_closest(label, strv_words(&labels));
    error_set(err, 0, "%s has no snapshot %.80s", sandbox->name, label);
    return closest ? HINT(err, "did you mean %s?", closest)
                   : HINT(err, "`berm snapshots %s` lists them", sandbox->name);
}

/* The N of PREFIX-N, or 0. */
static unsigned long number_in(const char *label, const char *prefix)
{
    const char *rest = label + strlen(prefix) + 1;

    return text_starts(label, prefix) && rest[-1] == '-' && strlen(rest) < 10 &&
                   !rest[strspn(rest, "0123456789")]
               ? strtoul(rest, NULL, 10)
               : 0;
}

char *snapshot_next_label(const struct sandbox *sandbox, const char *prefix)
{
    AUTO_SNAPSHOTS all = {0};
    unsigned long highest = 0;

    snapshots_list(sandbox, &all);
    FOR_EACH (snapshot, &all)
        highest = GREATER(highest, number_in(snapshot->label, prefix));
    return text_format("%s-%lu", prefix, highest + 1);
}

static void drop_oldest_automatic(const struct sandbox *sandbox, unsigned long newest)
{
    AUTO_FREE char *path = text_format(SANDBOX_SNAPSHOTS "/" SNAPSHOTS_AUTOMATIC "-%lu",
                                       newest - SNAPSHOTS_AUTOMATIC_KEPT);

    if (newest > SNAPSHOTS_AUTOMATIC_KEPT && unlinkat(sandbox->dir, path, 0) == 0 &&
        newest % SNAPSHOTS_CHAIN_MAX == 0)
        layers_collect_if_free(sandbox->state);
}

static int take(struct sandbox *sandbox, int dir, const char *label, struct error *err)
{
    AUTO_LAYERS layers = LAYERS_INIT;
    AUTO_FREE char *layer = NULL;

    TRY(layers_open(sandbox->state, &layers, err));
    TRY(snapshot_capture(sandbox, &layers, &layer, err));
    TRY(doubt_check(err));
    return layers_set_reference(dir, label, layer, true, err);
}

int snapshot_take(struct sandbox *sandbox, const char *label, struct error *err)
{
    if (!text_is_name(label, "-_.", LABEL_LEN_MAX)) {
        error_set(err, 0, "\"%.80s\" cannot be a snapshot's label", label);
        return HINT(err, "use up to %d letters, digits and -_. starting with a letter or digit",
                    LABEL_LEN_MAX);
    }
    AUTO_FD dir = dir_make(sandbox->dir, SANDBOX_SNAPSHOTS, 0700);
    if (file_exists(dir, label)) {
        error_set(err, 0, "%s has a snapshot %s already", sandbox->name, label);
        return HINT(err, "to remove that first: berm snapshot %s %s --delete", sandbox->name,
                    label);
    }
    if ((dir < 0 ? FAIL_ERRNO(err, "cannot write in %s", sandbox->path)
                 : take(sandbox, dir, label, err)) < 0) {
        layers_collect_if_free(sandbox->state);
        return WRAP(err, "no snapshot was taken, and the files of %s are as they were",
                    sandbox->name);
    }
    drop_oldest_automatic(sandbox, number_in(label, SNAPSHOTS_AUTOMATIC));
    return 0;
}

int snapshot_remove(const struct sandbox *sandbox, const char *label, struct error *err)
{
    AUTO_FREE char *layer = NULL;
    AUTO_FREE char *path = path_join(SANDBOX_SNAPSHOTS, label);

    TRY(snapshot_find(sandbox, label, &layer, err));
    if (unlinkat(sandbox->dir, path, 0) < 0)
        return FAIL_ERRNO(err, "cannot remove the snapshot %s", label);
    layers_collect_if_free(sandbox->state);
    return 0;
}

int snapshot_open(const struct sandbox *sandbox, const struct layers *layers, const char *label,
                  const char *part, struct stack *stack, struct error *err)
{
    AUTO_FREE char *layer = NULL;
    AUTO_DRAFT pins = {0};

    TRY(snapshot_find(sandbox, label, &layer, err));
    if (text_equal(part, LAYER_WORKSPACE))
        TRY(snapshot_unapply(sandbox, layers, &layer, &pins, err));
    stack->opaque = sandbox_is_whole_copy(sandbox, part);
    return layers_stack(sandbox->state, layer, part, stack, err);
}
