/*
 * One call of a tool, in a child. The two share a socket: the child writes the response to it, and
 * takes its closing for a cancellation. So a command ends with the server too.
 */
#pragma once

#include "mcp/family.h"
#include "rpc/rpc.h"

/* How often a client hears that a call is still under way. */
#define JOB_BEAT (2 * NS_PER_SECOND)

struct job {
    pid_t pid;
    int channel; /* to be polled for reading */
    json_t *id, *progress_token;
    int64_t started, beat_due;
    bool cancelled;
    struct buf response; /* one line; empty after a cancellation */
};

int job_start(struct job *job, const struct family *family, const struct rpc *request,
              struct error *err);

/* Call it when `channel` is readable. True once the response is whole and the child is gone. */
bool job_read(struct job *job);

/* Sets the next beat, and appends a notification of progress if the request asked for those. */
void job_beat(struct job *job, struct buf *out);

void job_cancel(struct job *job);
void job_free(struct job *job);
