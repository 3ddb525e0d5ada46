/* One source of policy, such as a file or the flags, with its values checked and spelled one way.
 */
#pragma once

#include "base/json.h"
#include "policy/keys.h"

#define POLICY_FILE_MAX (256 * KIB)
#define POLICY_DEPTH_MAX 16
#define POLICY_LIST_MAX 1024

struct setting {
    char *origin; /* "berm.yaml:3:5" or "--memory"; NULL if the layer does not mention the key */
    uint64_t number;
    struct strv list;
};

struct policy_layer {
    struct setting settings[KEY_COUNT];
};

#define AUTO_LAYER AUTO(policy_layer_free) struct policy_layer

/* What "~" and relative paths stand for. */
struct policy_places {
    const char *home;
    const char *dir;
};

/* Sets a key, or adds to it if it is a list. */
int policy_layer_add(struct policy_layer *layer, enum key_id id, const char *value,
                     const char *origin, const struct policy_places *places, struct error *err);

/* Parses PORT or PORT:INNER. */
int policy_parse_ports(const char *value, uint16_t *outer, uint16_t *inner, struct error *err);

/* Parses a policy file. Errors start with `name`, the line and the column. */
int policy_layer_parse(struct policy_layer *layer, const char *name, const struct buf *text,
                       const struct policy_places *places, struct error *err);

/* The same for a mapping within a policy, which has no lines of its own. */
int policy_layer_read(struct policy_layer *layer, const char *name, const json_t *mapping,
                      const struct policy_places *places, struct error *err);

/* Reads a small YAML mapping that is no policy, with every scalar as a string. */
int policy_yaml_to_json(const char *name, const struct buf *text, json_t **mapping,
                        struct error *err);

void policy_layer_free(struct policy_layer *layer);

/* A choice or a limit as a policy file would spell it. */
struct amount_text policy_format_number(enum key_id id, uint64_t number);
