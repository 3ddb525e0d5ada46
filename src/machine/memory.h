/* Reading a guest's memory out of its monitor, which has a file mapped privately for it. */
#pragma once

#include "base/error.h"

struct guest_memory {
    int process; /* the monitor's directory in /proc */
    int source;  /* the file */
    uint64_t address, len;
};

/*
 * Finds the process in the jail's `proc` that has mapped `path`, and where. Call it before the
 * guest has run, while the monitor can still be believed.
 */
int guest_memory_find(struct guest_memory *memory, int proc, const char *path, struct error *err);

/* Writes it to the start of an empty file, leaving holes for pages of zeros. */
int guest_memory_save(const struct guest_memory *memory, int file, struct error *err);
