/* What berm-memory.so, which the monitor preloads, and berm-machine agree on. */
#pragma once

/* Names the file that is to be the guest's memory. */
#define SHIM_VARIABLE "BERM_MEMORY"

/* The monitor's stand-in for that is a file in memory, with this name. */
#define SHIM_STAND_IN "/memfd:memory-backend-memfd"
