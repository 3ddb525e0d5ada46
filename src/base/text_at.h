/* For JSON that berm only reads. json.h has the spellings of what it writes. */
#pragma once

#include <jansson.h>

/* NULL unless `object` has a string at `key`. */
static inline const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}
