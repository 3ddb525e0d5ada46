/*
 * A YAML file that lists keys by their hashes, as a cluster's engine hands it to each server. They
 * are copied into the state directory, and one that leaves the file is revoked there. A file with
 * any fault changes nothing. docs/cluster.md has the format.
 */
#pragma once

#include "server/server.h"

#define KEYS_FILE_MAX (4 * MIB)

int keys_file_load(const struct state *state, const char *path, struct error *err);

/*
 * Loads the server's again if it has changed, or with `insists` also if that failed the last time.
 * False while it is broken, and then no key is to count.
 */
bool keys_file_refresh(const struct server *server, bool insists);

/* Makes a key and appends its entry. The file need not exist. */
int keys_file_add(const char *path, struct api_key *key, const struct buf *policy, char **secret,
                  struct error *err);

/*
 * In keys_yaml.c. Reads a document, with each scalar as a string or null. `lines` gets the line of
 * each member of the top three mappings, under its path: "keys", "keys ci", "keys ci rate".
 */
int keys_yaml_read(const char *name, const struct buf *text, json_t **document, json_t *lines,
                   struct error *err);
