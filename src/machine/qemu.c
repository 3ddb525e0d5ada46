#include <sys/socket.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "jail/plan.h"
#include "machine/host.h"
#include "machine/qmp.h"
#include "machine/shim.h"
#include "machine/snapshot.h"
#include "wire/machine.h"
#include "wire/message.h"

#define SHIM_INSIDE "/berm/memory.so"

/* A port's socket must listen somewhere, though its one client is handed to it. */
#define PORT(name, number)                                                                         \
    "-chardev", ("socket,id=" name ",path=/tmp/" name ",server=on,wait=off"), "-device",           \
        ("virtserialport,chardev=" name ",nr=" number)

/* clang-format off */
static const char *const always[] = {
    "-S", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none",
    "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
    "-machine", "microvm,acpi=on,memory-backend=ram",
    "-chardev", "socket,id=control,fd=0", "-mon", "chardev=control,mode=control",
    "-chardev", "file,id=console,path=/dev/stdout,append=on", "-serial", "chardev:console",
    "-global", "virtio-mmio.force-legacy=false",
    "-device", "virtio-serial-device,max_ports=3",
    PORT("tunnel", MACHINE_TUNNEL_PORT),
    PORT("files", MACHINE_FILES_PORT),
    NULL,
};
/* clang-format on */

/* Five levels of page tables are slow to emulate, and so is copying by `rep movsb`. */
#define EMULATED_CPU "max,la57=off,erms=off,fsrm=off"

static int describe(const struct monitor_setup *setup, struct jail_plan *plan, struct strv *argv,
                    struct strv *env, struct error *err)
{
    unsigned long long mebibytes = setup->shape.memory / MIB;
    AUTO_FREE char *qemu = NULL;
    AUTO_FREE char *shim = NULL;

    TRY(host_find_qemu(&qemu, err));
    TRY(process_find_helper("berm-memory.so", &shim, err));
    AUTO_FREE char *real_shim = path_resolve(shim);
    jail_plan_mount(plan, MOUNT_READ, SHIM_INSIDE, real_shim);
    strv_add(env, "LD_PRELOAD=" SHIM_INSIDE);
    strv_printf(env, SHIM_VARIABLE "=%s", setup->memory);

    strv_add_owned(argv, path_resolve(qemu));
    strv_add_words(argv, always);
    strv_add_words(argv, setup->emulated ? WORDS("-accel", "tcg,tb-size=256", "-cpu", EMULATED_CPU)
                                         : WORDS("-accel", "kvm", "-cpu", "host"));
    strv_add(argv, "-smp");
    strv_printf(argv, "%u", setup->shape.cpus);
    strv_add(argv, "-m");
    strv_printf(argv, "%lluM", mebibytes);
    strv_add(argv, "-object");
    strv_printf(argv, "memory-backend-file,id=ram,share=on,mem-path=" SHIM_STAND_IN ",size=%lluM",
                mebibytes);
    strv_add_words(argv, setup->kernel ? WORDS("-kernel", setup->kernel, "-initrd",
                                               setup->initramfs, "-append", setup->options)
                                       : WORDS("-incoming", "defer"));
    return 0;
}

static int connect_port(struct monitor_link *link, const char *name, int socket, struct error *err)
{
    TRY(qmp_give(link, name, socket, err));
    return qmp_call(link, "add_client", json_pack("{s:s, s:s}", "protocol", name, "fdname", name),
                    NULL, err);
}

/*
 * The ports are connected before any devices are loaded. QEMU tells the guest if a port is not as
 * it was when saved, and then a reader there would see its end and a writer's bytes would be lost.
 */
static int connect_all(struct monitor_link *link, int tunnel, int files, struct error *err)
{
    TRY(qmp_greet(link, err));
    TRY(connect_port(link, "tunnel", tunnel, err));
    TRY(connect_port(link, "files", files, err));
    return qmp_call(
        link, "migrate-set-capabilities",
        json_pack("{s:[{s:s, s:b}]}", "capabilities", "capability", "x-ignore-shared", "state", 1),
        NULL, err);
}

static int set_running(struct monitor_link *link, bool running, struct error *err)
{
    return qmp_call(link, running ? "cont" : "stop", NULL, NULL, err);
}

/* Returns the near end of a socket. QEMU never holds a file of the host's, which it could fill. */
static int begin_migration(struct monitor_link *link, const char *command, struct error *err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_ERRNO(err, "cannot make a socket for the machine's devices");
    AUTO_FD ours = ends[0];
    AUTO_FD theirs = ends[1];
    TRY(qmp_give(link, "devices", theirs, err));
    TRY(qmp_call(link, command, json_pack("{s:s}", "uri", "fd:devices"), NULL, err));
    return fd_take(&ours);
}

static int await_migration(struct monitor_link *link, struct error *err)
{
    int64_t deadline = qmp_deadline();

    for (; clock_steady() < deadline; usleep(500)) {
        AUTO_JSON *progress = NULL;

        TRY(qmp_call(link, "query-migrate", NULL, &progress, err));
        const char *status = json_string_value(json_object_get(progress, "status"));
        const char *reason = json_string_value(json_object_get(progress, "error-desc"));
        if (text_equal(status, "completed"))
            return 0;
        if (text_equal(status, "failed"))
            return FAIL(err, "QEMU failed: %.200s", reason ? reason : "no reason given");
    }
    return FAIL(err, "QEMU did not finish within %d seconds", QMP_PATIENCE_SECONDS);
}

static int save_devices(struct monitor_link *link, struct buf *devices, struct error *err)
{
    int64_t deadline = qmp_deadline();
    AUTO_FD stream = begin_migration(link, "migrate", err);

    TRY(stream);
    for (int got = 1; got > 0;)
        TRY(got = qmp_read(stream, devices, SNAPSHOT_DEVICES_MAX, deadline, err));
    return await_migration(link, err);
}

static int load_devices(struct monitor_link *link, const struct buf *devices, struct error *err)
{
    AUTO_FD stream = begin_migration(link, "migrate-incoming", err);

    TRY(stream);
    if (message_set_patience(stream, QMP_PATIENCE_SECONDS) < 0 ||
        fd_write_all(stream, devices->data, devices->len) < 0)
        return FAIL_ERRNO(err, "QEMU did not take the machine's devices");
    return await_migration(link, err);
}

const struct monitor monitor_qemu = {describe, connect_all, set_running, save_devices,
                                     load_devices};
