/* GET /metrics. /proc may tell of the whole host, so use is summed over the sandbox's processes. */
#include <ctype.h>
#include <sched.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>

#include "base/dir.h"
#include "base/proc.h"
#include "base/text.h"
#include "envd/envd.h"

#define SAMPLE_MS 100
#define PROCESSES_MAX 65536

struct use {
    int64_t cpu_time, memory;
};

static struct use measure(void)
{
    AUTO_FD proc = dir_open("/proc");
    AUTO_STRV names = {0};
    struct use use = {0};

    dir_list(proc, PROCESSES_MAX, &names);
    STRV_EACH (name, &names) {
        if (!isdigit((unsigned char)*name))
            continue;
        struct proc_stat stat = proc_stat(proc, name);
        use.cpu_time += stat.cpu_time;
        use.memory += stat.resident;
    }
    return use;
}

int metrics_report(struct request *request, struct error *err)
{
    struct use before = measure();
    struct statvfs disk;
    struct sysinfo system;
    cpu_set_t cpus;

    usleep(SAMPLE_MS * 1000);
    struct use now = measure();
    if (statvfs("/", &disk) < 0 || sysinfo(&system) < 0 ||
        sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
        return FAIL_ERRNO(err, "cannot measure");
    json_int_t total = (json_int_t)system.totalram * system.mem_unit;
    uint64_t size = disk.f_blocks * disk.f_frsize, unused = disk.f_bfree * disk.f_frsize;
    double busy = (double)GREATER(now.cpu_time - before.cpu_time, 0) / (SAMPLE_MS * NS_PER_MS) /
                  CPU_COUNT(&cpus);
    fields_set(&request->http->reply, "Cache-Control", "no-store");
    http_reply_json(
        request->http, 200,
        json_pack("{sI si sf sI sI sI sI sI sI}", "ts", (json_int_t)(clock_wall() / NS_PER_SECOND),
                  "cpu_count", CPU_COUNT(&cpus), "cpu_used_pct", 100 * LESSER(busy, 1), "mem_total",
                  total, "mem_used", (json_int_t)now.memory, "mem_total_mib", total >> 20,
                  "mem_used_mib", (json_int_t)now.memory >> 20, "disk_total", (json_int_t)size,
                  "disk_used", (json_int_t)(size - unused)));
    return 0;
}
