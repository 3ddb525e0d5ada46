#include "machine/snapshot.h"

#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "machine/host.h"

static void digest(const struct buf *bytes, uint8_t out[SNAPSHOT_DIGEST_LEN])
{
    crypto_generichash(out, SNAPSHOT_DIGEST_LEN, (const uint8_t *)buf_text(bytes), bytes->len, NULL,
                       0);
}

static void digest_cpu(bool emulated, uint8_t out[SNAPSHOT_DIGEST_LEN])
{
    AUTO_BUF cpu = {0};

    host_describe_cpu(emulated, &cpu);
    digest(&cpu, out);
}

int snapshot_read_header(int file, struct snapshot_header *header, struct error *err)
{
    struct stat st;

    if (fstat(file, &st) < 0 || !S_ISREG(st.st_mode) ||
        pread(file, header, sizeof(*header), 0) != sizeof(*header) ||
        memcmp(header->format, SNAPSHOT_MAGIC, strlen(SNAPSHOT_MAGIC)) != 0)
        return FAIL(err, "the file is not a saved machine");
    if (memcmp(header->format, SNAPSHOT_FORMAT, sizeof(SNAPSHOT_FORMAT)) != 0)
        return FAIL(err, "the machine was saved in a format that this berm does not know");
    if (header->devices_len > SNAPSHOT_DEVICES_MAX || header->memory > (uint64_t)st.st_size ||
        header->memory + header->devices_len != (uint64_t)st.st_size ||
        !memchr(header->monitor, 0, sizeof(header->monitor)))
        return FAIL(err, "the saved machine is damaged");
    return 0;
}

int snapshot_check_fit(const struct snapshot_header *header, struct machine_shape shape,
                       bool emulated, struct error *err)
{
    uint8_t cpu[SNAPSHOT_DIGEST_LEN];

    if (header->memory != shape.memory || header->cpus != shape.cpus)
        return FAIL(err, "the machine was saved with %uM of memory and %u CPU%s, not %uM and %u",
                    (unsigned)(header->memory / MIB), header->cpus, text_plural(header->cpus),
                    (unsigned)(shape.memory / MIB), shape.cpus);
    if (header->emulated != emulated)
        return FAIL(err, "the machine was saved with " HOST_ACCEL_VARIABLE "=%s, and needs that",
                    header->emulated ? "tcg" : "kvm");
    digest_cpu(emulated, cpu);
    if (memcmp(cpu, header->cpu_digest, sizeof(cpu)) != 0)
        return FAIL(err, "the machine was saved on another kind of CPU");
    return 0;
}

int snapshot_read_devices(int file, const struct snapshot_header *header, struct buf *devices,
                          struct error *err)
{
    uint8_t found[SNAPSHOT_DIGEST_LEN];
    ssize_t got = pread(file, buf_reserve(devices, header->devices_len), header->devices_len,
                        (off_t)header->memory);

    if (got < 0)
        return FAIL_ERRNO(err, "cannot read the saved machine");
    buf_set_len(devices, (size_t)got);
    digest(devices, found);
    if (memcmp(found, header->devices_digest, sizeof(found)) != 0)
        return FAIL(err, "the saved machine is damaged");
    return 0;
}

static int write_at(int file, uint64_t offset, const void *bytes, size_t len)
{
    return lseek(file, (off_t)offset, SEEK_SET) < 0 ? -1 : fd_write_all(file, bytes, len);
}

int snapshot_finish(int file, const char *monitor, struct machine_shape shape, bool emulated,
                    const struct buf *devices, struct error *err)
{
    struct snapshot_header header = {SNAPSHOT_FORMAT, "",       shape.memory,
                                     shape.cpus,      emulated, devices->len};

    snprintf(header.monitor, sizeof(header.monitor), "%s", monitor);
    digest(devices, header.devices_digest);
    digest_cpu(emulated, header.cpu_digest);
    if (write_at(file, shape.memory, devices->data, devices->len) < 0 ||
        write_at(file, 0, &header, sizeof(header)) < 0)
        return FAIL_ERRNO(err, "cannot write the saved machine");
    return 0;
}
