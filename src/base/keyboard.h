/* What a key means to a terminal, for where the kernel does not act on it. */
#pragma once

#include <termios.h>

/* The signal that `key` raises in these modes, or 0. */
int keyboard_signal(const struct termios *modes, cc_t key);
