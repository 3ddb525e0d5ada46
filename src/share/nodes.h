/*
 * What the guest knows: a node for each file, and the names by which it was reached. Nothing here
 * touches the disk.
 *
 * Throughout this folder, functions without a `struct error` behave like system calls: -1 or NULL,
 * and errno says why. That errno is what the guest is told.
 */
#pragma once

#include <sys/types.h>

#include "base/file.h"
#include "base/units.h"
#include "share/chains.h"

#define REFUSE(code) (errno = (code), -1)

/* For nodes and names together: about two million files. Beyond it, a lookup is ENFILE. */
#define NODES_BYTES_MAX (512 * MIB)

/* For the contents of all removed files that are in memory, or in a saved share. */
#define REMNANT_BYTES_MAX (256 * MIB)

/* Which file of the host a node was when it was last seen. */
struct host_file {
    uint64_t device, inode;
};

struct node {
    struct chain_link by_id;     /* its key is the node's id, which is never used again */
    struct chain_link by_number; /* its key is the st_ino that the guest sees */
    struct chain_link by_file;   /* in no table until the node has been seen */
    struct host_file file;
    struct host_file alias; /* what an overlay still calls it by the name that it had first */
    uint64_t mount;
    uint64_t lookups;   /* that the guest has yet to forget */
    uint64_t target;    /* of a symbolic link, hashed */
    struct name *names; /* the last one used comes first; a directory has at most one */
    uint32_t children;  /* names in this directory */
    mode_t type;
    int remnant;          /* the file itself once it has no name, or -1 */
    uint32_t memory_size; /* what it counts against REMNANT_BYTES_MAX */
    bool in_memory;       /* the remnant is a copy */
    bool read_only, on_overlay;
    bool fleeting; /* as the share is */
    bool linked;   /* by the guest, so that an overlay has it in its upper layer */
};

struct name {
    struct chain_link by_text;
    struct node *parent, *node;
    struct name *next, **back; /* among the node's names */
    char text[];
};

struct nodes {
    struct chains by_id, by_number, by_file, names;
    struct node *root;
    uint64_t seed, last_id;
    uint64_t bytes, memory_size;
    size_t remnants;
};

/* Makes the root. */
void nodes_init(struct nodes *nodes, uint64_t seed);
void nodes_free(struct nodes *nodes);

/* Whether another node and another name would fit. Ask before adding either. */
bool nodes_have_room(const struct nodes *nodes);

struct node *node_add(struct nodes *nodes, uint64_t id, uint64_t number, mode_t type);
struct node *node_find(const struct nodes *nodes, uint64_t id);

/* A node is freed once it is forgotten and no name lies in it. */
void node_forget(struct nodes *nodes, struct node *node, uint64_t lookups);
void node_drop_remnant(struct nodes *nodes, struct node *node);

/* One component, and neither "." nor "..". */
int name_check(const char *text);

uint64_t name_hash(const struct nodes *nodes, const char *text);
struct name *name_find(const struct nodes *nodes, const struct node *parent, const char *text);

/* The name must be free. */
void name_add(struct nodes *nodes, struct node *parent, const char *text, struct node *node);
void name_prefer(struct name *name);

/* Takes NULL too. This may free the parent, if that is forgotten, but never the named node. */
void name_remove(struct nodes *nodes, struct name *name);
