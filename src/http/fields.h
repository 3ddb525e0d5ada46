/* The header or trailer fields of an HTTP message, in their order. */
#pragma once

#include "base/buf.h"

#define FIELDS_SIZE_MAX 65536
#define FIELDS_COUNT_MAX 256

struct field {
    char *name, *value;
};

struct fields {
    struct field *items;
    size_t count;
    size_t size;
};

/* Adds one that a peer sent. False if it is malformed, or there are too many. */
bool fields_receive(struct fields *fields, const char *name, size_t name_len, const char *value,
                    size_t value_len);

/* Names compare without case, and with "_" for "-", as CGI and its heirs read them. */
bool field_is(const struct field *field, const char *name);
bool field_is_any(const struct field *field, const char *const *names);

/* The first value, or NULL. */
const char *fields_get(const struct fields *fields, const char *name);
size_t fields_count(const struct fields *fields, const char *name);

/* Whether any of the comma-separated values of `name` is `token`, parameters aside. */
bool fields_have_token(const struct fields *fields, const char *name, const char *token);

void fields_add(struct fields *fields, const char *name, const char *value);

/* Replaces all of that name. */
void fields_set(struct fields *fields, const char *name, const char *value);
void fields_remove(struct fields *fields, const char *const *names);

/* Removes those that concern only one connection. */
void fields_remove_hop(struct fields *fields);

/* Content-Length, or -1 without one, or -2 if it is not exactly one number. */
int64_t fields_length(const struct fields *fields);

void fields_free(struct fields *fields);
