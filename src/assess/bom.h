/* An inventory in CycloneDX 1.6. It runs no agent and no server, and holds no secret's value. */
#pragma once

#include "assess/exposure.h"

struct bom {
    const struct exposure *exposure;
    json_t *components, *services; /* by their references, so that each is there once */
    struct strv gaps;              /* what could not be read */
};

/* The caller frees `gaps`. */
json_t *bom_make(struct bom *bom);

/* Finds or adds a component. Its reference is KIND:ID. */
json_t *bom_component(struct bom *bom, const char *type, const char *kind, const char *id,
                      const char *name);

/* Adds the property berm:NAME, once. A NULL value adds nothing. */
void bom_note(json_t *item, const char *name, const char *value);

/* Takes a SHA-256 in hexadecimal, and passes over anything else. */
void bom_hash(json_t *item, const char *hash);

void bom_add_skills(struct bom *bom);
