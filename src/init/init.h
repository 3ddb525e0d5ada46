/*
 * berm-init is process 1 in every jail. It starts commands, signals and reaps them, and does what
 * must be done from inside. It has no more privilege than they do, and they cannot trace it. When
 * it ends, the kernel kills everything else in the jail.
 */
#pragma once

#include <sys/types.h>

#include "wire/protocol.h"

struct command {
    uint32_t id;
    pid_t pid;    /* which is also its process group; 0 once it has ended */
    int terminal; /* the slave side, or -1 */
};

/*
 * Starts a command. `*master` gets the master side of its terminal, if it asked for one. A failure
 * leaves in `err->code` the exit status that a shell would give.
 */
int command_start(const struct spawn_request *request, struct command *command, int *master,
                  struct error *err);

/* Makes a directory of the overlay renamable, by moving all that it holds to the upper layer. */
void hoist(const char *path);

/* Stops every other process. Thawing leaves alone those that had been stopped before. */
void freeze_all(void);
void thaw_all(void);
bool freeze_is_on(void);
