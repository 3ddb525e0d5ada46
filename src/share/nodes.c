#include "share/nodes.h"

#include <limits.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* The root needs a number before it has been seen. */
#define ROOT_NUMBER 1

static size_t name_size(const char *text)
{
    return sizeof(struct name) + strlen(text) + 1;
}

void nodes_init(struct nodes *nodes, uint64_t seed)
{
    *nodes = (struct nodes){.seed = seed};
    nodes->root = node_add(nodes, FUSE_ROOT_ID, ROOT_NUMBER, S_IFDIR);
    nodes->root->lookups = 1;
}

void nodes_free(struct nodes *nodes)
{
    for (struct chain_link *link = chains_next(&nodes->by_id, NULL); link;) {
        struct node *node = CHAIN_ITEM(link, struct node, by_id);

        link = chains_next(&nodes->by_id, link);
        for (struct name *name = node->names, *next; name; name = next) {
            next = name->next;
            free(name);
        }
        fd_close(&node->remnant);
        free(node);
    }
    chains_free(&nodes->by_id);
    chains_free(&nodes->by_number);
    chains_free(&nodes->by_file);
    chains_free(&nodes->names);
}

bool nodes_have_room(const struct nodes *nodes)
{
    return nodes->bytes < NODES_BYTES_MAX;
}

struct node *node_add(struct nodes *nodes, uint64_t id, uint64_t number, mode_t type)
{
    struct node *node = memory_zeroed(1, sizeof(*node));

    node->type = type;
    node->remnant = -1;
    chains_add(&nodes->by_id, &node->by_id, id);
    chains_add(&nodes->by_number, &node->by_number, number);
    nodes->last_id = GREATER(nodes->last_id, id);
    nodes->bytes += sizeof(*node);
    return node;
}

struct node *node_find(const struct nodes *nodes, uint64_t id)
{
    struct chain_link *link = chains_find(&nodes->by_id, id, NULL);

    return link ? CHAIN_ITEM(link, struct node, by_id) : NULL;
}

void node_drop_remnant(struct nodes *nodes, struct node *node)
{
    nodes->remnants -= node->remnant >= 0;
    nodes->memory_size -= node->memory_size;
    node->memory_size = 0;
    node->in_memory = false;
    fd_close(&node->remnant);
}

static void join_node(struct name *name)
{
    name->back = &name->node->names;
    name->next = *name->back;
    if (name->next)
        name->next->back = &name->next;
    *name->back = name;
}

static void leave_node(struct name *name)
{
    *name->back = name->next;
    if (name->next)
        name->next->back = name->back;
}

/* Returns the directory that it was in. */
static struct node *free_name(struct nodes *nodes, struct name *name)
{
    struct node *parent = name->parent;

    leave_node(name);
    chains_remove(&nodes->names, &name->by_text);
    nodes->bytes -= name_size(name->text);
    parent->children--;
    free(name);
    return parent;
}

/* A loop, because the guest chooses how deep the tree is. */
static void free_unused(struct nodes *nodes, struct node *node)
{
    while (node && node->lookups == 0 && node->children == 0) {
        struct node *parent = node->names ? free_name(nodes, node->names) : NULL;

        node_drop_remnant(nodes, node);
        chains_remove(&nodes->by_id, &node->by_id);
        chains_remove(&nodes->by_number, &node->by_number);
        chains_remove(&nodes->by_file, &node->by_file);
        nodes->bytes -= sizeof(*node);
        free(node);
        node = parent;
    }
}

void node_forget(struct nodes *nodes, struct node *node, uint64_t lookups)
{
    if (node == nodes->root)
        return;
    node->lookups -= LESSER(lookups, node->lookups);
    while (node->lookups == 0 && node->names && node->names->next)
        name_remove(nodes, node->names->next);
    free_unused(nodes, node);
}

int name_check(const char *text)
{
    if (!*text || strchr(text, '/') || text_equal(text, ".") || text_equal(text, ".."))
        return REFUSE(EINVAL);
    return strlen(text) > NAME_MAX ? REFUSE(ENAMETOOLONG) : 0;
}

uint64_t name_hash(const struct nodes *nodes, const char *text)
{
    return chains_hash(nodes->seed, text, strlen(text));
}

struct name *name_find(const struct nodes *nodes, const struct node *parent, const char *text)
{
    uint64_t key = name_hash(nodes, text) + parent->by_id.key;

    for (struct chain_link *link = NULL; (link = chains_find(&nodes->names, key, link));) {
        struct name *name = CHAIN_ITEM(link, struct name, by_text);

        if (name->parent == parent && text_equal(name->text, text))
            return name;
    }
    return NULL;
}

void name_add(struct nodes *nodes, struct node *parent, const char *text, struct node *node)
{
    struct name *name = memory_zeroed(1, name_size(text));

    memcpy(name->text, text, strlen(text) + 1);
    name->parent = parent;
    name->node = node;
    join_node(name);
    chains_add(&nodes->names, &name->by_text, name_hash(nodes, text) + parent->by_id.key);
    nodes->bytes += name_size(text);
    parent->children++;
}

void name_prefer(struct name *name)
{
    leave_node(name);
    join_node(name);
}

void name_remove(struct nodes *nodes, struct name *name)
{
    if (name)
        free_unused(nodes, free_name(nodes, name));
}
