#include "base/strv.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

void strv_add_owned(struct strv *list, char *text)
{
    *APPEND(list) = text;
}

void strv_add(struct strv *list, const char *text)
{
    strv_add_owned(list, text_copy(text));
}

void strv_add_once(struct strv *list, const char *text)
{
    if (!strv_has(list, text))
        strv_add(list, text);
}

void strv_add_words(struct strv *list, const char *const *words)
{
    for (; *words; words++)
        strv_add(list, *words);
}

void strv_printf(struct strv *list, const char *format, ...)
{
    struct buf text = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    strv_add_owned(list, buf_take(&text));
}

void strv_merge(struct strv *list, const struct strv *from)
{
    STRV_EACH (text, from)
        strv_add_once(list, text);
}

void strv_split(struct strv *list, const char *text, const char *separators)
{
    while (*(text += strspn(text, separators))) {
        size_t len = strcspn(text, separators);

        strv_add_owned(list, text_slice(text, len));
        text += len;
    }
}

void strv_add_fields(struct strv *list, const struct buf *listing)
{
    const char *field;

    for (size_t at = 0; (field = buf_next_field(listing, &at));)
        strv_add(list, field);
}

void strv_set_variable(struct strv *list, const char *entry)
{
    size_t name_len = strcspn(entry, "=") + 1;

    FOR_EACH (item, list) {
        if (strncmp(*item, entry, name_len) == 0) {
            text_replace(item, entry);
            return;
        }
    }
    strv_add(list, entry);
}

static int compare(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strv_sort(struct strv *list)
{
    size_t kept = 0;

    if (list->count == 0)
        return;
    memory_sort(list->items, list->count, sizeof(char *), compare);
    for (size_t i = 0; i < list->count; i++) {
        if (kept > 0 && text_equal(list->items[kept - 1], list->items[i]))
            free(list->items[i]);
        else
            list->items[kept++] = list->items[i];
    }
    list->items[kept] = NULL;
    list->count = kept;
}

bool strv_search(const struct strv *list, const char *text)
{
    return list->count > 0 && bsearch(&text, list->items, list->count, sizeof(char *), compare);
}

bool strv_has(const struct strv *list, const char *text)
{
    return words_have(strv_words(list), text);
}

const char *const *strv_words(const struct strv *list)
{
    static const char *const none[] = {NULL};

    return list->items ? (const char *const *)list->items : none;
}

char *strv_join(const struct strv *list, const char *separator)
{
    struct buf joined = {0};

    for (size_t i = 0; i < list->count; i++)
        buf_printf(&joined, "%s%s", i ? separator : "", list->items[i]);
    return buf_take(&joined);
}

void strv_free(struct strv *list)
{
    FOR_EACH (item, list)
        free(*item);
    free(list->items);
    *list = (struct strv){0};
}

bool words_have(const char *const *words, const char *text)
{
    for (; *words; words++)
        if (text_equal(*words, text))
            return true;
    return false;
}
