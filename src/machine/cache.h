/*
 * The guests that have been built, in the state directory:
 *
 *   machines/KEY/kernel, initramfs   what was booted
 *   machines/KEY/snapshot            the booted machine, see snapshot.h
 *   machines/KEY/nodes               what it knows of the share that it rehearsed on
 *   machines/fetched/                what is needed of a kernel package, if berm had to fetch one
 *   machines/partial/                what is being built, under the lock on machines/ itself
 *
 * A key stands for all that went into a guest, and for no path. No file is ever changed in place.
 * So machines/ can be copied or hard-linked into another state directory.
 */
#pragma once

#include "machine/kernel.h"
#include "machine/machine.h"

#define CACHE_DIR "machines"
#define CACHE_FETCHED "fetched"
#define CACHE_PARTIAL "partial"
#define CACHE_KERNEL "kernel"
#define CACHE_INITRAMFS "initramfs"
#define CACHE_SNAPSHOT "snapshot"
#define CACHE_NODES "nodes"

struct cache_entry {
    struct machine_shape shape;
    bool emulated;
    struct kernel kernel;
    char *agent;
    char *key, *path; /* NULL while the kernel has yet to be fetched */
};

#define AUTO_CACHE_ENTRY AUTO(cache_entry_free) struct cache_entry

/* Works out where such a guest belongs, whether or not it is there. */
int cache_locate(const char *state, struct machine_shape shape, bool emulated,
                 struct cache_entry *entry, struct error *err);
void cache_entry_free(struct cache_entry *entry);

/* Whether it is there, and neither cut short nor of another format. */
bool cache_has(const struct cache_entry *entry);

/* Opens machines/, making it if need be. */
int cache_open(const char *state, struct error *err);

/* Removes what no launch would use, or `all`. It leaves a build that is under way alone. */
void cache_collect(const char *state, bool all);
