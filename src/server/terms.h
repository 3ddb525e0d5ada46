/* What a key's sandboxes get, and how berm is run so that they get nothing else. */
#pragma once

#include "server/lease.h"

#define TEMPLATE_DEFAULT "base"

struct terms {
    const struct server *server;
    struct api_key key;
    char *home;             /* an empty one, in place of the operator's */
    struct project project; /* its workspace, and its policy under the ceiling */
};

#define AUTO_TERMS AUTO(terms_free) struct terms

/* A key that has been revoked fails with 401. */
int terms_read(const struct server *server, const char *key, struct terms *terms,
               struct error *err);
void terms_free(struct terms *terms);

/* Whether the name is one by which E2B's clients ask for their default. */
bool terms_is_default_template(const char *template);

/* Fails with 404 unless the template is an image that the key may use. */
int terms_find_image(const struct terms *terms, const char *template, char **image,
                     struct error *err);

/* Adds the flags of `berm create`, and gives the name of the pool that has such sandboxes. */
int terms_spell(const struct terms *terms, const char *template, struct strv *flags, char **pool,
                struct error *err);

/* Fails with 409 if the tier is weaker than the server's. */
int terms_check_tier(const struct terms *terms, const char *tier, struct error *err);

/*
 * Runs berm on a lease's sandbox, and returns its status. It shares `lock`, so that the warden
 * waits for it if the caller dies.
 */
int terms_run(const struct terms *terms, const struct lease *lease, int lock,
              const char *const *words, struct error *err);

/*
 * Runs berm for a key: without the settings and the variables of the user who runs the server. It
 * returns as process_capture does.
 */
int terms_capture(const struct server *server, const char *key, const char *const *words,
                  struct buf *output, struct error *err);
