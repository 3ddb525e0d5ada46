/* Starting programs on the host: never through a shell, and never from a PATH that a sandbox wrote.
 */
#pragma once

#include <sys/types.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"

/* The only places where berm looks for the programs that it runs for itself. */
#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"
#define SYSTEM_PATH_VARIABLE ("PATH=" SYSTEM_PATH)

/* The first executable `name` in the colon-separated `search_path`, or NULL. */
char *process_find(const char *name, const char *search_path);

/* The path of berm's own executable's `helper`, from its libexec directory. */
int process_find_helper(const char *helper, char **path, struct error *err);

/* The path of berm itself, also for a helper. */
int process_find_berm(char **path, struct error *err);

/* Every directory that holds one of berm's programs. */
void process_own_dirs(struct strv *dirs);

struct program {
    const char *const *argv; /* argv[0] is a path, or a name to look for in SYSTEM_PATH */
    const char *const *env;  /* NULL passes on berm's own */
    const char *dir;         /* NULL stays in berm's own */
    int stdio[3];            /* -1 is /dev/null */
    int seconds;             /* after which process_capture kills it, or 0 */
    size_t output_max;       /* beyond which process_capture fails with EFBIG, or 0 for 1G */
};

/* The environment for berm's own helpers, which obey no variable. */
const char *const *process_bare_env(void);

int process_start(const struct program *program, pid_t *pid, struct error *err);

/* Returns the exit status, or 128 plus the signal. */
int process_wait(pid_t pid);
int process_status(int wait_status);

/*
 * Runs a program to its end, with `input` (which may be NULL) and without the user's terminal.
 * Returns its status, and if that is not 0 also leaves its complaint in `err`.
 */
int process_capture(struct program program, const struct buf *input, struct buf *output,
                    struct error *err);

/* Turns what a failed program wrote to the file `fd` into an error. */
void process_complaint(const char *name, int fd, struct error *err);

/* Does `work` in a child, so that what it does to the process, such as unsharing, ends with it. */
int process_in_child(int (*work)(void *, struct error *), void *context, struct error *err);

/*
 * A fork after which both have work to do. The scheduler tends to queue a child behind its parent,
 * so the parent leaves its CPU to the child and moves to another.
 */
pid_t process_fork_abreast(void);

/* Forks a child that nobody waits for and that has no terminal. Returns true in the child. */
bool process_detach(const int *keep, size_t count);

/* Lets go of the pages that only starting up needed. Those still in use come back by themselves. */
void process_shed_memory(void);

/* Points descriptors 0 to 2 at /dev/null. */
void process_silence(void);

/* Unblocks every signal and gives it its default action. */
void process_reset_signals(void);
