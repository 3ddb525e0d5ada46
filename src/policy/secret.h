/*
 * A secret as a policy describes it: where its value comes from, which hosts get it, and where in a
 * request it goes. Its value is never part of this. A layer stores it as NAME=JSON.
 */
#pragma once

#include "policy/rule.h"

#define SECRET_VALUE_MIN 6
#define SECRET_VALUE_MAX (16 * KIB)

enum secret_place {
    PLACE_USUAL, /* whichever header for credentials the client uses */
    PLACE_HEADER,
    PLACE_QUERY,
    PLACE_BASIC,
    PLACE_SIGV4,      /* the value is three lines: key id, key, session token */
    PLACE_PATH_TOKEN, /* conda's /t/TOKEN/ */
};

struct secret {
    char *name;
    char *variable, *file; /* one of these, or a command, or none for a registry's */
    struct strv command;
    struct strv revoke;
    uint64_t ttl; /* milliseconds, or 0 */
    struct rules hosts;
    enum secret_place place;
    char *field; /* the header, the parameter, or Basic's user */
};

#define AUTO_SECRET AUTO(secret_free) struct secret

struct secrets {
    struct secret *items;
    size_t count;
};

/* Parses a mapping with these keys. Paths stay as they are written. */
extern const char *const secret_keys[];
int secret_parse(const char *name, json_t *mapping, struct secret *secret, struct error *err);

/* From NAME=JSON, and back. */
int secret_parse_entry(const char *entry, struct secret *secret, struct error *err);
char *secret_entry(const struct secret *secret);

/* The entry of the same name among `earlier`, with the hosts of `entry` added. NULL if there is
 * none. */
char *secret_add_hosts(const struct strv *earlier, const char *entry);

void secret_free(struct secret *secret);
