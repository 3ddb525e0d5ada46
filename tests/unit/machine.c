/* No test here runs a machine or opens the host's KVM device. */
#include <archive.h>
#include <archive_entry.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "machine/cache.h"
#include "machine/host.h"
#include "machine/memory.h"
#include "machine/modules.h"
#include "machine/pool.h"
#include "machine/qmp.h"
#include "machine/snapshot.h"
#include "unit.h"
#include "wire/protocol.h"

#define SMALL ((struct machine_shape){4 * MIB, 1})

static struct error err;
static char *top;

static int begin(void **state __attribute__((unused)))
{
    top = path_join(getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", "machine.XXXXXX");
    setenv("BERM_ACCEL", "tcg", 1);
    unsetenv("BERM_POOL");
    unsetenv("BERM_BOOT");
    return mkdtemp(top) ? setenv("BERM_KERNEL", top, 1) : -1;
}

static int remove_top(void)
{
    AUTO_FREE char *path = path_parent(top);
    AUTO_FD parent = dir_open(path);

    return dir_remove(parent, path_name(top));
}

static int end(void **state __attribute__((unused)))
{
    int result = remove_top();

    free(top);
    return result;
}

static void assert_refused(int result, const char *words)
{
    AUTO_BUF all = {0};

    assert_int_equal(result, -1);
    buf_add_text(&all, err.text);
    for (size_t i = 0; i < ERROR_HINTS; i++)
        buf_printf(&all, "\n%s", err.hints[i]);
    if (!strstr(all.data, words))
        fail_msg("\"%s\" is not in: %s", words, all.data);
}

static int create(const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FD root = dir_open(top);
    AUTO_FD dir = dir_make(root, parent, 0700);
    int file = file_open_beneath(dir, path_name(path), O_RDWR | O_CREAT | O_TRUNC, 0600);

    assert_true(file >= 0);
    return file;
}

static void put(const char *path, const char *text)
{
    AUTO_FD file = create(path);

    assert_int_equal(fd_write_all(file, text, strlen(text)), 0);
}

static bool exists(const char *path)
{
    AUTO_FD root = dir_open(top);

    return file_exists(root, path);
}

static int probe(void)
{
    AUTO_FREE char *qemu = NULL;
    AUTO_FREE char *found = NULL;

    if (host_find_qemu(&qemu, &err) < 0)
        skip();
    return machine_probe(&found, &err);
}

TEST(shapes_are_few_and_leave_room_for_the_kernel)
{
    uint64_t last = 0;
    size_t sizes = 0;

    for (uint64_t memory = 0; memory <= 16 * GIB; memory += 32 * MIB) {
        uint64_t given = machine_shape_for(memory, 1).memory;

        assert_true(given >= memory + memory / 64 + 100 * MIB && given % (2 * MIB) == 0);
        sizes += given != last;
        last = given;
    }
    assert_int_equal(sizes, 7);
    assert_int_equal(machine_shape_for(2 * GIB, 0).memory, 2240 * MIB);
    assert_int_equal(machine_shape_for(0, 0).cpus, 1);
    assert_int_equal(machine_shape_for(0, 3).cpus, 4);
}

TEST(too_large_a_shape_is_refused_and_not_cut_down)
{
    assert_refused(machine_prepare(top, machine_shape_for(UINT64_MAX, 1), &err), "at most 512G");
    assert_refused(machine_prepare(top, machine_shape_for(GIB, UINT32_MAX), &err), "128 CPUs");
}

TEST(kvm_needs_the_cpu_and_then_the_device)
{
    AUTO_FREE char *device = path_join(top, "device");

    assert_refused(host_check_kvm("fpu svm_lock", device, &err), "neither vmx nor svm");
    assert_refused(-1, "BERM_ACCEL=tcg");
    assert_refused(host_check_kvm("fpu vmx", device, &err), "cannot open");
    assert_refused(-1, "no security boundary");
    put("device", "");
    assert_int_equal(host_check_kvm("svm fpu", device, &err), 0);
    assert_refused(host_check_kvm("fpu", device, &err), "neither vmx nor svm");
}

TEST(bad_variables_are_errors)
{
    put("boot/vmlinuz-6.1", "");
    put("lib/modules/6.1/modules.builtin", "");
    assert_int_equal(probe(), 0);
    assert_true(machine_is_emulated());
    setenv("BERM_BOOT", "warm", 1);
    assert_refused(probe(), "BERM_BOOT can only be cold");
    unsetenv("BERM_BOOT");
    setenv("BERM_POOL", "many", 1);
    assert_refused(probe(), "BERM_POOL must be a number");
    unsetenv("BERM_POOL");
    setenv("BERM_ACCEL", "TCG", 1);
    assert_refused(probe(), "must be kvm or tcg");
    assert_false(machine_is_emulated());
}

TEST(a_bad_kernel_is_not_replaced_by_another)
{
    assert_refused(probe(), "holds no readable kernel");
    put("boot/vmlinuz-6.1", "");
    assert_refused(machine_prepare(top, SMALL, &err), "lib/modules/RELEASE");
    setenv("BERM_KERNEL", "here", 1);
    assert_refused(probe(), "absolute path");
    assert_false(exists("machines"));
}

TEST(the_newest_kernel_that_has_modules_is_chosen)
{
    AUTO_KERNEL kernel = {0};

    put("boot/vmlinuz-6.9.0-1", "");
    put("lib/modules/6.9.0-1/modules.builtin", "");
    put("boot/vmlinuz-6.12.0-1", "");
    put("usr/lib/modules/6.12.0-1/modules.builtin", "");
    put("boot/vmlinuz-7.0", "");
    assert_true(kernel_find_below(top, &kernel));
    assert_string_equal(kernel.release, "6.12.0-1");
}

static void put_module(const char *name, int filter, const char *depends)
{
    AUTO_FREE char *path = path_join("lib/modules/1/kernel", name);
    AUTO_FD file = create(path);
    AUTO_BUF bytes = {0};
    struct archive *writer = archive_write_new();
    struct archive_entry *entry = archive_entry_new();

    buf_printf(&bytes, "\177ELF%cdepends=%s%c", 0, depends, 0);
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_write_add_filter(writer, filter);
    archive_write_set_format_raw(writer);
    archive_write_open_fd(writer, file);
    archive_write_header(writer, entry);
    assert_int_equal(archive_write_data(writer, bytes.data, bytes.len), bytes.len);
    archive_write_free(writer);
    archive_entry_free(entry);
}

TEST(modules_come_once_and_after_those_that_they_need)
{
    AUTO_KERNEL kernel = {0};
    AUTO_MODULES modules = {0};
    AUTO_BUF order = {0};

    put("boot/vmlinuz-1", "");
    put("lib/modules/1/modules.builtin", "kernel/fs/fuse/fuse.ko\n");
    put_module("virtio_mmio.ko.xz", ARCHIVE_FILTER_XZ, "virtio,virtio_ring");
    put_module("virtio_console.ko.gz", ARCHIVE_FILTER_GZIP, "virtio_ring,virtio");
    put_module("virtio.ko", ARCHIVE_FILTER_NONE, "");
    assert_true(kernel_find_below(top, &kernel));
    assert_refused(modules_gather(&kernel, &modules, &err), "lacks the module virtio_ring");
    modules_free(&modules);

    put_module("virtio-ring.ko.zst", ARCHIVE_FILTER_ZSTD, "");
    assert_int_equal(modules_gather(&kernel, &modules, &err), 0);
    FOR_EACH (module, &modules) {
        assert_string_equal(module->bytes.data, "\177ELF");
        buf_printf(&order, "%s ", module->name);
    }
    assert_string_equal(order.data, "virtio virtio_ring virtio_mmio virtio_console ");
}

TEST(a_saved_machine_says_why_it_cannot_be_restored)
{
    AUTO_FD file = create("saved");
    AUTO_BUF devices = {0};
    struct snapshot_header header;

    assert_refused(snapshot_read_header(file, &header, &err), "not a saved machine");
    buf_add_text(&devices, "devices");
    assert_int_equal(snapshot_finish(file, "QEMU 7.2", SMALL, true, &devices, &err), 0);
    buf_free(&devices);
    assert_int_equal(snapshot_read_header(file, &header, &err), 0);
    assert_int_equal(snapshot_check_fit(&header, SMALL, true, &err), 0);
    assert_int_equal(snapshot_read_devices(file, &header, &devices, &err), 0);
    assert_string_equal(devices.data, "devices");

    assert_refused(snapshot_check_fit(&header, SMALL, false, &err), "BERM_ACCEL=tcg");
    assert_refused(snapshot_check_fit(&header, (struct machine_shape){4 * MIB, 2}, true, &err),
                   "saved with 4M of memory and 1 CPU");
    header.cpu_digest[0] ^= 1;
    assert_refused(snapshot_check_fit(&header, SMALL, true, &err), "another kind of CPU");
    assert_int_equal(pwrite(file, "D", 1, 4 * MIB), 1);
    buf_free(&devices);
    assert_refused(snapshot_read_devices(file, &header, &devices, &err), "damaged");
    assert_int_equal(ftruncate(file, MIB), 0);
    assert_refused(snapshot_read_header(file, &header, &err), "damaged");
    assert_int_equal(pwrite(file, "2", 1, sizeof(SNAPSHOT_MAGIC) - 1), 1);
    assert_refused(snapshot_read_header(file, &header, &err), "format");
}

TEST(saved_memory_has_the_source_the_changes_and_holes)
{
    AUTO_FD source = create("source");
    AUTO_FD saved = create("saved");
    AUTO_FD self = dir_open("/proc/self");
    AUTO_BUF found = {0};
    size_t len = 8 * MIB;
    struct stat st;

    assert_int_equal(ftruncate(source, (off_t)len), 0);
    assert_int_equal(pwrite(source, "kept", 4, 3 * MIB), 4);
    assert_int_equal(pwrite(source, "gone", 4, 5 * MIB), 4);
    char *bytes = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE, source, 0);
    memset(bytes + 5 * MIB, 0, 4);
    bytes[len - 1] = 'x';
    struct guest_memory memory = {self, source, (uintptr_t)bytes, len};
    assert_int_equal(guest_memory_save(&memory, saved, &err), 0);
    assert_int_equal(lseek(saved, 0, SEEK_SET), 0);
    assert_int_equal(fd_read_all(saved, len, &found), 0);
    assert_true(found.len == len && memcmp(found.data, bytes, len) == 0);
    assert_true(fstat(saved, &st) == 0 && st.st_blocks < 2048);
    munmap(bytes, len);
}

/* What a command comes to when the monitor has said `answer`, and then no more. */
static int call_with_answer(const char *answer, bool *broken)
{
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    AUTO_FD ours = ends[0];
    AUTO_FD theirs = ends[1];
    struct monitor_link link = {ours};
    buf_add_text(&link.unread, answer);
    shutdown(theirs, SHUT_WR);
    int result = qmp_call(&link, "stop", NULL, NULL, &err);
    buf_free(&link.unread);
    *broken = link.broken;
    return result;
}

TEST(a_monitor_that_talks_nonsense_is_given_up)
{
    AUTO_BUF endless = {0};
    bool broken;

    assert_int_equal(call_with_answer("{\"event\": \"STOP\"}\r\n{\"return\": {}}\r\n", &broken), 0);
    assert_refused(call_with_answer("{\"error\": {\"desc\": \"no\"}}\n", &broken), "stop: no");
    assert_false(broken);
    assert_refused(call_with_answer("[1]\n", &broken), "malformed");
    assert_true(broken);
    assert_refused(call_with_answer("{\"retu", &broken), "has ended");
    while (endless.len < MIB)
        buf_add_text(&endless, "[[[[[[[[");
    assert_refused(call_with_answer(endless.data, &broken), "more than");
    assert_true(broken);
}

/* In a child, which hands out one machine made of its own channel. */
static int act_as_spare(struct pool_place *place)
{
    AUTO_MESSAGE ready = {.type = MSG_READY};
    AUTO_FD client = pool_accept(place);

    pool_leave(place);
    for (int i = 0; i < 3; i++)
        message_put_fd(&ready, client);
    return message_send(client, &ready, &err);
}

TEST(a_spare_is_handed_out_once)
{
    AUTO_POOL_PLACE place = POOL_PLACE_INIT;
    AUTO_POOL_PLACE second = POOL_PLACE_INIT;
    struct machine machine = MACHINE_INIT;

    assert_true(pool_enter(top, "key", 1, &place));
    assert_false(pool_enter(top, "key", 1, &second));
    assert_false(pool_take(top, "key", 1, &machine));
    assert_int_equal(pool_listen(&place), 0);
    pid_t pid = fork();
    if (pid == 0)
        _exit(act_as_spare(&place) < 0);
    fd_close(&place.listener);
    assert_false(pool_take(top, "other", 1, &machine));
    assert_false(pool_take(top, "key", 0, &machine));
    assert_true(pool_take(top, "key", 1, &machine));
    machine_close(&machine);
    assert_false(pool_take(top, "key", 1, &machine));
    assert_int_equal(process_wait(pid), 0);
}

TEST(a_spare_learns_that_its_state_directory_has_gone)
{
    AUTO_POOL_PLACE place = POOL_PLACE_INIT;

    assert_true(pool_enter(top, "key", 1, &place));
    assert_int_equal(pool_listen(&place), 0);
    assert_int_equal(poll(&(struct pollfd){place.removed, POLLIN, 0}, 1, 0), 0);
    assert_int_equal(remove_top(), 0);
    assert_int_equal(poll(&(struct pollfd){place.removed, POLLIN, 0}, 1, 0), 1);
}

TEST(collecting_removes_what_is_unfinished_or_damaged)
{
    put("machines/partial/snapshot", "");
    put("machines/0123/snapshot", SNAPSHOT_FORMAT);
    put("pool/0123-0", "");
    machine_collect(top, false);
    assert_false(exists("machines/partial") || exists("machines/0123") || exists("pool/0123-0"));
    put("machines/fetched/boot/vmlinuz-1", "");
    machine_collect(top, true);
    assert_false(exists("machines/fetched"));
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(shapes_are_few_and_leave_room_for_the_kernel),
        IN_SCRATCH(too_large_a_shape_is_refused_and_not_cut_down),
        IN_SCRATCH(kvm_needs_the_cpu_and_then_the_device),
        IN_SCRATCH(bad_variables_are_errors),
        IN_SCRATCH(a_bad_kernel_is_not_replaced_by_another),
        IN_SCRATCH(the_newest_kernel_that_has_modules_is_chosen),
        IN_SCRATCH(modules_come_once_and_after_those_that_they_need),
        IN_SCRATCH(a_saved_machine_says_why_it_cannot_be_restored),
        IN_SCRATCH(saved_memory_has_the_source_the_changes_and_holes),
        IN_SCRATCH(a_monitor_that_talks_nonsense_is_given_up),
        IN_SCRATCH(a_spare_is_handed_out_once),
        IN_SCRATCH(a_spare_learns_that_its_state_directory_has_gone),
        IN_SCRATCH(collecting_removes_what_is_unfinished_or_damaged),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
