/*
 * Preloaded into QEMU, this swaps the mapping of the guest's memory for a private one of a saved
 * machine. QEMU's own memory-backend-file falls short in three ways:
 *
 *   - Before 8.2 it opens the file for writing, so one broken QEMU could poison every later guest.
 *   - It leaves memory out of a save only if it believes it to be a shared file with a name.
 *   - It maps the holes too, where each page that the guest touches then costs two.
 *
 * No boundary rests on this: the file is on a read-only mount.
 */
#include "machine/shim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The file is mapped in whole pieces, which keeps the number of mappings within bounds. */
#define PIECE_MIN ((size_t)2 << 20)
#define PIECES_MAX 8192

static void *real_mmap(void *address, size_t len, int protection, int flags, int fd, off_t offset)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (void *)syscall(SYS_mmap, address, len, protection, flags, fd, offset);
}

static bool is_stand_in(int fd)
{
    char name[32];
    char target[sizeof(SHIM_STAND_IN) + 1] = "";

    snprintf(name, sizeof(name), "/proc/self/fd/%d", fd);
    return readlink(name, target, sizeof(target) - 1) > 0 && strcmp(target, SHIM_STAND_IN) == 0;
}

static bool map_private(char *address, size_t len, int fd, size_t offset)
{
    int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);

    return real_mmap(address, len, PROT_READ | PROT_WRITE, flags, fd, (off_t)offset) != MAP_FAILED;
}

/* The first piece is always the file's, by which berm-machine finds the memory. */
static bool map_memory(char *address, size_t len, int file)
{
    size_t piece = PIECE_MIN;

    while (len / piece > PIECES_MAX)
        piece *= 2;
    if (!map_private(address, len, -1, 0))
        return false;
    for (size_t at = 0; at < len;) {
        if (!map_private(address + at, len - at < piece ? len - at : piece, file, at))
            return false;
        off_t data = lseek(file, (off_t)(at + piece), SEEK_DATA);
        if (data < 0)
            return errno == ENXIO;
        at = (size_t)data / piece * piece;
    }
    return true;
}

/* With large file offsets, which QEMU is built with too, glibc spells this mmap64. */
void *mmap(void *address, size_t len, int protection, int flags, int fd, off_t offset)
{
    const char *path = (flags & MAP_SHARED) && (flags & MAP_FIXED) ? getenv(SHIM_VARIABLE) : NULL;

    if (!path || !is_stand_in(fd))
        return real_mmap(address, len, protection, flags, fd, offset);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return MAP_FAILED;
    bool mapped = map_memory(address, len, file);
    close(file);
    return mapped ? address : MAP_FAILED;
}
