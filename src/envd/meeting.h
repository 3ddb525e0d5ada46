/*
 * Where requests meet holders and watchers: abstract sockets in the sandbox's network. They need no
 * file, and vanish with their process. Numbers are never reused, since a holder can outlive an
 * upgrade.
 */
#pragma once

#include <sys/types.h>

#include "wire/message.h"

#define MEETING_SECONDS 5

enum meeting_message {
    /* To a holder. Each but the first is answered with MEET_DONE, and ends the connection. */
    MEET_FOLLOW = 1,   /* answered with MEET_STARTED and all that follows */
    MEET_DESCRIBE = 2, /* the answer has a ProcessInfo */
    MEET_LEND = 3,     /* the answer has the pid, whether it is a terminal, and its input if any */
    MEET_SIGNAL = 4,   /* number: the signal */
    MEET_CLOSE = 5,    /* its standard input */

    /* To a watcher. */
    MEET_COLLECT = 10, /* the answer has the events so far */
    MEET_DISMISS = 11,

    MEET_DONE = 20,
    MEET_FAILED = 21,  /* an error */
    MEET_STARTED = 22, /* number: the pid */
    MEET_STDOUT = 23,  /* bytes */
    MEET_STDERR = 24,
    MEET_TERMINAL = 25,
    MEET_ENDED = 26, /* number: the status as wait() gives it */
};

int meeting_listen(const char *kind, uint64_t number);
int meeting_connect(const char *kind, uint64_t number);
bool meeting_is_taken(const char *kind, uint64_t number);

/* Returns the caller's connection, with its request. */
int meeting_accept(int listener, struct message *asked);

/* Fails with 404 if the other has gone. */
int meeting_ask(int peer, uint32_t type, uint64_t number, struct message *answer,
                struct error *err);

/* Forks a process that has a session of its own, and of the caller's descriptors only these. */
pid_t meeting_fork(const int *keep, size_t count);
