/* GET /metrics. /proc may tell of the whole host, so use is summed over the sandbox's processes. */
#include <ctype.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>

#include "base/dir.h"
#include "base/text.h"
#include "envd/envd.h"

#define SAMPLE_MS 100
#define PROCESSES_MAX 65536

struct use {
    int64_t ticks, memory;
};

static struct use measure(void)
{
    /* Counted from the field that follows the name. */
    enum {
        FIRST_TIME = 11,
        LAST_TIME = 14,
        RESIDENT = 21
    };
    AUTO_FD proc = dir_open("/proc");
    AUTO_STRV names = {0};
    struct use use = {0};

    dir_list(proc, PROCESSES_MAX, &names);
    STRV_EACH (name, &names) {
        AUTO_FREE char *path = text_format("%s/stat", name);
        AUTO_BUF line = {0};
        AUTO_STRV words = {0};

        if (!isdigit((unsigned char)*name) || file_read(proc, path, 4096, &line) < 0)
            continue;
        strv_split(&words, strrchr(buf_text(&line), ')') ?: "", ") ");
        if (words.count <= RESIDENT)
            continue;
        for (size_t i = FIRST_TIME; i <= LAST_TIME; i++)
            use.ticks += strtoll(words.items[i], NULL, 10);
        use.memory += strtoll(words.items[RESIDENT], NULL, 10) * getpagesize();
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
    double busy = (double)GREATER(now.ticks - before.ticks, 0) * 1000 / SAMPLE_MS /
                  (double)sysconf(_SC_CLK_TCK) / CPU_COUNT(&cpus);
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
