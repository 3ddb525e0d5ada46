/*
 * A rootless overlay cannot rename a directory that exists in its lower layer. So every rename
 * waits here until such a directory has been moved up, and then goes on by itself.
 *
 * Links wait too. Linking a lower file gives it another inode number, which `git clone` takes for
 * an attack, so a link to one of the host's git objects is refused, and git copies it instead.
 *
 * The paths are read from the caller's memory and can change afterwards. No boundary rests on them.
 */
#pragma once

#include <sys/types.h>

#include "base/strv.h"

struct trapped_call {
    uint64_t id;
    pid_t pid;         /* as the host numbers it */
    bool is_link;      /* then `paths` has the file, if it looks like a git object */
    struct strv paths; /* the directories that would move: absolute, as the jail names them */
};

/* Receives one call. `root` is the jail's root. Fails if the caller has gone meanwhile. */
int trap_receive(int listener, int root, pid_t init, struct trapped_call *call);

/* Lets the call go on, or fails it with the errno value `refusal`. */
void trap_resume(int listener, uint64_t id, int refusal);

/* Asks the kernel to switch straight between caller and listener, where it can. */
void trap_make_prompt(int listener);
