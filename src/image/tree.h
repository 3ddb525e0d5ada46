/*
 * An image's files as an overlay would show them, while a new layer is written on top.
 *
 * The kernel never follows a link of the image's. Each is read here and resolved against the
 * image's own root, and each call on the disk takes a directory's descriptor and one name in it.
 * That is why nothing can land outside. These behave like system calls: -1, and errno says why.
 */
#pragma once

#include "base/dir.h"

#define TREE_DEPTH_MAX 200
#define TREE_LINKS_MAX 40

/* One directory, in each layer that has a part in it. */
struct place {
    struct buf path; /* from the root, free of links */
    unsigned depth;
    int own; /* in the new layer, or -1 */
    struct {
        int *items; /* the uppermost first */
        size_t count;
    } below;
};

#define PLACE_INIT                                                                                 \
    {                                                                                              \
        .own = -1                                                                                  \
    }
#define AUTO_PLACE AUTO(place_close) struct place

/* The root of `layers`, which are absolute paths, the uppermost first. It has no new layer yet. */
int tree_open(const struct strv *layers, struct place *root);

/* Makes `name` in the new layer for a directory of `parent` that has none there, and opens it. */
typedef int tree_maker(const struct place *parent, const char *name, void *context);

/* Finds the directory at `path`. With `make`, it and all above it are then in the new layer. */
int tree_resolve(const struct place *root, const char *path, tree_maker *make, void *context,
                 struct place *place);

/* Reads a regular file, following links. */
int tree_read(const struct place *root, const char *path, size_t limit, struct buf *out);

/* The directory, which `place` owns, of the layer whose `name` shows. ENOENT if none does. */
int place_look_up(const struct place *place, const char *name, struct stat *st);

/* The same, as if there were no new layer. */
int place_find_below(const struct place *place, const char *name, struct stat *st);

void place_forget_below(struct place *place);
void place_close(struct place *place);
