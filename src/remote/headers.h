/* The header fields in which Streamable HTTP repeats parts of a message, since 2026-07-28. */
#pragma once

#include "rpc/rpc.h"

/* The revision that a request names for itself, or NULL in the older ones. */
const char *headers_revision(const struct rpc *message);

/* Adds "Name: value" for each. `schemas` has each tool's input schema by its name. */
void headers_mirror(const struct rpc *message, json_t *schemas, struct strv *fields);

/* Adds one, unless the value could not stand in a header. */
void headers_add(struct strv *fields, const char *name, const char *value);
