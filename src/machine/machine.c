#include "machine/machine.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "machine/cache.h"
#include "machine/errand.h"
#include "machine/host.h"
#include "machine/pool.h"

/* For benchmarks: with "cold", each machine boots instead of being restored. */
#define BOOT_VARIABLE "BERM_BOOT"

#define COMMANDS_MEMORY_MIN (256 * MIB)
#define COMMANDS_MEMORY_MAX (512 * GIB)
#define CPUS_MAX 128

/* The kernel's code and tables, and the agent. Its records of pages and its reserves grow. */
#define OVERHEAD(memory) (128 * MIB + (memory) / 32)

static int check_settings(unsigned *spares, bool *cold, struct error *err)
{
    const char *boot = getenv(BOOT_VARIABLE);

    *cold = text_equal(boot, "cold");
    if (boot && *boot && !*cold)
        return FAIL(err, BOOT_VARIABLE " can only be cold, not \"%s\"", boot);
    TRY(pool_size(spares, err));
    return host_check_accelerator(err);
}

static int check_shape(struct machine_shape shape, struct error *err)
{
    if (shape.memory > COMMANDS_MEMORY_MAX + OVERHEAD(COMMANDS_MEMORY_MAX) || shape.cpus > CPUS_MAX)
        return FAIL(err, "a virtual machine can have at most %s of memory and %d CPUs",
                    units_format(UNIT_BYTES, COMMANDS_MEMORY_MAX).text, CPUS_MAX);
    return 0;
}

int machine_probe(char **found, struct error *err)
{
    AUTO_FREE char *qemu = NULL;
    AUTO_KERNEL kernel = {0};
    unsigned spares;
    bool cold;

    TRY(host_find_qemu(&qemu, err));
    TRY(check_settings(&spares, &cold, err));
    TRY(kernel_find(NULL, &kernel, err));
    *found =
        text_format("%s %s, and Linux %s", qemu, host_emulates() ? "emulating the CPU" : "with KVM",
                    kernel.image ? kernel.release : "from apt");
    return 0;
}

bool machine_is_emulated(void)
{
    return host_emulates();
}

/* What is too large stays too large, to be refused by name. */
struct machine_shape machine_shape_for(uint64_t memory, unsigned cpus)
{
    struct machine_shape shape = {COMMANDS_MEMORY_MIN, 1};

    while (shape.memory < memory && shape.memory <= COMMANDS_MEMORY_MAX)
        shape.memory *= 2;
    while (shape.cpus < cpus && shape.cpus <= CPUS_MAX)
        shape.cpus *= 2;
    shape.memory += OVERHEAD(shape.memory);
    return shape;
}

int machine_prepare(const char *state, struct machine_shape shape, struct error *err)
{
    AUTO_CACHE_ENTRY entry = {0};

    TRY(check_shape(shape, err));
    TRY(host_check_accelerator(err));
    TRY(cache_locate(state, shape, host_emulates(), &entry, err));
    if (cache_has(&entry))
        return 0;
    AUTO_FD channel = errand_start(ERRAND_BUILD, state, shape, -1, err);
    TRY(channel);
    return errand_await(channel, NULL, err);
}

int machine_start(const char *state, struct machine_shape shape, int saved, struct machine *machine,
                  struct error *err)
{
    AUTO_CACHE_ENTRY entry = {0};
    unsigned spares;
    bool cold;

    TRY(check_shape(shape, err));
    TRY(check_settings(&spares, &cold, err));
    if (saved < 0 && !cold && spares > 0) {
        TRY(cache_locate(state, shape, host_emulates(), &entry, err));
        if (entry.key && pool_take(state, entry.key, spares, machine))
            return 0;
    }
    const char *errand = saved >= 0 ? ERRAND_RESUME : cold ? ERRAND_BOOT : ERRAND_RESTORE;
    AUTO_FD channel = errand_start(errand, state, shape, saved, err);
    TRY(channel);
    return errand_await(channel, machine, err);
}

void machine_close(struct machine *machine)
{
    fd_close(&machine->channel);
    fd_close(&machine->tunnel);
    fd_close(&machine->files);
    fd_close(&machine->proc);
    fd_close(&machine->nodes);
}

void machine_collect(const char *state, bool all)
{
    pool_drain(state);
    cache_collect(state, all);
}
