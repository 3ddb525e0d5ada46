/* The files with which a guest boots: the agent, the modules, and places to mount things. */
#pragma once

#include "machine/modules.h"

int initramfs_write(int file, const char *agent, const struct modules *modules, struct error *err);
