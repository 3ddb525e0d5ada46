#include "machine/host.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "machine/machine.h"

#define QEMU "qemu-system-x86_64"

#ifdef __x86_64__
#define SUPPORTED true
#define CYCLES() __builtin_ia32_rdtsc()
#else
#define SUPPORTED false
#define CYCLES() 0
#endif

int host_find_qemu(char **path, struct error *err)
{
    if (!SUPPORTED)
        return FAIL(err, "berm has virtual machines only on x86-64");
    *path = process_find(QEMU, SYSTEM_PATH);
    if (*path)
        return 0;
    error_set(err, 0, QEMU " is not installed in " SYSTEM_PATH);
    return HINT(err, "on Debian and Ubuntu: sudo apt-get install qemu-system-x86");
}

/* Of the first CPU only: the kernel makes the file as it is read. */
static char *cpu_field(const char *name)
{
    AUTO_FD file = open("/proc/cpuinfo", O_RDONLY | O_CLOEXEC);
    AUTO_FREE char *label = text_format("\n%s\t", name);
    char text[4096] = "";
    const char *line = read(file, text, sizeof(text) - 1) > 0 ? strstr(text, label) : NULL;
    const char *value = line ? line + strcspn(line, ":") : "";

    value += strspn(value, ": ");
    return text_slice(value, strcspn(value, "\n"));
}

bool host_emulates(void)
{
    return text_equal(getenv(HOST_ACCEL_VARIABLE), "tcg");
}

int host_check_kvm(const char *flags, const char *device, struct error *err)
{
    AUTO_STRV has = {0};

    /* First, because some hypervisors offer the device without these, and no guest boots on it. */
    strv_split(&has, flags, " ");
    if (!strv_has(&has, "vmx") && !strv_has(&has, "svm")) {
        error_set(err, 0, "this CPU offers no virtualization (it has neither vmx nor svm)");
        error_hint(err, "turn it on in the firmware, or as nested virtualization on the host");
    } else {
        AUTO_FD kvm = open(device, O_RDWR | O_CLOEXEC);

        if (kvm >= 0)
            return 0;
        error_set(err, errno, "cannot open %s", device);
        error_hint(err, err->code == EACCES ? "join the group that owns it, and log in again"
                                            : "load the module kvm_intel or kvm_amd");
    }
    return HINT(err, HOST_ACCEL_VARIABLE
                "=tcg emulates the CPU instead, which is slow and is no security boundary");
}

bool machine_has_bare_kvm(void)
{
    AUTO_FREE char *flags = cpu_field("flags");
    struct error ignored;

    return !strstr(flags, "hypervisor") && host_check_kvm(flags, HOST_KVM, &ignored) == 0;
}

int host_check_accelerator(struct error *err)
{
    const char *chosen = getenv(HOST_ACCEL_VARIABLE);

    if (host_emulates())
        return 0;
    if (chosen && *chosen && !text_equal(chosen, "kvm"))
        return FAIL(err, HOST_ACCEL_VARIABLE " must be kvm or tcg, not \"%s\"", chosen);
    AUTO_FREE char *flags = cpu_field("flags");
    return host_check_kvm(flags, HOST_KVM, err);
}

/* An emulated guest has its own features, but its clock is still the host's cycle counter. */
void host_describe_cpu(bool emulated, struct buf *out)
{
    AUTO_FREE char *model = cpu_field("model name");
    AUTO_FREE char *flags = emulated ? NULL : cpu_field("flags");

    buf_printf(out, "%s\n%s\n", model, flags ? flags : "");
}

struct reading {
    int64_t time;
    uint64_t cycles;
};

/* The tightest of several, since the process may be interrupted between the two clocks. */
static struct reading read_clocks(void)
{
    struct reading best = {0};
    int64_t least = INT64_MAX;

    for (int i = 0; i < 8; i++) {
        int64_t before = clock_steady();
        uint64_t cycles = CYCLES();
        int64_t spread = clock_steady() - before;

        if (spread < least)
            best = (struct reading){before + spread / 2, cycles};
        least = LESSER(least, spread);
    }
    return best;
}

uint64_t host_cycles_per_ms(void)
{
    struct reading first = read_clocks();

    usleep(10000);
    struct reading second = read_clocks();
    return (second.cycles - first.cycles) * NS_PER_MS / (uint64_t)(second.time - first.time);
}
