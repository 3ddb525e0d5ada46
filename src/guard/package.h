/* Which files a server's command runs, and their checksum. Nothing here runs any of them. */
#pragma once

#include "policy/server.h"
#include "sandbox/state.h"

#define PACKAGE_FILES_MAX 50000

struct package {
    json_t *record;     /* as pins.h describes it */
    struct strv argv;   /* the command, with absolute paths */
    struct strv shown;  /* what it needs to read */
    struct strv hidden; /* likely credentials among that */
    char *bin;          /* a directory that must lead its PATH, or NULL */
};

#define AUTO_PACKAGE AUTO(package_free) struct package

/* Relative paths in `command` start from `dir`. */
int package_examine(const struct state *state, const struct strv *command, const char *dir,
                    struct package *package, struct error *err);
void package_free(struct package *package);

/* The rest is in checksum.c. A listing has "HASH PATH" for each file. */
struct listing {
    struct strv lines;
    struct strv sources; /* every file and directory that it was made from */
    struct strv secrets;
};

#define AUTO_LISTING AUTO(listing_free) struct listing

int listing_add_file(struct listing *listing, const char *path, const char *label,
                     struct error *err);

/* Leaves out node_modules. Unless it is `whole`, takes only source code. */
int listing_add_tree(struct listing *listing, const char *top, bool whole, struct error *err);

/* Adds the manifest of each package that the npm package at `top` can load. */
int listing_add_dependencies(struct listing *listing, const char *top, struct error *err);

/* Adds the RECORD of each package in a Python environment, which has its files' hashes. */
int listing_add_environment(struct listing *listing, const char *prefix, struct error *err);

/* Sets "files" and "checksum". */
void listing_to_record(struct strv *lines, json_t *record);
void listing_free(struct listing *listing);

/* The package.json in `dir`, or NULL. */
json_t *package_read_manifest(const char *dir);
