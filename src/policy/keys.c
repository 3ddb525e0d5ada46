#include "policy/keys.h"

#include "base/strv.h"

const struct key policy_keys[KEY_COUNT] = {
    [KEY_PROFILE] = {"profile", "profile", "NAME", "the defaults to start from: dev or strict",
                     WORDS("dev", "strict"), TYPE_CHOICE},
    [KEY_TIER] = {"tier", "tier", "NAME", "the kind of boundary; this version has process",
                  WORDS("process", "gvisor", "microvm", "wasm", "js"), TYPE_CHOICE},
    [KEY_READ] = {"filesystem.read", "read", "PATH", "a host path to show, read-only",
                  .type = TYPE_PATHS},
    [KEY_WRITE] = {"filesystem.write", "write", "PATH",
                   "a host path to write straight to, without review", .type = TYPE_PATHS},
    [KEY_HIDE] = {"filesystem.hide", "hide", "GLOB", "paths that are absent inside",
                  .type = TYPE_GLOBS},
    [KEY_PROTECT] = {"filesystem.protect", "protect", "GLOB", "more paths that apply holds back",
                     .type = TYPE_GLOBS},
    [KEY_ENV_PASS] = {"env.pass", "env", "K[=V]", "an environment variable to pass in, or to set",
                      .type = TYPE_NAMES},
    [KEY_ENV_SET] = {"env.set", NULL, NULL, "environment variables to set inside",
                     .type = TYPE_VARIABLES},
    [KEY_DEVICES] = {"devices", "device", "PATH", "a device to let in, such as a GPU",
                     .type = TYPE_PATHS},
    [KEY_SOCKETS] = {"sockets", "socket", "PATH", "a unix socket of the host's to let in",
                     .type = TYPE_PATHS},
    [KEY_NESTING] = {"nesting", "nesting", NULL, "let tools inside make sandboxes of their own",
                     WORDS("true", "false"), TYPE_SWITCH},
    [KEY_LANDLOCK] = {"landlock", NULL, NULL, "whether to refuse a kernel without Landlock",
                      WORDS("best-effort", "required"), TYPE_CHOICE},
    [KEY_CPUS] = {"limits.cpus", "cpus", "N", "how many CPUs it may keep busy: 2, 0.5",
                  .type = TYPE_LIMIT, .unit = UNIT_THOUSANDTHS, .least = 10},
    [KEY_MEMORY] = {"limits.memory", "memory", "SIZE", "memory, with /tmp and /dev/shm: 512M, 4G",
                    .type = TYPE_LIMIT, .unit = UNIT_BYTES, .least = 4 * MIB},
    [KEY_PROCESSES] = {"limits.processes", "processes", "N", "processes and threads at one time",
                       .type = TYPE_LIMIT, .unit = UNIT_COUNT, .least = 1},
    [KEY_DISK] = {"limits.disk", "disk", "SIZE", "what it may store in its workspace and home",
                  .type = TYPE_LIMIT, .unit = UNIT_BYTES, .least = 64 * KIB},
    [KEY_TIME] = {"limits.time", "time", "DURATION", "how long it may run: 90s, 10m, 1h30m",
                  .type = TYPE_LIMIT, .unit = UNIT_MILLISECONDS, .least = 1},
    [KEY_ENFORCE] = {"limits.enforce", "enforce", "HOW",
                     "hard refuses to run without a cgroup; or best-effort",
                     WORDS("best-effort", "hard"), TYPE_CHOICE},
};

const char *const policy_reserved_keys[] = {
    "network",   "secrets",       "commands",        "approvals", "audit",
    "databases", "limits.upload", "limits.download", NULL,
};

bool key_is_list(const struct key *key)
{
    return key_is_grant(key) || key->type == TYPE_GLOBS;
}

bool key_is_grant(const struct key *key)
{
    return key->type == TYPE_PATHS || key->type == TYPE_NAMES || key->type == TYPE_VARIABLES;
}
