/*
 * The sandboxes of one client: its first, which it calls "main", and its forks. A client names them
 * by label, and only this module turns a label into a sandbox.
 *
 * Each has a file, mcp-client.json (format 1), with the service's digest and the token's subject.
 * A sandbox without the right one is not the client's, whatever its name.
 */
#pragma once

#include "mcp/service.h"
#include "sandbox/sandbox.h"

#define FAMILY_MAIN "main"
#define FAMILY_FORKS_MAX 8
#define FAMILY_LABEL_MAX 20
#define FAMILY_NAME_MAX 24 /* of the service, so that a subject's hash and a label fit after it */

struct family {
    const struct mcp_service *service;
    const char *subject; /* NULL where there is only one client */
};

/* SHA-256 in hexadecimal, of words that cannot run into one another. */
char *family_digest(const char *const *words);

/* What passes is safe as a word on berm's command line. */
int family_check_label(const char *what, const char *label, struct error *err);

/* Fails if the name of the main sandbox is taken by one that is not the client's. */
int family_check_name(const struct family *family, struct error *err);

/* NULL is the main one, which is made on first use. */
int family_open(const struct family *family, const char *label, struct sandbox *sandbox,
                struct error *err);

/* `snapshot` may be NULL. */
int family_fork(const struct family *family, const struct sandbox *from, const char *snapshot,
                const char *label, struct error *err);
void family_list(const struct family *family, struct strv *labels);

/* Held while its snapshots are counted and then one is made. Returns a descriptor. */
int family_hold(const struct sandbox *sandbox, struct error *err);

/* Runs berm. `output` may be NULL. */
int family_run_berm(const struct family *family, const char *const *words, struct buf *output,
                    struct error *err);

/* Stops the sandboxes of every client, and tells the user how to review what they changed. */
void families_part(const struct mcp_service *service);
