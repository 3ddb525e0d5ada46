/* The clients' settings files of this user and this workspace, as they are on the disk. */
#pragma once

#include "clients/clients.h"
#include "sandbox/state.h"

struct config {
    const struct client_file *file;
    char *path;    /* free of links */
    char *problem; /* why it could not be read; then it has no servers */
    struct document document;
    struct client_servers servers;
};

struct configs {
    struct config *items;
    size_t count;
};

#define AUTO_CONFIGS AUTO(configs_free) struct configs

/*
 * Where to look for `file`. The user's own links, as a manager of dotfiles makes them, are
 * resolved. Those of a repository or a sandbox stay in the path, and configs_open refuses them.
 */
char *configs_locate(const struct state *state, const char *workspace,
                     const struct client_file *file);
int configs_open(const char *path, int flags);

/* Reads each file that exists and holds servers or settings, once. */
void configs_read(const struct state *state, const char *workspace, struct configs *configs);
void configs_free(struct configs *configs);

/* Replaces the file in one step and with its mode, unless it has changed since it was read. */
int config_write(const struct config *config, const struct buf *text, struct error *err);

/* `word` of a command line, or a URL, without what may be a secret. `before` may be NULL. */
char *config_mask(const char *before, const char *word);
