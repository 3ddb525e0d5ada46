/* Reads multipart/form-data as it arrives, holding no more than a piece of it. */
#pragma once

#include "envd/connect.h"

struct multipart {
    byte_source *source;
    void *context;
    char *delimiter;
    struct buf held;
    size_t taken;
    char *name, *filename; /* of the current part, or NULL */
};

#define AUTO_MULTIPART AUTO(multipart_free) struct multipart

/* `type` is the Content-Type. */
int multipart_open(struct multipart *form, const char *type, byte_source *source, void *context,
                   struct error *err);

/* Skips to the next part, and returns 0 if there is none. */
int multipart_next(struct multipart *form, struct error *err);

/* The current part's content. */
byte_source multipart_read;
void multipart_free(struct multipart *form);
