/* Turns one entry of a client's settings into one that starts the guard, and back. */
#pragma once

#include "assess/configs.h"

struct wrapping {
    const struct config *config;
    const struct client_server *server;
    const char *berm, *name; /* how the entry is to call berm, and the server */
    const char *home, *workspace;

    json_t *entry; /* a copy of the server's, which is changed */
    /* For unwrap_entry: {old: {KEY: VALUE or null}, moved: {VARIABLE: HEADER}, added: [VARIABLE]}
     */
    json_t *memo;
    struct strv notes; /* what it may still need */
};

/* Each returns NULL, or why the entry has to stay as it is. Without a memo, unwrap does its best.
 */
const char *wrap_entry(struct wrapping *wrapping);
const char *unwrap_entry(struct wrapping *wrapping);
