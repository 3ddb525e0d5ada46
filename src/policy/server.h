/*
 * An MCP server that a policy declares. Its mapping says how to reach it, and all its other keys
 * are the policy of the server's own sandbox. A layer stores it as NAME=JSON.
 */
#pragma once

#include "base/json.h"
#include "policy/layer.h"

#define SERVER_NAME_MAX 40

struct mcp_server {
    char *name;
    struct strv command; /* or else it has a URL */
    char *url;
    char *token;         /* the variable with a bearer token for that, or NULL */
    struct strv headers; /* NAME=VARIABLE */
    char *workspace;     /* of which it gets a branch, or NULL */
    char *dir;           /* what its relative paths start from */
    struct policy_layer policy;
};

#define AUTO_MCP_SERVER AUTO(mcp_server_free) struct mcp_server

extern const char *const mcp_server_keys[];

int mcp_server_check_name(const char *name, struct error *err);

/* Checks all but the name and the policy. */
int mcp_server_check(const struct mcp_server *server, struct error *err);

/* Parses NAME=JSON. `places->dir` may be NULL for an entry that a layer has stored. */
int mcp_server_parse(const char *entry, const struct policy_places *places,
                     struct mcp_server *server, struct error *err);

/* Checks an entry, and spells it as it is stored. */
int mcp_server_spell(const char *entry, const struct policy_places *places, char **spelt,
                     struct error *err);
void mcp_server_free(struct mcp_server *server);
