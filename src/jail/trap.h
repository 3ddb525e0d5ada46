/*
 * System calls that wait for the supervisor: to be recorded, to be refused with a record, and for
 * the overlay's sake.
 *
 * A rootless overlay cannot rename a directory that exists in its lower layer. So every rename
 * waits here until such a directory has been moved up, and then goes on by itself.
 *
 * Links wait too. Linking a lower file gives it another inode number, which `git clone` takes for
 * an attack, so a link to one of the host's git objects is refused, and git copies it instead.
 *
 * A call's number and registers are the kernel's word. Whatever is read from the caller's memory
 * can change afterwards, and no boundary rests on it.
 */
#pragma once

#include <linux/seccomp.h>
#include <sys/types.h>

#include "base/strv.h"

enum trap_kind {
    TRAP_OTHER,
    TRAP_RENAME,
    TRAP_LINK,
    TRAP_EXEC,
    TRAP_OPEN,
    TRAP_CONNECT,
    TRAP_KINDS
};

struct trapped_call {
    uint64_t id;
    pid_t pid; /* of the thread, as the listener's side numbers it */
    enum trap_kind kind;
    struct seccomp_data data;
    const char *proc; /* where that side's /proc is */
};

enum trap_kind trap_kind_of(int number);

/* Fails if the caller has gone meanwhile. */
int trap_receive(int listener, struct trapped_call *call);
bool trap_still_waits(int listener, uint64_t id);

/* Lets the call go on, or fails it with the errno value `refusal`. */
void trap_resume(int listener, uint64_t id, int refusal);

/* Asks the kernel to switch straight between caller and listener, where it can. */
void trap_make_prompt(int listener);

/*
 * Of a rename, the directories that would move. Of a link, the file if it looks like a git object.
 * They are absolute, as the jail whose root is `root` names them.
 */
void trap_moved_paths(const struct trapped_call *call, int root, struct strv *paths);

/* The first path of a call, made absolute but not normalised. NULL if it cannot be read. */
char *trap_path(const struct trapped_call *call);

/* Of an exec. False if they cannot be read, or have more than `limit` bytes. */
bool trap_arguments(const struct trapped_call *call, size_t limit, struct strv *argv);

uint64_t trap_open_flags(const struct trapped_call *call);
bool trap_read(const struct trapped_call *call, uint64_t address, void *bytes, size_t len);

/* Opens `path` as it resolves inside, only to be looked at. */
int trap_look(int root, const char *path, uint64_t flags);
