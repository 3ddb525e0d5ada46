#include "base/keyboard.h"

#include <signal.h>
#include <unistd.h>

int keyboard_signal(const struct termios *modes, cc_t key)
{
    if (!(modes->c_lflag & ISIG) || key == _POSIX_VDISABLE)
        return 0;
    return key == modes->c_cc[VINTR]   ? SIGINT
           : key == modes->c_cc[VQUIT] ? SIGQUIT
           : key == modes->c_cc[VSUSP] ? SIGTSTP
                                       : 0;
}
