/*
 * A rootless overlay cannot rename a directory that exists in its lower layer. So every rename
 * waits here until such a directory has been moved up, and then goes on by itself.
 *
 * The paths are read from the caller's memory and can change afterwards. No boundary rests on them.
 */
#pragma once

#include <sys/types.h>

#include "base/strv.h"

struct trapped_rename {
    uint64_t id;
    pid_t pid;        /* as the host numbers it */
    struct strv dirs; /* the directories that would move: absolute, as the jail names them */
};

/* Receives one call. `root` is the jail's root. Fails if the caller has gone meanwhile. */
int trap_receive(int listener, int root, pid_t init, struct trapped_rename *call);
void trap_resume(int listener, uint64_t id);

/* Asks the kernel to switch straight between caller and listener, where it can. */
void trap_make_prompt(int listener);
