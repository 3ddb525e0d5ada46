/*
 * berm-init is process 1 in every jail. It starts commands, signals and reaps them, and does what
 * must be done from inside. They cannot trace it. Unless the jail has an image, it has no more
 * privilege than they do. When it ends, the kernel kills everything else in the jail.
 *
 *     init ─┬─ the command of `berm run`, or of `berm exec`
 *           └─ a minder ── the command of `berm exec` on a terminal, or of sudo
 */
#pragma once

#include <sys/types.h>

#include "wire/protocol.h"

/* Serves PROTOCOL_CHANNEL_FD until that closes, and returns an exit status. `ids` is as for
 * identity_init. The caller must be process 1. */
int init_serve(const char *ids);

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

/* Becomes the command, which has no terminal. Returns only on such a failure. */
void command_become(const struct spawn_request *request, struct error *err);

/* Handles a MSG_SIGNAL, a MSG_FOREGROUND or a MSG_RESIZE. */
void command_steer(const struct command *command, struct message *message);

/*
 * A minder leads a session for one command, which so gets a terminal of its own and can wait for
 * an approval without holding up init. On `channel` it answers as init would. It takes its request
 * from there too, if `request` is NULL. Returns its process id.
 *
 * Unless `minder_stays`, it becomes the command, and its channel closes when that has started.
 */
pid_t minder_start(int channel, struct spawn_request *request);
bool minder_stays(const struct spawn_request *request);

/* From init's argument, which is NULL without an image. */
void identity_init(const char *ids);
bool identity_has_image(void);

/* Makes the caller the user that the request names, with all that this user is to have. */
int identity_assume(const struct spawn_request *request, struct error *err);

/* Makes a directory of the overlay renamable, by moving all that it holds to the upper layer. */
void hoist(const char *path);

/* Stops every other process. Thawing leaves alone those that had been stopped before. */
void freeze_all(bool wait);
void thaw_all(void);
bool freeze_is_on(void);
