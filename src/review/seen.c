#include "review/seen.h"

#include <sodium.h>
#include <unistd.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

#define SEEN "seen"
#define DATABASE_ROWS "/database/"

/* No path starts with a slash, so these rows cannot be taken for a file's. */
static char *commit_row(const struct incoming *incoming)
{
    return text_format("/%s/%s", incoming->tip, incoming->prefix);
}

static char *database_row(const struct reviewed_database *database)
{
    return text_format(DATABASE_ROWS "%s/%s/%s",
                       json_string_value(json_object_get(database->proposal.report, "source")),
                       json_string_value(json_object_get(database->proposal.report, "digest")),
                       database->name);
}

int seen_record(struct review *review, bool whole, struct error *err)
{
    AUTO_TABLE earlier = TABLE_INIT;
    AUTO_DRAFT seen = {0};

    TRY(table_open(review->sandbox->dir, SEEN, &earlier, err));
    /* A sync looks at no database, and what was shown of those still holds. */
    for (size_t i = 0; whole && !review->databases.present && i < earlier.count; i++)
        if (text_starts(table_path(&earlier, i), DATABASE_ROWS))
            table_draft_add(&seen, table_path(&earlier, i), &earlier.records[i].entry);
    if (whole)
        table_close(&earlier);
    table_draft_add_all(&seen, &earlier);
    FOR_EACH (change, &review->changes) {
        /* The first diff vouches for the state of the rest too, though it shows only part. */
        if (!change->selected && (earlier.map || !change->changed))
            continue;
        /* Ignored files are many and are not shown, so their times will do. */
        if (!change->ignored_len)
            change_hash(&review->branch, change, SIDE_AFTER);
        table_draft_add(&seen, change->path, &change->after);
    }
    FOR_EACH (incoming, &review->arrivals) {
        AUTO_FREE char *row =
            incoming->commits.count > 0 && (whole || !earlier.map) ? commit_row(incoming) : NULL;

        if (row)
            table_draft_add(&seen, row, &(struct entry){0});
    }
    FOR_EACH (database, &review->databases) {
        AUTO_FREE char *row = database->selected || !earlier.map ? database_row(database) : NULL;

        if (row)
            table_draft_add(&seen, row, &(struct entry){0});
    }
    return table_draft_write(&seen, review->sandbox->dir, SEEN, false, err);
}

char *seen_digest(const struct review *review)
{
    unsigned char hash[crypto_generichash_BYTES];
    AUTO_BUF table = {0};

    if (file_read_beneath(review->sandbox->dir, SEEN, GIB, &table) < 0)
        return NULL;
    /* A sandbox that has taken the name of another was not reviewed with it. */
    buf_printf(&table, "%lld", (long long)review->sandbox->created);
    crypto_generichash(hash, sizeof(hash), (const unsigned char *)table.data, table.len, NULL, 0);
    return hex_encode(hash, sizeof(hash));
}

void seen_forget(const struct review *review)
{
    unlinkat(review->sandbox->dir, SEEN, 0);
}

static bool is_as_shown(const struct branch *branch, struct change *change,
                        const struct entry *shown)
{
    if (!shown || !content_alike(shown, &change->after))
        return false;
    if (!entry_has_content(shown))
        return true;
    if (!(shown->flags & ENTRY_HASHED))
        return entry_untouched(shown, &change->after);
    /* This hash goes on to the copy, which is checked against it. */
    return change_hash(branch, change, SIDE_AFTER) == 0 && content_same_hash(shown, &change->after);
}

int seen_compare(struct review *review, bool whole, bool commits, struct strv *differences,
                 struct error *err)
{
    AUTO_TABLE seen = TABLE_INIT;

    TRY(table_open(review->sandbox->dir, SEEN, &seen, err));
    if (!seen.map)
        return 0;
    FOR_EACH (change, &review->changes) {
        const struct entry *shown = table_find(&seen, change->path);
        bool reverted = whole && shown && !change->changed && !change->ignored_len;

        if (((change->selected && !change->implied && !change->shown) || reverted) &&
            !is_as_shown(&review->branch, change, shown))
            strv_add(differences, change->path);
    }
    for (size_t i = 0; whole && i < seen.count; i++) {
        const char *path = table_path(&seen, i);

        if (seen.records[i].entry.flags & ENTRY_HASHED && !changes_find(&review->changes, path))
            strv_add(differences, path);
    }
    FOR_EACH (incoming, &review->arrivals) {
        AUTO_FREE char *row = commits && incoming->commits.count > 0 ? commit_row(incoming) : NULL;

        if (row && !table_find(&seen, row))
            strv_printf(differences, "the commits%s%s", *incoming->prefix ? " in " : "",
                        incoming->prefix);
    }
    FOR_EACH (database, &review->databases) {
        AUTO_FREE char *row =
            database->selected && !database->shown ? database_row(database) : NULL;

        if (row && !table_find(&seen, row))
            strv_printf(differences, "the database %s",
                        json_string_value(json_object_get(database->proposal.report, "name")));
    }
    return 1;
}
