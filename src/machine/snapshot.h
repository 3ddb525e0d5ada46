/*
 * A saved machine, whether in the cache or from MSG_SAVE. Format 1 is one sparse file:
 *
 *     0          the guest's memory, with holes for pages of zeros
 *     memory     the state of its CPUs and devices, as the monitor wrote it
 *
 * The header takes the place of the first bytes of memory. They are the firmware's table of
 * interrupts, which Linux never uses, and so memory can be mapped straight from the file.
 */
#pragma once

#include "base/buf.h"
#include "base/units.h"
#include "machine/machine.h"

#define SNAPSHOT_MAGIC "berm-machine "
#define SNAPSHOT_FORMAT SNAPSHOT_MAGIC "1\n"
#define SNAPSHOT_DEVICES_MAX (16 * MIB)
#define SNAPSHOT_DIGEST_LEN 16

/* Numbers are little-endian, as is every host that has virtual machines. */
struct snapshot_header {
    char format[16];
    char monitor[32]; /* its name and release; only the same one can read the devices */
    uint64_t memory;
    uint32_t cpus;
    uint32_t emulated;
    uint64_t devices_len;
    uint8_t devices_digest[SNAPSHOT_DIGEST_LEN];
    uint8_t cpu_digest[SNAPSHOT_DIGEST_LEN]; /* of the host's */
};

/* Checks the format and the file's length. */
int snapshot_read_header(int file, struct snapshot_header *header, struct error *err);

/* Whether it can go on as such a machine on this host. */
int snapshot_check_fit(const struct snapshot_header *header, struct machine_shape shape,
                       bool emulated, struct error *err);

int snapshot_read_devices(int file, const struct snapshot_header *header, struct buf *devices,
                          struct error *err);

/* Completes a file that has the memory in it. The header goes last, so half a file has none. */
int snapshot_finish(int file, const char *monitor, struct machine_shape shape, bool emulated,
                    const struct buf *devices, struct error *err);
