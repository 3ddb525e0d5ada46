#include "cassette/aliases.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/text_at.h"

static int longer_first(const void *a, const void *b)
{
    return (int)*(const size_t *)b - (int)*(const size_t *)a;
}

/* It goes into headers and JSON strings as it is, so it must need no escapes in either. */
static bool is_plain(const char *id)
{
    for (const char *c = id; *c; c++)
        if ((unsigned char)*c < ' ' || strchr("\"\\\x7f", *c))
            return false;
    return *id && strlen(id) <= ALIAS_LEN_MAX;
}

void aliases_add(struct aliases *aliases, const char *recorded, const char *current)
{
    size_t len = strlen(recorded);

    if (text_equal(recorded, current) || len < ALIAS_LEN_MIN || !is_plain(recorded) ||
        !is_plain(current))
        return;
    if (!aliases->forward) {
        aliases->forward = json_object();
        aliases->backward = json_object();
    }
    json_object_set_new_nocheck(aliases->forward, recorded, json_string_nocheck(current));
    json_object_set_new_nocheck(aliases->backward, current, json_string_nocheck(recorded));
    aliases->starts[(unsigned char)recorded[0]] = true;
    aliases->resizes |= len != strlen(current);
    FOR_EACH (known, &aliases->lengths)
        if (*known == len)
            return;
    *APPEND(&aliases->lengths) = len;
    memory_sort(aliases->lengths.items, aliases->lengths.count, sizeof(size_t), longer_first);
}

const char *aliases_recorded(const struct aliases *aliases, const char *current)
{
    return text_at(aliases->backward, current) ?: current;
}

/* The alias of the id that starts at `at`, or NULL. */
static const char *find(const struct aliases *aliases, const struct buf *text, size_t at,
                        size_t *len)
{
    const unsigned char *bytes = (const unsigned char *)text->data;
    char word[ALIAS_LEN_MAX + 1];

    /* The "n" of a JSON string's "\n" belongs to no word. */
    if (!aliases->starts[bytes[at]] ||
        (at > 0 && isalnum(bytes[at - 1]) && (at < 2 || bytes[at - 2] != '\\')))
        return NULL;
    FOR_EACH (length, &aliases->lengths) {
        if (at + *length > text->len || isalnum(bytes[at + *length]))
            continue;
        memcpy(word, bytes + at, *length);
        word[*length] = '\0';
        const char *alias = text_at(aliases->forward, word);
        *len = *length;
        if (alias && strlen(word) == *length)
            return alias;
    }
    return NULL;
}

void aliases_rename(const struct aliases *aliases, struct renaming *renaming, const char *bytes,
                    size_t len, bool last, struct buf *out)
{
    struct buf *held = &renaming->held;
    size_t reach = last || aliases->lengths.count == 0 ? 0 : aliases->lengths.items[0];
    size_t copied = renaming->done;
    size_t at = copied;

    buf_add(held, bytes, len);
    while (at + reach < held->len) {
        size_t found_len = 0;
        const char *alias = find(aliases, held, at, &found_len);

        if (alias && renaming->keeps_length && strlen(alias) != found_len)
            alias = NULL;
        if (alias) {
            buf_add(out, held->data + copied, at - copied);
            buf_add_text(out, alias);
            copied = at + found_len;
        }
        at += alias ? found_len : 1;
    }
    buf_add(out, buf_text(held) + copied, at - copied);
    renaming->done = LESSER(at, 2);
    size_t gone = at - renaming->done;
    if (gone > 0) {
        memmove(held->data, held->data + gone, held->len - gone);
        buf_set_len(held, held->len - gone);
    }
}

void aliases_free(struct aliases *aliases)
{
    json_decref(aliases->forward);
    json_decref(aliases->backward);
    free(aliases->lengths.items);
    *aliases = (struct aliases){0};
}
