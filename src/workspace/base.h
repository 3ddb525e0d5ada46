/*
 * A sandbox's base: what each path held when the sandbox started, or was last applied or synced.
 * An overlay is no snapshot, so without this a host's edit could not be told from the sandbox's.
 *
 * Three sources answer, in this order:
 *   the pins      the base of each path that the sandbox has touched, written when a run ends
 *   the manifest  the whole workspace, for as long as a run lasts (capture.h)
 *   the host      a file whose change time is before the start is still its own base
 */
#pragma once

#include "workspace/capture.h"
#include "workspace/content.h"
#include "workspace/table.h"

struct base {
    struct capture capture;
    struct table pins, manifest;
};

#define BASE_INIT                                                                                  \
    {                                                                                              \
        .capture = {.dir = -1}, .pins = TABLE_INIT, .manifest = TABLE_INIT                         \
    }

enum base_source {
    FROM_HOST,
    FROM_MANIFEST,
    FROM_PINS
};

struct base_entry {
    struct entry entry;
    enum base_source source;
};

/* What is known about the directory in which a path is looked up. */
struct base_dir {
    struct base_entry self;
    const struct entry *recorded; /* in the manifest */
    bool changed;                 /* on the host since the start */
    bool moved;                   /* it, or one above it, may have been renamed into place */
};

int base_open(struct base *base, struct error *err);
void base_close(struct base *base);

/* `host` is the host's directory at `path`, or -1. `parent` is NULL for the top. */
struct base_dir base_enter(const struct base *base, const struct base_dir *parent, const char *path,
                           const struct base_entry *self, int host);

/*
 * Finds the base of `path`, which the host now has as `host`. Returns false if the answer is a
 * guess that a manifest could improve. `copied_up` says that the sandbox did see a file there.
 */
bool base_find(const struct base *base, const struct base_dir *dir, const char *path,
               const struct entry *host, bool copied_up, struct base_entry *found);

/* Adds the names that the base has in the directory `path`. */
void base_list(const struct base *base, const char *path, bool only_pinned, struct strv *names);

/* Opens the content. Fails with ENOENT if the host has changed it and no copy was kept. */
int base_content(const struct base *base, const char *path, const struct base_entry *found,
                 const struct entry *host, struct content *content);

/* Adds `changes` to the pins, and reopens them. */
int base_pin(struct base *base, const struct table_draft *changes, bool durable, struct error *err);

/* Drops the pins. With a new start time, that makes the host's present state the base. */
void base_reset(struct base *base);
