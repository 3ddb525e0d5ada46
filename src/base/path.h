/* Paths as strings. Nothing here touches the disk, except path_real and path_resolve. */
#pragma once

#include "base/buf.h"
#include "base/strv.h"

/* Joins with one slash. An empty side leaves the other as it is. */
char *path_join(const char *dir, const char *name) __attribute__((returns_nonnull));

/* Appends a component to a path under construction. Returns the length to go back to. */
size_t path_push(struct buf *path, const char *name);

const char *path_name(const char *path);

/* The parent of "a" is "", and of "/a" it is "/". */
char *path_parent(const char *path) __attribute__((returns_nonnull));

/* What is left of `path` below `dir`: "" if they are the same, NULL if it lies elsewhere. */
const char *path_below(const char *path, const char *dir);
bool path_below_any(const char *path, const struct strv *dirs);

/* Makes `path` absolute against `dir`, and removes ".", ".." and repeated slashes. */
char *path_absolute(const char *dir, const char *path) __attribute__((returns_nonnull));

/* Whether `path` is relative and has no empty, "." or ".." component. */
bool path_is_plain(const char *path);

/* realpath, for callers that take a failure for an answer. See doubt.h. */
char *path_real(const char *path);

/* The same, for an absolute path whose last components need not exist yet. */
char *path_resolve(const char *path) __attribute__((returns_nonnull));
