/*
 * Linked into every program of scripts/coverage's build, and into no other.
 *
 * berm's processes fork, call _exit, are killed and lose sight of the disk, so counters cannot be
 * written at exit. They live in one shared mapping for each program instead. This replaces the
 * start-up code of clang's runtime, which complains on standard error where it cannot reach the
 * file, as inside a jail.
 */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef PROFILES
#define PROFILES "/nonexistent"
#endif

int replaces_start_up __asm__("__llvm_profile_runtime");
void initialize_file(void) __asm__("__llvm_profile_initialize_file");

/* The runtime reads this name first. %c asks for the mapping, and %m for one file a program. */
#define NAME_VARIABLE "LLVM_PROFILE_FILE"

__attribute__((constructor)) static void map_counters(void)
{
    if (access(PROFILES, W_OK) < 0)
        return;
    setenv(NAME_VARIABLE, PROFILES "/%c%m.profraw", 1);
    /* Subordinate ids share the files too. */
    mode_t mask = umask(0);
    initialize_file();
    umask(mask);
    /* The tests look at the variables that berm passes on. */
    unsetenv(NAME_VARIABLE);
    unsetenv("__LLVM_PROFILE_RT_INIT_ONCE");
}
