/* Which user and group ids a user namespace has, and what they are on the host. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* How many subordinate ids of each kind are used. */
#define IDS_COUNT 65536

/* A tenant has three ids of the upper half, which images seldom use: root, its user and nobody. */
#define IDS_TENANTS_MAX 10000
#define IDS_BUILDER 65533 /* the caller, inside a tenant's map */

/*
 * Inside, the caller is `uid` and `gid`. With subordinate ranges, each other id below IDS_COUNT is
 * that far into its range. Without them there is no other.
 */
struct id_map {
    uint32_t uid, gid;
    uint32_t first_uid, first_gid; /* of the ranges on the host, or 0 */
    uint32_t tenant; /* if not 0, `uid` and `gid` are this tenant's, and not the caller */
};

/* Fills in the ranges, if the user has them and the programs that map them are installed. */
bool ids_find_ranges(struct id_map *map);

/* Whether the caller's own user namespace has those ranges to hand on. */
bool ids_are_in_reach(const struct id_map *map);

/* Gives the map to a process that has just entered a user namespace, and denies it setgroups. */
int ids_map_process(pid_t pid, const struct id_map *map, struct error *err);

/* Enters a new user namespace that has the map, with every capability over those ids. */
int ids_enter(const struct id_map *map, struct error *err);

/* The same, but the caller and the ranges keep the numbers that they have on the host. */
int ids_enter_unchanged(const struct id_map *map, struct error *err);

/*
 * For a caller that has just entered a user namespace, and was `uid` and `gid` before: maps those
 * two alone, the first to `inside`. It behaves like a system call.
 */
int ids_map_self(uid_t inside, uid_t uid, gid_t gid);

/* Enters a user namespace in which the modes of the user's own files are no obstacle. */
int ids_override_modes(struct error *err);
