/* Lists of root certificates, and the trust stores in which a sandbox's programs find them. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Each in DER. */
struct certificates {
    struct buf *items;
    size_t count;
};

#define AUTO_CERTIFICATES AUTO(certificates_free) struct certificates

/* Adds those of a file in PEM or DER that `known` lacks. That may be `list` itself. */
int certificates_read(const char *path, const struct certificates *known, struct certificates *list,
                      struct error *err);

void certificates_write_pem(const struct buf *certificates, size_t count, struct buf *out);

/* Makes AUTHORITY_PUBLIC in `dir`, with the stores that setup.h names. On -1, errno says why. */
int certificates_publish(int dir, const struct certificates *system,
                         const struct certificates *extras);

void certificates_free(struct certificates *list);
