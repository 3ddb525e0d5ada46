/* QEMU's control protocol: a JSON object a line. Each call has a time limit. */
#pragma once

#include "base/json.h"
#include "machine/monitor.h"

#define QMP_PATIENCE_SECONDS 20

/* For what begins now. */
int64_t qmp_deadline(void);

/* Reads more from `fd` into `out`. Returns 0 at its end. */
int qmp_read(int fd, struct buf *out, size_t limit, int64_t deadline, struct error *err);

/* Takes its greeting, and notes its release. */
int qmp_greet(struct monitor_link *link, struct error *err);

/* Takes `arguments`. It and `result` may be NULL. */
int qmp_call(struct monitor_link *link, const char *command, json_t *arguments, json_t **result,
             struct error *err);

/* Gives QEMU a copy of `fd`, which later commands know by `name`. */
int qmp_give(struct monitor_link *link, const char *name, int fd, struct error *err);
