/* Ends this process, and with it its machine, whatever the main thread is waiting for. */
#pragma once

#include <sys/epoll.h>

#include "base/error.h"

/* From now on, when epoll reports `events` or a hang-up on `fd`. One is held at a time. */
int lifeline_hold(int fd, uint32_t events, struct error *err);
void lifeline_drop(void);
