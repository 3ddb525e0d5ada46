/* A sandbox's control socket, from both sides. */
#pragma once

#include "base/units.h"
#include "sandbox/sandbox.h"
#include "wire/protocol.h"

/* For a supervisor that is ending. A sink or a large home can keep it for a while. */
#define CONTROL_ENDING_PATIENCE (120 * NS_PER_SECOND)

/* Binds `listener`, a new unix stream socket: at `name` in the sandbox, or as its control socket.
 */
int control_bind(const struct sandbox *sandbox, const char *name, int listener);
int control_listen(const struct sandbox *sandbox, int listener, struct error *err);

/* Returns -1 for a peer that is another user, or that is inside any sandbox. */
int control_accept(int listener);

/* Connects to the socket `name` in `dir`, however long its path is. A failure leaves errno. */
int control_dial(int dir, const char *name);
int control_connect(const struct sandbox *sandbox, struct error *err);
int control_connect_at(const struct sandbox *sandbox, const char *name, struct error *err);

/* After a request has failed: whether that was because it was ending, which it has by now. */
bool control_has_ended(const struct sandbox *sandbox);

/*
 * Waits for a message of type `wanted`, showing notices meanwhile. `channel` may also lead straight
 * to an init. With `seconds` above 0, waiting longer than that is an error.
 */
int control_await(int channel, enum message_type wanted, int seconds, struct message *message,
                  struct error *err);

/* Sends a request without a body, and waits for `answer`. `reply` may be NULL. */
int control_ask(int channel, enum message_type request, enum message_type answer,
                struct message *reply, struct error *err);

/* A command to run inside for berm's own purposes. Its output is hostile. */
struct errand {
    const char *const *argv;
    const char *const *env;
    const char *dir;
    const struct buf *input;
    int input_fd, output_fd; /* used instead if above 0 */
    struct buf *output;
    int seconds;
};

/* Returns its exit status, and if that is not 0 also leaves its complaint in `err`. */
int control_run(int channel, const struct errand *errand, struct error *err);
