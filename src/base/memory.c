#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *checked(void *block)
{
    if (!block) {
        fputs("berm: out of memory\n", stderr);
        _exit(125);
    }
    return block;
}

void *memory_zeroed(size_t count, size_t size)
{
    return checked(calloc(GREATER(count, 1), size));
}

void *memory_resize(void *block, size_t count, size_t size)
{
    return checked(reallocarray(block, GREATER(count, 1), size));
}

void *memory_grow(void *items, size_t count, size_t size)
{
    /* The capacity is not stored: it doubles whenever the count reaches a power of two. */
    if ((count & (count - 1)) == 0)
        items = memory_resize(items, 2 * count + 2, size);
    memset((char *)items + count * size, 0, 2 * size);
    return items;
}

void memory_sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *))
{
    if (count > 1)
        qsort(items, count, size, compare);
}

void free_indirect(void *pointer_to_pointer)
{
    free(*(void **)pointer_to_pointer);
}
