/*
 * A holder is a command's parent. It keeps the pipes or the terminal, and passes the output to
 * whoever follows it. The slowest of those sets the pace, and without any the output is dropped.
 */
#pragma once

#include <unistd.h>

#include "envd/envd.h"

/* Each listens under its command's pid, and at the lowest free slot, by which they are listed. */
#define HOLDER_BY_PID "pid"
#define HOLDER_BY_SLOT "slot"
#define HOLDER_SLOTS 1024

struct launch {
    const struct account *user;
    struct strv argv, env;
    char *dir;
    bool has_input, has_terminal;
    uint16_t columns, rows;
    int64_t deadline; /* at which it is killed */
    json_t *info;     /* a ProcessInfo without the pid */
};

/* Returns a connection that follows the new command. */
int holder_start(const struct launch *launch, struct error *err);

struct child {
    pid_t pid;
    int input, outputs[2]; /* a terminal is the input and the first output */
    int controlled;        /* the terminal's inner end, if it is mute */
};

/* gVisor's terminals send no signals, and tell their foreground only within their session. */
static inline bool terminal_is_mute(int master)
{
    return tcgetpgrp(master) < 0;
}

int child_start(const struct launch *launch, struct child *child, struct error *err);
