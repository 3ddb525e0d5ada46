/*
 * Objects in an S3 bucket, each small enough for memory. A failure leaves in `err->code` ENOENT if
 * the object is not there, ESTALE if a condition did not hold, and else EIO. A name has only
 * letters, digits and "-_./", because older libcurls sign a path without encoding it.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/strv.h"
#include "base/units.h"

#define S3_OBJECT_MAX (16 * MIB)
#define S3_LISTING_MAX 100000

/* As a condition: there is no such object yet. */
#define S3_ABSENT ""

struct s3 {
    char *bucket; /* its URL */
    char *prefix; /* empty, or ends in a slash */
    char *signing, *user, *secret, *token, *roots;

    /* The last is this process's own. The others are its ancestors', which it must not touch. */
    struct {
        struct s3_connection {
            pid_t pid;
            void *curl;
        } * items;
        size_t count;
    } connections;
};

/* Sends nothing. It takes the credentials out of the environment, so that no child has them. */
int s3_open(struct s3 *s3, const char *url, struct error *err);

/* `etag` may be NULL. */
int s3_get(struct s3 *s3, const char *name, struct buf *content, char **etag, struct error *err);

/* `condition` is the ETag that the object must still have, S3_ABSENT, or NULL for none. */
int s3_put(struct s3 *s3, const char *name, const struct buf *content, const char *condition,
           struct error *err);

int s3_delete(struct s3 *s3, const char *name, struct error *err);

/* Adds what follows `start` in each name that begins with it. */
int s3_list(struct s3 *s3, const char *start, struct strv *rests, struct error *err);

/* SHA-256, in hexadecimal. */
char *s3_checksum(const struct buf *content);
