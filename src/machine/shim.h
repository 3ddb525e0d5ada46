/* What berm-memory.so, which the monitor preloads, and berm-machine agree on. */
#pragma once

/* Names the file that is to be the guest's memory. */
#define SHIM_VARIABLE "BERM_MEMORY"

/* The monitor's own idea of that memory, which stays one hole. */
#define SHIM_STAND_IN "/tmp/stand-in"
