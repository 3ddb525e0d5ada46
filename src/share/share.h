/*
 * Serves a directory tree to a guest kernel, which mounts it with FUSE and passes the requests on.
 * That kernel may be hostile: it gets what is below the top, with the rights of this process.
 *
 * QEMU's own servers cannot be saved while they are mounted. This one knows a file by its path, so
 * a guest that is restored over a copy of the tree goes on with the files that it had open.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* No request and no reply is longer. Each starts with its whole length, in 32 bits. */
#define SHARE_MESSAGE_MAX ((1U << 20) + 4096)

struct share;

/* Takes `top`. With `chowns`, a new file goes to the guest's user that made it. */
struct share *share_open(int top, bool chowns);
void share_close(struct share *share);

/*
 * For a new share whose guest will go on over another tree: it is told to rely on no name and no
 * attribute. So it asks the next share about each, and keeps a file's pages only if that shows the
 * same size and time.
 */
void share_make_fleeting(struct share *share);

/* Answers one whole request, whatever its bytes. `reply` stays empty where FUSE expects none. */
void share_answer(struct share *share, const void *request, size_t len, struct buf *reply);

/* Answers requests from `socket` until it closes or one is too long. Call it in a thread: the
 * functions below may be called meanwhile from another. */
void share_serve(struct share *share, int socket);

/* The host has changed files underneath, so nothing that is held open is to be trusted. */
void share_refresh(struct share *share);

/* What the guest knows of the tree, as a file of format 1. Loading is for a share that is new. */
int share_save(struct share *share, int file, struct error *err);
int share_load(struct share *share, int file, struct error *err);
