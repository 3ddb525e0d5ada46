/* Where a cluster's engine says that the workers are. */
#pragma once

#include "base/error.h"
#include "base/strv.h"
#include "policy/address.h"

struct discovery {
    char *service;      /* Nomad's; or NULL */
    struct strv places; /* else each is HOST:PORT, and stands for all of the host's addresses */
};

struct endpoint {
    struct address address;
    uint16_t port;
};

struct endpoints {
    struct endpoint *items;
    size_t count;
};

/* Takes nomad:SERVICE, dns:NAME:PORT or HOST:PORT,… */
int discovery_parse(const char *text, struct discovery *discovery, struct error *err);

/* If it fails, it has still added those that it could find. */
int discovery_find(const struct discovery *discovery, struct endpoints *found, struct error *err);
void discovery_free(struct discovery *discovery);
