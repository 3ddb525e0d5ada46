/*
 * The user's terminal, relayed to one of the sandbox's own, so that the command can never type into
 * the real one.
 *
 * berm reads keys only while it `has_keyboard`. It takes that at once for an interactive command.
 * In a pipeline or in the background it waits until the command wants it, since a pager or the
 * shell may be reading.
 */
#pragma once

#include "sandbox/pump.h"
#include "wire/protocol.h"

struct terminal {
    int keyboard, screen; /* berm's own; -1 without a terminal */
    int master;
    int control; /* the way to init, which sets the size where the master is only a socket */
    struct termios saved;
    struct winsize size; /* as the sandbox was last told it */
    bool wants_keyboard, has_keyboard;
    struct pump keys, output;
};

#define TERMINAL_INIT                                                                              \
    {                                                                                              \
        .keyboard = -1, .screen = -1, .master = -1, .keys = PUMP_INIT, .output = PUMP_INIT         \
    }

/* Asks for a terminal in `request` if any of berm's streams is one. */
void terminal_offer(struct terminal *terminal, struct spawn_request *request);

/* Takes the master side from MSG_STARTED. */
void terminal_connect(struct terminal *terminal, int master, int control);

bool terminal_in_foreground(const struct terminal *terminal);

/* Whether a line was typed that no other program has read. */
bool terminal_has_unread_line(const struct terminal *terminal);

void terminal_take_keyboard(struct terminal *terminal);
void terminal_release_keyboard(struct terminal *terminal);
void terminal_copy_size(struct terminal *terminal);
void terminal_close(struct terminal *terminal);
