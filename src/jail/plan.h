/* What a jail is made of. A plan is only data: jail_start builds it. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"
#include "base/ids.h"
#include "base/strv.h"

enum mount_kind {
    MOUNT_READ,   /* a host tree or file, read-only */
    MOUNT_WRITE,  /* a host tree or file, written straight through */
    MOUNT_OWN,    /* a writable directory that belongs to the sandbox */
    MOUNT_BRANCH, /* a host tree whose changes go to `upper` */
    MOUNT_LAYERS, /* the same without a host tree; it may be the root */
    MOUNT_TMP,
    MOUNT_DEVICE,
    MOUNT_SOCKET,
    MOUNT_LINK, /* not a mount: a symbolic link to `source` */
    MOUNT_PROC,
    MOUNT_PTS,
};

struct jail_mount {
    enum mount_kind kind;
    char *target;     /* absolute, inside the jail */
    char *source;     /* absolute and free of links, on the host */
    char *moved_from; /* if not NULL, masks name its files as if it were mounted there */
    /* An overlay is, from the top: `upper`, the layers `above`, masks, those `below`, `source`. */
    char *upper, *work;
    struct strv above, below;
    uint64_t size; /* MOUNT_TMP */
    bool noexec;
    bool isolate;   /* MOUNT_READ: it may hold FIFOs, which only an overlay keeps apart */
    bool optional;  /* left out if the host lacks it, or if no overlay accepts it */
    bool refreshed; /* MOUNT_BRANCH: see jail_root.branches */
};

/* Masks change what the mounts that hold a path show there, without touching the host. */
enum mask_kind {
    MASK_HIDE,
    MASK_REPLACE, /* a file with `content` */
    MASK_ADOPT,   /* a copy that the user owns, since an overlay cannot write another's file */
    MASK_PIN,     /* under a MOUNT_WRITE only: it cannot be renamed or removed */
};

struct jail_mask {
    enum mask_kind kind;
    char *path; /* absolute */
    struct buf content;
    bool executable; /* MASK_REPLACE, in an overlay */
    bool optional;   /* MASK_REPLACE: left out where its directory is missing */
};

/* What waits for the supervisor before it goes on or is refused. Each has those before it. */
enum observation {
    OBSERVE_NOTHING,
    OBSERVE_COMMANDS, /* execve, connect, and what is refused */
    OBSERVE_FILES,
    OBSERVE_ALL,
};

/* Where a plan's `inner` is. */
#define JAIL_INNER "/sandbox"

struct jail_plan {
    struct {
        struct jail_mount *items;
        size_t count;
    } mounts;
    struct {
        struct jail_mask *items;
        size_t count;
    } masks;
    uid_t uid; /* on the host, and without an image also inside */
    gid_t gid;
    uid_t inner_uid; /* if not 0, the user has this id inside instead */
    bool image;      /* its first mount is the root, and init is told so; see privileges.h */
    bool mapped;     /* it has `ids`, as one with an image always has */
    struct id_map ids;
    uint32_t capabilities; /* that init keeps, beside those for an image */

    /* A guest's tree: of this plan only the mounts count, less /proc, /sys and devices. */
    const struct jail_plan *inner;
    char *init;           /* the program that becomes process 1 */
    char *view;           /* the target of the mount that jail.view is to show, or NULL */
    const char *hostname; /* or NULL for the host's */
    bool resolver;        /* make a socket for DNS queries, see network.h */
    bool nesting;
    bool narrow; /* only the system calls that a language runtime needs */
    bool landlock_required;
    enum observation observation;
    bool trap_renames;    /* see jail/trap.h */
    unsigned pinned_cpus; /* if not 0, it runs on only this many, and cannot change that */
    uint64_t max_tasks;   /* 0 for no limit */
    uint64_t max_file_size;
    uint64_t max_data; /* of each process */
};

#define AUTO_JAIL_PLAN AUTO(jail_plan_free) struct jail_plan

/* `source` may be NULL where it is the same as `target`, or where the kind has none. */
struct jail_mount *jail_plan_mount(struct jail_plan *plan, enum mount_kind kind, const char *target,
                                   const char *source);
struct jail_mask *jail_plan_mask(struct jail_plan *plan, enum mask_kind kind, const char *path);

/* Adds an optional MASK_REPLACE, and returns its content to be filled. */
struct buf *jail_plan_offer_file(struct jail_plan *plan, const char *path);

/* The mask of `kind` that is exactly at `path`, or NULL. */
const struct jail_mask *jail_plan_find_mask(const struct jail_plan *plan, enum mask_kind kind,
                                            const char *path);

/* Adds the system's own directories read-only, unless it has an image, and /dev, /proc, and private
 * scratch space. */
void jail_plan_system(struct jail_plan *plan, uint64_t tmp_size, bool tmp_noexec);

/* The links in every /dev, each with where it leads. */
extern const char *const jail_device_links[5][2];

/* Whether it shows the host's kernel, where a guest has its own. */
bool jail_mount_is_kernels(const struct jail_mount *mount);

/* The innermost mount that holds `path`, or NULL. */
const struct jail_mount *jail_plan_holder(const struct jail_plan *plan, const char *path);

/* Whether a mount of the plan shows the host's `path`. */
bool jail_plan_shows(const struct jail_plan *plan, const char *path);

/* Sorts mounts so that each comes after those that hold it, and drops those that add nothing. */
void jail_plan_finish(struct jail_plan *plan);
void jail_plan_free(struct jail_plan *plan);
