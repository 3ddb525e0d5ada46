/*
 * A layer in the store: a pax archive, compressed with zstd and cut into the objects NAME/0, NAME/1
 * and so on. Only one of them is in memory at a time, and none is read before its checksum is.
 *
 * Unlike an image's layer it keeps whiteouts as an overlay has them, so that any name is just a
 * name. The caller has entered a user namespace in which the files' owners are no obstacle.
 */
#pragma once

#include "store/s3.h"

#define PARCEL_PIECE (8 * MIB)
#define PARCEL_PIECES_MAX 8192

struct parcel {
    struct s3 *s3;
    const char *name;
    struct strv checksums; /* of its pieces */
};

/* Fills in the checksums, and changes the working directory. EFBIG is for one beyond a limit. */
int parcel_send(struct parcel *parcel, int dir, struct error *err);

/* Fills the empty `dir`. No link is followed, and nothing lands outside. */
int parcel_fetch(const struct parcel *parcel, int dir, struct error *err);
