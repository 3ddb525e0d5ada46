#include "base/ids.h"

#include <pwd.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"

/* Not getpwuid, which a static program cannot have. */
static char *own_name(void)
{
    FILE *accounts = fopen("/etc/passwd", "re");
    const struct passwd *account = NULL;

    while (accounts && (account = fgetpwent(accounts)) && account->pw_uid != geteuid())
        continue;
    const char *found = account ? account->pw_name : getenv("USER");
    char *name = text_copy(found ? found : "");
    if (accounts)
        fclose(accounts);
    return name;
}

static uint32_t find_range(const char *path, const char *name)
{
    AUTO_FREE char *number = text_format("%u", geteuid());
    AUTO_BUF text = {0};
    AUTO_STRV lines = {0};

    file_read(AT_FDCWD, path, 64 * MIB, &text);
    strv_split(&lines, buf_text(&text), "\n");
    STRV_EACH (line, &lines) {
        AUTO_STRV fields = {0};

        strv_split(&fields, line, ":");
        if (fields.count == 3 && words_have(WORDS(name, number), fields.items[0]) &&
            strtoul(fields.items[2], NULL, 10) >= IDS_COUNT &&
            strtoul(fields.items[1], NULL, 10) < UINT32_MAX - IDS_COUNT)
            return (uint32_t)strtoul(fields.items[1], NULL, 10);
    }
    return 0;
}

bool ids_find_ranges(struct id_map *map)
{
    AUTO_FREE char *name = own_name();
    AUTO_FREE char *mapper = process_find("newuidmap", SYSTEM_PATH);

    map->first_uid = find_range("/etc/subuid", name);
    map->first_gid = find_range("/etc/subgid", name);
    if (!mapper || !map->first_uid || !map->first_gid)
        map->first_uid = map->first_gid = 0;
    return map->first_uid != 0;
}

bool ids_are_in_reach(const struct id_map *map)
{
    AUTO_BUF text = {0};
    AUTO_STRV fields = {0};

    file_read(AT_FDCWD, "/proc/self/uid_map", 64 * KIB, &text);
    strv_split(&fields, buf_text(&text), " \n");
    for (size_t i = 0; i + 2 < fields.count; i += 3)
        if (map->first_uid - strtoull(fields.items[i], NULL, 10) <
            strtoull(fields.items[i + 2], NULL, 10))
            return true;
    return false;
}

static void add_extent(struct buf *lines, uint32_t inside, uint32_t outside, uint32_t count)
{
    if (count > 0)
        buf_printf(lines, "%u %u %u\n", inside, outside, count);
}

static void describe_tenant(uint32_t tenant, uint32_t user, uint32_t own, uint32_t first,
                            struct buf *lines)
{
    const uint32_t inside[] = {0, user, IDS_COUNT - 2};

    for (uint32_t i = 0; i < COUNT(inside); i++)
        add_extent(lines, inside[i], first + IDS_COUNT / 2 + (tenant - 1) * 3 + i, 1);
    add_extent(lines, IDS_BUILDER, own, 1);
}

static void describe(uint32_t inside, uint32_t own, uint32_t first, bool unchanged,
                     struct buf *lines)
{
    add_extent(lines, unchanged ? own : inside, own, 1);
    if (first && unchanged) {
        add_extent(lines, first, first, IDS_COUNT);
    } else if (first) {
        add_extent(lines, 0, first, LESSER(inside, IDS_COUNT));
        if (inside < IDS_COUNT)
            add_extent(lines, inside + 1, first + inside + 1, IDS_COUNT - inside - 1);
    }
}

/* Root, and a process whose own namespace has the ranges, need no helper. */
static int write_map(pid_t pid, char kind, const struct buf *lines, struct error *err)
{
    AUTO_FREE char *path = text_format("/proc/%d/%cid_map", pid, kind);
    AUTO_STRV argv = {0};

    if (file_set(AT_FDCWD, path, lines->data) == 0)
        return 0;
    strv_printf(&argv, "new%cidmap", kind);
    strv_printf(&argv, "%d", pid);
    strv_split(&argv, lines->data, " \n");
    if (process_capture((struct program){strv_words(&argv), process_bare_env()}, NULL, NULL, err))
        return WRAP(err, "cannot map your subordinate ids");
    return 0;
}

static int map_process(pid_t pid, const struct id_map *map, bool unchanged, struct error *err)
{
    AUTO_FREE char *setgroups = text_format("/proc/%d/setgroups", pid);
    AUTO_BUF users = {0};
    AUTO_BUF groups = {0};

    if (map->tenant && !unchanged) {
        describe_tenant(map->tenant, map->uid, geteuid(), map->first_uid, &users);
        describe_tenant(map->tenant, map->gid, getegid(), map->first_gid, &groups);
    } else {
        describe(map->uid, geteuid(), map->first_uid, unchanged, &users);
        describe(map->gid, getegid(), map->first_gid, unchanged, &groups);
    }
    if (file_set(AT_FDCWD, setgroups, "deny") < 0)
        return FAIL_ERRNO(err, "cannot use a new user namespace");
    TRY(write_map(pid, 'u', &users, err));
    return write_map(pid, 'g', &groups, err);
}

int ids_map_process(pid_t pid, const struct id_map *map, struct error *err)
{
    return map_process(pid, map, false, err);
}

static int fail_to_enter(struct error *err)
{
    error_set(err, errno, "cannot enter a user namespace");
    return HINT(err, "`berm doctor` names the cause and the cure");
}

/* Only a process that stays outside can write the map. */
static int enter(const struct id_map *map, bool unchanged, struct error *err)
{
    AUTO_FD report = memfd_create("error", MFD_CLOEXEC);
    pid_t self = getpid();
    int ends[2];

    if (report < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "cannot enter a user namespace");
    AUTO_FD waiting = ends[0];
    AUTO_FD entered = ends[1];
    pid_t mapper = fork();
    if (mapper == 0) {
        char byte;

        fd_close(&entered);
        if (read(waiting, &byte, 1) == 1 && map_process(self, map, unchanged, err) < 0)
            fd_write_all(report, err, sizeof(*err));
        _exit(0);
    }
    int result = 0;
    if (mapper < 0 || unshare(CLONE_NEWUSER) < 0 || fd_write_all(entered, "", 1) < 0)
        result = fail_to_enter(err);
    fd_close(&entered);
    if (mapper > 0 && process_wait(mapper) != 0)
        return FAIL(err, "cannot map the ids of a user namespace");
    return pread(report, err, sizeof(*err), 0) == sizeof(*err) ? -1 : result;
}

int ids_enter(const struct id_map *map, struct error *err)
{
    return enter(map, false, err);
}

int ids_enter_unchanged(const struct id_map *map, struct error *err)
{
    return enter(map, true, err);
}

int ids_map_self(uid_t inside, uid_t uid, gid_t gid)
{
    char map[40];

    TRY(file_set(AT_FDCWD, "/proc/self/setgroups", "deny"));
    snprintf(map, sizeof(map), "%u %u 1", inside, uid);
    TRY(file_set(AT_FDCWD, "/proc/self/uid_map", map));
    snprintf(map, sizeof(map), "%u %u 1", gid, gid);
    return file_set(AT_FDCWD, "/proc/self/gid_map", map);
}

int ids_override_modes(struct error *err)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();

    if (uid == 0)
        return 0;
    return unshare(CLONE_NEWUSER) < 0 || ids_map_self(uid, uid, gid) < 0 ? fail_to_enter(err) : 0;
}
