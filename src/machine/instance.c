#include "machine/instance.h"

#include <sys/socket.h>

#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "machine/cache.h"
#include "machine/console.h"
#include "machine/host.h"
#include "machine/readiness.h"
#include "machine/snapshot.h"
#include "wire/machine.h"
#include "wire/protocol.h"

#define KERNEL_INSIDE "/berm/kernel"
#define INITRAMFS_INSIDE "/berm/initramfs"
#define MEMORY_INSIDE "/berm/memory"
#define OWN_MEMORY_INSIDE "/tmp/memory"

#define START_SECONDS 20

/* What the monitor may have for itself. */
#define MONITOR_MEMORY (2 * GIB)
#define MONITOR_THREADS 64
#define MONITOR_TMP MIB

/* A panic reboots at once, by a triple fault, and a reboot ends the monitor. */
#define KERNEL_OPTIONS "console=ttyS0 quiet panic=-1 reboot=t cryptomgr.notests"

/*
 * Timing is too uneven there for the kernel to check its timers, or to measure its clock. With
 * norandmaps, the emulator can reuse its translation of a program from one process to the next.
 */
#define EMULATED_OPTIONS                                                                           \
    " no_timer_check tsc=reliable tsc_early_khz=%llu norandmaps mitigations=off"

struct instance instance_new(struct machine_shape shape, bool emulated)
{
    return (struct instance){.shape = shape,
                             .emulated = emulated,
                             .monitor = &monitor_qemu,
                             .link = {-1},
                             .jail = JAIL_INIT,
                             .memory = {-1, -1, 0, shape.memory},
                             .tunnel = -1,
                             .files = -1,
                             .nodes = -1};
}

static int plan_jail(const struct instance *instance, uint64_t tmp_size, struct jail_plan *plan,
                     struct error *err)
{
    *plan = (struct jail_plan){.uid = geteuid(),
                               .gid = getegid(),
                               .max_tasks = MONITOR_THREADS + instance->shape.cpus,
                               .max_file_size = instance->shape.memory,
                               .max_data = MONITOR_MEMORY + instance->shape.memory};
    TRY(process_find_helper("berm-init", &plan->init, err));
    jail_plan_system(plan, MONITOR_TMP + tmp_size, true);
    if (!instance->emulated)
        jail_plan_mount(plan, MOUNT_DEVICE, HOST_KVM, NULL);
    return 0;
}

static int make_pair(int *ours, int *theirs, struct error *err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_ERRNO(err, "cannot make a socket for the machine");
    *ours = ends[0];
    *theirs = ends[1];
    return 0;
}

static int spawn_monitor(struct instance *instance, struct spawn_request *request,
                         struct error *err)
{
    AUTO_MESSAGE message = {0};
    int channel = instance->jail.channel;

    TRY(make_pair(&instance->link.socket, &request->stdio[0], err));
    TRY(request->stdio[1] = console_open(err));
    request->stdio[2] = fd_copy(request->stdio[1]);
    request->dir = text_copy("/");
    spawn_request_encode(request, &message);
    /* Copies that stayed here would hide the monitor's end. */
    for (size_t i = 0; i < COUNT(request->stdio); i++)
        fd_close(&request->stdio[i]);
    message_set_patience(channel, START_SECONDS);
    TRY(message_send(channel, &message, err));
    TRY(message_receive(channel, &message, err));
    if (message.type == MSG_STARTED)
        return 0;
    if (message.type != MSG_FAILED)
        return FAIL(err, "the monitor's jail has ended");
    message_error(&message, err);
    return -1;
}

/* Opens the memory as the monitor sees it. In the jail's own /tmp, it is first made. */
static int provide_memory(struct instance *instance, const char *path, int snapshot,
                          struct error *err)
{
    bool own = text_equal(path, OWN_MEMORY_INSIDE);
    uint64_t len = instance->shape.memory;
    int file = file_open_beneath(instance->jail.root, path + 1,
                                 own ? O_RDWR | O_CREAT | O_EXCL : O_RDONLY, own ? 0400 : 0);

    instance->memory.source = file;
    if (file < 0 || (own && ftruncate(file, (off_t)len) < 0) ||
        (own && snapshot >= 0 && file_copy_range(snapshot, 0, file, 0, len) < 0))
        return FAIL_ERRNO(err, "cannot provide the guest's memory");
    return 0;
}

static int start(struct instance *instance, const struct monitor_setup *setup,
                 struct jail_plan *plan, int snapshot, struct error *err)
{
    AUTO_SPAWN_REQUEST request = SPAWN_REQUEST_INIT;
    AUTO_FD tunnel = -1;
    AUTO_FD files = -1;

    TRY(instance->monitor->describe(setup, plan, &request.argv, &request.env, err));
    jail_plan_finish(plan);
    TRY(jail_start(plan, NULL, &instance->jail, err));
    TRY(provide_memory(instance, setup->memory, snapshot, err));
    TRY(spawn_monitor(instance, &request, err));
    TRY(make_pair(&instance->tunnel, &tunnel, err));
    TRY(make_pair(&instance->files, &files, err));
    TRY(instance->monitor->connect(&instance->link, tunnel, files, err));
    return guest_memory_find(&instance->memory, instance->jail.proc, setup->memory, err);
}

static void show_file(struct jail_plan *plan, const char *target, const char *dir, const char *name)
{
    AUTO_FREE char *path = path_join(dir, name);
    AUTO_FREE char *real = path_resolve(path);

    jail_plan_mount(plan, MOUNT_READ, target, real);
}

int instance_boot(struct instance *instance, const char *dir, struct error *err)
{
    AUTO_JAIL_PLAN plan = {0};
    AUTO_BUF options = {0};

    buf_add_text(&options, KERNEL_OPTIONS);
    if (instance->emulated)
        buf_printf(&options, EMULATED_OPTIONS, (unsigned long long)host_cycles_per_ms());
    buf_add_text(&options, " -- " MACHINE_ARGUMENT);
    struct monitor_setup setup = {instance->shape, instance->emulated, OWN_MEMORY_INSIDE,
                                  KERNEL_INSIDE,   INITRAMFS_INSIDE,   options.data};
    TRY(plan_jail(instance, instance->shape.memory, &plan, err));
    show_file(&plan, KERNEL_INSIDE, dir, CACHE_KERNEL);
    show_file(&plan, INITRAMFS_INSIDE, dir, CACHE_INITRAMFS);
    if (start(instance, &setup, &plan, -1, err) < 0 ||
        instance_set_running(instance, true, err) < 0 || readiness_await(instance->files, err) < 0)
        return instance_fail(instance, err);
    return 0;
}

static bool find_path(int file, struct buf *path)
{
    AUTO_FD named = file_read_link(AT_FDCWD, fd_name(file).text, path) < 0
                        ? -1
                        : open(buf_text(path), O_PATH | O_CLOEXEC);

    return fd_same_file(named, file);
}

static int load(struct instance *instance, const struct snapshot_header *header,
                const struct buf *devices, struct error *err)
{
    if (!text_equal(header->monitor, instance->link.release))
        return FAIL(err, "the machine was saved by %s, and %s cannot restore it", header->monitor,
                    instance->link.release);
    return instance->monitor->load_devices(&instance->link, devices, err);
}

/*
 * The monitor gets the file by a read-only mount, since a descriptor could be opened anew for
 * writing. A file that has no name cannot be mounted, and is copied.
 */
int instance_restore(struct instance *instance, int snapshot, struct error *err)
{
    AUTO_JAIL_PLAN plan = {0};
    AUTO_BUF devices = {0};
    AUTO_BUF path = {0};
    struct snapshot_header header;
    bool named = find_path(snapshot, &path);
    struct monitor_setup setup = {instance->shape, instance->emulated,
                                  named ? MEMORY_INSIDE : OWN_MEMORY_INSIDE};

    TRY(snapshot_read_header(snapshot, &header, err));
    TRY(snapshot_check_fit(&header, instance->shape, instance->emulated, err));
    TRY(snapshot_read_devices(snapshot, &header, &devices, err));
    TRY(plan_jail(instance, named ? 0 : instance->shape.memory, &plan, err));
    if (named)
        jail_plan_mount(&plan, MOUNT_READ, MEMORY_INSIDE, path.data);
    if (start(instance, &setup, &plan, snapshot, err) < 0)
        return instance_fail(instance, err);
    if (named && !fd_same_file(instance->memory.source, snapshot))
        return FAIL(err, "%s was replaced while it was being restored", path.data);
    return load(instance, &header, &devices, err) < 0 ? instance_fail(instance, err) : 0;
}

static int rehearse(struct instance *instance, struct share *share, struct error *err)
{
    share_make_fleeting(share);
    if (instance->nodes >= 0)
        TRY(share_load(share, instance->nodes, err));
    TRY(instance_set_running(instance, true, err));
    TRY(readiness_rehearse(instance->files, share, err));
    return instance_set_running(instance, false, err);
}

int instance_rehearse(struct instance *instance, int nodes, struct error *err)
{
    struct share *share = share_open(fd_copy(instance->jail.root), false);
    int result = rehearse(instance, share, err) < 0 ? instance_fail(instance, err)
                                                    : share_save(share, nodes, err);

    share_close(share);
    fd_close(&instance->nodes);
    instance->nodes = nodes;
    return result;
}

int instance_set_running(struct instance *instance, bool running, struct error *err)
{
    if (running != instance->running)
        TRY(instance->monitor->set_running(&instance->link, running, err));
    instance->running = running;
    if (running)
        buf_free(&instance->devices);
    return 0;
}

static int write_snapshot(struct instance *instance, int file, struct error *err)
{
    struct buf *devices = &instance->devices;

    if (devices->len == 0 && instance->monitor->save_devices(&instance->link, devices, err) < 0) {
        buf_free(devices);
        return -1;
    }
    TRY(guest_memory_save(&instance->memory, file, err));
    return snapshot_finish(file, instance->link.release, instance->shape, instance->emulated,
                           devices, err);
}

int instance_save(struct instance *instance, int file, struct error *err)
{
    bool was_running = instance->running;

    TRY(instance_set_running(instance, false, err));
    if (write_snapshot(instance, file, err) == 0)
        return instance_set_running(instance, was_running, err);
    instance_set_running(instance, was_running, &(struct error){0});
    return -1;
}

int instance_fail(struct instance *instance, struct error *err)
{
    instance_end(instance);
    console_explain(err);
    return -1;
}

void instance_end(struct instance *instance)
{
    jail_end(&instance->jail);
    fd_close(&instance->link.socket);
    buf_free(&instance->link.unread);
    buf_free(&instance->devices);
    fd_close(&instance->memory.process);
    fd_close(&instance->memory.source);
    fd_close(&instance->tunnel);
    fd_close(&instance->files);
    fd_close(&instance->nodes);
}
