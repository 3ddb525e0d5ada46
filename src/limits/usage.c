#include "limits/usage.h"

#include <ctype.h>
#include <linux/magic.h>
#include <sched.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include "base/dir.h"
#include "base/proc.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "limits/cgroup.h"

/* Files that are counted already, as a tree of inode numbers. */
static int compare_inodes(const void *a, const void *b)
{
    return (a > b) - (a < b);
}

static void forget_inode(void *inode)
{
    (void)inode;
}

static bool is_counted(void *const *counted, uint64_t inode)
{
    return tfind((void *)inode, counted, compare_inodes); /* NOLINT(performance-no-int-to-ptr) */
}

static uint64_t count_once(void **counted, const struct stat *st)
{
    if (is_counted(counted, st->st_ino))
        return 0;
    tsearch((void *)st->st_ino, counted, compare_inodes); /* NOLINT(performance-no-int-to-ptr) */
    return (uint64_t)st->st_blocks * 512;
}

static void add_stat(int process, struct usage *usage)
{
    struct proc_stat stat = proc_stat(process, ".");

    usage->tasks += (uint64_t)stat.threads;
    usage->runnable += stat.state == 'R' ? (uint64_t)stat.threads : 0;
    usage->cpu_time += stat.cpu_time;
}

static void add_open_files(int process, void **counted, struct usage *usage)
{
    AUTO_FD fds = dir_open_beneath(process, "fd");
    AUTO_STRV names = {0};

    dir_list(fds, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_BUF target = {0};
        struct stat st;

        if (file_read_link(fds, name, &target) < 0 || !text_ends(target.data, " (deleted)") ||
            fstatat(fds, name, &st, 0) < 0 || !S_ISREG(st.st_mode) || st.st_nlink > 0)
            continue;
        struct statfs fs;
        AUTO_FD file = openat(fds, name, O_PATH | O_CLOEXEC);
        if (text_starts(target.data, "/memfd:"))
            usage->memory += count_once(counted, &st);
        else if (fstatfs(file, &fs) == 0 && fs.f_type != TMPFS_MAGIC)
            usage->unlinked += count_once(counted, &st);
    }
}

/* A process whose first thread has ended shows its memory and files only through the others. */
static int open_live_thread(int process)
{
    AUTO_FD tasks = dir_open_beneath(process, "task");
    AUTO_STRV names = {0};

    dir_list(tasks, SIZE_MAX, &names);
    return names.count > 1 ? dir_open_beneath(tasks, names.items[names.count - 1]) : -1;
}

static uint64_t estimate_memory(int *process)
{
    AUTO_BUF text = {0};

    file_read(*process, "status", 64 * KIB, &text);
    int thread = strstr(buf_text(&text), "\nRssAnon:") ? -1 : open_live_thread(*process);
    if (thread >= 0) {
        fd_close(process);
        *process = thread;
        file_read(thread, "status", 64 * KIB, &text);
    }
    const char *status = buf_text(&text);
    return KIB * (proc_field(status, "RssAnon:") + proc_field(status, "RssShmem:") +
                  proc_field(status, "VmSwap:"));
}

/* Its share of the shared memory that has no file by which it could be counted. */
static uint64_t unnamed_shared_memory(int process, void *const *counted)
{
    AUTO_BUF text = {0};
    uint64_t total = 0;
    bool wanted = false;
    char *rest = NULL;

    if (file_read(process, "smaps", 256 * MIB, &text) < 0 || !text.data)
        return 0;
    for (char *line = strtok_r(text.data, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        if (isupper((unsigned char)*line)) {
            total += wanted ? KIB * proc_field(line, "Pss:") : 0;
            continue;
        }
        /* Address, mode, offset, device, inode, name. */
        for (int field = 0; field < 4; field++)
            line += strcspn(line, " ") + (strchr(line, ' ') != NULL);
        uint64_t inode = strtoull(line, &line, 10);
        line += strspn(line, " ");
        wanted = text_starts(line, "/dev/zero") || text_starts(line, "[anon_shmem") ||
                 (text_starts(line, "/memfd:") && !is_counted(counted, inode));
    }
    return total;
}

static uint64_t exact_memory(int process, uint64_t estimate, void *const *counted)
{
    AUTO_BUF text = {0};

    if (file_read(process, "smaps_rollup", 64 * KIB, &text) < 0)
        return estimate;
    const char *rollup = buf_text(&text);
    return KIB * (proc_field(rollup, "Pss_Anon:") + proc_field(rollup, "SwapPss:")) +
           (proc_field(rollup, "Pss_Shmem:") ? unnamed_shared_memory(process, counted) : 0);
}

static uint64_t scratch_memory(int root)
{
    static const char *const scratch[] = {"tmp", "var/tmp", "dev/shm"};
    uint64_t total = 0;

    for (size_t i = 0; i < COUNT(scratch); i++) {
        AUTO_FD dir = file_open_beneath(root, scratch[i], O_PATH, 0);
        struct statfs fs;

        /* A read-only one was granted by the host, and is not the sandbox's. */
        if (fstatfs(dir, &fs) == 0 && fs.f_type == TMPFS_MAGIC && !(fs.f_flags & ST_RDONLY))
            total +=
                (fs.f_blocks - fs.f_bfree) * (uint64_t)fs.f_bsize + (fs.f_files - fs.f_ffree) * KIB;
    }
    return total;
}

static uint64_t segment_memory(int shm)
{
    AUTO_BUF text = {0};
    AUTO_STRV lines = {0};
    uint64_t total = 0;

    if (lseek(shm, 0, SEEK_SET) == 0)
        fd_read_all(shm, 16 * MIB, &text);
    strv_split(&lines, buf_text(&text), "\n");
    STRV_EACH (line, &lines) {
        AUTO_STRV fields = {0};

        /* The last two columns are the bytes in memory and in swap. */
        strv_split(&fields, line, " ");
        for (size_t i = GREATER(fields.count, 2) - 2; i < fields.count; i++)
            total += strtoull(fields.items[i], NULL, 10);
    }
    return total;
}

static uint64_t sum_memory(int proc, const struct strv *pids, void *const *counted)
{
    uint64_t total = 0;

    STRV_EACH (pid, pids) {
        AUTO_FD process = dir_open_beneath(proc, pid);

        if (process >= 0) {
            uint64_t estimate = estimate_memory(&process);

            total += exact_memory(process, estimate, counted);
        }
    }
    return total;
}

static void measure(const struct usage_source *source, uint64_t memory_limit, struct usage *usage)
{
    AUTO_STRV names = {0};
    AUTO_STRV pids = {0};
    void *counted = NULL;
    uint64_t estimate = 0;

    *usage = (struct usage){.memory = scratch_memory(source->root) + segment_memory(source->shm)};
    dir_list(source->proc, SIZE_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FD process = isdigit((unsigned char)*name) ? dir_open_beneath(source->proc, name) : -1;

        if (process < 0)
            continue;
        strv_add(&pids, name);
        add_stat(process, usage);
        estimate += estimate_memory(&process);
        add_open_files(process, &counted, usage);
    }
    bool doubtful = memory_limit > 0 && usage->memory + estimate > memory_limit;
    usage->memory += doubtful ? sum_memory(source->proc, &pids, &counted) : estimate;
    tdestroy(counted, forget_inode);
}

static bool has_other_ids(int proc)
{
    AUTO_STRV names = {0};
    struct stat st;

    dir_list(proc, SIZE_MAX, &names);
    STRV_EACH (name, &names)
        if (isdigit((unsigned char)*name) && fstatat(proc, name, &st, 0) == 0 &&
            st.st_uid != geteuid())
            return true;
    return false;
}

/* The open files of a subordinate id, gVisor's memory among them, show only in its namespace. */
static bool measure_inside(const struct usage_source *source, uint64_t memory_limit,
                           struct usage *usage)
{
    AUTO_FD users = openat(source->proc, "1/ns/user", O_RDONLY | O_CLOEXEC);
    struct usage *shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (shared == MAP_FAILED)
        return false;
    pid_t pid = users < 0 ? -1 : fork();
    if (pid == 0) {
        if (setns(users, CLONE_NEWUSER) < 0)
            _exit(1);
        measure(source, memory_limit, shared);
        _exit(0);
    }
    bool done = pid > 0 && process_wait(pid) == 0;
    *usage = *shared;
    munmap(shared, sizeof(*shared));
    return done;
}

void usage_measure(const struct usage_source *source, uint64_t memory_limit, struct usage *usage)
{
    if (geteuid() == 0 || !has_other_ids(source->proc) ||
        !measure_inside(source, memory_limit, usage))
        measure(source, memory_limit, usage);
}

static enum walk_step add_blocks(const struct walk_entry *entry, void *bytes)
{
    uint64_t size = (uint64_t)entry->st.st_blocks * 512;

    if (!S_ISDIR(entry->st.st_mode))
        size /= GREATER(entry->st.st_nlink, 1);
    /* An empty file takes no block, and yet an inode. */
    *(uint64_t *)bytes += GREATER(size, 256);
    return WALK_ON;
}

int usage_of_tree(int dir, uint64_t *bytes)
{
    *bytes = 0;
    return dir_walk(dir, add_blocks, bytes) == 0 ? 0 : -1;
}

uint64_t usage_free_disk(int dir)
{
    struct statfs fs;

    return fstatfs(dir, &fs) == 0 ? fs.f_bavail * (uint64_t)fs.f_bsize : 0;
}
