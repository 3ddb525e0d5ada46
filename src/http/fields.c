#include "http/fields.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/strv.h"
#include "base/text.h"

bool fields_receive(struct fields *fields, const char *name, size_t name_len, const char *value,
                    size_t value_len)
{
    bool valid = name_len > 0;

    for (size_t i = 0; i < value_len; i++)
        valid = valid && (value[i] == '\t' || !iscntrl((unsigned char)value[i]));
    for (size_t i = 0; i < name_len; i++)
        valid = valid && name[i] && isascii(name[i]) &&
                (isalnum(name[i]) || strchr("!#$%&'*+-.^_`|~", name[i]));
    fields->size += name_len + value_len;
    if (!valid || fields->size > FIELDS_SIZE_MAX || fields->count == FIELDS_COUNT_MAX)
        return false;
    AUTO_FREE char *padded = text_slice(value, value_len);
    *APPEND(fields) = (struct field){text_slice(name, name_len), text_copy(text_trim(padded))};
    return true;
}

static int fold(char c)
{
    return c == '_' ? '-' : tolower((unsigned char)c);
}

bool field_is(const struct field *field, const char *name)
{
    const char *own = field->name;

    while (*own && fold(*own) == fold(*name)) {
        own++;
        name++;
    }
    return !*own && !*name;
}

bool field_is_any(const struct field *field, const char *const *names)
{
    while (*names && !field_is(field, *names))
        names++;
    return *names;
}

const char *fields_get(const struct fields *fields, const char *name)
{
    FOR_EACH (field, fields)
        if (field_is(field, name))
            return field->value;
    return NULL;
}

size_t fields_count(const struct fields *fields, const char *name)
{
    size_t count = 0;

    FOR_EACH (field, fields)
        count += field_is(field, name);
    return count;
}

bool fields_have_token(const struct fields *fields, const char *name, const char *token)
{
    size_t len = strlen(token);

    FOR_EACH (field, fields)
        for (const char *at = field_is(field, name) ? field->value : ""; *at;
             at += strcspn(at, ",")) {
            at += strspn(at, ", \t");
            if (strncasecmp(at, token, len) == 0 && strchr(",; \t", at[len]))
                return true;
        }
    return false;
}

void fields_remove(struct fields *fields, const char *const *names)
{
    size_t kept = 0;

    FOR_EACH (field, fields) {
        if (!field_is_any(field, names)) {
            fields->items[kept++] = *field;
            continue;
        }
        free(field->name);
        free(field->value);
    }
    fields->count = kept;
}

void fields_add(struct fields *fields, const char *name, const char *value)
{
    *APPEND(fields) = (struct field){text_copy(name), text_copy(value)};
}

void fields_set(struct fields *fields, const char *name, const char *value)
{
    struct field added = {text_copy(name), text_copy(value)};

    fields_remove(fields, WORDS(added.name));
    *APPEND(fields) = added;
}

void fields_remove_hop(struct fields *fields)
{
    AUTO_STRV named = {0};

    FOR_EACH (field, fields)
        if (field_is(field, "connection"))
            strv_split(&named, field->value, ", \t");
    strv_add_words(&named, WORDS("connection", "keep-alive", "proxy-connection", "te", "upgrade",
                                 "transfer-encoding", "http2-settings", "proxy-authorization",
                                 "proxy-authenticate", "alt-svc"));
    fields_remove(fields, strv_words(&named));
}

int64_t fields_length(const struct fields *fields)
{
    const char *text = fields_get(fields, "content-length");
    size_t digits = text ? strspn(text, "0123456789") : 0;

    if (!text)
        return -1;
    if (digits == 0 || digits > 18 || text[digits] || fields_count(fields, "content-length") > 1)
        return -2;
    return strtoll(text, NULL, 10);
}

void fields_free(struct fields *fields)
{
    FOR_EACH (field, fields) {
        free(field->name);
        free(field->value);
    }
    free(fields->items);
    *fields = (struct fields){0};
}
