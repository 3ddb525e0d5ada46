/* berm-machine's errands that hold a machine; see errand.h. Each returns when it has ended. */
#pragma once

#include "machine/machine.h"

struct holder {
    const char *state;
    struct machine_shape shape;
    int channel;
    int saved;
};

int holder_restore(struct holder *holder, struct error *err);
int holder_resume(struct holder *holder, struct error *err);
int holder_boot(struct holder *holder, struct error *err);

/* It sets `channel` when it is taken. */
int holder_be_spare(struct holder *holder, struct error *err);
