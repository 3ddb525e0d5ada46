/*
 * The images that are stored. images/NAME refers to a layer (layers.h) that has image.json, format
 * 1, and lies on the image's files. In NAME, a slash is spelled "%".
 */
#pragma once

#include "base/ids.h"
#include "sandbox/layers.h"

struct image {
    char *layer;  /* the one with this record */
    char *digest; /* of its configuration, "sha256:..."; NULL for a directory or a template */
    char *source; /* in words */
    int64_t created;
    uint64_t size;     /* of its files, in bytes */
    struct id_map ids; /* its user, and the map in which its files were made */
    char *user, *home; /* from its /etc/passwd; NULL if the user is not there */
    char *dir;         /* where commands start, or NULL */
    bool hosted;       /* it shows the host's programs; see hosted.h */
    struct strv env, entrypoint, command;
};

#define AUTO_IMAGE AUTO(image_free) struct image

int image_check_name(const char *name, struct error *err);

/* A name without a tag also finds NAME:latest. One that is not there leaves ENOENT in `err`. */
int image_find(const struct state *state, const char *name, struct image *image, struct error *err);

/* Reads the record in a layer. */
int image_read(const struct state *state, const char *layer, struct image *image,
               struct error *err);

/* Puts the record on `files`, which are on the disk, and names it, in place of any earlier one. */
int image_store(const struct layers *layers, const char *name, const char *files,
                struct image *image, struct error *err);

/* The same under any `reference` in images/. One that starts with a dot is not listed. */
int image_write(const struct layers *layers, const char *reference, const char *files,
                struct image *image, struct error *err);

/* Sandboxes that have the image keep it. */
int image_remove(const struct state *state, const char *name, struct error *err);

/* Adds their names, sorted. */
void images_list(const struct state *state, struct strv *names);

void image_free(struct image *image);
