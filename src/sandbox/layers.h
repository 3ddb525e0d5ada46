/*
 * The layers that snapshots, forks, homes and images share. Format 1, in layers/ID/:
 *
 *   workspace/ git/ home/ root/   its parts, if it has them, each as an overlay's upper directory
 *   caches/NAME/                  the same for each package cache
 *   databases/                    see databases.h
 *   parent                        a reference to the layer below, if there is one
 *   anything else                 belongs to whoever made the layer
 *
 * Its parts never change once something refers to it. A reference is a symbolic link whose text is
 * an ID, so it is set in one step. Collecting keeps what these references lead to:
 *
 *   sandboxes/NAME/{layer-0/parent,layer-0/copied,image,home,published,snapshots/LABEL}
 *   images/NAME   homes/WORKSPACE/NAME/VERSION
 *   databases/NAME   sandboxes/NAME/merged/NAME   applies/NAME/merges/NAME/{before,after}
 *   databases/NAME/base in any layer
 */
#pragma once

#include "sandbox/state.h"
#include "workspace/stack.h"

#define LAYER_WORKSPACE "workspace"
#define LAYER_GIT "git"
#define LAYER_HOME "home"
#define LAYER_ROOT "root"
#define LAYER_CACHES "caches"
#define LAYER_PARTS WORDS(LAYER_WORKSPACE, LAYER_GIT, LAYER_HOME, LAYER_ROOT, LAYER_CACHES)
#define LAYER_DATABASES "databases"
#define LAYER_PARENT "parent"

/* The longest chain that can be mounted. */
#define LAYERS_MAX 200

struct layers {
    const struct state *state;
    int dir;
};

#define LAYERS_INIT                                                                                \
    {                                                                                              \
        .dir = -1                                                                                  \
    }
#define AUTO_LAYERS AUTO(layers_close) struct layers

/* Nothing is collected until it is closed, so new layers and references are made in between. */
int layers_open(const struct state *state, struct layers *layers, struct error *err);
void layers_close(struct layers *layers);

/* Makes an empty layer on `parent`, which may be NULL, and returns its directory. */
int layers_make(const struct layers *layers, const char *parent, char **id, struct error *err);

/* When layers_make made it. */
int64_t layers_time(const char *id);

/* Puts a new layer on the disk. This comes before any reference to it. */
int layers_flush(const struct layers *layers, const char *id, struct error *err);

/* The ID that a reference holds, or NULL. */
char *layers_read_reference(int dir, const char *path);

/* Sets or replaces a reference. With `durable`, it has reached the disk on return. */
int layers_set_reference(int dir, const char *name, const char *id, bool durable,
                         struct error *err);

/* Adds the IDs from `top`, which may be NULL, downwards. A layer that is missing is an error. */
int layers_chain(const struct state *state, const char *top, struct strv *ids, struct error *err);

/* Adds the absolute path of `part` in each layer of that chain in which it is not empty. */
int layers_paths(const struct state *state, const char *top, const char *part, struct strv *paths,
                 struct error *err);

/* Adds the same below what `stack` has. */
int layers_stack(const struct state *state, const char *top, const char *part, struct stack *stack,
                 struct error *err);

/*
 * Opens a directory in the top of `stack`, which lies over `host`. An overlay shows the top's mode,
 * so each that has to be made there gets the mode that it has below, and the `added` bits.
 */
int layers_raise_dir(const struct stack *stack, int host, const char *path, mode_t added);
/*
 * If the chain from `*top` has `limit` layers, puts in its place one that shows the same, made of
 * hard links, and returns 1.
 */
int layers_shorten(const struct layers *layers, char **top, size_t limit, struct error *err);

struct layer_count {
    size_t kept, removed;
};

/* Removes the layers that nothing refers to. Unless it may `wait`, it gives way to other users. */
int layers_collect(const struct state *state, bool wait, bool dry_run, struct layer_count *count,
                   struct error *err);

/* The same in passing, after something has let go of layers. */
void layers_collect_if_free(const struct state *state);
